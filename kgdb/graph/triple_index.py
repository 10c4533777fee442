"""Triples as queries and answers, and the index that looks them up.

A query is a pair (anchor, directed relation id), and its answers are the entities that complete
it. The tail query (h, r, ?) is (h, r), and the head query (?, r, t) is (t, r + relation_count).
A directed triple is a row (anchor, directed relation id, answer).
"""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kgdb.errors import InputError
from kgdb.graph.core import Graph, Triples, isin_sorted

if TYPE_CHECKING:
    from kgdb.graph.type_constraints import TypeConstraints

type IdArray = NDArray[np.integer]

KEY_CHUNK_SIZE = 2**16


def add_inverse_triples(triples: Triples, relation_count: int) -> Triples:
    """Append the inverse (t, r + relation_count, h) of each triple (h, r, t).

    Args:
        triples: Shape (n, 3).
        relation_count: The number of relations, without inverses.

    Returns:
        Directed triples, shape (2n, 3): the n tail queries, then the n head queries.
    """
    return np.concatenate([triples, triples[:, ::-1] + np.array([0, relation_count, 0], np.int32)])


def to_forward_triples(directed_triples: IdArray, relation_count: int) -> Triples:
    """Convert directed triples, shape (n, 3), to (head, relation, tail) rows of the same shape."""
    is_forward = directed_triples[:, 1:2] < relation_count
    inverted = directed_triples[:, ::-1] - [0, relation_count, 0]
    return np.where(is_forward, directed_triples, inverted).astype(np.int32)


def invert_relation_ids(directed_relation_ids: IdArray, relation_count: int) -> IdArray:
    """Map each relation to its inverse, and each inverse to its relation."""
    return (directed_relation_ids + relation_count) % (2 * relation_count)


def find_run_starts(values: IdArray) -> NDArray[np.int64]:
    """Return the start index of each run of equal `values`, followed by `len(values)`."""
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    return np.concatenate([[0], changes, [len(values)]]) if len(values) else np.zeros(1, np.int64)


def expand_ranges(starts: IdArray, stops: IdArray) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Concatenate the ranges `[starts[i], stops[i])`.

    Returns:
        For every element of every range, the range index i and the element. The starts [2, 7]
        and stops [4, 8] give ([0, 0, 1], [2, 3, 7]).
    """
    sizes = stops - starts
    range_indices = np.repeat(np.arange(len(sizes)), sizes)
    return range_indices, np.arange(len(range_indices)) + (stops - np.cumsum(sizes))[range_indices]


def _build_sorted_keys(
    triples: Triples, entity_count: int, relation_count: int
) -> NDArray[np.int64]:
    """Encode each directed triple as one int64, in chunks to bound the peak memory."""
    keys = np.empty((2, len(triples)), np.int64)
    for start in range(0, len(triples), KEY_CHUNK_SIZE):
        chunk = slice(start, start + KEY_CHUNK_SIZE)
        anchors, directed_relation_ids, answers = add_inverse_triples(
            triples[chunk], relation_count
        ).T
        query_keys = anchors * np.int64(2 * relation_count) + directed_relation_ids
        keys[:, chunk] = (query_keys * entity_count + answers).reshape(2, -1)
    sorted_keys = keys.ravel()
    sorted_keys.sort()
    return sorted_keys


class TripleIndex:
    """An index from each query to its answers in a set of triples, as filtered ranking needs.

    Args:
        graph: Supplies the entity count, the relation count and the entity types.
        triples: The triples to index, shape (n, 3). Their inverses are indexed too.
        is_directed: Whether `triples` are directed triples already. Then no inverses are added,
            and `has_self_loops` is all false.

    Attributes:
        answers: Entity ids sorted by (anchor, directed relation id, answer).
        triple_counts: Triples per directed relation, shape (2 * relation_count,).
        has_self_loops: Whether a directed relation links an entity to itself, same shape.

    Raises:
        InputError: If a directed triple cannot be encoded as one int64.
    """

    def __init__(self, graph: Graph, triples: Triples, *, is_directed: bool = False) -> None:
        self._constraint_inputs = (graph, triples) if len(graph.types) else None
        self.entity_count = entity_count = len(graph.entities)
        self.relation_count = relation_count = len(graph.relations)
        if 2 * relation_count * entity_count**2 >= 2**63:
            raise InputError(
                f"With {entity_count:,} entities, kgdb can index {2**62 // entity_count**2:,} "
                f"relations, but {graph.name!r} has {relation_count:,}. Remove the rarest ones."
            )
        heads, relations, tails = triples.T
        if is_directed:
            self._keys = self.encode_queries(heads, relations) * entity_count + tails
            self._keys.sort()
            self.triple_counts = np.bincount(relations, minlength=2 * relation_count)
            self.has_self_loops = np.zeros(2 * relation_count, np.bool_)
        else:
            self._keys = _build_sorted_keys(triples, entity_count, relation_count)
            self.triple_counts = np.tile(np.bincount(relations, minlength=relation_count), 2)
            self_loop_counts = np.bincount(relations[heads == tails], minlength=relation_count)
            self.has_self_loops = np.tile(self_loop_counts > 0, 2)
        self.answers = np.empty(len(self._keys), np.int32)
        np.remainder(self._keys, entity_count, out=self.answers, casting="unsafe")

    def add_directed_triples(self, directed_triples: Triples) -> Self:
        """Return a copy that also indexes these rows (anchor, directed relation id, answer)."""
        anchors, directed_relation_ids, answers = directed_triples.T
        keys = self.encode_queries(anchors, directed_relation_ids) * self.entity_count + answers
        is_new, index = ~isin_sorted(keys, self._keys), copy.copy(self)
        for name, attribute in vars(TripleIndex).items():
            if isinstance(attribute, cached_property) and name != "type_constraints":
                vars(index).pop(name, None)
        index._keys = np.sort(np.r_[self._keys, keys[is_new]])
        index.answers = (index._keys % self.entity_count).astype(np.int32)
        index.triple_counts = self.triple_counts + np.bincount(
            directed_relation_ids[is_new], minlength=2 * self.relation_count
        )
        return index

    def encode_queries(self, anchors: IdArray, directed_relation_ids: IdArray) -> NDArray[np.int64]:
        """Encode each query as one int64 key, ordered by anchor and then by directed relation."""
        return anchors.astype(np.int64) * (2 * self.relation_count) + directed_relation_ids

    def decode_queries(self, keys: NDArray[np.int64]) -> tuple[IdArray, IdArray]:
        """Return the anchors and directed relation ids of keys from `encode_queries`."""
        anchors, directed_relation_ids = np.divmod(keys, 2 * self.relation_count)
        return anchors, directed_relation_ids

    def get_directed_relation_ids(self, relation: int | None) -> IdArray:
        """Return the forward and inverse id of `relation`, or of all relations if it is None."""
        step = 1 if relation is None else self.relation_count
        return np.arange(relation or 0, 2 * self.relation_count, step)

    def get_answer_ranges(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Locate the answers of n queries.

        Returns:
            Starts and stops, each of shape (n,). Query i has `answers[starts[i]:stops[i]]`.
        """
        min_keys = self.encode_queries(anchors, directed_relation_ids) * self.entity_count
        # Searching in ascending order stays in the CPU cache, and is several times faster.
        order, bounds = min_keys.argsort(), np.empty((2, len(min_keys)), np.int64)
        bounds[:, order] = self._keys.searchsorted(min_keys[order] + [[0], [self.entity_count]])
        return bounds[0], bounds[1]

    def count_answers(self, anchors: IdArray, directed_relation_ids: IdArray) -> NDArray[np.int64]:
        """Return the number of answers of each query, shape (n,)."""
        starts, stops = self.get_answer_ranges(anchors, directed_relation_ids)
        return stops - starts

    def contains(
        self, anchors: IdArray, directed_relation_ids: IdArray, answers: IdArray
    ) -> NDArray[np.bool_]:
        """Return whether each directed triple is in the index. The arguments broadcast."""
        keys = self.encode_queries(anchors, directed_relation_ids) * self.entity_count + answers
        return isin_sorted(keys, self._keys)

    def get_exclusion_mask(
        self,
        anchors: IdArray,
        directed_relation_ids: IdArray,
        candidates: IdArray,
        type_constraints: "TypeConstraints | None",
    ) -> NDArray[np.bool_]:
        """Flag the candidates that must not be predicted as new answers.

        Args:
            anchors: Shape (n,).
            directed_relation_ids: Shape (n,).
            candidates: Entity ids for each query, shape (n, k).
            type_constraints: The constraints to apply, if any.

        Returns:
            Shape (n, k): true for a known answer, for an entity that violates
            `type_constraints`, and for the anchor itself if the relation has no self-loops.
        """
        starts, stops = self.get_answer_ranges(anchors, directed_relation_ids)
        excluded = (candidates == anchors[:, None]) & ~self.has_self_loops[
            directed_relation_ids, None
        ]
        # The keys of these queries fit in the CPU cache, unlike all keys of a large graph.
        known_keys = np.sort(self._keys[expand_ranges(starts, stops)[1]])
        min_keys = self.encode_queries(anchors, directed_relation_ids)[:, None] * self.entity_count
        excluded |= isin_sorted(min_keys + candidates, known_keys)
        if type_constraints:
            repeated_ids = directed_relation_ids.repeat(candidates.shape[1])
            allowed = type_constraints.is_allowed(repeated_ids, candidates.ravel())
            excluded |= ~allowed.reshape(candidates.shape)
        return np.asarray(excluded)

    def get_directed_triples(self) -> Triples:
        """Return all directed triples in sorted order, shape (2 * num_triples, 3)."""
        queries = np.repeat(self.distinct_queries[:, :2], self.distinct_queries[:, 2], axis=0)
        return np.column_stack([queries, self.answers])

    def take_directed_triples(self, indices: IdArray) -> Triples:
        """Return `get_directed_triples()[indices]` without materializing the other rows."""
        queries = self.decode_queries(self._keys[indices] // self.entity_count)
        return np.column_stack([*queries, self.answers[indices]]).astype(np.int32)

    @cached_property
    def type_constraints(self) -> "TypeConstraints | None":
        """The type constraints that the indexed triples imply, or None for an untyped graph."""
        # Deferred because it imports scipy.sparse, which most users of the index do not need.
        from kgdb.graph.type_constraints import TypeConstraints

        return TypeConstraints(*self._constraint_inputs) if self._constraint_inputs else None

    @cached_property
    def distinct_queries(self) -> Triples:
        """Sorted rows (anchor, directed relation id, answer count) of the queries with answers."""
        starts = find_run_starts(self._keys - self.answers)
        queries, columns = self._keys[starts[:-1]], np.empty((3, len(starts) - 1), np.int32)
        queries //= self.entity_count
        np.divmod(queries, 2 * self.relation_count, columns[0], columns[1], casting="unsafe")
        np.subtract(starts[1:], starts[:-1], columns[2], casting="unsafe")
        return columns.T

    @cached_property
    def answers_per_query(self) -> NDArray[np.float64]:
        """Tails per head of each relation, then heads per tail; 0 for one without triples."""
        return np.asarray(self.triple_counts / np.maximum(self.anchor_counts, 1))

    @cached_property
    def anchor_counts(self) -> NDArray[np.int64]:
        """The number of distinct anchors of each directed relation."""
        return np.bincount(self.distinct_queries[:, 1], minlength=2 * self.relation_count)

    @cached_property
    def degrees(self) -> NDArray[np.int64]:
        """The in-degree plus out-degree of each entity."""
        return np.diff(self.anchor_offsets)

    @cached_property
    def anchor_offsets(self) -> NDArray[np.int64]:
        """The index in `answers` of each anchor's first answer, shape (entity_count + 1,)."""
        anchors = np.arange(self.entity_count + 1)
        min_keys = self.encode_queries(anchors, 0 * anchors) * self.entity_count
        return np.asarray(self._keys.searchsorted(min_keys))


type Int32Array = NDArray[np.int32]


def as_int32_array(values: object) -> Int32Array:
    """Convert to a writable, C-contiguous int32 array, the one type that kernels compile for."""
    return np.require(values, np.int32, ["C", "W"])


class CsrAdjacency(NamedTuple):
    """All triples and their inverses in two-level compressed sparse row form.

    A run is the edges of one entity with one directed relation.

    Attributes:
        run_offsets: Index of each entity's first run, shape (num_entities + 1,).
        directed_relation_ids: The directed relation of each run, shape (num_runs,).
        neighbour_offsets: Index of each run's first neighbour, shape (num_runs + 1,).
        neighbours: Entity ids, sorted within a run, shape (2 * num_triples,).
    """

    run_offsets: Int32Array
    directed_relation_ids: Int32Array
    neighbour_offsets: Int32Array
    neighbours: Int32Array

    @classmethod
    def from_index(cls, index: TripleIndex) -> Self:
        """Build the adjacency of the triples in `index`, sharing its `answers` array."""
        anchors, directed_relation_ids, answer_counts = index.distinct_queries.T
        return cls(
            as_int32_array(anchors.searchsorted(np.arange(index.entity_count + 1, dtype=np.int32))),
            as_int32_array(directed_relation_ids),
            np.cumulative_sum(answer_counts, dtype=np.int32, include_initial=True),
            index.answers,
        )
