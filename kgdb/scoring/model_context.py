"""The view of an embedding and its training triples that model hooks receive."""

from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from kgdb.graph import Triples
from kgdb.graph.triple_index import IdArray, TripleIndex, invert_relation_ids
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.kernels.cpu.path_reliability import find_reliable_paths
from kgdb.models.base import Comparators, Context, Paths, Rows
from kgdb.scoring.comparators import PairwiseComparator
from kgdb.scoring.ranking import TripleScorer, get_top_k, mask_known_answers

MAX_PATHS_PER_PAIR = 12


class ContextParameters(TripleScorer, Protocol):
    """The part of `EmbeddingModel` that a context uses. A protocol avoids an import cycle."""

    tables: dict[str, Tensor]

    @property
    def relation_row_count(self) -> int: ...


class ModelContext(Context):
    """Implements the context protocol of `kgdb.models.base`, which documents the methods."""

    def __init__(self, embedding: ContextParameters, known_triples: TripleIndex) -> None:
        self._embedding, self.known = embedding, known_triples
        self.tables = Rows(embedding.tables)
        self.compare: Comparators = PairwiseComparator()

    @property
    def facts(self) -> Triples:
        rows = self.known.get_directed_triples()
        return rows[rows[:, 1] < self._embedding.relation_row_count]

    def score(
        self, anchors: IdArray, directed_relation_ids: IdArray, answers: IdArray
    ) -> NDArray[np.float32]:
        return self._embedding.score(anchors, directed_relation_ids, answers)

    def shortlist(
        self, scores: Tensor, anchors: IdArray, directed_relation_ids: IdArray, size: int
    ) -> tuple[IdArray, IdArray]:
        size, filtered_scores = min(size, scores.shape[1]), scores.clone()
        mask_known_answers(filtered_scores, anchors, directed_relation_ids, self.known)
        top_ids = np.sort(
            np.hstack([get_top_k(scores, size)[1], get_top_k(filtered_scores, size)[1]]), 1
        )
        rows, columns = np.nonzero(np.diff(top_ids, prepend=-1))
        return rows, top_ids[rows, columns]

    def paths(self, starts: IdArray, ends: IdArray) -> Paths:
        shape, relation_count = (len(starts), MAX_PATHS_PER_PAIR), self.known.relation_count
        codes, walk_counts = np.zeros(shape, np.int64), np.zeros(shape, np.int32)
        reliabilities = np.zeros(shape, np.float32)
        starts, ends = starts.astype(np.int64), ends.astype(np.int64)
        find_reliable_paths(
            starts, ends, self._edges, relation_count, codes, reliabilities, walk_counts
        )
        found = np.nonzero(walk_counts)
        first, second = np.divmod(codes[found], 2 * relation_count + 1)
        return Paths(found[0], first, second - 1, reliabilities[found], walk_counts[found])

    @cached_property
    def _edges(self) -> tuple[IdArray, IdArray, IdArray, Float32Array, Float32Array]:
        """The adjacency arrays that `find_reliable_paths` takes."""
        known_triples, rows = self.known, self.known.get_directed_triples()
        entities, directed_relation_ids, neighbors = rows[np.lexsort((rows[:, 2], rows[:, 0]))].T
        inverse_relation_ids = invert_relation_ids(
            directed_relation_ids, known_triples.relation_count
        )
        return (
            np.searchsorted(entities, np.arange(known_triples.entity_count + 1)),
            neighbors.copy(),
            directed_relation_ids.astype(np.int64),
            (1 / known_triples.count_answers(entities, directed_relation_ids)).astype(np.float32),
            (1 / known_triples.count_answers(neighbors, inverse_relation_ids)).astype(np.float32),
        )
