"""Runs kernels on as many threads as torch has, regardless of numba's own setting."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache, wraps
from threading import RLock
from typing import Any

import numba

from kgdb.utils import isolation, threads

_WORKQUEUE_LOCK = RLock()


def map_in_threads[Result](
    function: Callable[[slice], Result], item_count: int, chunk_size: int
) -> list[Result]:
    """Return `function` of each slice of `range(item_count)` with at most `chunk_size` items."""
    chunks = [
        slice(start, min(start + chunk_size, item_count))
        for start in range(0, item_count, chunk_size)
    ]
    if len(chunks) < 2 or _get_pool_size() < 2:
        return [function(chunk) for chunk in chunks]
    with ThreadPoolExecutor(_get_pool_size()) as pool:
        return list(pool.map(function, chunks))


def use_torch_thread_count(kernel: Any) -> Callable[..., Any]:
    """Wrap a parallel numba function so that it runs with torch's thread count."""

    @wraps(kernel, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        with _start_thread_pool():
            torch_count, numba_count = _get_pool_size(), numba.get_num_threads()
            if torch_count == numba_count:
                return kernel(*arguments, **keywords)
            numba.set_num_threads(torch_count)
            try:
                return kernel(*arguments, **keywords)
            finally:
                numba.set_num_threads(numba_count)

    return call


def _get_pool_size() -> int:
    """Return the configured thread count, capped at the size of numba's thread pool."""
    return int(min(threads.get_thread_count(), numba.config.NUMBA_NUM_THREADS))


@cache
def _start_thread_pool() -> AbstractContextManager[object]:
    """Start numba's thread pool, and return the lock to hold while a parallel kernel runs."""
    if isolation.USES_WORKER_PROCESSES:
        # Numba's OpenMP layer would load a second runtime beside torch's.
        numba.config.THREADING_LAYER_PRIORITY = ["tbb", "workqueue", "omp"]
    # The start overwrites the OpenMP thread count of the calling thread, which is torch's.
    with ThreadPoolExecutor(1) as executor:
        executor.submit(numba.get_num_threads).result()
    # The workqueue layer aborts the process if two threads enter it at once.
    return _WORKQUEUE_LOCK if numba.threading_layer() == "workqueue" else nullcontext()
