"""All-pairs L1, complex-modulus and one-sided distances, sums of logarithms, and gradients."""

# Triton interprets annotations, so kernel parameters have none.
# mypy: disable-error-code="untyped-decorator, no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

from kgdb.kernels.cpu import distances

SQRT_EPSILON = tl.constexpr(distances.SQRT_EPSILON)
SCORE_TILE = {"rows": 64, "columns": 64}
GRADIENT_TILE = {"tile_rows": 16, "tile_other_rows": 8, "tile_columns": 32}
# Reductions are split into chunks of this size, so that few output rows still occupy the GPU.
REDUCTION_CHUNK_SIZE = 1024


@triton.jit(do_not_specialize=["row_count", "other_count"])
def score_kernel(
    queries, candidates, scores, row_count, other_count,
    dim: tl.constexpr, kind: tl.constexpr, rows: tl.constexpr, columns: tl.constexpr,
):  # fmt: skip
    """Write one `rows` x `columns` tile of the pairwise query-candidate scores to `scores`.

    `queries` has shape (groups, dim, row_count), `candidates` (groups, dim, other_count), and
    `scores` (groups, row_count, other_count). By `kind`, a score sums over the dimensions -abs(q -
    c) ("l1"), the same for complex pairs ("modulus"), -max(q - c, 0) ("excess"), or log(q + c)
    ("log").
    """
    program_id, row_tiles, column_tiles = (
        tl.program_id(0).to(tl.int64),
        tl.cdiv(row_count, rows),
        tl.cdiv(other_count, columns),
    )
    group = program_id // row_tiles // column_tiles
    i = program_id % row_tiles * rows + tl.arange(0, rows)[:, None]
    j = program_id // row_tiles % column_tiles * columns + tl.arange(0, columns)[None, :]
    queries += group * dim * row_count + i
    candidates += group * dim * other_count + j
    total = tl.zeros((rows, columns), tl.float32)
    for _ in range(dim // 2 if kind == "modulus" else dim):
        q, c = tl.load(queries, i < row_count, 1.0), tl.load(candidates, j < other_count, 1.0)
        if kind == "modulus":
            queries += row_count
            candidates += other_count
            imaginary_difference = tl.load(queries, i < row_count, 1.0) - tl.load(
                candidates, j < other_count, 1.0
            )
            total -= tl.sqrt((q - c) * (q - c) + imaginary_difference * imaginary_difference)
        elif kind == "l1":
            total -= tl.abs(q - c)
        elif kind == "excess":
            total -= tl.where(q - c < 0, 0.0, q - c)
        else:
            total += tl.log(q + c)
        queries += row_count
        candidates += other_count
    tl.store(
        scores + (group * row_count + i) * other_count + j,
        total,
        (i < row_count) & (j < other_count),
    )


@triton.jit(do_not_specialize=["groups", "row_count", "other_count"])
def gradient_kernel(
    operand, other_operand, weights, gradients, groups, row_count, other_count,
    dim: tl.constexpr, kind: tl.constexpr, is_query_gradient: tl.constexpr,
    chunk_size: tl.constexpr, tile_rows: tl.constexpr, tile_other_rows: tl.constexpr,
    tile_columns: tl.constexpr,
):  # fmt: skip
    """Write a tile of the partial gradients of `operand`: (chunks, groups, row_count, dim)."""
    program_id, row_tiles, column_tiles = (
        tl.program_id(0).to(tl.int64),
        tl.cdiv(row_count, tile_rows),
        tl.cdiv(dim, tile_columns),
    )
    output_index = program_id // column_tiles // row_tiles
    group, start = output_index % groups, output_index // groups * chunk_size
    i = program_id // column_tiles % row_tiles * tile_rows + tl.arange(0, tile_rows)[None, :, None]
    k = program_id % column_tiles * tile_columns + tl.arange(0, tile_columns)[None, None, :]
    operand += (group * row_count + i) * dim
    mask = (i < row_count) & (k < dim)
    values = tl.load(operand + k, mask, 1.0)
    if kind == "modulus":
        paired_values = tl.load(operand + (k ^ 1), mask, 1.0)
    total = tl.zeros((tile_other_rows, tile_rows, tile_columns), tl.float32)
    stop = tl.minimum(start + chunk_size, other_count)
    while start < stop:
        j = start + tl.arange(0, tile_other_rows)[:, None, None]
        row, other_mask = other_operand + (group * other_count + j) * dim, (j < stop) & (k < dim)
        other_values = tl.load(row + k, other_mask, 1.0)
        pair = i * other_count + j if is_query_gradient else j * row_count + i
        weight = tl.load(
            weights + group * row_count * other_count + pair, (i < row_count) & (j < stop), 0.0
        )
        difference = values - other_values
        if kind == "modulus":
            imaginary_difference = paired_values - tl.load(row + (k ^ 1), other_mask, 1.0)
            total -= (
                weight
                * difference
                / tl.sqrt(
                    difference * difference
                    + imaginary_difference * imaginary_difference
                    + SQRT_EPSILON
                )
            )
        elif kind == "log":
            total += weight / (values + other_values)
        else:
            if kind == "l1" or is_query_gradient:
                total -= tl.where(difference > 0, weight, 0.0)
            if kind == "l1" or not is_query_gradient:
                total += tl.where(difference < 0, weight, 0.0)
        start += tile_other_rows
    tl.store(
        gradients + (output_index * row_count + i) * dim + k, tl.sum(total, 0, keep_dims=True), mask
    )


def compute_pairwise_scores(kind: str, queries: Tensor, candidates: Tensor) -> Tensor:
    """Return the scores (groups, q, c) of queries (groups, q, d) and candidates (groups, c, d)."""
    (groups, row_count, dim), other_count = queries.shape, candidates.shape[1]
    scores = queries.new_empty(groups, row_count, other_count)
    tiles = triton.cdiv(row_count, SCORE_TILE["rows"]) * triton.cdiv(
        other_count, SCORE_TILE["columns"]
    )
    operands = queries.mT.contiguous(), candidates.mT.contiguous()
    with torch.cuda.device_of(scores):
        score_kernel[groups * tiles,](
            *operands, scores, row_count, other_count, dim, kind, **SCORE_TILE
        )
    return scores


def compute_gradients(
    kind: str, queries: Tensor, candidates: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradients of both operands, given those of the scores (groups, q, c)."""
    queries, candidates, weights = (x.contiguous() for x in (queries, candidates, weights))
    return (
        _compute_operand_gradient(kind, queries, candidates, weights, is_query_gradient=True),
        _compute_operand_gradient(kind, candidates, queries, weights, is_query_gradient=False),
    )


def _compute_operand_gradient(
    kind: str, operand: Tensor, other_operand: Tensor, weights: Tensor, is_query_gradient: bool
) -> Tensor:
    """Return the gradient of `operand` (groups, rows, dim), given the score gradients `weights`.

    `operand` holds the queries if `is_query_gradient`, else the candidates.
    """
    (groups, row_count, dim), other_count = operand.shape, other_operand.shape[1]
    gradients = operand.new_empty(triton.cdiv(other_count, REDUCTION_CHUNK_SIZE), *operand.shape)
    tiles = triton.cdiv(row_count, GRADIENT_TILE["tile_rows"]) * triton.cdiv(
        dim, GRADIENT_TILE["tile_columns"]
    )
    sizes = groups, row_count, other_count, dim
    with torch.cuda.device_of(gradients):
        gradient_kernel[len(gradients) * groups * tiles,](
            operand,
            other_operand,
            weights,
            gradients,
            *sizes,
            kind,
            is_query_gradient,
            REDUCTION_CHUNK_SIZE,
            **GRADIENT_TILE,
        )
    return torch.sum(gradients, 0) if len(gradients) > 1 else gradients[0]
