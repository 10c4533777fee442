"""All-pairs L1, complex-modulus and one-sided (excess) distances, and their gradients."""

from typing import Any

import numpy as np
from numba import prange
from numpy.typing import NDArray

from kgdb.kernels import kernel_helper, parallel_kernel
from kgdb.kernels.cpu.simd import (
    LANES,
    absolute,
    add,
    broadcast,
    divide,
    load,
    multiply,
    multiply_by_sign,
    relu,
    sqrt,
    store,
    subtract,
    swap_adjacent_lanes,
)

type Float32Array = NDArray[np.float32]

L1, MODULUS, EXCESS = range(3)
# The backward pass skips a pair whose gradient is below this fraction of its query's largest.
MIN_RELATIVE_GRADIENT = 2e-3
# Added under the square root, so that the gradient of a modulus is finite at zero.
SQRT_EPSILON = 1e-20


@kernel_helper
def _subtract_l1_term(total: Any, query: Float32Array, k: int, column: Any) -> Any:
    """Return `total - abs(query[k] - column)` in each SIMD lane."""
    return subtract(total, absolute(subtract(broadcast(query[k]), column)))


@kernel_helper
def _subtract_excess_term(total: Any, query: Float32Array, k: int, column: Any) -> Any:
    """Return `total - max(query[k] - column, 0)` in each SIMD lane."""
    return subtract(total, relu(subtract(broadcast(query[k]), column)))


@kernel_helper
def _subtract_modulus_term(
    total: Any, query: Float32Array, k: int, real: Any, imaginary: Any
) -> Any:
    """Subtract from `total` each lane's distance to the complex number `query[k:k + 2]`."""
    real_delta = subtract(broadcast(query[k]), real)
    imaginary_delta = subtract(broadcast(query[k + 1]), imaginary)
    square = add(multiply(real_delta, real_delta), multiply(imaginary_delta, imaginary_delta))
    return subtract(total, sqrt(square))


@kernel_helper
def _store_scores(scores: Float32Array, start: int, total: Any, tail_buffer: Float32Array) -> None:
    """Store `total` at `scores[start:]`, through `tail_buffer` if fewer than LANES floats fit."""
    if start + LANES <= len(scores):
        store(scores, start, total)
    else:
        store(tail_buffer, 0, total)
        for j in range(start, len(scores)):
            scores[j] = tail_buffer[j - start]


@kernel_helper
def _score_candidate_block(
    queries: Float32Array, candidates: Float32Array, start: int, kind: int, scores: Float32Array
) -> None:
    """Score LANES candidates, transposed to (dim, LANES), against four queries at a time."""
    query_count, dim = queries.shape
    block = np.zeros((dim, LANES), np.float32)
    tail_buffer = np.empty(LANES, np.float32)
    for j in range(min(LANES, len(candidates) - start)):
        candidate = candidates[start + j]
        for k in range(dim):
            block[k, j] = candidate[k]
    for i in range(0, query_count, 4):
        i1 = min(i + 1, query_count - 1)
        i2 = min(i + 2, query_count - 1)
        i3 = min(i + 3, query_count - 1)
        q0, q1, q2, q3 = queries[i], queries[i1], queries[i2], queries[i3]
        s0 = s1 = s2 = s3 = broadcast(0.0)
        if kind == MODULUS:
            for pair in range(dim // 2):
                k = 2 * pair
                real, imaginary = load(block, k * LANES), load(block, (k + 1) * LANES)
                s0 = _subtract_modulus_term(s0, q0, k, real, imaginary)
                s1 = _subtract_modulus_term(s1, q1, k, real, imaginary)
                s2 = _subtract_modulus_term(s2, q2, k, real, imaginary)
                s3 = _subtract_modulus_term(s3, q3, k, real, imaginary)
        elif kind == EXCESS:
            for k in range(dim):
                column = load(block, k * LANES)
                s0 = _subtract_excess_term(s0, q0, k, column)
                s1 = _subtract_excess_term(s1, q1, k, column)
                s2 = _subtract_excess_term(s2, q2, k, column)
                s3 = _subtract_excess_term(s3, q3, k, column)
        else:
            for k in range(dim):
                column = load(block, k * LANES)
                s0 = _subtract_l1_term(s0, q0, k, column)
                s1 = _subtract_l1_term(s1, q1, k, column)
                s2 = _subtract_l1_term(s2, q2, k, column)
                s3 = _subtract_l1_term(s3, q3, k, column)
        _store_scores(scores[i], start, s0, tail_buffer)
        _store_scores(scores[i1], start, s1, tail_buffer)
        _store_scores(scores[i2], start, s2, tail_buffer)
        _store_scores(scores[i3], start, s3, tail_buffer)


@parallel_kernel
def compute_negative_distances(
    queries: Float32Array, candidates: Float32Array, kind: int, scores: Float32Array
) -> None:
    """Compute the negative distance between every query and every candidate of each group.

    Args:
        queries: Shape (groups, q, dim).
        candidates: Shape (groups, c, dim).
        kind: `L1`, `MODULUS` (interleaved complex coordinates) or `EXCESS` (sum of relu(q - c)).
        scores: Output, shape (groups, q, c).
    """
    block_count = (candidates.shape[1] + LANES - 1) // LANES
    for task in prange(len(queries) * block_count):
        group, block = divmod(np.int64(task), block_count)
        _score_candidate_block(
            queries[group], candidates[group], block * LANES, kind, scores[group]
        )


@kernel_helper
def _select_significant_gradients(
    score_gradients: Float32Array, columns: NDArray[np.int32], selected_gradients: Float32Array
) -> int:
    """Pack the gradients above the threshold and their columns. Returns their count."""
    # Float magnitudes have the order of their bit patterns, and integer maxima vectorize.
    bits = score_gradients.view(np.int32)
    largest = np.int32(0)
    for j in range(len(bits)):
        largest = max(largest, np.int32(bits[j] & 0x7FFFFFFF))
    threshold = np.int32(largest).view(np.float32) * np.float32(MIN_RELATIVE_GRADIENT)
    count = 0
    for j in range(len(score_gradients)):
        columns[count], selected_gradients[count] = j, score_gradients[j]
        count += 1 if abs(score_gradients[j]) > threshold else 0
    return count


@kernel_helper
def _accumulate_block_gradients(
    queries: Float32Array,
    candidates: Float32Array,
    columns: NDArray[np.int32],
    score_gradients: Float32Array,
    counts: NDArray[np.int64],
    start: int,
    kind: int,
    query_gradient: Float32Array,
    candidate_gradient: Float32Array,
) -> None:
    """Compute the gradients of LANES coordinates, accumulated in buffers that fit the L1 cache."""
    dim = queries.shape[1]
    block = np.empty((len(candidates), LANES), np.float32)
    block_gradients = np.zeros((len(candidates), LANES), np.float32)
    for j in range(len(candidates)):
        store(block, j * LANES, load(candidates, j * dim + start))
    for i in range(len(queries)):
        query, total = load(queries, i * dim + start), broadcast(0.0)
        for n in range(counts[i]):
            offset, weight = columns[i, n] * LANES, broadcast(score_gradients[i, n])
            difference = subtract(query, load(block, offset))
            if kind == MODULUS:
                square = multiply(difference, difference)
                modulus = sqrt(
                    add(add(square, swap_adjacent_lanes(square)), broadcast(SQRT_EPSILON))
                )
                gradient = divide(multiply(weight, difference), modulus)
            elif kind == EXCESS:
                gradient = multiply_by_sign(weight, relu(difference))
            else:
                gradient = multiply_by_sign(weight, difference)
            total = subtract(total, gradient)
            store(block_gradients, offset, add(load(block_gradients, offset), gradient))
        store(query_gradient, i * dim + start, total)
    for j in range(len(candidates)):
        store(candidate_gradient, j * dim + start, load(block_gradients, j * LANES))


@parallel_kernel
def compute_distance_gradients(
    queries: Float32Array,
    candidates: Float32Array,
    score_gradients: Float32Array,
    kind: int,
    query_gradient: Float32Array,
    candidate_gradient: Float32Array,
) -> None:
    """Run the backward pass of `compute_negative_distances`.

    Args:
        queries: Shape (groups, q, dim), where dim is a multiple of LANES.
        candidates: Shape (groups, c, dim).
        score_gradients: Gradient of the loss with respect to the scores, shape (groups, q, c).
        kind: `L1`, `MODULUS` or `EXCESS`.
        query_gradient: Output, with the shape of `queries`.
        candidate_gradient: Output, with the shape of `candidates`.
    """
    group_count, query_count, dim = queries.shape
    columns = np.empty(score_gradients.shape, np.int32)
    selected_gradients = np.empty(score_gradients.shape, np.float32)
    counts = np.empty((group_count, query_count), np.int64)
    for task in prange(group_count * query_count):
        group, i = divmod(np.int64(task), query_count)
        counts[group, i] = _select_significant_gradients(
            score_gradients[group, i], columns[group, i], selected_gradients[group, i]
        )
    block_count = dim // LANES
    for task in prange(group_count * block_count):
        group, block = divmod(np.int64(task), block_count)
        _accumulate_block_gradients(
            queries[group],
            candidates[group],
            columns[group],
            selected_gradients[group],
            counts[group],
            block * LANES,
            kind,
            query_gradient[group],
            candidate_gradient[group],
        )
