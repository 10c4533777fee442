"""Decides which links follow from the known triples by declared axioms or by subclassing."""

from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csr_array

from kgdb.graph import Graph, Triples
from kgdb.graph.grouping import build_membership_matrix
from kgdb.graph.hierarchy import find_hierarchy_relations
from kgdb.graph.triple_index import IdArray, TripleIndex, invert_relation_ids

# The number of simultaneous breadth-first searches, each of which may reach the whole graph.
SEARCH_BATCH_SIZE = 256


class EntailmentChecker:
    """Applies the inverse, symmetric, subproperty and transitive axioms, and subclassing."""

    def __init__(self, graph: Graph, known_triples: TripleIndex) -> None:
        self._directed_triples = known_triples.get_directed_triples()
        self._entity_count, count = known_triples.entity_count, known_triples.relation_count
        ids = {name: index for index, name in enumerate(graph.relations)}
        self._type_relations, self._subclass_relations = find_hierarchy_relations(graph.relations)
        transitive = set(self._subclass_relations)
        # Pairs of directed relations: a premise and a conclusion.
        implications = [(relation, relation) for relation in range(2 * count)]
        for kind, *names in graph.axioms:
            if not set(names) <= ids.keys():
                continue
            first, second = (ids[name] for name in names)
            if kind == "transitive":
                transitive.add(first)
                continue
            inverse_pairs = [(first, second + count), (second, first + count)]
            pairs = np.array([(first, second)] if kind == "subproperty" else inverse_pairs)
            implications += [*pairs.tolist(), *invert_relation_ids(pairs, count).tolist()]
        premises, conclusions = np.array(implications).T
        self._implied_by = csr_array((np.ones(len(premises)), (conclusions, premises)))
        self._transitive_relations = transitive | {relation + count for relation in transitive}

    @classmethod
    def from_graph(cls, graph: Graph, known_triples: TripleIndex) -> Self | None:
        """Return None if `graph` declares nothing. Without types, subClassOf is just a name."""
        has_subclasses = len(graph.types) and find_hierarchy_relations(graph.relations)[1]
        return cls(graph, known_triples) if graph.axioms or has_subclasses else None

    def is_entailed(self, links: Triples) -> NDArray[np.bool_]:
        """Return whether each of `links`, shape (n, 3), is known or follows from known triples."""
        result = np.zeros(len(links), np.bool_)
        for relation in np.unique(links[:, 1]).tolist():
            rows = np.flatnonzero(links[:, 1] == relation)
            heads, _, tails = links[rows].T
            adjacency = self._build_adjacency([relation])
            is_entailed = np.asarray(adjacency[heads, tails])
            for premise in self._find_premises([relation]) & self._transitive_relations:
                steps = self._build_adjacency([premise])
                is_entailed |= _is_reachable(steps, steps, heads, tails)
            if relation in self._type_relations:
                superclasses = self._build_adjacency(self._subclass_relations)
                is_entailed |= _is_reachable(adjacency, superclasses, heads, tails)
            result[rows] = is_entailed
        return result

    def _find_premises(self, directed_relation_ids: list[int]) -> set[int]:
        """Return these directed relations and all that imply one of them."""
        search = sparse.csgraph.breadth_first_order
        orders = (search(self._implied_by, start)[0].tolist() for start in directed_relation_ids)
        return set(chain.from_iterable(orders))

    def _build_adjacency(self, directed_relation_ids: list[int]) -> csr_array:
        """Return the entity pairs for which one triple implies one of these relations."""
        triples, premises = self._directed_triples, self._find_premises(directed_relation_ids)
        sources, _, targets = triples[np.isin(triples[:, 1], list(premises))].T
        return build_membership_matrix(sources, targets, (self._entity_count,) * 2)


def _is_reachable(
    first_step: csr_array, later_steps: csr_array, heads: IdArray, tails: IdArray
) -> NDArray[np.bool_]:
    """Return whether `first_step` and any number of `later_steps` lead from head to tail."""
    sources, source_indices = np.unique(heads, return_inverse=True)
    result = np.zeros(len(heads), np.bool_)
    for offset in range(0, len(sources), SEARCH_BATCH_SIZE):
        reached = frontier = first_step[sources[offset : offset + SEARCH_BATCH_SIZE]]
        while frontier.nnz:
            frontier = (frontier @ later_steps) > reached
            reached = reached + frontier
        rows = np.flatnonzero(source_indices // SEARCH_BATCH_SIZE == offset // SEARCH_BATCH_SIZE)
        result[rows] = reached[source_indices[rows] - offset, tails[rows]]
    return result
