"""Which relations occur together: at one entity, and between one pair of entities."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from kgdb.graph import Triples
from kgdb.graph.triple_index import (
    IdArray,
    TripleIndex,
    as_int32_array,
    expand_ranges,
    find_run_starts,
    invert_relation_ids,
)
from kgdb.kernels.cpu.binary_search import narrow_ranges

# An entity is eligible for a role if its affinity reaches this fraction of the mean affinity of
# the entities that have the role.
MIN_RELATIVE_AFFINITY = 0.5
# The number of cells of the entity-by-role matrix that are computed at once.
MAX_BLOCK_CELLS = 20_000_000
# An entity with more roles is uninformative about which co-occur, and has too many pairs of them.
MAX_ROLES_PER_ENTITY = 1000
# About this many (entity, role) pairs are sampled, plus all entities that have a rare role.
ROLE_SAMPLE_SIZE, RARE_ROLE_ENTITY_COUNT = 1_500_000, 16
# Added to a relation's triple count, so that rare coincidences get a low confidence.
PAIR_COUNT_SMOOTHING = 5
# The columns of `PairCooccurrence.compute_features`.
PAIR_FEATURES = ("max_implication", "other_edge_count", "relation_symmetry", "is_self_loop")


def gather_sparse_entries(
    matrix: csr_array, rows: IdArray, columns: IdArray
) -> NDArray[np.float32]:
    """Return `matrix[rows, columns]` by binary search. The matrix must have sorted indices.

    For a small number of entries, scipy would scan each entry's whole row.
    """
    starts, stops = (matrix.indptr[indices].astype(np.int64) for indices in (rows, rows + 1))
    narrow_ranges(matrix.indices, columns.astype(np.int64), starts, stops)
    values, is_stored = np.zeros(len(rows), np.float32), starts < stops
    values[is_stored] = matrix.data[starts[is_stored]]
    return values


class RoleCooccurrence:
    """Estimates which queries are plausible for an entity.

    An entity's roles are the directed relations in which it has answers. Its affinity for a role
    is P(role | other role), aggregated over its other roles.
    """

    def __init__(self, known_triples: TripleIndex) -> None:
        self._known_triples = known_triples
        entities, roles, _ = known_triples.distinct_queries.T
        shape = (known_triples.entity_count, 2 * known_triples.relation_count)
        offsets = entities.searchsorted(np.arange(shape[0] + 1, dtype=np.int32)).astype(np.int32)
        self._membership = csr_array((np.ones(len(entities), np.float32), roles, offsets), shape)
        self._role_counts = np.diff(self._membership.indptr)
        self._sample_weights = self._compute_sample_weights()
        self._entity_counts = np.maximum(self._sample_weights @ self._membership, 1)
        # [a, b]: the fraction of the entities with role a that also have role b.
        self._conditionals = conditionals = self._sum_cooccurrences(np.ones(shape[0]))
        rows = np.repeat(np.arange(shape[1], dtype=np.int32), np.diff(conditionals.indptr))
        conditionals.data /= self._entity_counts[rows]
        conditionals.data[rows == conditionals.indices] = 0
        conditionals.sort_indices()

    def compute_affinities(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> NDArray[np.float32]:
        """Return the mean, minimum and maximum affinity, shape (queries, 3).

        A row is NaN if its anchor has no other role.
        """
        offsets = self._membership.indptr
        queries, positions = expand_ranges(offsets[anchors], offsets[anchors + 1])
        roles = self._membership.indices[positions]
        is_other = roles != directed_relation_ids[queries]
        queries, roles = queries[is_other], roles[is_other]
        result = np.full((len(anchors), 3), np.nan, np.float32)
        if len(queries):
            targets = directed_relation_ids[queries]
            values = gather_sparse_entries(self._conditionals, roles, targets)
            rows, starts, counts = np.unique(queries, return_index=True, return_counts=True)
            result[rows, 0] = np.add.reduceat(values, starts) / counts
            result[rows, 1] = np.minimum.reduceat(values, starts)
            result[rows, 2] = np.maximum.reduceat(values, starts)
        return result

    def compute_mean_affinities(self, anchor: int) -> NDArray[np.float64]:
        """Return one entity's mean affinity for every directed relation, or 0 if undefined."""
        roles = self._membership[[anchor]]
        other_counts = self._role_counts[anchor] - roles.toarray()[0]
        sums = (roles @ self._conditionals).toarray()[0]
        return np.asarray(sums / np.maximum(other_counts, 1), np.float64)

    def find_eligible_queries(
        self, directed_relation_ids: IdArray, partition: slice
    ) -> tuple[IdArray, IdArray, NDArray[np.float32]]:
        """Find the queries whose anchor has a high enough affinity for the relation.

        Args:
            directed_relation_ids: The relations to consider.
            partition: The entity ids to consider as anchors.

        Returns:
            Anchors, directed relation ids and mean affinities, which are 1 if there are answers.
        """
        thresholds = np.full(self._membership.shape[1], np.inf)
        thresholds[directed_relation_ids] = (
            MIN_RELATIVE_AFFINITY * self._mean_member_affinities[directed_relation_ids]
        )
        entities, results = np.arange(self._known_triples.entity_count)[partition], []
        block_count = len(entities) * self._max_row_length // MAX_BLOCK_CELLS + 1
        for block in np.array_split(entities, block_count):
            roles = self._membership[block]
            weights = diags_array((1 / np.maximum(self._role_counts[block], 1)).astype("f")) @ roles
            matrix = (weights @ self._conditionals).maximum(roles).tocoo()
            mask = matrix.data >= thresholds[matrix.col]
            results.append((block[matrix.row[mask]], matrix.col[mask], matrix.data[mask]))
        anchors, relation_ids, affinities = map(np.concatenate, zip(*results, strict=True))
        return anchors, relation_ids, affinities

    @cached_property
    def _max_row_length(self) -> int:
        """The largest number of stored entries in a row of `_conditionals`, at least 1."""
        return int(np.diff(self._conditionals.indptr).max(initial=1))

    @cached_property
    def _mean_member_affinities(self) -> NDArray[np.float32]:
        """For each role, the mean affinity of the entities that have it."""
        cooccurrences = self._sum_cooccurrences(1 / np.maximum(self._role_counts - 1, 1))
        return np.asarray(cooccurrences.multiply(self._conditionals).sum(0) / self._entity_counts)

    def _sum_cooccurrences(self, weights: NDArray[np.floating]) -> csr_array:
        """Return a matrix whose [a, b] sums the `weights` of the entities with both roles."""
        sampled = np.flatnonzero(self._sample_weights)
        roles, weights = self._membership[sampled], (weights * self._sample_weights)[sampled]
        return roles.T.tocsr() @ (diags_array(weights.astype(np.float32)) @ roles)

    def _compute_sample_weights(self) -> NDArray[np.float32]:
        """Return each entity's inverse sampling probability, or 0 if it is not sampled."""
        stride = self._membership.nnz // ROLE_SAMPLE_SIZE + 1
        weights = np.zeros(len(self._role_counts), np.float32)
        weights[::stride] = stride
        is_rare = self._known_triples.anchor_counts < RARE_ROLE_ENTITY_COUNT
        weights[self._membership @ is_rare > 0] = 1
        weights[self._role_counts > MAX_ROLES_PER_ENTITY] = 0
        return weights


class PairCooccurrence:
    """Describes a link by the other edges between its head and tail.

    Args:
        known_triples: Where the edges are looked up.
        training_triples: Where the co-occurrence of relations is counted.
    """

    def __init__(self, known_triples: TripleIndex, training_triples: TripleIndex) -> None:
        self._known_triples = known_triples
        # Computed first, so that its temporary keys are freed before the next are allocated.
        self._implications = _compute_implications(training_triples)
        self._symmetries = self._implications.diagonal(-known_triples.relation_count)
        self._edge_keys = _encode_edges_by_pair(known_triples)

    def compute_features(self, links: Triples) -> NDArray[np.float32]:
        """Return the `PAIR_FEATURES` of `links`, shape (n, 4)."""
        heads, relations, tails = links.T
        rows, _, implications = self._find_other_edges(links)
        max_implications = np.zeros(len(links))
        np.maximum.at(max_implications, rows, implications)
        counts = np.bincount(rows, minlength=len(links))
        columns = [max_implications, counts, self._symmetries[relations], heads == tails]
        return np.column_stack(columns).astype(np.float32)

    def has_excluding_edge(self, links: Triples, max_fraction: float) -> NDArray[np.bool_]:
        """Return whether each link's ends have an edge that almost never goes with its relation.

        The exceptions, plus one, are then at most `max_fraction` of either relation's triples.
        """
        rows, edge_relations, implications = self._find_other_edges(links)
        sizes = self._known_triples.triple_counts
        exception_counts = implications * (sizes[edge_relations] + PAIR_COUNT_SMOOTHING)
        limits = max_fraction * np.minimum(sizes[edge_relations], sizes[links[rows, 1]])
        return np.bincount(rows[exception_counts + 1 <= limits], minlength=len(links)) > 0

    def _find_other_edges(self, links: Triples) -> tuple[IdArray, IdArray, NDArray[np.float32]]:
        """Return, for each other edge between a link's ends: the link's index, the edge's directed
        relation, and the fraction of such edges that go with the link's relation.
        """
        heads, relations, tails = links.astype(np.int64).T
        inverses = invert_relation_ids(relations, self._known_triples.relation_count)
        width = 2 * self._known_triples.relation_count
        min_keys = (heads * self._known_triples.entity_count + tails) * width
        rows, positions = expand_ranges(*self._edge_keys.searchsorted([min_keys, min_keys + width]))
        edge_relations = self._edge_keys[positions] % width
        # A self-loop is its own inverse.
        is_other = (edge_relations != relations[rows]) & (
            (edge_relations != inverses[rows]) | (heads != tails)[rows]
        )
        rows, edge_relations = rows[is_other], edge_relations[is_other]
        implications = gather_sparse_entries(self._implications, edge_relations, relations[rows])
        return rows, edge_relations, implications


def _compute_implications(triples: TripleIndex) -> csr_array:
    """Return a matrix whose [a, b] is the fraction of the pairs with edge a that have b too."""
    keys, width = _encode_edges_by_pair(triples), 2 * triples.relation_count
    pairs = keys // width
    is_repeated = np.r_[False, pairs[1:] == pairs[:-1], False]
    keys = keys[is_repeated[1:] | is_repeated[:-1]]
    starts = find_run_starts(keys // width)
    arrays = np.ones(len(keys), np.float32), as_int32_array(keys % width), as_int32_array(starts)
    membership = csr_array(arrays, shape=(len(starts) - 1, width))
    scales = diags_array(1 / (triples.triple_counts.astype(np.float32) + PAIR_COUNT_SMOOTHING))
    implications = (scales @ (membership.T @ membership)).tocsr()
    implications.sort_indices()
    return implications


def _encode_edges_by_pair(triples: TripleIndex) -> NDArray[np.int64]:
    """Return one key per directed edge, sorted by anchor, answer and directed relation."""
    anchors, directed_relation_ids, counts = triples.distinct_queries.T
    keys = np.repeat(anchors * np.int64(triples.entity_count), counts)
    keys += triples.answers
    keys *= 2 * triples.relation_count
    keys += np.repeat(directed_relation_ids, counts)
    keys.sort()
    return keys
