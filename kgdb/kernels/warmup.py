"""Compiles the CPU kernels, or loads them from the cache, by calling each on a tiny input."""

from functools import cache

import numpy as np
import torch

from kgdb.kernels.cpu.binary_search import narrow_ranges
from kgdb.kernels.cpu.distances import L1, compute_distance_gradients, compute_negative_distances
from kgdb.kernels.cpu.dot_products import compute_dot_products
from kgdb.kernels.cpu.log_sums import compute_log_sums
from kgdb.kernels.cpu.selection import count_higher_and_tied, mark_known_answers, select_top_k
from kgdb.kernels.cpu.simd import LANES
from kgdb.kernels.cpu.similarities import SIMILARITY_FEATURE_COUNT, compute_candidate_similarities
from kgdb.kernels.cpu.softmax import compute_row_softmax
from kgdb.kernels.cpu.updates import group_by_id, update_rows
from kgdb.utils import progress


def warm_up_kernels(device: torch.device) -> None:
    """Do the one-time setup for training on `device`, which time budgets do not count."""
    # Torch imports sympy at the first `backward` with an explicit gradient, which takes seconds if
    # no bytecode is cached yet.
    torch.zeros(1, requires_grad=True).backward(torch.zeros(1))
    if device.type == "cpu":
        with progress.task("Preparing kernels"):
            compile_kernels()


@cache
def compile_kernels() -> None:
    """Compile or load the scoring and training kernels, once per process."""

    def make_zeros(*shape: int) -> np.ndarray[tuple[int, ...], np.dtype[np.float32]]:
        return np.zeros(shape, np.float32)

    zero, ids, rows = np.zeros(1, np.int64), np.zeros(1, np.int32), make_zeros(1, 1, LANES)
    compute_negative_distances(rows, rows, L1, make_zeros(1, 1, 1))
    compute_dot_products(rows[0], rows[0], make_zeros(1, 1))
    compute_log_sums(rows, rows, make_zeros(1, 1, 1))
    compute_distance_gradients(rows, rows, make_zeros(1, 1, 1), L1, rows.copy(), rows.copy())
    update_rows(rows[0], rows, *group_by_id(zero), rows[0], make_zeros(1), 0.0, 0.0, 0.0, False)
    count_higher_and_tied(rows[0], zero, zero, zero, zero, ids, np.zeros((1, 5), np.int64))
    mark_known_answers(ids.copy(), zero, zero, zero, ids, 0.0, rows[0])
    narrow_ranges(ids, zero, zero.copy(), zero.copy())
    compute_row_softmax(make_zeros(1), rows[0], make_zeros(1), make_zeros(1))
    select_top_k(rows[0], make_zeros(1, 1), ids[None])
    compute_candidate_similarities(
        rows[0],
        make_zeros(1, 4, LANES),
        ids[None],
        True,
        make_zeros(1, 1, SIMILARITY_FEATURE_COUNT),
    )
