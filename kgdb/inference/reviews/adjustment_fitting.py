"""Fits a `ReviewAdjustment` to verdicts, as the posterior mean on a grid of its parameters.

A few dozen labels need a prior, and the caps make the likelihood flat in places, where an
optimizer would stop.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from kgdb.inference.calibration.probabilities import convert_counts, convert_to_log_counts
from kgdb.inference.calibration.review_record import ReviewAdjustment

# The standard deviations of the Gaussian priors, whose means change nothing.
LOG_FACTOR_DEVIATION, SLOT_LOG_FACTOR_DEVIATION, LOG_SLOPE_DEVIATION = 1.5, 0.7, 0.5
LOG_FACTORS, LOG_SLOPES = np.linspace(-8, 8, 161), np.linspace(-2.4, 1.2, 19)
# The probability that a verdict is wrong or a cap is too low, which limits one verdict's influence.
LABEL_NOISE = 0.005


def fit_adjustment(
    probabilities: NDArray[np.float64],
    caps: NDArray[np.float64],
    fills_slot: NDArray[np.bool_],
    labels: NDArray[np.bool_],
    min_probability: float,
) -> ReviewAdjustment:
    """Fit the adjustment.

    Args:
        probabilities: Of the reviewed links, without an adjustment.
        caps: Their upper limits.
        fills_slot: Whether each fills a mandatory slot.
        labels: Their verdicts.
        min_probability: The lowest in the sampled lists.
    """
    log_counts, adjustment = convert_to_log_counts(probabilities), ReviewAdjustment()

    def compute_log_likelihoods(
        adjustment: ReviewAdjustment, mask: NDArray[np.bool_]
    ) -> NDArray[np.float64]:
        """Return that of the links in `mask`, with each of `LOG_FACTORS` added to `adjustment`."""
        shifted = adjustment.adjust_log_counts(log_counts, fills_slot)[mask] + LOG_FACTORS[:, None]
        adjusted = np.minimum(convert_counts(np.exp(shifted)), caps[mask])
        likelihoods = np.where(labels[mask], adjusted, 1 - adjusted)
        return np.asarray(np.log(likelihoods + LABEL_NOISE).sum(1))

    if not fills_slot.all():
        pivot = float(convert_to_log_counts(np.array(min_probability)))
        # The prior is on the factor at the mean reviewed link, where the slope has no effect.
        offset = float(log_counts[~fills_slot].mean()) - pivot

        def build_adjustment(log_factor: float, log_slope: float) -> ReviewAdjustment:
            slope = float(np.exp(log_slope))
            return ReviewAdjustment(float(log_factor) - (slope - 1) * offset, slope, pivot)

        log_posteriors = [
            compute_log_likelihoods(build_adjustment(0, log_slope), ~fills_slot)
            - ((LOG_FACTORS / LOG_FACTOR_DEVIATION) ** 2 + (log_slope / LOG_SLOPE_DEVIATION) ** 2)
            / 2
            for log_slope in LOG_SLOPES
        ]
        weights = softmax(log_posteriors)
        adjustment = build_adjustment(weights.sum(0) @ LOG_FACTORS, weights.sum(1) @ LOG_SLOPES)
    if fills_slot.any():
        log_priors = -((LOG_FACTORS / SLOT_LOG_FACTOR_DEVIATION) ** 2) / 2
        weights = softmax(log_priors + compute_log_likelihoods(ReviewAdjustment(), fills_slot))
        adjustment = replace(adjustment, slot_log_factor=float(weights @ LOG_FACTORS))
    return adjustment
