"""Constraints that the known triples obey almost without exception, which new links must keep."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.graph.triple_index import as_int32_array
from kgdb.inference.structure.graph_evidence import GraphEvidence
from kgdb.kernels.cpu.neighborhoods import find_directed_paths

MAX_EXCEPTION_FRACTION = 0.01
# A relation is a hierarchy only if this many of its facts continue in another.
MIN_CHAIN_COUNT = 30
MAX_SAMPLED_FACTS = 500


class HierarchyConstraints(NamedTuple):
    """Whether a relation has no cycles, and whether it also has no shortcuts to ancestors."""

    is_acyclic: bool
    has_no_shortcuts: bool


class LinkConstraints:
    """Learns acyclicity, the absence of shortcuts, and exclusion between relations from `graph`."""

    def __init__(self, graph: GraphEvidence) -> None:
        self._graph = graph
        self.get_hierarchy_constraints = cache(self._learn_hierarchy_constraints)

    def is_violated(self, links: Triples) -> NDArray[np.bool_]:
        """Return whether each of `links`, shape (n, 3), would break a constraint."""
        is_violated = self._graph.pairs.has_excluding_edge(links, MAX_EXCEPTION_FRACTION)
        for relation in np.unique(links[:, 1]).tolist():
            constraints, mask = self.get_hierarchy_constraints(relation), links[:, 1] == relation
            if constraints.is_acyclic:
                is_violated[mask] |= self._closes_cycle(links[mask])
            if constraints.has_no_shortcuts:
                is_violated[mask] |= self._has_longer_path(links[mask])
        return is_violated

    def _learn_hierarchy_constraints(self, relation: int) -> HierarchyConstraints:
        """Count the exceptions in a sample of the facts of `relation` that are part of a chain."""
        facts = self._graph.get_triples(relation)
        chains = facts[np.isin(facts[:, 2], facts[:, 0])]
        if len(chains) < MIN_CHAIN_COUNT:
            return HierarchyConstraints(False, False)
        chains, facts = (rows[:: len(rows) // MAX_SAMPLED_FACTS + 1] for rows in (chains, facts))
        is_acyclic = bool(self._closes_cycle(chains).mean() <= MAX_EXCEPTION_FRACTION)
        return HierarchyConstraints(
            is_acyclic,
            is_acyclic and bool(self._has_longer_path(facts).mean() <= MAX_EXCEPTION_FRACTION),
        )

    def _closes_cycle(self, links: Triples) -> NDArray[np.bool_]:
        reverses = links[:, ::-1]
        return self._graph.known_triples.contains(*reverses.T) | self._has_longer_path(reverses)

    def _has_longer_path(self, links: Triples) -> NDArray[np.bool_]:
        """Return whether a path of two or more edges of its relation spans each link."""
        result = np.zeros(len(links), np.bool_)
        find_directed_paths(self._graph.adjacency, as_int32_array(links), result)
        return result
