"""A link's rate: its probability of being a missing fact, per unit of the missing fraction.

It starts as the geometric mean of the link's expected counts in its two queries. Held-out facts
then fit a curve through that value, and trees that correct it as far as cross-validation supports.
"""

from dataclasses import dataclass, field

import numpy as np
import scipy
from numpy.typing import NDArray

from kgdb.graph.triple_index import IdArray
from kgdb.inference.calibration.boosting import Examples, train_fold_classifiers
from kgdb.inference.calibration.link_evidence import INCREASING_FEATURES, RATE_FEATURES
from kgdb.inference.calibration.sampling import LinkSample
from kgdb.inference.calibration.trees import BoostedTrees, assign_link_folds, choose_regularization
from kgdb.utils.isolation import call_isolated

# The log counts at which the slope of the curve may change.
KNOTS = (0.0, 2.0)
MIN_SLOPE, MAX_SLOPE = 0.1, 2.0
# The precisions of the Gaussian priors, whose means leave the expected count unchanged.
INTERCEPT_PRECISION, SLOPE_PRECISION, CORRECTION_PRECISION = 0.1, 3.0, 3.0
MAX_TREE_COUNT = 150
# The correction's weight is fitted on the best links, this many per held-out fact.
TOP_LINKS_PER_FACT = 3
PARAMETERS = {
    "learning_rate": 0.08,
    "num_leaves": 12,
    "min_data_in_leaf": 20,
    "max_delta_step": 2,
    "feature_fraction": 0.5,
    "monotone_constraints": [int(name in INCREASING_FEATURES) for name in RATE_FEATURES],
}


@dataclass(frozen=True)
class LinkRates:
    """Converts `RATE_FEATURES` to log rates. By default, they are the log expected counts.

    Attributes:
        curve: The intercept, and the slope in each interval between the `KNOTS`.
        corrections: Their mean prediction, times `correction_weight`, is added to the curve.
    """

    curve: tuple[float, float, float, float] = (0.0, 1.0, 1.0, 1.0)
    corrections: BoostedTrees = field(default_factory=BoostedTrees)
    correction_weight: float = 0.0

    def predict_log_rates(
        self, features: NDArray[np.float32], folds: IdArray | None = None
    ) -> NDArray[np.float64]:
        """Return the log rates. With `folds`, each is from the trees not trained on its fold."""
        corrections = self.corrections.predict_log_odds(features, folds)
        return np.asarray(
            _expand_counts(features) @ self.curve + self.correction_weight * corrections
        )


def fit_link_rates(sample: LinkSample, seed: int) -> LinkRates:
    """Fit the odds that a link of `sample` is held out, which are proportional to its rate."""
    offset, basis = np.log(sample.held_out_fraction), _expand_counts(sample.features)
    means = np.array(LinkRates().curve)
    precisions = np.r_[INTERCEPT_PRECISION, [SLOPE_PRECISION] * (len(means) - 1)]
    bounds = [(-np.inf, np.inf), *[(MIN_SLOPE, MAX_SLOPE)] * (len(means) - 1)]
    labels, weights, folds = sample.labels, sample.weights, assign_link_folds(sample.links)
    curve = fit_logistic_regression(basis, labels, weights, offset, means, precisions, bounds)
    offsets = basis @ curve + offset
    parameters = PARAMETERS | choose_regularization(labels, weights) | {"seed": seed % 2**31}
    examples = Examples(sample.features, labels, weights, offsets, folds)
    trees = BoostedTrees(
        call_isolated(train_fold_classifiers, parameters, MAX_TREE_COUNT, examples)
    )
    corrections = trees.predict_log_odds(sample.features, folds)
    # Most of the loss is among links that nobody will read, where the trees gain the most.
    order = np.argsort(-(offsets + corrections / 2), kind="stable")
    top = order[: weights[order].cumsum().searchsorted(TOP_LINKS_PER_FACT * weights[labels].sum())]
    *_, weight = fit_logistic_regression(
        np.column_stack([basis, corrections])[top],
        labels[top],
        weights[top],
        offset,
        np.r_[curve, 0],
        np.r_[precisions, CORRECTION_PRECISION],
        [*bounds, (0, 1)],
    ).tolist()
    offsets = offset + weight * corrections
    curve = fit_logistic_regression(basis, labels, weights, offsets, means, precisions, bounds)
    return LinkRates(tuple(curve.tolist()), trees if weight else BoostedTrees(), weight)


def fit_logistic_regression(
    inputs: NDArray[np.float64],
    labels: NDArray[np.bool_],
    weights: NDArray[np.float64],
    offset: float | NDArray[np.float64],
    means: NDArray[np.float64],
    precisions: NDArray[np.float64],
    bounds: list[tuple[float, float]],
) -> NDArray[np.float64]:
    """Return the most probable coefficients under independent Gaussian priors.

    Args:
        inputs: Shape (n, coefficients).
        labels: Shape (n,).
        weights: Of the examples, shape (n,).
        offset: Added to the logits.
        means: Of each coefficient's prior.
        precisions: Of each coefficient's prior.
        bounds: The minimum and the maximum of each coefficient.
    """

    def compute_loss(coefficients: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits, deviations = inputs @ coefficients + offset, coefficients - means
        loss = weights @ (np.logaddexp(0, logits) - labels * logits)
        gradient = (
            inputs.T @ (weights * (scipy.special.expit(logits) - labels)) + precisions * deviations
        )
        return float(loss + precisions @ deviations**2 / 2), gradient

    return np.asarray(scipy.optimize.minimize(compute_loss, means, jac=True, bounds=bounds).x)


def _expand_counts(features: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return a constant, and the part of each mean log count in each interval between `KNOTS`."""
    counts = features[:, RATE_FEATURES.index("mean_log_count"), None].astype(np.float64)
    parts = counts.clip([-np.inf, *KNOTS], [*KNOTS, np.inf]) - [KNOTS[0], *KNOTS]
    return np.column_stack([np.ones(len(counts)), parts])
