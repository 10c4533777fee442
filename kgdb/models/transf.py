from typing import Any, Literal

from pydantic import Field
from torch import Tensor

from kgdb.config import Settings
from kgdb.models import recipes
from kgdb.models.base import Comparators, Context, Model, Operand, Relations, Rows, Side, Table
from kgdb.models.functional import apply_matrix, dot_rows, normalize_rows, project_onto_hyperplane
from kgdb.models.recipes import Profile
from kgdb.models.registry import register
from kgdb.models.transr import create_projection_table


@register
class TransF(Model):
    """TransF, flexible translation (Feng et al., 2016): h + r need only be parallel to t.

    Score: (h + r).t + h.(t - r), optionally after the projection of TransH or TransR.

    Departure: the paper recipe has customary values, which were not checked against the paper.
    """

    paper = "Feng et al., 2016"
    formula = "(h + r).t + h.(t - r)"

    class Options(Settings):
        projection: Literal["none", "transh", "transr"] = Field(
            "none", description="none, or project entities first as transh or transr does"
        )

    def build(self) -> None:
        self.projects = self.options.projection != "none"

    def tables(self) -> dict[str, Table]:
        projection_tables: dict[str, dict[str, Table]] = {
            "none": {},
            "transh": {"normal": Relations(self.dim, constrain=normalize_rows, penalised=False)},
            "transr": {"matrix": create_projection_table(self.dim, self.dim)},
        }
        return {**super().tables(), **projection_tables[self.options.projection]}

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Tensor:
        if "normal" in rel:
            return project_onto_hyperplane(entity.entity, rel.normal)
        return apply_matrix(entity.entity, rel.matrix) if "matrix" in rel else entity.entity

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        """Return the coefficients of the candidate in the score, and the constant term."""
        projected, r = self.candidates(anchor, rel, side), side.sign * rel.relation
        return 2 * projected + r, -dot_rows(projected, r)

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        vector, bias = query
        return using("dot", vector, candidates).add(bias)

    def prepare(self, context: Context, warm: bool) -> None:
        """If `warm`, double the relation vectors of the pretrained TransE."""
        # On unit vectors, the score with 2r is TransE's squared L2 score, up to a constant.
        if warm:
            context.tables.relation.mul_(2)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings = recipes.apply_unit_norm_start(
            super().defaults(profile), self.comparator, profile
        )
        settings |= {"init": 0.01, "n3": 0.0}
        if not profile.is_classification:
            settings |= {"lr": 0.1, "l2": 0.02}
        if self.options.projection == "transr":
            return recipes.limit_matrix_dim(settings, profile)
        return settings | {"dim": min(settings["dim"], 256)}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_margin_sgd_recipe(
            profile, sampling="bern", entity_norm="ball", relation_norm="ball"
        )
