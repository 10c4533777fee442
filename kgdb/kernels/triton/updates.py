"""One optimizer step on the used rows of a table, without a device synchronization."""

# Triton interprets annotations, so kernel parameters have none.
# mypy: disable-error-code="untyped-decorator, no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

from kgdb.kernels.cpu import updates

EPSILON = tl.constexpr(updates.EPSILON)
SQUARES_GAIN = tl.constexpr(1 - updates.ADAM_BETA2)
MOMENTUM_GAIN = tl.constexpr(1 - updates.ADAM_BETA1)
TILE = {"tile_rows": 8, "tile_columns": 128}


@triton.jit
def update_row_kernel(
    table, state, ids, order, stops, gradients, uses, lr, n3, l2,
    dim: tl.constexpr, state_count: tl.constexpr, is_complex: tl.constexpr,
    tile_rows: tl.constexpr, tile_columns: tl.constexpr,
):  # fmt: skip
    """Apply the optimizer update to one table row, in place.

    One program per element of the sorted `ids`. The first of equal ids updates the row.
    """
    start = tl.program_id(0).to(tl.int64)
    row_id = tl.load(ids + start)
    if row_id != tl.load(ids + start - 1, start > 0, -1):
        k = tl.program_id(1) * tile_columns + tl.arange(0, tile_columns)
        totals, use_counts = (
            tl.zeros((tile_rows, tile_columns), tl.float32),
            tl.zeros((tile_rows,), tl.float32),
        )
        stop = tl.load(stops + start)
        while start < stop:
            indices = start + tl.arange(0, tile_rows)
            sources = tl.load(order + indices, indices < stop, 0)
            mask = (indices < stop)[:, None] & (k < dim)[None, :]
            totals += tl.load(gradients + sources[:, None] * dim + k[None, :], mask, 0.0)
            use_counts += tl.load(uses + sources, indices < stop, 0.0)
            start += tile_rows
        row = tl.load(table + row_id * dim + k, k < dim, 0.0)
        if is_complex:
            partner = tl.load(table + row_id * dim + (k ^ 1), k < dim, 0.0)
            modulus = tl.sqrt(row * row + partner * partner)
        else:
            modulus = tl.abs(row)
        step = tl.sum(totals, 0) + tl.sum(use_counts, 0) * (3 * n3 * modulus + 2 * l2) * row
        row_state = state + row_id * state_count * dim + k
        if state_count > 0:
            squares = tl.load(row_state, k < dim, 0.0)
        if state_count > 1:
            momentum = tl.load(row_state + dim, k < dim, 0.0)
        # Several threads may read one element, and all must do so before one writes it.
        tl.debug_barrier()
        if state_count == 1:
            squares += step * step
        if state_count > 1:
            squares += SQUARES_GAIN * (step * step - squares)
            step = momentum + MOMENTUM_GAIN * (step - momentum)
            tl.store(row_state + dim, step, k < dim)
        if state_count > 0:
            tl.store(row_state, squares, k < dim)
            step /= tl.sqrt(squares) + EPSILON
        tl.store(table + row_id * dim + k, row - lr * step, k < dim)


def update_rows(
    table: Tensor,
    state: Tensor,
    ids: Tensor,
    gradients: Tensor,
    uses: Tensor,
    lr: float,
    n3: float,
    l2: float,
    is_complex: bool,
) -> None:
    """Sum the gradients of equal ids, add the regularizers, and update those rows in place.

    Args:
        table: Shape (row_count, dim).
        state: Shape (row_count, k, dim), with k = 0 for SGD, 1 for Adagrad and 2 for Adam.
        ids: Row ids, possibly repeated, shape (n,).
        gradients: Shape (n, dim).
        uses: The regularization weight of each id, shape (n,).
        lr: The learning rate.
        n3: The coefficient of the N3 regularizer.
        l2: The coefficient of the L2 regularizer.
        is_complex: Whether adjacent floats form one complex number in the N3 regularizer.
    """
    (sorted_ids, order), dim = ids.sort(stable=True), table.shape[1]
    runs = sorted_ids, order, torch.searchsorted(sorted_ids, sorted_ids, right=True)
    parameters = float(lr), float(n3), float(l2), dim, state.shape[1], is_complex
    with torch.cuda.device_of(table):
        update_row_kernel[len(ids), triton.cdiv(dim, TILE["tile_columns"])](
            table, state, *runs, gradients.contiguous(), uses.contiguous(), *parameters, **TILE
        )
