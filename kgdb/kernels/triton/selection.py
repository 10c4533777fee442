"""Counts the candidates that outscore or tie with an answer."""

# Triton interprets annotations, so kernel parameters have none.
# mypy: disable-error-code="untyped-decorator, no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

CHUNK_SIZE = 1024


@triton.jit(do_not_specialize=["entity_count"])
def count_row_kernel(scores, tasks, known_answers, counts, entity_count, chunk_size: tl.constexpr):
    """Write the five rank counts of one row of `tasks` to `counts`.

    They are the entities that score higher than the answer, those tied with it, the known answers
    among each of these two, and the NaN scores.
    """
    i, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, chunk_size)
    row, answer = scores + tl.load(tasks + 4 * i) * entity_count, tl.load(tasks + 4 * i + 1)
    target, zeros = tl.load(row + answer), tl.zeros((chunk_size,), tl.int32)
    higher, tied, nan_counts, known_higher, known_tied = zeros, zeros, zeros, zeros, zeros
    start = answer * 0
    while start < entity_count:
        mask = start + lanes < entity_count
        values = tl.load(row + start + lanes, mask, 0.0)
        higher += (mask & (values > target)).to(tl.int32)
        tied += (mask & (values == target)).to(tl.int32)
        nan_counts += (values != values).to(tl.int32)
        start += chunk_size
    start, stop = tl.load(tasks + 4 * i + 2), tl.load(tasks + 4 * i + 3)
    while start < stop:
        mask = start + lanes < stop
        entity_ids = tl.load(known_answers + start + lanes, mask, 0)
        values = tl.load(row + entity_ids)
        known_higher += (mask & (values > target)).to(tl.int32)
        known_tied += (mask & (values == target) & (entity_ids != answer)).to(tl.int32)
        start += chunk_size
    tl.store(counts + 5 * i, tl.sum(higher, 0))
    tl.store(counts + 5 * i + 1, tl.sum(tied, 0) - 1)
    tl.store(counts + 5 * i + 2, tl.sum(known_higher, 0))
    tl.store(counts + 5 * i + 3, tl.sum(known_tied, 0))
    tl.store(counts + 5 * i + 4, tl.sum(nan_counts, 0))


def count_higher_and_tied(scores: Tensor, tasks: Tensor, known_answers: Tensor) -> Tensor:
    """Compute the counts from which raw and filtered ranks follow, as the CPU kernel does.

    Args:
        scores: Shape (query_count, entity_count).
        tasks: Rows of (row of `scores`, answer, start, stop), where start and stop delimit the
            query's slice of `known_answers`.
        known_answers: Entity ids.

    Returns:
        For each task: higher, tied, known higher, known tied and NaN counts, shape (n, 5).
    """
    counts = tasks.new_empty(len(tasks), 5)
    with torch.cuda.device_of(scores):
        count_row_kernel[len(tasks),](
            scores.contiguous(), tasks, known_answers, counts, scores.shape[1], CHUNK_SIZE
        )
    return counts
