from typing import Any

from pydantic import Field
from torch import Tensor

from kgdb.models import recipes
from kgdb.models.base import Entities, Relations, Rows, Side, Table
from kgdb.models.functional import apply_matrix, compute_norm_penalty, init_identity
from kgdb.models.layers.translation import RelationSpaceTranslation
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class TransR(RelationSpaceTranslation):
    """TransR (Lin et al., 2015): a translation in a relation-specific space.

    Score: -||M h + r - M t||.

    Departure: the norms of projected vectors are bounded by a penalty, not by a hard constraint.
    """

    paper = "Lin et al., 2015"
    formula = "-||M h + r - M t||"

    class Options(RelationSpaceTranslation.Options):
        bounds: float = Field(
            0, ge=0, description="Weight of keeping projected vectors' norms <= 1"
        )

    def tables(self) -> dict[str, Table]:
        return {
            "entity": Entities(self.dim),
            "relation": Relations(self.relation_dim),
            "matrix": create_projection_table(self.relation_dim, self.dim),
        }

    def project(self, entity: Rows, rel: Rows, side: Side) -> Tensor:
        return apply_matrix(entity.entity, rel.matrix)

    def penalty(self, anchor: Rows, rel: Rows, answer: Rows, side: Side) -> Tensor | None:
        """Return the soft constraints ||M h|| <= 1 and ||M t|| <= 1."""
        if not self.options.bounds:
            return None
        projections = self.project(anchor, rel, side.other), self.project(answer, rel, side)
        return (
            compute_norm_penalty(projections[0]) + compute_norm_penalty(projections[1])
        ) * float(self.options.bounds)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return recipes.limit_matrix_dim(
            recipes.get_transe_start_settings(self.comparator, profile), profile
        )

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        margin, batch = (4, 1440) if profile.is_sparse else (1, 4800)
        return recipes.get_margin_sgd_recipe(
            profile,
            lr=0.001,
            margin=margin,
            batch=batch,
            sampling="bern",
            transe_start=500,
            bounds=1,
            entity_norm="ball",
            relation_norm="ball",
        )


def create_projection_table(*shape: int) -> Relations:
    """Declare a relation table of projection matrices with row shape `shape`.

    They are initialized to the identity, and have a reduced learning rate because updating a matrix
    moves every coordinate of a projected vector.
    """
    return Relations(shape, start=init_identity, penalised=False, rate=0.3)
