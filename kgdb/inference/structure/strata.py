"""Features of a query that need no link model: how many answers entities like its anchor have.

A stratum is a set of similar entities: those with one role, with one common answer, with one type
or with one attribute. Nothing here is saved, so it follows every update of the graph.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csr_array

from kgdb.graph import Graph
from kgdb.graph.hierarchy import find_hierarchy_relations
from kgdb.graph.triple_index import IdArray, TripleIndex, as_int32_array, invert_relation_ids
from kgdb.kernels.cpu.strata import (
    MAX_EXACT_COUNT,
    MIN_TYPE_SIZE,
    STRATUM_FEATURES,
    StratumTables,
    compute_stratum_features,
)

QUERY_FEATURES = (
    *STRATUM_FEATURES,
    "answer_count",
    "log_prior_rate",
    "mean_answer_count",
    "anchor_count",
    "other_degree",
)
MAX_ANSWER_STRATA = 2000
# The entities are subsampled to about this many (stratum, role) pairs.
MAX_CELL_UPDATES = 8_000_000
# The number of (entity, role) pairs that are enumerated at once.
MAX_BLOCK_CELLS = 10_000_000
# An entity with more strata is uninformative, and has too many pairs.
MAX_STRATA_PER_ENTITY = 1000
# Queries with more answers have the same `answer_count`.
MAX_ANSWER_COUNT = 8


class Strata:
    """Computes the `QUERY_FEATURES`.

    Args:
        graph: Supplies the types and the attributes.
        triples: The known triples, in which equivalent directed relations have equal answers.
        roles: For each directed relation, the one that stands for it and its equivalent.
        entities: The entities whose answers `triples` has, which are all unless it is a shard.
    """

    def __init__(
        self, graph: Graph, triples: TripleIndex, roles: IdArray, entities: IdArray
    ) -> None:
        self._triples = triples
        queries = triples.distinct_queries
        queries = queries[roles[queries[:, 1]] == queries[:, 1]]
        shape = (triples.entity_count, len(roles))
        self._counts = csr_array((queries[:, 2], (queries[:, 0], queries[:, 1])), shape)
        role_strata = self._counts.astype(np.float32).log1p()
        blocks = [
            (role_strata, np.arange(len(roles))),
            _build_answer_strata(triples, queries, roles),
            *_build_declared_strata(graph, roles),
        ]
        self._membership = membership = sparse.hstack([matrix for matrix, _ in blocks], "csr")
        sizes, role_counts = np.diff(membership.indptr), np.diff(self._counts.indptr)
        is_counted = np.zeros(shape[0], np.bool_)
        is_counted[entities] = sizes[entities] <= MAX_STRATA_PER_ENTITY
        update_count = int(sizes[is_counted].astype(np.int64) @ role_counts[is_counted])
        stride = update_count // MAX_CELL_UPDATES + 1
        is_counted &= np.random.default_rng(0).integers(stride, size=len(sizes)) == 0
        self._counted_count = max(1, int(is_counted.sum()))
        values, counts = membership[is_counted].T.tocsr(), self._counts[is_counted]
        cells, sums = _sum_cells(values, counts)
        self._tables = StratumTables(
            as_int32_array(membership.indptr),
            as_int32_array(membership.indices),
            membership.data,
            is_counted,
            as_int32_array(np.concatenate([sources for _, sources in blocks])),
            np.column_stack([np.diff(values.indptr), values.sum(1), values.power(2).sum(1)]).astype(
                np.float64, order="C"
            ),
            as_int32_array(cells.indptr),
            as_int32_array(cells.indices),
            sums,
            np.bincount(counts.indices, minlength=len(roles)).astype(np.float64),
        )
        self._histograms = np.zeros((len(roles), MAX_EXACT_COUNT + 2))
        np.add.at(self._histograms, (queries[:, 1], queries[:, 2].clip(max=MAX_EXACT_COUNT + 1)), 1)
        self._histograms[:, 0] = len(entities) - self._histograms.sum(1)
        self._degrees = np.asarray(self._counts.sum(1))

    def compute_features(
        self, anchors: IdArray, roles: IdArray, counts: IdArray
    ) -> NDArray[np.float32]:
        """Return the `QUERY_FEATURES`, shape (queries, features).

        Args:
            anchors: Entity ids, shape (queries,).
            roles: Directed relations that stand for themselves, shape (queries,).
            counts: The number of answers to assume for each query.
        """
        triples = self._triples
        actual_counts = triples.count_answers(anchors, roles)
        levels = counts.clip(max=MAX_EXACT_COUNT - 1)
        peers, successors = (
            self._histograms[roles, level] - (actual_counts == level)
            for level in (levels, levels + 1)
        )
        prior_rates = np.where(
            counts < MAX_EXACT_COUNT, ((levels + 1) * successors + 0.5) / (peers + 1), counts
        )
        queries = as_int32_array(np.column_stack([anchors, roles, actual_counts, counts]))
        features = np.empty((len(anchors), len(STRATUM_FEATURES)), np.float32)
        compute_stratum_features(self._tables, queries, prior_rates, self._counted_count, features)
        columns = (
            counts.clip(max=MAX_ANSWER_COUNT),
            np.log(prior_rates),
            triples.answers_per_query[roles],
            triples.anchor_counts[roles],
            self._degrees[anchors] - actual_counts,
        )
        return np.column_stack([features, *columns]).astype(np.float32)

    def iter_queries(
        self, entities: IdArray, roles: IdArray | None = None
    ) -> Iterator[tuple[IdArray, IdArray, NDArray[np.float32]]]:
        """Find the queries of `entities` that any entity of the same strata has an answer to.

        Args:
            entities: The anchors to consider.
            roles: The distinct roles to consider, by default all.

        Yields:
            At least one block of anchors, roles, and the mean fill of the anchor's strata, which
            is 1 for a query with answers.
        """
        roles = np.arange(self._counts.shape[1]) if roles is None else roles
        stratum_fills = self._fills[:, roles]
        row_length = int(np.diff(stratum_fills.indptr).max(initial=1))
        for block in np.array_split(entities, len(entities) * row_length // MAX_BLOCK_CELLS + 1):
            strata = self._membership[block].sign()
            weights = sparse.diags_array(
                1 / np.maximum(np.diff(strata.indptr), 1), dtype=np.float32
            )
            has_answers = self._counts[block][:, roles].sign().astype(np.float32)
            fills = (weights @ strata @ stratum_fills).maximum(has_answers).tocoo()
            yield block[fills.row], roles[fills.col].astype(np.int32), fills.data

    @cached_property
    def _fills(self) -> csr_array:
        """The matrix (strata, roles) of the fraction of a stratum that has a role."""
        tables = self._tables
        sizes = tables.stratum_sums[:, 0].repeat(np.diff(tables.stratum_offsets))
        fills = (tables.sums[:, 0] / (sizes + 1)).astype(np.float32)
        shape = len(tables.source_roles), len(tables.role_sizes)
        return csr_array((fills, tables.roles, tables.stratum_offsets), shape)


def _build_answer_strata(
    triples: TripleIndex, queries: IdArray, roles: IdArray
) -> tuple[csr_array, IdArray]:
    """Return the members (entities, strata) of the largest `queries`, and each one's own role."""
    large = queries[queries[:, 2] >= MIN_TYPE_SIZE]
    large = large[np.argsort(-large[:, 2], kind="stable")[:MAX_ANSWER_STRATA]]
    starts, stops = triples.get_answer_ranges(large[:, 0], large[:, 1])
    members = [triples.answers[start:stop] for start, stop in zip(starts, stops, strict=True)]
    indices = np.concatenate([np.zeros(0, np.int32), *members])
    arrays = np.ones(len(indices), np.float32), indices, np.r_[0, large[:, 2].cumsum()]
    matrix = csr_array(arrays, (len(large), triples.entity_count)).T.tocsr()
    return matrix, roles[invert_relation_ids(large[:, 1], triples.relation_count)]


def _build_declared_strata(graph: Graph, roles: IdArray) -> list[tuple[csr_array, IdArray]]:
    """Return the members of each type and attribute name, and the role that restates it, or -1."""
    type_relations, _ = find_hierarchy_relations(graph.relations)
    type_role = roles[type_relations[0]] if type_relations else -1
    blocks = []
    for table, column, role in ((graph.types, "type", type_role), (graph.attributes, "name", -1)):
        entities, ids = table.select("entity", pl.col(column).rank("dense") - 1).unique()
        shape = len(graph.entities), ids.n_unique()
        arrays = np.ones(len(ids), np.float32), (entities.to_numpy(), ids.to_numpy())
        blocks.append((csr_array(arrays, shape), np.full(shape[1], role)))
    return blocks


def _sum_cells(values: csr_array, counts: csr_array) -> tuple[csr_array, NDArray[np.float32]]:
    """Return the pattern (strata, roles) and the `StratumTables.sums` of its entries.

    Args:
        values: The matrix (strata, entities).
        counts: The answer counts (entities, roles).
    """
    members, logs = values.sign(), np.log1p(counts.data)

    def multiply(left: csr_array, entries: NDArray[np.floating]) -> csr_array:
        """Multiply by `counts` with other positive `entries`, which keeps the pattern."""
        right = csr_array((entries.astype(np.float32), counts.indices, counts.indptr), counts.shape)
        return (left @ right).sorted_indices()

    cells = multiply(members, np.ones(counts.nnz))
    exact_counts = [
        multiply(members, 1.0 + (counts.data == count)).data - cells.data
        for count in range(1, MAX_EXACT_COUNT + 1)
    ]
    moments = multiply(members, logs), multiply(members, logs**2), multiply(values, logs)
    return cells, np.column_stack([cells.data, *exact_counts, *(sums.data for sums in moments)])
