"""Draws a sample that is stratified by rank, and estimates precision from its verdicts."""

from itertools import pairwise
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

# The best links are a stratum of their own, which gets at least this fraction of the sample.
TOP_LINK_COUNT, MIN_TOP_FRACTION = 100, 0.4
CONFIDENCE = 0.95


def list_stratum_ends(link_count: int) -> list[int]:
    """Return the last rank of each stratum of a list of `link_count` links."""
    return sorted({min(TOP_LINK_COUNT, link_count), link_count})


def draw_indices(
    candidates: NDArray[np.int64], size: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Draw up to `size` of the sorted list indices `candidates`, and shuffle them.

    Each stratum is divided into equal blocks of consecutive ranks, and each block gives one index.
    """
    if size >= len(candidates):
        return rng.permutation(candidates)
    top, rest = np.split(candidates, [candidates.searchsorted(TOP_LINK_COUNT)])
    top_size = min(len(top), round(size * max(MIN_TOP_FRACTION, len(top) / len(candidates))))
    samples = []
    for stratum, count in ((top, top_size), (rest, size - top_size)):
        edges = np.arange(count + 1) * len(stratum) // max(count, 1)
        samples.append(stratum[rng.integers(edges[:-1], edges[1:])])
    return rng.permutation(np.concatenate(samples))


def estimate_precision(
    indices: NDArray[np.int64], labels: NDArray[np.bool_], link_count: int
) -> tuple[float, float, float] | None:
    """Estimate the fraction of the best `link_count` links that are true.

    The interval is Agresti-Coull, at the effective size of a stratified sample without
    replacement. Wilson's covers too rarely where nearly all links are true.

    Args:
        indices: The list indices of the reviewed links. Those from `link_count` on are ignored.
        labels: Their verdicts.
        link_count: One of `list_stratum_ends`.

    Returns:
        The estimate and the limits of its `CONFIDENCE` interval, or None if a stratum has no label.
    """
    estimate = inverse_size = 0.0
    for start, end in pairwise([0, *list_stratum_ends(link_count)]):
        stratum_labels = labels[(start <= indices) & (indices < end)]
        if not (size := len(stratum_labels)):
            return None
        weight = (end - start) / link_count
        estimate += weight * float(stratum_labels.mean())
        inverse_size += weight**2 / size * (end - start - size) / max(end - start - 1, 1)
    term = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) ** 2 * inverse_size
    center = (estimate + term / 2) / (1 + term)
    radius = (term * max(center * (1 - center), 0) / (1 + term)) ** 0.5
    # The verdicts themselves bound the precision.
    labels = labels[indices < link_count]
    low = max(center - radius, int(labels.sum()) / link_count)
    high = min(center + radius, 1 - int((~labels).sum()) / link_count)
    return estimate, min(low, estimate), max(high, estimate)
