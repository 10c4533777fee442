from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from kgdb.models import recipes
from kgdb.models.base import Entities, Relations, Rows, Side, Table
from kgdb.models.functional import clip_to_unit_ball, dot_rows, resize_rows
from kgdb.models.layers.translation import RelationSpaceTranslation
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class TransD(RelationSpaceTranslation):
    """TransD (Ji et al., 2015): projection matrices from a second vector per entity and relation.

    Score: -||P h + r - P t||, where P e = e + (e_p.e) r_p is a rank-one update of the identity.

    Departure: Adagrad replaces Adadelta.
    """

    paper = "Ji et al., 2015"
    formula = "-||P h + r - P t||, P e = e + (e_p.e) r_p"

    class Options(RelationSpaceTranslation.Options):
        bounded: bool = Field(False, description="Scale projected vectors into the unit ball")

    def tables(self) -> dict[str, Table]:
        return {
            "entity": Entities(self.dim),
            "entity_p": Entities(self.dim),
            "relation": Relations(self.relation_dim),
            "relation_p": Relations(self.relation_dim),
        }

    def project(self, entity: Rows, rel: Rows, side: Side) -> Tensor:
        resized_entity = resize_rows(entity.entity, rel.relation.shape[-1])
        projected = torch.addcmul(
            resized_entity, dot_rows(entity.entity_p, entity.entity), rel.relation_p
        )
        return clip_to_unit_ball(projected) if self.options.bounded else projected

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_transe_start_settings(self.comparator, profile)

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        # Adagrad replaces the paper's Adadelta.
        return recipes.get_margin_sgd_recipe(
            profile,
            batch=200,
            sampling="bern",
            optimiser="adagrad",
            lr=0.05,
            transe_start=200,
            norm=2,
            squared=True,
            bounded=True,
            entity_norm="ball",
            relation_norm="ball",
        )
