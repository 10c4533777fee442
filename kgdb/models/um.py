from typing import Any

from kgdb.models import recipes
from kgdb.models.base import Entities, Table
from kgdb.models.layers.translation import Translation
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class UM(Translation):
    """UM, the unstructured model (Bordes et al., 2012): TransE without relation vectors.

    Score: -||h - t||.
    """

    paper = "Bordes et al., 2012"
    formula = "-||h - t||"

    def tables(self) -> dict[str, Table]:
        return {"entity": Entities(self.dim)}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_margin_sgd_recipe(profile, entity_norm="unit", norm=2, squared=True)
