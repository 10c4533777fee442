"""Path-constraint resource allocation (PCRA; Lin et al., 2015) between pairs of entities."""

import numpy as np
from numba import prange
from numpy.typing import NDArray

from kgdb.graph.triple_index import IdArray
from kgdb.kernels import kernel_helper, parallel_kernel
from kgdb.kernels.cpu.distances import Float32Array

# Bounds the work on pairs of hubs.
MAX_WALKS_PER_PAIR = 128
MIN_RELIABILITY = 0.01
PAIRS_PER_TASK = 64


@kernel_helper
def _record_walk(
    codes: IdArray,
    flows: Float32Array,
    walk_counts: IdArray,
    path_count: int,
    code: int,
    flow: float,
) -> int:
    """Add a walk to the relation path `code`. Returns the new number of distinct paths."""
    for slot in range(path_count):
        if codes[slot] == code:
            flows[slot] += flow
            walk_counts[slot] += 1
            return path_count
    codes[path_count], flows[path_count], walk_counts[path_count] = code, flow, 1
    return path_count + 1


@kernel_helper
def _find_neighbor(neighbors: IdArray, low: int, high: int, target: int) -> int:
    """Return the first index in [low, high) whose neighbor is at least `target`, or `high`."""
    while low < high:
        middle = (low + high) // 2
        if neighbors[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low


@kernel_helper
def _enumerate_paths(
    start: int,
    end: int,
    edges: tuple[IdArray, IdArray, IdArray, Float32Array, Float32Array],
    relation_count: int,
    codes: IdArray,
    flows: Float32Array,
    walk_counts: IdArray,
) -> int:
    """Collect the relation paths of length 1 and 2 from `start` to `end`. Returns their count."""
    offsets, neighbors, directed_relation_ids, forward_fractions, backward_fractions = edges
    path_count, walk_count, base = 0, 0, 2 * relation_count + 1
    start_edge = offsets[start]
    start_stop = offsets[start + 1]
    end_edge = offsets[end]
    end_stop = offsets[end + 1]
    edge = _find_neighbor(neighbors, start_edge, start_stop, end)
    while edge < start_stop and neighbors[edge] == end and walk_count < MAX_WALKS_PER_PAIR:
        path_count = _record_walk(
            codes,
            flows,
            walk_counts,
            path_count,
            directed_relation_ids[edge] * base,
            forward_fractions[edge],
        )
        edge, walk_count = edge + 1, walk_count + 1
    while start_edge < start_stop and end_edge < end_stop and walk_count < MAX_WALKS_PER_PAIR:
        middle = neighbors[start_edge]
        if middle < neighbors[end_edge]:
            start_edge = _find_neighbor(neighbors, start_edge + 1, start_stop, neighbors[end_edge])
        elif middle > neighbors[end_edge]:
            end_edge = _find_neighbor(neighbors, end_edge + 1, end_stop, middle)
        else:
            edge = end_edge if middle != start and middle != end else end_stop
            while edge < end_stop and neighbors[edge] == middle and walk_count < MAX_WALKS_PER_PAIR:
                code = (
                    directed_relation_ids[start_edge] * base
                    + (directed_relation_ids[edge] + relation_count) % (2 * relation_count)
                    + 1
                )
                path_count = _record_walk(
                    codes,
                    flows,
                    walk_counts,
                    path_count,
                    code,
                    forward_fractions[start_edge] * backward_fractions[edge],
                )
                edge, walk_count = edge + 1, walk_count + 1
            start_edge += 1
    return path_count


@parallel_kernel
def find_reliable_paths(
    starts: IdArray,
    ends: IdArray,
    edges: tuple[IdArray, IdArray, IdArray, Float32Array, Float32Array],
    relation_count: int,
    codes: NDArray[np.int64],
    reliabilities: Float32Array,
    walk_counts: NDArray[np.int32],
) -> None:
    """Find the most reliable relation paths of length 1 or 2 between each pair of entities.

    The three outputs have shape (pairs, k) and must be initialized to zero.

    Args:
        starts: Start entities, shape (pairs,).
        ends: End entities, shape (pairs,).
        edges: Each entity's offset; then, for edges sorted by entity and neighbor, the neighbor,
            the directed relation id, and the fractions of the resource that flow along the edge and
            back.
        relation_count: Number of relations, without inverses.
        codes: Output, `first * (2 * relation_count + 1) + second + 1` for the path's directed
            relation ids, where `second` is -1 for a path of length 1.
        reliabilities: Output, each path's fraction of the resource that reaches the end entity.
        walk_counts: Output, the number of walks that follow each path.
    """
    for task in prange((len(starts) + PAIRS_PER_TASK - 1) // PAIRS_PER_TASK):
        pair_codes = np.empty(MAX_WALKS_PER_PAIR, np.int64)
        flows = np.empty(MAX_WALKS_PER_PAIR, np.float32)
        pair_walk_counts = np.empty(MAX_WALKS_PER_PAIR, np.int32)
        for i in range(task * PAIRS_PER_TASK, min((task + 1) * PAIRS_PER_TASK, len(starts))):
            path_count = _enumerate_paths(
                starts[i], ends[i], edges, relation_count, pair_codes, flows, pair_walk_counts
            )
            total = 0.0
            for slot in range(path_count):
                total += flows[slot]
            for rank in range(min(path_count, codes.shape[1])):
                best = 0
                for slot in range(path_count):
                    best = slot if flows[slot] > flows[best] else best
                if flows[best] <= MIN_RELIABILITY * total:
                    break
                codes[i, rank], walk_counts[i, rank] = pair_codes[best], pair_walk_counts[best]
                reliabilities[i, rank], flows[best] = flows[best] / total, 0
