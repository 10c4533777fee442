"""Counts the walks of two and three steps between the ends of links."""

import numpy as np
from numpy.typing import NDArray

from kgdb.graph.triple_index import CsrAdjacency
from kgdb.kernels import allocation_free_helper, nogil_kernel
from kgdb.kernels.cpu.binary_search import find_lower_bound

ANY_RELATION = -1
# A walk through an entity with more edges carries almost no weight, and is not followed.
MAX_WALK_DEGREE = 1000
# The walks from one source stop after this many edges.
MAX_WALK_STEPS = 200_000


@allocation_free_helper
def _get_edge_range(graph: CsrAdjacency, entity: int, relation: int) -> tuple[int, int]:
    """Return the range in `graph.neighbours` of the edges of one directed relation, or of all."""
    first, last = int(graph.run_offsets[entity]), int(graph.run_offsets[entity + 1])
    if relation != ANY_RELATION:
        first = find_lower_bound(graph.directed_relation_ids, first, last, relation)
        last = first + int(first < last and graph.directed_relation_ids[first] == relation)
    return int(graph.neighbour_offsets[first]), int(graph.neighbour_offsets[last])


@nogil_kernel
def count_walks(graph: CsrAdjacency, links: NDArray[np.int32], out: NDArray[np.float32]) -> None:
    """Measure walks that follow a relation forward, backward, and forward again.

    Args:
        graph: The edges.
        links: Rows (source, directed relation, its inverse, target), with equal sources and
            relations adjacent. Both relations may be `ANY_RELATION`.
        out: Receives, for each link: the number of two-step walks; their sum weighted by the
            inverse degree of the middle entity, which is resource allocation; and that sum for
            three-step walks. Shape (n, 3).
    """
    entity_count = len(graph.run_offsets) - 1
    # For each entity that two steps reach: the row at which the walks began, plus 1.
    stamps, sums = np.zeros(entity_count, np.int32), np.empty((entity_count, 2), np.float32)
    stamp = 0
    for row in range(len(links)):
        source, relation, inverse, target = links[row]
        if not row or source != links[row - 1, 0] or relation != links[row - 1, 1]:
            stamp, step_count = row + 1, 0
            first, last = _get_edge_range(graph, source, relation)
            for middle in graph.neighbours[first:last]:
                start, stop = _get_edge_range(graph, middle, inverse)
                if stop - start > MAX_WALK_DEGREE or step_count > MAX_WALK_STEPS:
                    continue
                step_count += stop - start
                for end in graph.neighbours[start:stop]:
                    if stamps[end] != stamp:
                        stamps[end], sums[end, 0], sums[end, 1] = stamp, 0, 0
                    sums[end, 0] += 1
                    sums[end, 1] += 1 / (stop - start)
        for column in range(2):
            out[row, column] = sums[target, column] if stamps[target] == stamp else 0
        total = 0.0
        first, last = _get_edge_range(graph, target, inverse)
        for end in graph.neighbours[first : min(last, first + MAX_WALK_STEPS)]:
            if stamps[end] == stamp and end != source:
                start, stop = _get_edge_range(graph, end, relation)
                total += sums[end, 1] / max(stop - start, 1)
        out[row, 2] = total


@nogil_kernel
def find_directed_paths(
    graph: CsrAdjacency, links: NDArray[np.int32], out: NDArray[np.bool_]
) -> None:
    """Search breadth first, for at most `MAX_WALK_DEGREE` entities, for a path of one relation.

    Args:
        graph: The edges.
        links: Rows (source, directed relation, target).
        out: Set where a path of two or more edges leads from source to target, shape (n,).
    """
    stamps = np.zeros(len(graph.run_offsets) - 1, np.int32)
    queue = np.empty(MAX_WALK_DEGREE, np.int32)
    for row in range(len(links)):
        source, relation, target = links[row]
        queue[0], stamps[source], position, size = source, row + 1, 0, 1
        while position < size and not out[row]:
            first, last = _get_edge_range(graph, queue[position], relation)
            for end in graph.neighbours[first : min(last, first + MAX_WALK_DEGREE)]:
                if end == target:
                    out[row] |= position > 0
                elif stamps[end] != row + 1 and size < len(queue):
                    queue[size], stamps[end] = end, row + 1
                    size += 1
            position += 1
