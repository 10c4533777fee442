"""Detects queries whose anchor cannot have the relation, such as (Euro, borders, ?)."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kgdb.errors import InputError
from kgdb.evaluation.summaries import format_names
from kgdb.graph.hierarchy import find_hierarchy_relations
from kgdb.graph.name_index import NameIndex
from kgdb.graph.triple_index import IdArray, invert_relation_ids
from kgdb.inference.structure.graph_evidence import MAX_EXCLUDED_LIFT, GraphEvidence, select_column

# The observed types of a role are complete if the Good-Turing estimate of the probability that
# the anchor of its next triple has another type is at most this.
MAX_UNSEEN_TYPE_PROBABILITY = 0.05
# The type of an otherwise untyped entity that is a type itself.
CLASS_TYPE = "class"


class AnchorChecker:
    """Decides from types, or else from strata, whether an entity can anchor a directed relation.

    An anchor that has the relation, or shares a type with one that has, is never refused.
    """

    def __init__(self, evidence: GraphEvidence) -> None:
        self._evidence, self._graph = evidence, evidence.holdout.source
        self._type_relations, self._subclass_relations = find_hierarchy_relations(
            self._graph.relations
        )

    def is_mismatched(self, anchors: IdArray, relation_ids: IdArray) -> NDArray[np.bool_]:
        """Return whether each anchor cannot have its directed relation. All shapes are (n,)."""
        evidence = self._evidence
        # Any entity may be given a type.
        is_mismatched = ~np.isin(relation_ids, self._type_relations)
        is_mismatched &= evidence.anchor_counts[relation_ids] > 0
        for triples in (evidence.holdout.full_index, evidence.known_triples):
            is_mismatched &= triples.count_answers(anchors, relation_ids) == 0
        if len(rows := np.flatnonzero(is_mismatched)) and self._membership.nnz:
            is_mismatched[rows] = ~self._has_fitting_type(anchors[rows], relation_ids[rows])
        if len(rows := np.flatnonzero(is_mismatched)):
            queries = anchors[rows], relation_ids[rows]
            is_excluded = self._is_excluded_by_type(*queries)
            is_mismatched[rows] = is_excluded | self._is_excluded_by_strata(*queries)
        return np.asarray(is_mismatched)

    def check_anchor(self, anchor: int, relation_id: int) -> None:
        """Raise `InputError` if `anchor` cannot have the directed relation `relation_id`."""
        if not self.is_mismatched(np.array([anchor]), np.array([relation_id]))[0]:
            return
        known, entities = self._evidence.known_triples, self._graph.entity_names
        relation_ids = np.arange(2 * known.relation_count)
        anchors = np.full(len(relation_ids), anchor)
        counts = known.count_answers(anchors, relation_ids)
        order = np.lexsort((-known.anchor_counts, -counts))
        type_names = self._types.filter(entity=anchor)["type"].sort()
        is_allowed = self._compute_strata_features(anchors, order)[0] > 0
        if len(type_names):
            is_allowed = self._has_fitting_type(anchors, order)
            labels = [entities.labels.get(name, name) for name in type_names]
            kind = f"has the {'types' if labels[1:] else 'type'} {format_names(labels)}"
        elif counts.any():
            kind = f"is {self._describe_roles(order[counts[order] > 0])}"
        else:
            kind = "has only attributes"
        message = (
            f"{_get_label(entities, anchor)!r} {kind}, and no such entity is "
            f"{self._describe_roles(np.array([relation_id]))}."
        )
        if len(allowed_ids := order[is_allowed | (counts[order] > 0)]):
            message += f" It can be {self._describe_roles(allowed_ids)}."
        raise InputError(message)

    def _describe_roles(self, relation_ids: IdArray) -> str:
        """Return a phrase such as "the head of 'a', and the tail of 'b' and 'c'"."""
        names = self._graph.relation_names
        sides, relations = np.divmod(relation_ids, len(names.ids))
        return ", and ".join(
            f"the {side} of {format_names([_get_label(names, index) for index in selected])}"
            for side, selected in (("head", relations[sides == 0]), ("tail", relations[sides == 1]))
            if len(selected)
        )

    def _has_fitting_type(self, anchors: IdArray, relation_ids: IdArray) -> NDArray[np.bool_]:
        """Return whether the relation has an anchor of the same type, a subclass or superclass."""
        types = self._membership[anchors]
        related = _close_rows(types, self._parents) + _close_rows(types, self._parents.T.tocsr())
        return np.asarray(related.multiply(self._type_counts[relation_ids]).sum(1) > 0)

    def _is_excluded_by_type(self, anchors: IdArray, relation_ids: IdArray) -> NDArray[np.bool_]:
        """For anchors without a fitting type, return whether that rules the relation out."""
        is_typed = np.diff(self._membership.indptr)[anchors] > 0
        if not is_typed.any():
            return np.asarray(is_typed)
        known = self._evidence.holdout.known_index
        is_excluded = self._has_complete_types[relation_ids]
        if known.type_constraints:
            inverse_ids = invert_relation_ids(relation_ids, known.relation_count)
            is_excluded |= ~known.type_constraints.is_allowed(inverse_ids, anchors)
        return np.asarray(is_typed & is_excluded)

    def _is_excluded_by_strata(self, anchors: IdArray, relation_ids: IdArray) -> NDArray[np.bool_]:
        """Return whether no entity of an anchor's strata has the relation, where many would."""
        fills, lifts = self._compute_strata_features(anchors, relation_ids)
        return np.asarray((fills == 0) & (lifts <= MAX_EXCLUDED_LIFT))

    def _compute_strata_features(
        self, anchors: IdArray, relation_ids: IdArray
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the `max_fill` and the `min_lift` of each query."""
        roles = self._evidence.reverses.roles[relation_ids]
        features = self._evidence.compute_local_query_features(anchors, roles)
        return select_column(features, "max_fill"), select_column(features, "min_lift")

    @cached_property
    def _types(self) -> pl.DataFrame:
        """Rows of entity (an id) and type (a name), declared or stated by an instanceOf triple."""
        heads, _, tails = self._select_triples(self._type_relations).T
        stated = pl.DataFrame({"entity": heads, "type": self._graph.entity_names.id_series[tails]})
        types = pl.concat([self._graph.types, stated], how="vertical_relaxed").unique()
        if types["type"].n_unique() > 1:
            # A type that every typed entity has, such as owl:Thing, distinguishes none.
            types = types.filter(pl.len().over("type") < pl.col("entity").n_unique())
        if not len(tails):
            return types
        classes = np.union1d(tails, self._select_triples(self._subclass_relations)[:, ::2])
        untyped = pl.DataFrame({"entity": np.setdiff1d(classes, types["entity"].to_numpy())})
        return pl.concat(
            [types, untyped.with_columns(type=pl.lit(CLASS_TYPE))], how="vertical_relaxed"
        )

    @cached_property
    def _type_names(self) -> pl.Series:
        """The names of all types and of the classes in subClassOf triples, sorted."""
        classes = np.unique(self._select_triples(self._subclass_relations)[:, ::2])
        names = self._graph.entity_names.id_series[classes].alias("type")
        return pl.concat([self._types["type"], names]).unique().sort()

    @cached_property
    def _membership(self) -> csr_array:
        """The matrix (entities, types)."""
        columns = self._type_names.search_sorted(self._types["type"]).to_numpy()
        shape = len(self._graph.entities), len(self._type_names)
        return _build_matrix(self._types["entity"].to_numpy(), columns, shape)

    @cached_property
    def _parents(self) -> csr_array:
        """The matrix (types, types) of direct superclasses."""
        names, ids = self._type_names, self._graph.entity_names.id_series
        children, parents = (
            names.search_sorted(ids[column]).to_numpy()
            for column in self._select_triples(self._subclass_relations).T[::2]
        )
        return _build_matrix(children, parents, (len(names), len(names)))

    @cached_property
    def _answer_counts(self) -> csr_array:
        """The matrix (directed relations, entities) of the queries' numbers of answers."""
        known = self._evidence.known_triples
        anchors, relation_ids, counts = known.distinct_queries.T
        shape = 2 * known.relation_count, known.entity_count
        return csr_array((counts, (relation_ids, anchors)), shape)

    @cached_property
    def _type_counts(self) -> csr_array:
        """The matrix (directed relations, types) of the triples whose anchor has the type."""
        return self._answer_counts @ self._membership

    @cached_property
    def _has_complete_types(self) -> NDArray[np.bool_]:
        """Whether each directed relation is unlikely to get an anchor of a new type."""
        triple_counts = self._answer_counts.sum(1)
        untyped_counts = self._answer_counts @ (np.diff(self._membership.indptr) == 0)
        singleton_counts = (self._type_counts == 1).sum(1)
        probabilities = (untyped_counts + singleton_counts + 1) / (triple_counts + 1)
        return np.asarray(probabilities <= MAX_UNSEEN_TYPE_PROBABILITY)

    def _select_triples(self, relations: list[int]) -> IdArray:
        """Return the known triples of `relations`, shape (n, 3)."""
        triples = self._evidence.holdout.known_triples
        return np.asarray(triples[np.isin(triples[:, 1], relations)])


def _build_matrix(rows: IdArray, columns: IdArray, shape: tuple[int, int]) -> csr_array:
    """Return a sparse matrix with ones at (`rows`, `columns`)."""
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _close_rows(rows: csr_array, edges: csr_array) -> csr_array:
    """Add to each of `rows` the columns that are reachable from it over `edges`."""
    while (extended := (rows + rows @ edges).sign()).nnz > rows.nnz:
        rows = extended
    return rows


def _get_label(names: NameIndex, index: int) -> str:
    """Return the label at `index`, or the id if it has none."""
    return names.labels.get(names.ids[index], names.ids[index])
