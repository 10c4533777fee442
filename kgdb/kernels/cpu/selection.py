"""Rank counting, masking of known answers and top-k selection on rows of scores."""

import numpy as np
from numba import prange
from numpy.typing import NDArray

from kgdb.graph.triple_index import IdArray
from kgdb.kernels import kernel_helper, parallel_kernel
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.kernels.cpu.simd import get_prefetch_index, prefetch

# Top-k selection skips a chunk of this many scores if none beats the current k-th best.
TOP_K_CHUNK_SIZE = 64
# A hub is queried about as often as it has answers, so scanning them all would be quadratic. Above
# this many answers per column, each column is found by binary search instead.
MAX_SCANNED_ANSWERS_PER_COLUMN = 6
# Size of a hash filter that fits the L1 cache and rejects most answers that are not columns.
FILTER_SIZE = 2**15


@kernel_helper
def _count_relative_to_target(scores: Float32Array, target: np.float32) -> tuple[int, int, int]:
    """Count the scores that are higher than `target`, equal to it, and NaN."""
    higher, tied, nan_count = np.int32(0), np.int32(0), np.int32(0)
    for j in range(len(scores)):
        higher = np.int32(higher + np.int32(scores[j] > target))
        tied = np.int32(tied + np.int32(scores[j] == target))
        nan_count = np.int32(nan_count + np.int32(scores[j] != scores[j]))
    return int(higher), int(tied), int(nan_count)


@parallel_kernel
def count_higher_and_tied(
    scores: Float32Array,
    rows: IdArray,
    targets: IdArray,
    starts: IdArray,
    stops: IdArray,
    known_answers: NDArray[np.int32],
    counts: NDArray[np.int64],
) -> None:
    """Count the entities that score higher than each target, or tie with it.

    Args:
        scores: Shape (queries, entities).
        rows: The row of `scores` for each target, shape (n,).
        targets: Target entity ids, shape (n,).
        starts: Start of each target's known answers in `known_answers`, shape (n,).
        stops: End of those answers, shape (n,).
        known_answers: The concatenated answer lists of all queries.
        counts: Output, shape (n, 5): higher, tied, higher among known answers, tied among known
            answers, and NaN scores. The target does not tie with itself.
    """
    for i in prange(len(rows)):
        row = scores[rows[i]]
        target = row[targets[i]]
        higher, tied, nan_count = _count_relative_to_target(row, target)
        known_higher = known_tied = 0
        for position in range(starts[i], stops[i]):
            known_higher += row[known_answers[position]] > target
            known_tied += (
                row[known_answers[position]] == target and known_answers[position] != targets[i]
            )
        counts[i, 0], counts[i, 1], counts[i, 4] = higher, tied - 1, nan_count
        counts[i, 2], counts[i, 3] = known_higher, known_tied


@kernel_helper
def _mark_by_binary_search(
    answers: NDArray[np.int32], columns: IdArray, value: float, row: Float32Array
) -> None:
    """Run all columns' binary searches in lockstep, which hides their memory latency."""
    lows, size = np.zeros(len(columns), np.uint32), len(answers)
    while size > 1:
        half = np.uint32(size // 2)
        for j in range(len(columns)):
            lows[j] += half * np.uint32(answers[lows[j] + half] <= columns[j])
        size -= size // 2
    for j in range(len(columns)):
        if answers[lows[j]] == columns[j]:
            row[j] = value


@parallel_kernel
def mark_known_answers(
    column_by_entity: NDArray[np.int32],
    columns: NDArray[np.int64],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    known_answers: NDArray[np.int32],
    value: float,
    out: Float32Array,
) -> None:
    """Set `out[i, j]` to `value` where entity `columns[j]` is a known answer of query i.

    Args:
        column_by_entity: Scratch array, shape (entities,), filled with -1 before and after the
            call.
        columns: Distinct entity ids, shape (n,).
        starts: Start of each query's answers in `known_answers`, shape (queries,).
        stops: End of those answers, shape (queries,).
        known_answers: Entity ids, sorted within each query's range.
        value: The value to write.
        out: Shape (queries, n), modified in place.
    """
    column_filter = np.zeros(FILTER_SIZE, np.bool_)
    for j in range(len(columns)):
        column_by_entity[columns[j]], column_filter[columns[j] % FILTER_SIZE] = j, True
    for i in prange(len(out)):
        prefetch(known_answers, starts[get_prefetch_index(i, len(out))])
        row, answers = out[i], known_answers[starts[i] : stops[i]]
        if len(answers) > MAX_SCANNED_ANSWERS_PER_COLUMN * len(columns):
            _mark_by_binary_search(answers, columns, value, row)
        else:
            for answer in answers:
                # An unsigned index avoids numba's check for negative indices.
                entity = np.uint32(answer)
                if column_filter[entity % np.uint32(FILTER_SIZE)] and column_by_entity[entity] >= 0:
                    row[column_by_entity[entity]] = value
    for j in range(len(columns)):
        column_by_entity[columns[j]] = -1


@kernel_helper
def _insert_sorted(
    top_scores: Float32Array, top_ids: NDArray[np.int32], score: np.float32, candidate: int
) -> None:
    """Insert `candidate` into the descending top-k arrays in place, dropping the last entry."""
    rank = len(top_scores) - 1
    while rank > 0 and top_scores[rank - 1] < score:
        top_scores[rank], top_ids[rank] = top_scores[rank - 1], top_ids[rank - 1]
        rank -= 1
    top_scores[rank], top_ids[rank] = score, candidate


@parallel_kernel
def select_top_k(
    scores: Float32Array, top_scores: Float32Array, top_ids: NDArray[np.int32]
) -> None:
    """Select each row's k highest scores by insertion sort, which suits small k.

    Args:
        scores: Shape (queries, entities).
        top_scores: Output in descending order, shape (queries, k). Must be initialized to -inf.
        top_ids: Output, the columns of `top_scores`.
    """
    for i in prange(len(scores)):
        row, row_scores, row_ids = scores[i], top_scores[i], top_ids[i]
        for start in range(0, len(row), TOP_K_CHUNK_SIZE):
            chunk = row[start : start + TOP_K_CHUNK_SIZE]
            if _count_relative_to_target(chunk, row_scores[-1])[0]:
                for j in range(len(chunk)):
                    if chunk[j] > row_scores[-1]:
                        _insert_sorted(row_scores, row_ids, chunk[j], start + j)
