"""Boosted trees as a value that can be saved, and the folds that cross-fit them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.graph.triple_index import IdArray
from kgdb.inference.calibration.boosting import FOLD_COUNT, FoldClassifiers
from kgdb.utils.isolation import create_isolated

# The L2 penalty: a multiple of the median negative weight, at most a fraction of the total
# positive weight, and at least a constant.
L2_WEIGHT_FACTOR, MAX_L2_FRACTION, MIN_L2_PENALTY = 0.75, 0.05, 10.0


@dataclass(frozen=True)
class BoostedTrees:
    """One LightGBM model per fold, in text form. Without any, every prediction is 0."""

    models: tuple[str, ...] = ()

    @cached_property
    def _classifiers(self) -> FoldClassifiers:
        return create_isolated(FoldClassifiers, self.models)

    def predict_log_odds(
        self, features: NDArray[np.float32], folds: IdArray | None = None
    ) -> NDArray[np.float64]:
        """Like `FoldClassifiers.predict_log_odds`."""
        if not self.models:
            return np.zeros(len(features))
        return self._classifiers.predict_log_odds(features, folds)


def assign_link_folds(links: Triples) -> IdArray:
    """Return each link's fold, by entity pair, so that a link and its reverse share one."""
    return np.asarray((links[:, 0].astype(np.int64) + links[:, 2]) % FOLD_COUNT)


def choose_regularization(
    labels: NDArray[np.bool_], weights: NDArray[np.float64]
) -> dict[str, float]:
    """Return LightGBM's leaf regularization for examples with these `labels` and `weights`."""
    positive_weight = weights[labels].sum()
    # A leaf that the sample of negatives missed would be overconfident. Each leaf is therefore
    # shrunk by about one negative's weight, as far as the positives can outweigh that.
    penalty = L2_WEIGHT_FACTOR * np.median(weights[~labels])
    return {
        "lambda_l2": max(MIN_L2_PENALTY, min(penalty, MAX_L2_FRACTION * positive_weight)),
        # With many positives a leaf needs more of them, or it would isolate one hub's queries.
        "min_sum_hessian_in_leaf": np.clip(positive_weight / 250, 2, 40),
    }
