"""All-pairs sums of log(q + c), computed as one logarithm of a product per pair."""

import numpy as np
from numba import prange

from kgdb.kernels import parallel_kernel
from kgdb.kernels.cpu.distances import Float32Array

BLOCK_SIZE = 64
# A product of this many float32 values always fits in a float64.
FACTORS_PER_RESCALE = 6
MANTISSA_BITS, EXPONENT_BIAS = 52, 1023


@parallel_kernel
def compute_log_sums(queries: Float32Array, candidates: Float32Array, scores: Float32Array) -> None:
    """Compute the sum over coordinates of log(q + c) for every query and candidate of a group.

    Args:
        queries: Positive values, shape (groups, q, dim).
        candidates: Positive values, shape (groups, c, dim).
        scores: Output, shape (groups, q, c).
    """
    group_count, candidate_count, dim = candidates.shape
    block_count = (candidate_count + BLOCK_SIZE - 1) // BLOCK_SIZE
    for task in prange(group_count * block_count):
        group, block_index = divmod(np.int64(task), block_count)
        start, block = block_index * BLOCK_SIZE, np.ones((dim, BLOCK_SIZE))
        width = min(BLOCK_SIZE, candidate_count - start)
        for j in range(width):
            for k in range(dim):
                block[k, j] = candidates[group, start + j, k]
        products, exponents = np.empty(BLOCK_SIZE), np.empty(BLOCK_SIZE, np.int64)
        bits = products.view(np.int64)
        for i in range(queries.shape[1]):
            for j in range(BLOCK_SIZE):
                products[j], exponents[j] = 1, 0
            for k in range(dim):
                term, column = np.float64(queries[group, i, k]), block[k]
                for j in range(BLOCK_SIZE):
                    products[j] *= term + column[j]
                if k % FACTORS_PER_RESCALE == FACTORS_PER_RESCALE - 1:
                    for j in range(BLOCK_SIZE):
                        exponent = (bits[j] >> MANTISSA_BITS) - EXPONENT_BIAS
                        exponents[j] += exponent
                        bits[j] -= exponent << MANTISSA_BITS
            for j in range(width):
                scores[group, i, start + j] = np.log(products[j]) + exponents[j] * np.log(2.0)
