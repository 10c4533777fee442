"""Counts of the entities that outscore each target or tie with it, on any device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgdb.graph.triple_index import IdArray, expand_ranges
from kgdb.kernels.cpu.selection import count_higher_and_tied
from kgdb.utils import device


def compute_rank_counts(
    scores: Tensor,
    rows: IdArray,
    targets: IdArray,
    starts: IdArray,
    stops: IdArray,
    known_answers: Tensor,
) -> NDArray[np.int64]:
    """Count higher and tied scores for each target, with a kernel where the device has one.

    Args:
        scores: Shape (queries, entities).
        rows: The row of `scores` for each target, shape (n,).
        targets: Target entity ids, shape (n,).
        starts: Start of each target's known answers in `known_answers`, shape (n,).
        stops: End of those answers, shape (n,).
        known_answers: The concatenated answer lists of all queries, on the device of `scores`.

    Returns:
        Shape (n, 5): higher, tied, higher among known answers, tied among known answers, and NaNs.
    """
    if device.supports_cpu_kernels(scores):
        counts = np.empty((len(rows), 5), np.int64)
        matrix = scores.contiguous().numpy()
        count_higher_and_tied(matrix, rows, targets, starts, stops, known_answers.numpy(), counts)
        return counts
    implementation = (
        _count_triton
        if device.supports_triton_kernel(scores, _test_triton_kernel)
        else _count_reference
    )
    return implementation(
        scores, np.stack([rows, targets, starts, stops], 1, dtype=np.int64), known_answers
    )


def _count_triton(scores: Tensor, tasks: IdArray, known_answers: Tensor) -> NDArray[np.int64]:
    """Return the rank counts of `_count_reference`, computed by the Triton kernel."""
    from kgdb.kernels.triton import selection

    device_tasks = torch.from_numpy(tasks).to(scores.device)
    return selection.count_higher_and_tied(scores, device_tasks, known_answers).cpu().numpy()


def _count_reference(scores: Tensor, tasks: IdArray, known_answers: Tensor) -> NDArray[np.int64]:
    """Return five rank counts per task, computed with torch operations.

    A task is (row of `scores`, answer, start and stop in `known_answers`). The counts are the
    higher entities, the tied ones, the known answers among each of these two, and the NaN scores.
    """
    chunk_counts = []
    # A query may have thousands of targets, so score rows are copied one chunk at a time.
    for chunk in np.array_split(tasks, -(-len(tasks) // len(scores))):
        rows, targets, starts, stops = chunk.T
        row_scores, target_index = scores[rows], (np.arange(len(chunk)), targets)
        target = row_scores[target_index].unsqueeze(1)
        is_higher, is_tied = row_scores > target, row_scores == target
        is_tied[target_index] = False
        is_known = torch.zeros_like(is_higher)
        task_indices, positions = expand_ranges(starts, stops)
        is_known[task_indices, known_answers[positions]] = True
        flags = (is_higher, is_tied, is_higher & is_known, is_tied & is_known, row_scores.isnan())
        chunk_counts.append(torch.stack([flag.sum(1) for flag in flags], 1).cpu().numpy())
    return np.concatenate(chunk_counts)


def _test_triton_kernel(target_device: torch.device) -> None:
    """Raise unless the Triton counts match the reference on `target_device`."""
    scores = device.make_test_input(2, 1100).round().to(target_device)
    known_answers = torch.arange(0, 1100, 3, dtype=torch.int32, device=target_device)
    tasks = np.array([[1, 6, 0, 300], [0, 1099, 5, 5]], np.int64)
    torch.testing.assert_close(
        _count_triton(scores, tasks, known_answers), _count_reference(scores, tasks, known_answers)
    )
