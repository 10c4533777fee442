"""What the graph alone says about a query or a link, without any link model."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import (
    CsrAdjacency,
    IdArray,
    TripleIndex,
    as_int32_array,
    expand_ranges,
    invert_relation_ids,
)
from kgdb.inference.structure.cooccurrence import PAIR_FEATURES, PairCooccurrence
from kgdb.inference.structure.strata import QUERY_FEATURES, Strata
from kgdb.kernels.cpu.neighborhoods import ANY_RELATION, count_walks
from kgdb.kernels.cpu.strata import MAX_EXACT_COUNT

# A directed relation is functional if it has at most this many answers per query.
MAX_FUNCTIONAL_ANSWERS = 1.1
# A functional relation is mandatory for a type in which this fraction of the entities has it.
MIN_MANDATORY_FILL = 0.85
# A stratum excludes a role if their overlap is at most this fraction of what chance would give.
MAX_EXCLUDED_LIFT = 0.03
# The probability that personalized PageRank continues a walk.
DAMPING = 0.5
_WALK_STATISTICS = ("common_neighbours", "resource_allocation", "three_step_walks", "pagerank")
WALK_FEATURES = tuple(
    f"{scope}.{name}" for scope in ("graph", "relation") for name in _WALK_STATISTICS
)
EDGE_FEATURES = (*PAIR_FEATURES, *WALK_FEATURES)


def select_column(features: NDArray[np.float32], name: str) -> NDArray[np.float32]:
    """Return the column `name` of rows of `QUERY_FEATURES`."""
    return features[:, QUERY_FEATURES.index(name)]


class GraphEvidence:
    """Computes features from the known triples. With a sharded graph, its methods are collective.

    A query is written with its role: the directed relation that stands for its equivalent too.

    Args:
        holdout: The graph and its splits.
        hides_held_out: Whether edges are looked up in the training split alone, as calibration
            requires.

    Attributes:
        known_triples: The known triples and their implied reverses. None is a new link.
        observed_triples: The part of them that is evidence for links.
    """

    def __init__(self, holdout: Holdout, *, hides_held_out: bool = False) -> None:
        self.holdout, self.reverses = holdout, holdout.reverse_partners
        self.known_triples = self.observed_triples = self.reverses.close_index(holdout.known_index)
        if hides_held_out:
            self.observed_triples = self.reverses.close_index(holdout.train_index, is_subset=True)
        self.triple_counts, self.anchor_counts, observed_counts = map(
            holdout.collectives.all_reduce_sum,
            (
                self.known_triples.triple_counts,
                self.known_triples.anchor_counts,
                self.observed_triples.triple_counts,
            ),
        )
        self._count_scales = self.triple_counts / np.maximum(observed_counts, 1)
        self.is_functional = self.triple_counts <= MAX_FUNCTIONAL_ANSWERS * self.anchor_counts

    @cached_property
    def strata(self) -> Strata:
        """The strata of the entities, or of those that this worker owns."""
        return Strata(
            self.holdout.source, self.known_triples, self.reverses.roles, self.local_entities
        )

    @cached_property
    def local_entities(self) -> IdArray:
        """The ids of all entities, or of those that this worker owns."""
        entities = np.arange(self.known_triples.entity_count)
        return entities[self.holdout.collectives.is_local(entities)]

    @cached_property
    def pairs(self) -> PairCooccurrence:
        """The statistics of the other edges between a link's head and tail."""
        return PairCooccurrence(self.observed_triples, self.observed_triples)

    @cached_property
    def adjacency(self) -> CsrAdjacency:
        """The observed triples."""
        return CsrAdjacency.from_index(self.observed_triples)

    def get_queries(self, relation_id: int) -> Triples:
        """Return the observed `distinct_queries` of one directed relation, the largest first."""
        order, offsets = self._query_order
        return self.observed_triples.distinct_queries[
            order[offsets[relation_id] : offsets[relation_id + 1]]
        ]

    def get_triples(self, relation_id: int) -> Triples:
        """Return the observed directed triples of one directed relation."""
        triples, queries = self.observed_triples, self.get_queries(relation_id)
        rows, positions = expand_ranges(*triples.get_answer_ranges(queries[:, 0], queries[:, 1]))
        return np.column_stack([queries[rows, :2], triples.answers[positions]])

    @cached_property
    def _query_order(self) -> tuple[IdArray, IdArray]:
        """The order of the observed queries by directed relation, and each one's offset in it."""
        _, relation_ids, counts = self.observed_triples.distinct_queries.T
        order = np.argsort((relation_ids.astype(np.int64) << 32) - counts, kind="stable")
        return order.astype(np.int32), np.r_[0, self.observed_triples.anchor_counts.cumsum()]

    def compute_local_query_features(
        self, anchors: IdArray, roles: IdArray, is_held_out: NDArray[np.bool_] | bool = False
    ) -> NDArray[np.float32]:
        """Return the `QUERY_FEATURES` of queries whose anchors this worker owns.

        A query with `is_held_out` is described as if one of its known answers were missing.
        """
        counts = self.known_triples.count_answers(anchors, roles) - is_held_out
        if self.observed_triples is not self.known_triples:
            # A large count identifies its query, so subtracting from it would reveal the label.
            observed = self.observed_triples.count_answers(anchors, roles)
            scaled = np.round(observed * self._count_scales[roles])
            counts = np.where(observed >= MAX_EXACT_COUNT, scaled, counts).astype(np.int64)
        return self.strata.compute_features(anchors, roles, counts)

    def compute_query_features(
        self, anchors: IdArray, roles: IdArray, is_held_out: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        """Return the `QUERY_FEATURES`, and a last column with each anchor's observed degree."""

        def compute_rows(mask: NDArray[np.bool_]) -> NDArray[np.float32]:
            queries = anchors[mask], roles[mask], is_held_out[mask]
            degrees = self.observed_triples.degrees[anchors[mask]].astype(np.float32)
            return np.column_stack([self.compute_local_query_features(*queries), degrees])

        return self.holdout.collectives.compute_on_owners(anchors, compute_rows)

    def is_mandatory_slot(self, roles: IdArray, features: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Return whether each query lacks the one answer that nearly all of its anchor's type have.

        Args:
            roles: Shape (queries,).
            features: The `QUERY_FEATURES` of the queries.
        """
        return np.asarray(
            self.is_functional[roles]
            & (select_column(features, "answer_count") == 0)
            & (select_column(features, "type_fill") >= MIN_MANDATORY_FILL)
            & ~is_role_excluded(features)
        )

    def compute_edge_features(self, links: Triples) -> NDArray[np.float32]:
        """Return the `EDGE_FEATURES` of `links`, shape (n, 3). A sharded graph has no walks."""
        collectives = self.holdout.collectives
        pair_features = collectives.compute_on_owners(
            links[:, 0], lambda mask: self.pairs.compute_features(links[mask])
        )
        if collectives.is_sharded:
            return np.pad(pair_features, ((0, 0), (0, len(WALK_FEATURES))))
        walks = (self._compute_walk_features(links, scope) for scope in (False, True))
        return np.column_stack([pair_features, *walks])

    def _compute_walk_features(
        self, links: Triples, is_within_relation: bool
    ) -> NDArray[np.float32]:
        """Return the `_WALK_STATISTICS`, over each link's relation alone or over all edges."""
        triples, (heads, relations, tails) = self.observed_triples, links.T
        inverses = invert_relation_ids(relations, triples.relation_count)
        rows = np.column_stack([heads, relations, inverses, tails])
        if is_within_relation:
            degrees = (
                triples.count_answers(heads, relations),
                triples.count_answers(tails, inverses),
            )
        else:
            degrees, rows[:, 1:3] = (triples.degrees[heads], triples.degrees[tails]), ANY_RELATION
        # The sums are symmetric, and cheaper from the end with fewer edges.
        rows = np.where((degrees[0] > degrees[1])[:, None], rows[:, ::-1], rows)
        order, walks = np.lexsort((rows[:, 1], rows[:, 0])), np.empty((len(rows), 3), np.float32)
        count_walks(self.adjacency, as_int32_array(rows[order]), walks)
        walks[order] = walks.copy()
        # PageRank after three steps, as the geometric mean of its values from both ends.
        pagerank = (walks[:, 1] + DAMPING * walks[:, 2]) / np.sqrt(
            (degrees[0] + 1.0) * (degrees[1] + 1)
        )
        return np.column_stack([walks, pagerank]).astype(np.float32)

    def is_saturated(self, anchors: IdArray, relation_ids: IdArray) -> NDArray[np.bool_]:
        """Return whether each query is functional and already has a known answer."""
        return is_saturated(self.known_triples, self.is_functional, anchors, relation_ids)


def is_saturated(
    triples: TripleIndex, is_functional: NDArray[np.bool_], anchors: IdArray, relation_ids: IdArray
) -> NDArray[np.bool_]:
    """Return whether each query is functional and has an answer in `triples`."""
    return is_functional[relation_ids] & (triples.count_answers(anchors, relation_ids) > 0)


def is_role_excluded(features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return, for rows of `QUERY_FEATURES`, whether the anchor's strata rule out the role."""
    count, lift, fill, stratum_count = (
        select_column(features, name)
        for name in ("answer_count", "min_lift", "max_fill", "stratum_count")
    )
    is_unobserved = (fill == 0) & (stratum_count > 0)
    return np.asarray((count == 0) & ((lift <= MAX_EXCLUDED_LIFT) | is_unobserved))
