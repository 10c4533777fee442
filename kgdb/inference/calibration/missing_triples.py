"""The missing fraction: how many true facts a relation lacks for each one that it has.

The graph cannot identify it, and only bounds it. Missing facts are distributed like the held-out
ones, and are among the unknown links. In any region of links, the unknown links per known fact
therefore exceed the missing fraction. A stated prior is used unless that bound is lower.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgdb.graph.grouping import group_indices
from kgdb.graph.reverse_partners import ReversePartners
from kgdb.inference.calibration.sampling import LinkSample

Float64Array = NDArray[np.float64]

PRIOR_MISSING_FRACTION, MIN_POOLED_MISSING_FRACTION = 0.04, 0.02
# The bound is reached only if every link of its region is true. The prior allows this fraction.
MAX_ASSUMED_PRECISION = 0.65
# A relation with a lower bound counts as complete.
COMPLETE_FRACTION = 0.01
# The width of a bound in standard errors. With fewer, a small region would win by chance.
BOUND_STANDARD_ERRORS = 2
# One-way facts explain what is missing if they number this fraction of the missing facts.
MIN_ONE_WAY_RATIO = 0.75
MIN_HELD_OUT_SLOTS = 8
BIN_EDGES = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 1])


class Bound(NamedTuple):
    """The upper confidence limit of the unknown links per known fact in a region.

    `is_complete` says that a region with half of the held-out facts has no unknown link.
    """

    limit: float = np.inf
    is_complete: bool = False


def estimate_missing_fractions(
    sample: LinkSample, log_rates: Float64Array, reverses: ReversePartners, stated: float | None
) -> tuple[float, dict[int, float]]:
    """Estimate the missing fractions.

    Args:
        sample: Held-out facts and unknown links.
        log_rates: Their cross-validated log rates, which define the regions.
        reverses: The relations that are stored in both directions.
        stated: The user's value for the whole graph, which replaces the prior.

    Returns:
        The fraction for the whole graph, and by relation id the upper limits below 1.
    """
    order = np.argsort(-log_rates, kind="stable")
    bounds = {
        relation: _find_lowest_bound(sample, order[indices])
        for relation, indices in group_indices(sample.links[order, 1])
    }
    fraction = stated
    if fraction is None:
        # A complete relation says nothing about the others.
        is_pooled = compute_pair_factors(reverses, PRIOR_MISSING_FRACTION) == 1
        for relation, bound in bounds.items():
            is_pooled[relation] &= not bound.is_complete and bound.limit >= COMPLETE_FRACTION
        limit = _find_lowest_bound(sample, order[is_pooled[sample.links[order, 1]]]).limit
        limits = MIN_POOLED_MISSING_FRACTION, PRIOR_MISSING_FRACTION
        fraction = float(np.clip(MAX_ASSUMED_PRECISION * limit, *limits))
    return fraction, {key: bound.limit for key, bound in bounds.items() if bound.limit < 1}


def _find_lowest_bound(sample: LinkSample, indices: NDArray[np.int64]) -> Bound:
    """Return the lowest bound of any prefix of `indices`."""
    labels, weights = sample.labels[indices], sample.weights[indices]
    if labels.sum() <= BOUND_STANDARD_ERRORS**2:
        return Bound()
    unknowns, variances = ((~labels * weights**power).cumsum() for power in (1, 2))
    # The weight of the next unknown link stands for those that the sample may have missed.
    next_weights = np.r_[weights[~labels], weights[~labels].max(initial=1)][(~labels).cumsum()]
    facts = (labels * weights).cumsum() / sample.held_out_fraction
    fact_limits = facts * (1 - BOUND_STANDARD_ERRORS / np.sqrt(np.maximum(labels.cumsum(), 1)))
    margins = np.sqrt(variances + next_weights**2) + next_weights * BOUND_STANDARD_ERRORS / 2
    limits = (unknowns + BOUND_STANDARD_ERRORS * margins)[fact_limits > 0] / fact_limits[
        fact_limits > 0
    ]
    return Bound(float(limits.min()), bool(facts[unknowns == 0].max(initial=0) >= facts[-1] / 2))


def fit_slot_discounts(sample: LinkSample) -> dict[int, tuple[float, float]]:
    """Compare each relation's empty mandatory slots with its held-out ones.

    If every empty slot lacks a fact, their answers lie equally above and below the median share of
    the held-out answers. A surplus below it is from exceptions, or from answers outside the graph.

    Returns:
        For each relation with a surplus: that median, and the factor for the answers below it.
    """
    rows, discounts = np.flatnonzero(sample.slot_shares), {}
    for relation, indices in group_indices(sample.links[rows, 1]):
        labels, shares = sample.labels[rows[indices]], sample.slot_shares[rows[indices]]
        if labels.sum() >= MIN_HELD_OUT_SLOTS:
            median, counts = np.median(shares[labels]), sample.weights[rows[indices]] * shares
            above, below = (
                counts[~labels & mask].sum() for mask in (shares >= median, shares < median)
            )
            # Only the surplus beyond one standard error counts.
            if (factor := (above + np.sqrt(above + 1)) / max(below, 1)) < 1:
                discounts[relation] = float(median), float(factor)
    return discounts


def compute_pair_factors(reverses: ReversePartners, missing_fraction: float) -> Float64Array:
    """Return, for each relation, the fraction of its missing facts that lack both directions.

    Where enough facts are stored one way only, directions go missing one at a time, and both only
    by coincidence. Otherwise whole facts go missing, and the factor is 1.
    """
    one_way_ratios = (1 - reverses.overlaps) / np.maximum(reverses.overlaps, missing_fraction)
    is_explained = (reverses.partners >= 0) & (
        one_way_ratios >= MIN_ONE_WAY_RATIO * missing_fraction
    )
    return np.where(is_explained, missing_fraction / (1 + missing_fraction), 1)


def compute_reliability_bins(
    sample: LinkSample, probabilities: Float64Array, missing_fractions: Float64Array
) -> list[dict[str, float]]:
    """Compute a reliability diagram.

    Args:
        sample: Held-out facts and unknown links.
        probabilities: Of each of its rows.
        missing_fractions: Of each row's relation.

    Returns:
        For each non-empty bin: the mean `probability` of its unknown links, the fraction of them
        that the held-out triples imply to be true (`true_share`), and their number (`links`).
    """
    bins, weights, rows = np.digitize(probabilities, BIN_EDGES[1:-1]), sample.weights, []
    missing_counts = weights * missing_fractions / sample.held_out_fraction
    for index in np.unique(bins[~sample.labels]):
        positives, unknowns = (
            (bins == index) & (sample.labels == label) for label in (True, False)
        )
        link_count = float(weights[unknowns].sum())
        mean_probability = np.average(probabilities[unknowns], weights=weights[unknowns])
        rows.append(
            {
                "probability": float(mean_probability),
                "true_share": min(1.0, float(missing_counts[positives].sum()) / link_count),
                "links": round(link_count),
            }
        )
    return rows
