from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgdb.models import recipes
from kgdb.models.base import Comparators, Context, Operand, Relations, Rows, Side, Table
from kgdb.models.layers.translation import Translation
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class TransM(Translation):
    """TransM (Fan et al., 2014): TransE with lower weights for relations with many answers.

    Score: -||h + r - t|| / log(tph + hpt), where tph is the relation's mean number of tails per
    head and hpt its mean number of heads per tail.
    """

    paper = "Fan et al., 2014"
    formula = "-||h + r - t|| / log(tph + hpt)"

    def tables(self) -> dict[str, Table]:
        return {**super().tables(), "weight": Relations(1, start=torch.ones_like, rate=0)}

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        return super().query(anchor, rel, side), rel.weight

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        translated, weight = query
        return super().compare(translated, candidates, using).mul(weight)

    def prepare(self, context: Context, warm: bool) -> None:
        """Compute each relation's weight from the training triples."""
        weights, known_triples = context.tables.weight, context.known
        cardinalities = known_triples.answers_per_query.clip(min=1).reshape(2, -1).sum(0)
        weights[:, 0] = weights.new_tensor(np.resize(1 / np.log(cardinalities), len(weights)))

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_transe_recipe(profile)
