"""Binary searches within one entity's edges, which span only a few cache lines."""

import numpy as np
from numba import prange
from numpy.typing import NDArray

from kgdb.kernels import allocation_free_helper, parallel_kernel
from kgdb.kernels.cpu.simd import get_prefetch_index, prefetch


@allocation_free_helper
def find_lower_bound(sorted_values: NDArray[np.int32], low: int, high: int, value: int) -> int:
    """Return the first index in [low, high) whose element is at least `value`, or `high`."""
    while low < high:
        middle = (low + high) >> 1
        # An unsigned index avoids numba's check for negative indices.
        is_below = sorted_values[np.uint64(middle)] < value
        low, high = (middle + 1 if is_below else low), (high if is_below else middle)
    return low


@parallel_kernel
def narrow_ranges(
    values: NDArray[np.int32],
    targets: NDArray[np.int64],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
) -> None:
    """Narrow each range `values[starts[i]:stops[i]]`, in place, to the run equal to `targets[i]`.

    Args:
        values: Sorted within each range.
        targets: The value to find in each range, shape (n,).
        starts: Range starts, shape (n,). Overwritten.
        stops: Range stops, shape (n,). Overwritten; equal to `starts` where the target is absent.
    """
    for i in prange(len(targets)):
        # Another thread may already have narrowed this range, which only wastes the prefetch.
        prefetch_index = get_prefetch_index(i, len(targets))
        for quarter in range(1, 4):
            prefetch(
                values,
                starts[prefetch_index]
                + (stops[prefetch_index] - starts[prefetch_index]) * quarter // 4,
            )
        starts[i] = find_lower_bound(values, starts[i], stops[i], targets[i])
        stops[i] = find_lower_bound(values, starts[i], stops[i], targets[i] + 1)
