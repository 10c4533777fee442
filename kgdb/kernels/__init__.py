"""Decorators for numba kernels. No two threads write one element, so results are reproducible."""

from collections.abc import Callable
from typing import Any, cast

import numba

from kgdb.kernels.cache import enable_disk_cache
from kgdb.kernels.thread_pool import map_in_threads as map_in_threads
from kgdb.kernels.thread_pool import use_torch_thread_count

# Sums may be reordered, but infinities and NaN keep their IEEE semantics.
_OPTIONS = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}


def parallel_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function whose `prange` loops run in parallel."""
    return cast(
        Function,
        use_torch_thread_count(enable_disk_cache(numba.njit(parallel=True, **_OPTIONS)(function))),
    )


def nogil_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that releases the GIL, for `map_in_threads` on chunks of uneven cost."""
    return cast(Function, enable_disk_cache(numba.njit(nogil=True, **_OPTIONS)(function)))


def kernel_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.njit(**_OPTIONS)(function))


def allocation_free_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that allocates no array. Reference counting would double its time."""
    return cast(Function, numba.njit(_nrt=False, **_OPTIONS)(function))
