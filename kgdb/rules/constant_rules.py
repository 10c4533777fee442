"""Rules with constants, r(X, c) <- b(X, d): one unary predicate of an entity implies another.

A unary predicate is an edge to a given entity, a role (any edge of a directed relation), a type, or
an attribute value. These rules are counted rather than sampled, so they are recomputed from the
triples instead of being saved.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from kgdb.graph import Graph
from kgdb.graph.grouping import build_membership_matrix
from kgdb.graph.triple_index import (
    IdArray,
    TripleIndex,
    as_int32_array,
    expand_ranges,
    invert_relation_ids,
)
from kgdb.kernels import map_in_threads
from kgdb.rules.kernels.rule_features import ConstantRuleIndex
from kgdb.rules.kernels.unary_predicates import CsrRows, count_cooccurrences

# A head keeps a base number of bodies, plus more per entity that satisfies it, within a total.
BASE_BODIES_PER_HEAD, BODIES_PER_HEAD_ENTITY, MAX_RULES = 32, 8, 20_000_000
# Above this many edge predicates, only those that the most entities satisfy are kept.
MAX_EDGE_PREDICATES = 300_000
# The total number of counting steps, and the minimum and maximum per head.
TOTAL_STEPS, HEAD_STEP_RANGE = 1.5e9, (1000, 400_000)


class _SingleRelationRules(NamedTuple):
    relation: int
    confidences: csr_array
    rule_index: ConstantRuleIndex


class ConstantRules:
    """The unary predicates of a graph, and the rules between them, which are counted on first use.

    Predicate ids run over the edge predicates, then the roles, then the types and attribute values.
    Only edge predicates are rule heads.

    Attributes:
        constants: The entity of each edge predicate.
        directed_relation_ids: The directed relation that leads from that entity.
        entities_by_predicate: A sparse indicator matrix, shape (predicates, entities).
        predicates_by_entity: Its transpose.
    """

    def __init__(
        self, graph: Graph, known_triples: TripleIndex, base_rules: "ConstantRules | None" = None
    ) -> None:
        """Index the predicates.

        Args:
            graph: Supplies the entities' types and attributes.
            known_triples: The triples to count in.
            base_rules: The rules of a graph that lacks only a few of these triples. Their edge
                predicates and confidences are reused instead of being recounted.
        """
        self._known_triples, self._base_rules = known_triples, base_rules
        self._all_confidences: csr_array | None = None
        self._first_relation: _SingleRelationRules | None = None
        # For each n, the number of queries with at least n answers.
        query_counts = np.bincount(known_triples.distinct_queries[:, 2])[::-1].cumsum()[::-1]
        min_answer_count = max(2, int((query_counts > MAX_EDGE_PREDICATES).sum()))
        edge_queries = known_triples.distinct_queries[
            known_triples.distinct_queries[:, 2] >= min_answer_count
        ]
        # An edge predicate is a query (constant, directed relation id), satisfied by its answers.
        self.constants, self.directed_relation_ids, _ = as_int32_array(
            edge_queries[np.argsort(edge_queries[:, 1], kind="stable")].T
        )
        if base_rules:
            self.constants, self.directed_relation_ids = (
                base_rules.constants,
                base_rules.directed_relation_ids,
            )
        edge_predicates, positions = expand_ranges(
            *known_triples.get_answer_ranges(self.constants, self.directed_relation_ids)
        )
        entities, roles, _ = known_triples.distinct_queries.T
        rows = _collect_descriptions(graph)
        # The (name, value) of each type and attribute predicate. A type has no name.
        self.descriptions = rows.select("name", "value").unique(maintain_order=True)
        description_ids = rows.select(pl.struct("name", "value").rle_id()).to_series().to_numpy()
        memberships = [
            (edge_predicates, known_triples.answers[positions], len(self.constants)),
            (roles, entities, 2 * known_triples.relation_count),
            (description_ids, rows["entity"].to_numpy(), len(self.descriptions)),
        ]
        matrices = [
            build_membership_matrix(predicate_ids, entity_ids, (count, known_triples.entity_count))
            for predicate_ids, entity_ids, count in memberships
        ]
        self.entities_by_predicate = csr_array(vstack(matrices, "csr"))
        self.predicates_by_entity = self.entities_by_predicate.T.tocsr()

    def find_edge_predicate(self, constant: int, directed_relation_id: int) -> int | None:
        """Return the predicate that this query's answers satisfy, or None if it has too few."""
        start, stop = np.searchsorted(
            self.directed_relation_ids,
            np.array([directed_relation_id, directed_relation_id + 1], np.int32),
        )
        index = start + int(np.searchsorted(self.constants[start:stop], np.int32(constant)))
        return int(index) if index < stop and self.constants[index] == constant else None

    def get_entities(self, predicate: int) -> IdArray:
        """Return the entities that satisfy `predicate`."""
        return np.asarray(
            self.entities_by_predicate.indices[
                slice(*self.entities_by_predicate.indptr[predicate : predicate + 2])
            ]
        )

    @property
    def confidences(self) -> csr_array:
        """The confidences of each head's best bodies, shape (edge predicates, predicates)."""
        if (
            self._base_rules
            and self._base_rules.entities_by_predicate.shape[0]
            == self.entities_by_predicate.shape[0]
        ):
            return self._base_rules.confidences
        if self._all_confidences is None:
            self._all_confidences = self._count_rules(np.ones(len(self.constants), np.bool_))
        return self._all_confidences

    @cached_property
    def index(self) -> ConstantRuleIndex:
        """All rules, in the layout that the kernels read."""
        return self._build_index(self.confidences)

    def get_confidences(self, directed_relation_ids: IdArray) -> csr_array:
        """Return confidences that cover at least these directed relations and their inverses."""
        rules = self._get_single_relation_rules(directed_relation_ids)
        return rules.confidences if rules else self.confidences

    def get_index(self, directed_relation_ids: IdArray) -> ConstantRuleIndex:
        """Return an index that covers at least these directed relations and their inverses."""
        rules = self._get_single_relation_rules(directed_relation_ids)
        return rules.rule_index if rules else self.index

    def _get_single_relation_rules(
        self, directed_relation_ids: IdArray
    ) -> _SingleRelationRules | None:
        """Return the rules of the first relation ever queried, if they cover these queries.

        A command often queries one relation and exits, so that relation is counted separately.
        """
        if self._base_rules or self._all_confidences is not None or not len(directed_relation_ids):
            return None
        relation_count = self._known_triples.relation_count
        relations = directed_relation_ids % relation_count
        if self._first_relation is None:
            if (relations != relations[0]).any():
                return None
            rules = self._count_rules(self.directed_relation_ids % relation_count == relations[0])
            self._first_relation = _SingleRelationRules(
                int(relations[0]), rules, self._build_index(rules)
            )
        return self._first_relation if (relations == self._first_relation.relation).all() else None

    def _count_rules(self, is_requested: NDArray[np.bool_]) -> csr_array:
        """Return the best bodies' confidences for the heads in the mask `is_requested`.

        The result has shape (edge predicates, predicates), with empty rows for the other heads.
        """
        head_count, relation_count = len(self.constants), self._known_triples.relation_count
        head_sizes = np.diff(self.entities_by_predicate.indptr[: head_count + 1]).astype(int)
        sizes = BASE_BODIES_PER_HEAD + BODIES_PER_HEAD_ENTITY * head_sizes
        sizes = np.ceil(sizes * min(1, MAX_RULES / max(sizes.sum(), 1))) * is_requested
        offsets = as_int32_array(np.concatenate([[0], np.cumsum(sizes)]))
        bodies, confidences = np.zeros(offsets[-1], np.int32), np.zeros(offsets[-1], np.float32)
        # Exclude the head's own role as a body, since the head's edge itself satisfies it.
        excluded_bodies = as_int32_array(
            head_count + invert_relation_ids(self.directed_relation_ids, relation_count)
        )
        max_steps = int(np.clip(TOTAL_STEPS / max(head_count, 1), *HEAD_STEP_RANGE))
        heads = as_int32_array(np.flatnonzero(is_requested))
        memberships = (
            _to_csr_rows(self.entities_by_predicate),
            _to_csr_rows(self.predicates_by_entity),
        )
        map_in_threads(
            lambda chunk: count_cooccurrences(
                *memberships, heads[chunk], excluded_bodies, max_steps, offsets, bodies, confidences
            ),
            len(heads),
            max(1024, len(heads) // 32),
        )
        rules = csr_array(
            (confidences, bodies, offsets), shape=(head_count, self.entities_by_predicate.shape[0])
        )
        rules.eliminate_zeros()
        return rules

    def _build_index(self, by_head: csr_array) -> ConstantRuleIndex:
        """Convert the confidence matrix `by_head` to the kernels' index by head and by body."""
        by_body = by_head.T.tocsr()
        offsets = np.searchsorted(
            self.directed_relation_ids, np.arange(2 * self._known_triples.relation_count + 1)
        )
        return ConstantRuleIndex(
            as_int32_array(offsets),
            as_int32_array(self.constants),
            _to_csr_rows(self.entities_by_predicate),
            _to_csr_rows(self.predicates_by_entity),
            _to_csr_rows(by_head),
            by_head.data,
            _to_csr_rows(by_body),
            by_body.data,
        )


def _to_csr_rows(matrix: csr_array) -> CsrRows:
    """Return the int32 row offsets and column indices of `matrix`, without its values."""
    return CsrRows(as_int32_array(matrix.indptr), as_int32_array(matrix.indices))


def _collect_descriptions(graph: Graph) -> pl.DataFrame:
    """Return sorted (entity, name, value) rows of the types and attributes that entities share."""
    # A type that a triple states is already an edge predicate, and must not leak if that triple is
    # held out.
    types = graph.types.filter(~pl.col("type").is_in(pl.Series(graph.entities).implode()))
    types = types.select("entity", name=pl.lit(None, pl.String), value="type")
    rows = pl.concat([types, graph.attributes])
    return rows.filter(pl.len().over("name", "value") >= 2).sort("name", "value", "entity")
