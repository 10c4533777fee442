"""A sparse optimizer step (SGD, Adagrad or Adam) on the rows of a table that a batch used."""

import numpy as np
from numba import prange
from numpy.typing import NDArray

from kgdb.graph.triple_index import IdArray, find_run_starts
from kgdb.kernels import allocation_free_helper, parallel_kernel
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.kernels.cpu.simd import (
    LANES,
    add,
    broadcast,
    get_prefetch_index,
    load,
    multiply,
    prefetch,
    sqrt,
    store,
    swap_adjacent_lanes,
)

EPSILON = 1e-10
ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.999
# The hardware prefetcher loads the rest of a longer row.
MAX_PREFETCHED_FLOATS = 256


def group_by_id(ids: NDArray[np.int64]) -> tuple[IdArray, IdArray, IdArray]:
    """Group equal ids.

    Returns:
        The distinct ids, the permutation that stably sorts `ids`, and the start of each distinct
        id's run in that order, followed by the end of the last run.
    """
    # With the position in the low bits all keys are distinct, so every machine sorts them alike.
    bits = len(ids).bit_length()
    keys = np.sort(ids << bits | np.arange(len(ids)))
    sorted_ids = keys >> bits
    starts = find_run_starts(sorted_ids)
    return sorted_ids[starts[:-1]], keys & (2**bits - 1), starts


@allocation_free_helper
def _prefetch_row(table: Float32Array, row: int, width: int) -> None:
    """Prefetch up to `MAX_PREFETCHED_FLOATS` leading values of `table[row]` into the CPU cache."""
    for offset in range(0, min(width, MAX_PREFETCHED_FLOATS), LANES):
        prefetch(table, row * width + offset)


@allocation_free_helper
def _add_in_place(total: Float32Array, addend: Float32Array) -> None:
    for k in range(len(total)):
        total[k] += addend[k]


@allocation_free_helper
def _add_regularization_gradient(
    gradient: Float32Array, row: Float32Array, n3: float, l2: float, is_complex: bool
) -> None:
    """Add the gradient of the N3 and L2 penalties of `row` to `gradient`, in place.

    If `is_complex`, N3 uses the moduli of interleaved (real, imaginary) pairs.
    """
    cubic, linear = np.float32(3 * n3), np.float32(2 * l2)
    if not is_complex:
        for k in range(len(row)):
            gradient[k] += (cubic * abs(row[k]) + linear) * row[k]
        return
    vectorized_length = len(row) - len(row) % LANES
    for start in range(0, vectorized_length, LANES):
        values = load(row, start)
        squares = multiply(values, values)
        moduli = sqrt(add(squares, swap_adjacent_lanes(squares)))
        factors = add(multiply(broadcast(cubic), moduli), broadcast(linear))
        store(gradient, start, add(load(gradient, start), multiply(factors, values)))
    for k in range(vectorized_length, len(row)):
        gradient[k] += (cubic * np.sqrt(row[k] ** 2 + row[k ^ 1] ** 2) + linear) * row[k]


@allocation_free_helper
def _apply_optimizer_step(
    row: Float32Array, gradient: Float32Array, state: Float32Array, lr: np.float32
) -> None:
    """Update `row`. `state` has no rows (SGD), squared gradients (Adagrad) or both Adam moments."""
    epsilon = np.float32(EPSILON)
    if len(state) == 0:
        for k in range(len(row)):
            row[k] -= lr * gradient[k]
    elif len(state) == 1:
        squares = state[0]
        for k in range(len(row)):
            squares[k] += gradient[k] * gradient[k]
            row[k] -= lr * gradient[k] / (np.sqrt(squares[k]) + epsilon)
    else:
        squares, momentum = state[0], state[1]
        for k in range(len(row)):
            squares[k] += np.float32(1 - ADAM_BETA2) * (gradient[k] * gradient[k] - squares[k])
            momentum[k] += np.float32(1 - ADAM_BETA1) * (gradient[k] - momentum[k])
            row[k] -= lr * momentum[k] / (np.sqrt(squares[k]) + epsilon)


@parallel_kernel
def update_rows(
    table: Float32Array,
    state: Float32Array,
    ids: IdArray,
    order: IdArray,
    starts: IdArray,
    gradients: Float32Array,
    penalty_weights: Float32Array,
    lr: float,
    n3: float,
    l2: float,
    is_complex: bool,
) -> None:
    """Sum each row's gradients, add the regularization gradient and apply one optimizer step.

    Args:
        table: Shape (rows, width), updated in place.
        state: Optimizer state, shape (rows, 0, 1 or 2, width) for SGD, Adagrad or Adam.
        ids: Distinct row ids, from `group_by_id`.
        order: Sorting permutation, from `group_by_id`.
        starts: Run starts, from `group_by_id`.
        gradients: One row per occurrence of an id, shape (n, width). Overwritten.
        penalty_weights: Regularization weight of each occurrence, shape (n,).
        lr: Learning rate, including Adam's bias correction.
        n3: N3 regularization coefficient.
        l2: L2 regularization coefficient.
        is_complex: Whether rows hold interleaved real and imaginary parts.
    """
    width = table.shape[1]
    for run in prange(len(ids)):
        prefetch_run = get_prefetch_index(run, len(ids))
        _prefetch_row(table, ids[prefetch_run], width)
        _prefetch_row(state, ids[prefetch_run], state.shape[1] * width)
        _prefetch_row(gradients, order[starts[prefetch_run]], width)
        first = order[starts[run]]
        total, penalty_weight = gradients[first], penalty_weights[first]
        for position in range(starts[run] + 1, starts[run + 1]):
            penalty_weight += penalty_weights[order[position]]
            _add_in_place(total, gradients[order[position]])
        row = table[ids[run]]
        if penalty_weight * (n3 + l2) > 0:
            _add_regularization_gradient(
                total, row, n3 * penalty_weight, l2 * penalty_weight, is_complex
            )
        _apply_optimizer_step(row, total, state[ids[run]], np.float32(lr))
