"""Sparse-matrix algorithms on the subClassOf graph. None of them enumerates paths."""

from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

type IndexArray = NDArray[np.integer]


class SubclassOrder:
    """The preorder that subClassOf edges define on concept indices.

    Args:
        concept_count: The number of concepts.
        edges: Rows (subclass, superclass), shape (n, 2). They may form diamonds and cycles.
    """

    def __init__(self, concept_count: int, edges: IndexArray) -> None:
        self._concept_count = concept_count
        self._edges = edges
        self._parents = _build_adjacency(edges, (concept_count, concept_count))
        # A strongly connected component is a cycle or a single concept.
        component_count, self._component_ids = csgraph.connected_components(
            self._parents, connection="strong"
        )
        component_edges = self._component_ids[edges]
        self._component_parents = _build_adjacency(
            component_edges[component_edges[:, 0] != component_edges[:, 1]],
            (component_count, component_count),
        )
        self._component_members = _build_adjacency(
            np.column_stack([self._component_ids, np.arange(concept_count)]),
            (component_count, concept_count),
        )

    @cached_property
    def roots(self) -> IndexArray:
        """The concepts whose component has no parent."""
        return np.flatnonzero(np.diff(self._component_parents.indptr)[self._component_ids] == 0)

    @cached_property
    def cycles(self) -> list[IndexArray]:
        """The members of each component with more than one concept."""
        return _split_rows(self._component_members[np.diff(self._component_members.indptr) > 1])

    @cached_property
    def depths(self) -> IndexArray:
        """The length of the shortest path from each concept to a root."""
        if not self._concept_count:
            return np.zeros(0, np.int64)
        children = self._parents.T
        distances = csgraph.dijkstra(children, indices=self.roots, unweighted=True, min_only=True)
        return np.asarray(distances, np.int64)

    def compute_closure(self, memberships: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Extend (node, concept) rows, shape (n, 2), with all ancestors of each concept.

        Returns:
            The node column and the concept column of the closure, sorted by node and concept.
        """
        nodes, concepts = memberships.T
        node_components = np.column_stack([nodes, self._component_ids[concepts]])
        shape = (nodes.max(initial=-1) + 1, self._component_members.shape[0])
        closure = _build_adjacency(node_components, shape) @ self._compute_reachability()
        entries = closure.sorted_indices().tocoo()
        return entries.row, entries.col

    @cached_property
    def tree_parents(self) -> IndexArray:
        """Each concept's parent in a shortest-path forest (lowest index wins), or -1 for a root."""
        children, parents = self._edges.T
        is_nearest = self.depths[parents] < self.depths[children]
        first_parents = np.full(self._concept_count, self._concept_count)
        np.minimum.at(first_parents, children[is_nearest], parents[is_nearest])
        return np.where(self.depths > 0, first_parents, -1)

    def sum_subtrees(self, values: IndexArray) -> IndexArray:
        """Sum `values`, one per concept, over each concept's subtree in `tree_parents`."""
        totals, parents = values.tolist(), self.tree_parents.tolist()
        for concept in np.argsort(-self.depths).tolist():
            if parents[concept] >= 0:
                totals[parents[concept]] += totals[concept]
        return np.array(totals, np.int64)

    def traverse_preorder(self, weights: IndexArray, limit: int | None) -> IndexArray:
        """List concepts depth first, with heavier subtrees before lighter ones.

        Args:
            weights: A positive weight per concept.
            limit: Keeps only this many concepts, those with the heaviest subtrees. None keeps all.
        """
        # A parent's subtree outweighs each child's, so a kept concept's parent is kept too.
        kept = np.argsort(-self.sum_subtrees(weights), kind="stable")[:limit][::-1]
        children: dict[int, list[int]] = {}
        for concept, parent in zip(kept.tolist(), self.tree_parents[kept].tolist(), strict=True):
            children.setdefault(parent, []).append(concept)
        order, stack = [], children.get(-1, [])
        while stack:
            order.append(stack.pop())
            stack += children.get(order[-1], [])
        return np.array(order, np.int64)

    def _compute_reachability(self) -> Any:
        """Return a matrix (components, concepts) of each component's members and ancestors."""
        reachable = _split_rows(self._component_members)
        parents_by_component = dict(
            enumerate(row.tolist() for row in _split_rows(self._component_parents))
        )
        for component in TopologicalSorter(parents_by_component).static_order():
            parents = parents_by_component[component]
            concepts = np.concatenate([reachable[component], *(reachable[p] for p in parents)])
            reachable[component] = np.unique(concepts) if len(parents) > 1 else concepts
        indices = np.concatenate([np.zeros(0, np.int32), *reachable])
        indptr = np.cumsum([0, *map(len, reachable)])
        shape = self._component_members.shape
        return sparse.csr_array((np.ones(len(indices), bool), indices, indptr), shape)


def _build_adjacency(edges: IndexArray, shape: tuple[int, int]) -> Any:
    """Return a boolean CSR matrix that is true at each (row, column) of `edges`."""
    return sparse.csr_array((np.ones(len(edges), bool), tuple(edges.T.astype(np.int32))), shape)


def _split_rows(matrix: Any) -> list[IndexArray]:
    """Return the column indices of each row of a CSR matrix."""
    return np.split(matrix.indices, matrix.indptr[1:])[:-1]
