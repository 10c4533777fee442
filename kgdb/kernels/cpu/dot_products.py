"""Dot products of a few queries with a large table, which a BLAS library would first repack."""

import numpy as np
from numba import prange

from kgdb.kernels import parallel_kernel
from kgdb.kernels.cpu.distances import Float32Array


@parallel_kernel
def compute_dot_products(queries: Float32Array, table: Float32Array, scores: Float32Array) -> None:
    """Write `queries @ table.T` to `scores`.

    Args:
        queries: Shape (q, dim), with small q.
        table: Shape (entities, dim).
        scores: Output, shape (q, entities).
    """
    for j in prange(len(table)):
        row = table[j]
        for i in range(len(queries)):
            query, total = queries[i], np.float32(0)
            for k in range(len(row)):
                total += query[k] * row[k]
            scores[i, j] = total
