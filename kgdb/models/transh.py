from typing import Any

from pydantic import Field
from torch import Tensor

from kgdb.models import recipes
from kgdb.models.base import Relations, Rows, Side, Table
from kgdb.models.functional import (
    compute_norm_penalty,
    dot_rows,
    normalize_rows,
    project_onto_hyperplane,
)
from kgdb.models.layers.translation import Translation
from kgdb.models.recipes import Profile
from kgdb.models.registry import register

# The paper's epsilon: the cosine between a translation and the normal that is not penalized.
ORTHOGONALITY_TOLERANCE = 1e-3


@register
class TransH(Translation):
    """TransH (Wang et al., 2014): a translation on a relation-specific hyperplane.

    Score: -||P h + r - P t||, where P e = e - (w.e) w for the relation's unit normal w.
    """

    paper = "Wang et al., 2014"
    formula = "-||P h + r - P t||, P e = e - (w.e) w"
    projects = True

    class Options(Translation.Options):
        bounds: float = Field(0, ge=0, description="Weight of keeping |e| <= 1 and r in the plane")

    def tables(self) -> dict[str, Table]:
        return {
            **super().tables(),
            "normal": Relations(self.dim, constrain=normalize_rows, penalised=False),
        }

    def project(self, entity: Rows, rel: Rows, side: Side) -> Tensor:
        return project_onto_hyperplane(entity.entity, rel.normal)

    def penalty(self, anchor: Rows, rel: Rows, answer: Rows, side: Side) -> Tensor | None:
        """Return the soft constraints ||h|| <= 1, ||t|| <= 1 and r orthogonal to w."""
        if not self.options.bounds:
            return None
        orthogonality = (
            dot_rows(rel.normal, normalize_rows(rel.relation)).square()[..., 0]
            - ORTHOGONALITY_TOLERANCE**2
        ).relu()
        violation = (
            compute_norm_penalty(anchor.entity)
            + compute_norm_penalty(answer.entity)
            + orthogonality
        )
        return violation * float(self.options.bounds)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_transe_start_settings(self.comparator, profile)

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        common = {"sampling": "bern", "norm": 2, "squared": True}
        if profile.is_sparse:
            return recipes.get_margin_sgd_recipe(profile, batch=1200, bounds=0.25, **common)
        return recipes.get_margin_sgd_recipe(
            profile, dim=100, lr=0.005, margin=0.25, batch=4800, bounds=1, **common
        )
