from typing import Any

from torch import Tensor

from kgdb.models import recipes
from kgdb.models.base import Model, Rows, Side
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class DistMult(Model):
    """DistMult (Yang et al., 2015): a bilinear model with diagonal relation matrices.

    Score: sum(h * r * t). It is symmetric in h and t unless relations are reciprocal.

    Departure: the L2 penalty applies to the rows of each triple, not to whole tables.
    """

    paper = "Yang et al., 2015"
    formula = "sum(h * r * t)"
    query_operator = "multiply"

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Tensor:
        return anchor.entity * rel.relation

    def relation_query(self, head: Rows, tail: Rows) -> Tensor:
        return head.entity * tail.entity

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_margin_sgd_recipe(
            profile, dim=100, optimiser="adagrad", lr=0.1, entity_norm="unit", l2=1e-4
        )
