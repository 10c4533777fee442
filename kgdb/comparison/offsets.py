"""PCA of a relation's embedding offsets, tail minus head."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kgdb.errors import InputError
from kgdb.graph import Graph, Triples
from kgdb.graph.holdout import Holdout

MIN_POINTS, MAX_POINTS, MAX_LABELS = 3, 300, 4


@dataclass(frozen=True)
class OffsetProjection:
    """Offsets projected onto their first two principal components.

    Attributes:
        points: Shape (n, 2).
        explained_variance_ratio: The fraction of the variance that the two components explain.
        labels: The head and tail labels of the points to annotate, by row index.
    """

    points: NDArray[np.float32]
    explained_variance_ratio: float
    labels: dict[int, tuple[str, str]]


@dataclass(frozen=True, eq=False)
class RelationOffsets:
    """A sample of one relation's training triples, whose offsets are plotted for every model."""

    graph: Graph
    relation_label: str
    triples: Triples

    @classmethod
    def from_holdout(cls, holdout: Holdout, relation_name: str | None, seed: int) -> Self | None:
        """Sample up to `MAX_POINTS` training triples of one relation.

        Args:
            holdout: Supplies the training triples.
            relation_name: The relation to plot, or None for the one with the most triples.
            seed: Seeds the sample.

        Returns:
            The sample, or None if the default relation has fewer than `MIN_POINTS` triples.

        Raises:
            InputError: If `relation_name` is unknown or has fewer than `MIN_POINTS` triples.
        """
        graph, train = holdout.source, holdout.graph.get_triples("train")
        if relation_name is None:
            relation = int(
                np.bincount(holdout.filter_by_relation(train)[:, 1], minlength=1).argmax()
            )
        else:
            relation = graph.relation_names.resolve_name(relation_name)
        triples = np.random.default_rng(seed).permutation(
            holdout.filter_by_relation(train, relation)
        )
        if len(triples) >= MIN_POINTS:
            name = graph.relations[relation]
            return cls(graph, graph.relation_labels.get(name, name), triples[:MAX_POINTS])
        if relation_name is None:
            return None
        raise InputError(
            f"The relation {relation_name!r} has {len(triples)} training triples, and a plot "
            f"needs {MIN_POINTS}. Choose another with --plot-relation; `kgdb stats` lists them."
        )

    def compute_projection(self, entity_vectors: NDArray[Any]) -> OffsetProjection:
        """Run PCA on the offsets of `triples` in `entity_vectors`, shape (num_entities, ...)."""
        heads, tails = (entity_vectors[self.triples[:, i]].astype(np.float32) for i in (0, 2))
        offsets = (tails - heads).reshape(len(self.triples), -1)
        u, singular_values, _ = np.linalg.svd(offsets - offsets.mean(0), full_matrices=False)
        # One-dimensional vectors have no second component, so pad with zeros.
        points = np.pad(u * singular_values, ((0, 0), (0, 1)))[:, :2]
        variance = singular_values**2
        ratio = float(variance[:2].sum() / variance.sum()) if variance.any() else 0.0
        labels = {row: self._get_entity_labels(row) for row in _select_labelled_points(points)}
        return OffsetProjection(points, ratio, labels)

    def _get_entity_labels(self, row: int) -> tuple[str, str]:
        """Return the head and tail labels of `triples[row]`, defaulting to their names."""
        head, tail = (self.graph.entities[i] for i in self.triples[row, [0, 2]])
        return self.graph.entity_labels.get(head, head), self.graph.entity_labels.get(tail, tail)


def _select_labelled_points(points: NDArray[np.float32]) -> list[int]:
    """Select points at evenly spaced y coordinates, so that their labels do not overlap."""
    y = points[:, 1]
    distances = np.abs(y - np.linspace(y.min(), y.max(), MAX_LABELS)[:, None])
    is_near = distances.min(1) <= np.ptp(y) / (3 * MAX_LABELS)
    return sorted(set(distances.argmin(1)[is_near].tolist()))
