from typing import Any

import numpy as np
from torch import Tensor

from kgdb.graph.grouping import group_indices
from kgdb.models import recipes
from kgdb.models.base import Comparators, Context, Model, Operand, Relations, Rows, Side, Table
from kgdb.models.functional import init_identity
from kgdb.models.recipes import Profile
from kgdb.models.registry import register

MAX_TRIPLES_PER_RELATION = 5000


@register
class TransA(Model):
    """TransA (Xiao et al., 2015): TransE with an adaptive metric per relation.

    Score: -a' W a, where a = |h + r - t| elementwise. W is computed in closed form after each
    epoch.

    Departure: the L2 penalty applies to the rows of each triple, not to whole tables.
    """

    paper = "Xiao et al., 2015"
    formula = "-a' W a, a = |h + r - t|"
    by_relation = True
    comparator = "l1"

    def build(self) -> None:
        self.pair_floats = self.dim

    def tables(self) -> dict[str, Table]:
        return {
            **super().tables(),
            "metric": Relations((self.dim,) * 2, start=init_identity, rate=0),
        }

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        return anchor.entity.add(rel.relation, alpha=side.sign), rel.metric

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        translated, metric = query
        residuals: Tensor = (translated.unsqueeze(-2) - candidates.unsqueeze(-3)).abs()
        # One matrix product applies a group's metric to all of its pairs.
        weighted: Tensor = residuals.reshape(len(residuals), -1, self.dim) @ metric.reshape(
            -1, self.dim, self.dim
        )
        return -(residuals * weighted.view_as(residuals)).sum(-1)

    def prepare(self, context: Context, warm: bool) -> None:
        """If `warm`, run `after_epoch` once on the pretrained TransE vectors."""
        if warm:
            self.after_epoch(context, 0, np.random.default_rng(0))

    def after_epoch(self, context: Context, epoch: int, random: np.random.Generator) -> None:
        """Set W to the normalized non-negative part of sum(a a') over negatives minus positives."""
        tables, triples = context.tables, random.permutation(context.facts)
        for row, triple_indices in group_indices(triples[:, 1]):
            heads, _, tails = triples[triple_indices[:MAX_TRIPLES_PER_RELATION]].T
            translated = tables.entity[heads] + tables.relation[row]
            positive = (translated - tables.entity[tails]).abs()
            negative = (
                translated - tables.entity[random.integers(len(tables.entity), size=len(tails))]
            ).abs()
            metric = (negative.T @ negative - positive.T @ positive).relu()
            # A zero metric would give all candidates the same score.
            if metric.any():
                tables.metric[row] = metric / metric.norm()

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return recipes.limit_matrix_dim(recipes.get_pairwise_settings("l1", profile), profile)

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        dim, lr, margin = (50, 0.001, 2) if profile.is_sparse else (200, 0.002, 3.2)
        # The paper's C = 0.2 applies once per vector and epoch, whereas l2 applies per triple.
        l2 = 0.2 / (2 * profile.density)
        return recipes.get_margin_sgd_recipe(
            profile, dim=dim, lr=lr, margin=margin, sampling="bern", l2=l2
        )
