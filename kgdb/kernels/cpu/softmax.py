"""A fused row-wise softmax, from which the softmax loss takes its gradient."""

import numpy as np
from numba import prange

from kgdb.kernels import kernel_helper, parallel_kernel
from kgdb.kernels.cpu.distances import Float32Array

# Smaller probabilities are set to zero: they have no effect, and their squares would be denormal
# floats, which are slow.
MIN_PROBABILITY = 1e-9
_MIN_LOG_PROBABILITY = np.float32(np.log(MIN_PROBABILITY))


@kernel_helper
def _find_maximum(row: Float32Array) -> np.float32:
    """Return the maximum of `row`, comparing the floats as order-preserving integers."""
    # With the low 31 bits of negative floats flipped, integer order equals float order, and an
    # integer maximum vectorizes.
    bits, maximum = row.view(np.int32), np.int32(-(2**31))
    for j in range(len(bits)):
        maximum = max(maximum, np.int32(bits[j] ^ ((bits[j] >> 31) & 0x7FFFFFFF)))
    return np.int32(maximum ^ ((maximum >> 31) & 0x7FFFFFFF)).view(np.float32)


@kernel_helper
def _approximate_exp(x: np.float32) -> np.float32:
    """Return exp(x) for x <= 0, to six digits. Unlike the C library's `exp`, it vectorizes."""
    scaled = max(x, _MIN_LOG_PROBABILITY) * np.float32(1.442695041)
    exponent = np.rint(scaled)
    y = (scaled - exponent) * np.float32(0.693147181)
    series = np.float32(1 / 120) + y * np.float32(1 / 720)
    for coefficient in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = np.float32(coefficient) + y * series
    power = np.int32((np.int32(exponent) + 127) << 23).view(np.float32)
    return np.float32(0) if x < _MIN_LOG_PROBABILITY else np.float32(series * power)


@parallel_kernel
def compute_row_softmax(
    positive_scores: Float32Array,
    negative_scores: Float32Array,
    weights: Float32Array,
    positive_probabilities: Float32Array,
) -> None:
    """Compute the softmax over each query's positive score and its negative scores.

    Args:
        positive_scores: Shape (queries,).
        negative_scores: Shape (queries, n). Overwritten with the negatives' probabilities times the
            query's weight.
        weights: Query weights, shape (queries,).
        positive_probabilities: Output, unweighted, shape (queries,).
    """
    for i in prange(len(negative_scores)):
        row = negative_scores[i]
        maximum = max(_find_maximum(row), positive_scores[i])
        positive_term = total = np.exp(positive_scores[i] - maximum)
        for j in range(len(row)):
            row[j] = _approximate_exp(row[j] - maximum)
            total += row[j]
        scale = weights[i] / total
        for j in range(len(row)):
            row[j] *= scale
        positive_probabilities[i] = positive_term / total
