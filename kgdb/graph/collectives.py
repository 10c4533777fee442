"""The collective operations through which graph algorithms run on a sharded graph."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

ArrayT = TypeVar("ArrayT", bound=NDArray[Any])


class Collectives:
    """Collective operations for a single process, which distributed training overrides.

    Callers may assume that all triples between the same two entities are in one shard.
    """

    @property
    def is_sharded(self) -> bool:
        """Whether this process has only a part of the graph."""
        return self is not SINGLE_PROCESS

    def is_local(self, ids: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Return which of `ids` this worker owns."""
        return np.ones(len(ids), np.bool_)

    def compute_on_owners(
        self, ids: NDArray[np.integer], compute_rows: Callable[[NDArray[np.bool_]], NDArray[Any]]
    ) -> NDArray[Any]:
        """Return one row for each of `ids`, which its owner computes from a mask of its own ids."""
        is_local = self.is_local(ids)
        local_rows = compute_rows(is_local)
        rows = np.zeros((len(ids), local_rows.shape[1]), local_rows.dtype)
        rows[is_local] = local_rows
        return self.all_reduce_sum(rows)

    def all_reduce_sum(self, values: ArrayT) -> ArrayT:
        """Return the element-wise sum of `values` over all workers."""
        return values

    def all_reduce_max(self, values: ArrayT) -> ArrayT:
        """Return the element-wise maximum of `values` over all workers."""
        return values

    def all_gather(self, rows: ArrayT) -> ArrayT:
        """Return the `rows` of all workers, concatenated along the first axis."""
        return rows

    def all_reduce_count(self, local_count: int | np.integer) -> int:
        """Return the sum of `local_count` over all workers."""
        return int(self.all_reduce_sum(np.array([local_count], np.int64))[0])


SINGLE_PROCESS = Collectives()
