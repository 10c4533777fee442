from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from kgdb.graph.triple_index import IdArray, find_run_starts, invert_relation_ids
from kgdb.models import recipes
from kgdb.models.base import Comparators, Context, Rows
from kgdb.models.layers.path_confidence import PathConfidenceTable
from kgdb.models.layers.translation import Translation
from kgdb.models.recipes import Profile
from kgdb.models.registry import register
from kgdb.models.transe import TransE


@register
class PTransE(TransE):
    """PTransE (Lin et al., 2015): TransE in which a relation is close to the paths that imply it.

    G(h, r, t) = -||h + r - t|| - sum_p Rel(p|h,t) Pr(r|p) (||p - r|| - b), where Rel is the path's
    reliability. The score at inference is G(h, r, t) + G(t, inverse r, h).

    Departures: paths have at most two steps, and a pair keeps the 12 most reliable among its first
    128 walks. Each training triple samples one path per step, in proportion to its weight. At
    inference, the path terms are computed only for a shortlist of candidates.
    """

    paper = "Lin et al., 2015"
    formula = "-||h + r - t|| - sum_p Rel(p|h,t) Pr(r|p) (||p - r|| - b), plus the inverse's"
    needs_reciprocal = True
    rescores = True

    class Options(Translation.Options):
        composition: Literal["add", "multiply", "rnn"] = Field(
            "add", description="How two relations make a path: add, multiply or rnn"
        )
        bonus: float = Field(10, description="b: what a path that matches exactly is worth")
        path_margin: float = Field(
            2, ge=0, description="Margin between a path's relation and others"
        )
        path_loss: float = Field(1, ge=0, description="Weight of the paths in training")
        shortlist: int = Field(50, gt=0, description="How many answers get their paths scored")

    def build(self) -> None:
        super().build()
        self._confidence_table: PathConfidenceTable | None = None
        if self.options.composition == "rnn":
            self.recurrence = nn.Parameter(torch.eye(self.dim).repeat(1, 2))

    def compose_path(self, first: Tensor, second: Tensor, has_second: Tensor) -> Tensor:
        """Compose the relation vectors of each path's steps into a path vector.

        Args:
            first: The vectors of the first steps, shape (path_count, dim).
            second: The vectors of the second steps, shape (path_count, dim).
            has_second: False for a path of length 1, shape (path_count,).

        Returns:
            Shape (path_count, dim).
        """
        if self.options.composition == "rnn":
            composed = torch.cat([first, second], -1) @ self.recurrence.T
        else:
            composed = first + second if self.options.composition == "add" else first * second
        return torch.where(has_second[:, None], composed, first)

    def _get_confidence_table(self, context: Context) -> PathConfidenceTable:
        """Return the cached Pr(r | p) table, rebuilding it if the training triples have changed."""
        if (
            self._confidence_table is None
            or self._confidence_table.context.known is not context.known
        ):
            self._confidence_table = PathConfidenceTable(context)
        return self._confidence_table

    def _compute_distance(self, path: Tensor, relation: Tensor, using: Comparators) -> Tensor:
        """Return the distance between each `path` vector and its `relation` vector, shape (n,)."""
        return -self.compare(path[:, None], relation[:, None], using).flatten()

    def relation_penalty(
        self, queries: IdArray, context: Context
    ) -> tuple[IdArray, Callable[[Rows], Tensor]] | None:
        """Rank each triple's relation above a random relation, by distance to a sampled path."""
        confidence_table = self._get_confidence_table(context)
        relation_vectors = context.tables.relation
        paths = confidence_table.find_paths(*queries.T)
        if not (len(paths.pair) and self.options.path_loss):
            return None
        directed_relation_ids = queries[paths.pair, 1]
        weights = paths.reliability * (
            0.99 * confidence_table.get_confidences(paths, directed_relation_ids) + 0.01
        )
        # Sample one path per triple by inverting the cumulative distribution of its weights.
        offsets = find_run_starts(paths.pair)
        cumulative_weights = np.append(0, weights.cumsum(dtype=np.float64))
        total_weights = np.diff(cumulative_weights[offsets])
        samples = (
            cumulative_weights[offsets[:-1]]
            + torch.rand(len(total_weights)).numpy() * total_weights
        )
        path_indices = np.searchsorted(cumulative_weights[1:], samples).clip(
            offsets[:-1], offsets[1:] - 1
        )
        negative_ids = torch.randint(len(relation_vectors), (len(path_indices),)).numpy()
        sources, _, targets = queries[paths.pair[path_indices]].T
        loss_weights = relation_vectors.new_tensor(
            total_weights * ~context.known.contains(sources, negative_ids, targets)
        )
        has_second = relation_vectors.new_tensor(paths.second[path_indices]) >= 0

        def compute_loss(rel: Rows) -> Tensor:
            first, second, positive, negative = rel.relation
            path = self.compose_path(first, second, has_second)
            violations: Tensor = (
                self.options.path_margin
                + self._compute_distance(path, positive, context.compare)
                - self._compute_distance(path, negative, context.compare)
            )
            return violations.relu() @ loss_weights * float(self.options.path_loss)

        relation_rows = [
            paths.first[path_indices],
            paths.second[path_indices].clip(min=0),
            directed_relation_ids[path_indices],
            negative_ids,
        ]
        return np.stack(relation_rows), compute_loss

    def rescore(
        self, scores: Tensor, anchors: IdArray, directions: IdArray, context: Context
    ) -> None:
        """Add the inverse triple's translation score and, on a shortlist, both path terms."""
        confidence_table = self._get_confidence_table(context)
        entities, relation_vectors = context.tables.entity, context.tables.relation
        inverse_ids = invert_relation_ids(directions, context.known.relation_count)
        inverse_queries = entities[anchors] - relation_vectors[inverse_ids]
        scores += self.compare(inverse_queries[None], entities[None], context.compare)[0]
        query_indices, answers = context.shortlist(
            scores, anchors, directions, self.options.shortlist
        )
        for sources, relation_ids, targets in (
            (anchors[query_indices], directions[query_indices], answers),
            (answers, inverse_ids[query_indices], anchors[query_indices]),
        ):
            paths = confidence_table.find_paths(sources, relation_ids, targets)
            weights = paths.reliability * confidence_table.get_confidences(
                paths, relation_ids[paths.pair]
            )
            if not weights.any():
                continue
            pair_indices, first, second = (column[weights > 0] for column in paths[:3])
            path = self.compose_path(
                relation_vectors[first], relation_vectors[second], scores.new_tensor(second) >= 0
            )
            path_scores = self.options.bonus - self._compute_distance(
                path, relation_vectors[relation_ids[pair_indices]], context.compare
            )
            path_terms = np.bincount(
                pair_indices, weights[weights > 0] * path_scores.cpu().numpy(), len(query_indices)
            )
            scores[query_indices, answers] += scores.new_tensor(path_terms)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings = recipes.get_transe_start_settings(self.comparator, profile)
        settings |= {"bonus": 30, "path_loss": 0.2}
        if profile.mirrored and not profile.is_classification:
            return settings | {"bonus": 100, "shortlist": 100, "transe_start": 40}
        return settings

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_margin_sgd_recipe(
            profile,
            dim=100,
            lr=0.001,
            reciprocal=True,
            relation_loss=1,
            shortlist=500,
            entity_norm="ball",
            relation_norm="ball",
        )
