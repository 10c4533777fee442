from typing import Any

from torch import Tensor

from kgdb.models import recipes
from kgdb.models.base import Rows
from kgdb.models.layers.translation import Translation
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class TransE(Translation):
    """TransE (Bordes et al., 2013): a relation is a translation.

    Score: -||h + r - t||.
    """

    paper = "Bordes et al., 2013"
    formula = "-||h + r - t||"
    query_operator = "add"

    def relation_query(self, head: Rows, tail: Rows) -> Tensor:
        return tail.entity - head.entity

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_transe_recipe(profile)
