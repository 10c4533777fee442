"""Rank-based metrics and confidence intervals."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating]
type BoolArray = NDArray[np.bool_]
type MetricReport = dict[str, Any]

# The Hits@k cutoffs that every report includes.
DEFAULT_HITS_AT = (1, 3, 10)


def compute_rank_metrics(ranks: FloatArray, hits: Iterable[int] = ()) -> MetricReport:
    """Aggregate ranks into metrics.

    Args:
        ranks: The 1-based rank of each query's answer, shape (n,).
        hits: Hits@k cutoffs in addition to `DEFAULT_HITS_AT`.

    Returns:
        `mrr`, `mr`, `hits@k` for each cutoff, and the number of `queries`.
    """
    return {
        "mrr": float((1 / ranks).mean()),
        "mr": float(ranks.mean()),
        **{f"hits@{k}": float((ranks <= k).mean()) for k in sorted({*DEFAULT_HITS_AT, *hits})},
        "queries": len(ranks),
    }


def compute_confidence_interval(values: FloatArray) -> list[float]:
    """Return the 95% Student's t interval [low, high] of the mean of `values`.

    The values must be independent and in [-1, 1]. A single value gets a half-width of 1.
    """
    count, mean = len(values), float(values.mean())
    quantile = scipy.special.stdtrit(count - 1, 0.975)
    half_width = quantile * values.std(ddof=1) / np.sqrt(count) if count > 1 else 1
    return [mean - float(half_width), mean + float(half_width)]
