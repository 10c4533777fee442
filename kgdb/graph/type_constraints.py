"""Domain and range constraints of relations, inferred from the types of their entities."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kgdb.graph.core import Graph, Triples
from kgdb.graph.grouping import build_membership_matrix, sample_members
from kgdb.graph.hierarchy import find_hierarchy_relations


class TypeConstraints:
    """Decides from its types whether an entity may answer a directed relation.

    An entity is allowed if its type set equals or contains that of an observed answer. The empty
    type set is allowed only where an untyped answer was observed.

    Args:
        graph: Supplies the entity types.
        triples: The observed triples, shape (n, 3). A type that only other triples of `graph`
            state is ignored.
    """

    def __init__(self, graph: Graph, triples: Triples) -> None:
        relation_count = len(graph.relations)
        self._type_relations, _ = find_hierarchy_relations(graph.relations)
        types = _select_observed_types(graph, triples, self._type_relations)
        self._type_set_ids, self._type_sets = _build_type_sets(types, len(graph.entities))
        set_count = self._type_sets.shape[0]
        type_ids = {name: type_id for type_id, name in enumerate(types["type"].unique().sort())}
        # For an entity that is itself a type, its type id; otherwise -1.
        self._type_id_of_entity = np.array([type_ids.get(name, -1) for name in graph.entities])
        heads, relations, tails = triples.T
        observed = build_membership_matrix(
            np.concatenate([relations, relations + relation_count]),
            self._type_set_ids[np.concatenate([tails, heads])],
            (2 * relation_count, set_count),
        )
        # Any entity may be the head of an instanceOf relation.
        unconstrained = np.array(self._type_relations, np.int64) + relation_count
        observed += build_membership_matrix(
            np.repeat(unconstrained, set_count),
            np.tile(np.arange(set_count), len(unconstrained)),
            observed.shape,
        )
        supersets = observed @ _build_subset_matrix(self._type_sets)
        self._allowed = (observed + supersets).astype(np.bool_)
        self._allowed.sort_indices()
        entity_count = len(self._type_set_ids)
        self._entities_by_type_set = build_membership_matrix(
            self._type_set_ids, np.arange(entity_count), (set_count, entity_count)
        )

    def is_allowed(
        self, directed_relation_ids: NDArray[np.integer], answers: NDArray[np.integer]
    ) -> NDArray[np.bool_]:
        """Return whether each answer is allowed for its directed relation. All shapes are (n,)."""
        if not len(answers):
            return np.zeros(0, np.bool_)
        return np.asarray(self._allowed[directed_relation_ids, self._type_set_ids[answers]])

    def has_type_conflict(self, triples: Triples) -> NDArray[np.bool_]:
        """Flag instanceOf triples that give a typed head an incompatible type.

        Args:
            triples: Shape (n, 3).

        Returns:
            Shape (n,): true where no entity has the tail type together with a type of the head.
        """
        heads, relations, tails = triples.T
        set_ids, type_ids = self._type_set_ids[heads], self._type_id_of_entity[tails]
        has_conflict = np.isin(relations, self._type_relations) & (set_ids > 0)
        if len(rows := np.flatnonzero(has_conflict & (type_ids >= 0))):
            cooccurring = (self._type_sets.T @ self._type_sets).tocsr()[type_ids[rows]]
            has_conflict[rows] = self._type_sets[set_ids[rows]].multiply(cooccurring).sum(1) == 0
        return np.asarray(has_conflict)

    def get_allowed_mask(self, directed_relation_ids: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Return the allowed entities of n directed relations as a mask (n, num_entities)."""
        return np.asarray(self._allowed[directed_relation_ids].toarray()[:, self._type_set_ids])

    def sample_same_type(
        self, entities: NDArray[np.integer], rng: np.random.Generator
    ) -> NDArray[np.integer]:
        """For each of `entities`, sample uniformly an entity with the same type set."""
        return sample_members(self._entities_by_type_set, self._type_set_ids[entities], rng)


def _select_observed_types(
    graph: Graph, observed_triples: Triples, type_relations: list[int]
) -> pl.DataFrame:
    """Return `graph.types` without the rows that only unobserved triples state."""

    def extract_types(triples: Triples) -> pl.DataFrame:
        """Return (entity id, type name) rows for the `triples` of a type relation."""
        heads, _, tails = triples[np.isin(triples[:, 1], type_relations)].T
        names = pl.Series(graph.entities, dtype=pl.String)[tails]
        return pl.DataFrame({"entity": heads, "type": names})

    keys = ["entity", "type"]
    unobserved = extract_types(graph.triples).join(extract_types(observed_triples), keys, "anti")
    return graph.types.join(unobserved, keys, "anti")


def _build_type_sets(types: pl.DataFrame, entity_count: int) -> tuple[NDArray[np.int64], csr_array]:
    """Return each entity's type set id (0 if untyped) and the matrix (type sets, types)."""
    encoded_types = types.with_columns(pl.col("type").rank("dense") - 1)
    sets = encoded_types.group_by("entity").agg(pl.col("type").sort()).sort("type")
    set_ids = np.zeros(entity_count, np.int64)
    set_ids[sets["entity"].to_numpy()] = sets["type"].rle_id().to_numpy() + 1
    entities, type_ids = encoded_types.to_numpy().astype(np.int64).T
    shape = (int(set_ids.max()) + 1, int(type_ids.max(initial=0)) + 1)
    return set_ids, build_membership_matrix(set_ids[entities], type_ids, shape)


def _build_subset_matrix(type_sets: csr_array) -> csr_array:
    """Return the matrix that is true at [a, b] if type set a is a non-empty subset of set b."""
    sizes, sets_by_type = np.diff(type_sets.indptr), type_sets.T.tocsr()
    # A superset must contain the rarest type of the subset, which leaves few candidates to test.
    frequencies = np.diff(sets_by_type.indptr)[type_sets.indices]
    order = np.lexsort((frequencies, np.repeat(np.arange(len(sizes)), sizes)))
    non_empty = np.flatnonzero(sizes)
    rarest_types = type_sets.indices[order[type_sets.indptr[non_empty]]]
    rows, supersets = sets_by_type[rarest_types].nonzero()
    subsets = non_empty[rows]
    is_subset = type_sets[subsets].multiply(type_sets[supersets]).sum(1) == sizes[subsets]
    return build_membership_matrix(subsets[is_subset], supersets[is_subset], (len(sizes),) * 2)
