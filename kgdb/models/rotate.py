import math
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from kgdb.config import Settings
from kgdb.models import recipes
from kgdb.models.base import Context, Entities, Model, Relations, Rows, Side, Table
from kgdb.models.functional import as_complex, as_real, get_complex_dim
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class RotatE(Model):
    """RotatE (Sun et al., 2019): a relation rotates each complex coordinate.

    Score: -sum |h * exp(i r) - t|. The `relation` table contains the angles r.

    Departure: negatives are shared by the batch, whereas the authors sample them per triple.
    """

    paper = "Sun et al., 2019"
    formula = "-sum |h * exp(i r) - t|"
    query_operator = "rotate"
    comparator = "modulus"

    class Options(Settings):
        angle_rate: float = Field(10, gt=0, description="How much longer the angles' steps are")

    def tables(self) -> dict[str, Table]:
        angles = Relations(
            get_complex_dim(self.dim),
            start=lambda rows: rows.uniform_(-math.pi, math.pi),
            penalised=False,
            rate=self.options.angle_rate,
        )
        return {"entity": Entities(self.dim, complex=True), "relation": angles}

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Tensor:
        rotation = torch.complex(rel.relation.cos(), side.sign * rel.relation.sin())
        return as_real(as_complex(anchor.entity) * rotation)

    def adopt(self, trained: Rows, context: Context) -> None:
        """Copy ComplEx's entity vectors and the phases of its relations, dropping their moduli."""
        context.tables.entity.copy_(trained.entity)
        context.tables.relation.copy_(as_complex(trained.relation).angle())

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings = super().defaults(profile)
        benefits_from_complex = profile.allows_product_start and (
            profile.is_sparse or profile.mirrored
        )
        if profile.is_classification or not benefits_from_complex:
            return settings
        # ComplEx's vectors have large norms, so unscaled distances would saturate the softmax.
        settings |= {"product_start": 15, "start_share": 0.4, "angle_rate": 2}
        if profile.is_sparse:
            return settings | {"dim": 2 * settings["dim"], "lr": 0.03, "scale": 0.5}
        return settings | {"lr": 0.05, "scale": round(min(1, 80 / settings["dim"]), 2)}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        dim, margin, alpha, negatives = (
            (1000, 6, 0.5, 1024) if profile.is_sparse else (2000, 9, 1, 256)
        )
        return recipes.get_margin_sgd_recipe(
            profile,
            dim=dim,
            loss="adversarial",
            margin=margin,
            temperature=alpha,
            negatives=negatives,
            shared=True,
            sampling="both",
            optimiser="adam",
            lr=5e-5,
            init=2 * (margin + 2) / dim / 3**0.5,
            angle_rate=math.pi * dim / 2 / (margin + 2),
        )
