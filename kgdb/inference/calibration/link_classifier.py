"""A classifier of `LINK_FEATURES`. It audits facts, and is the calibrator of formats 1 and 2."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.inference.calibration.boosting import FOLD_COUNT, Examples, train_fold_classifiers
from kgdb.inference.calibration.trees import BoostedTrees, assign_link_folds, choose_regularization
from kgdb.inference.link_features import LINK_FEATURES, MONOTONIC_FEATURES
from kgdb.utils.isolation import call_isolated

TREE_COUNT = 120
PARAMETERS = {
    "learning_rate": 0.08,
    "num_leaves": 16,
    "min_data_in_leaf": 20,
    "max_delta_step": 3.0,
    "feature_fraction": 0.6,
    "monotone_constraints": [int(name in MONOTONIC_FEATURES) for name in LINK_FEATURES],
}


@dataclass(frozen=True)
class LinkClassifier:
    """Cross-fitted trees.

    Attributes:
        trees: One model per fold of `assign_link_folds`.
        missing_ratio: For a calibrator, the assumed missing triples per held-out triple.
    """

    trees: BoostedTrees
    missing_ratio: float = 0.0

    def predict_log_odds(
        self, links: Triples, features: NDArray[np.float32]
    ) -> NDArray[np.float64]:
        """Score `links`, shape (n, 3), each by the model that was not trained on its fold."""
        return self.trees.predict_log_odds(features, assign_link_folds(links))


def train_link_classifier(
    links: Triples,
    features: NDArray[np.float32],
    labels: NDArray[np.bool_],
    weights: NDArray[np.float64],
    seed: int,
) -> LinkClassifier:
    """Train on `links` with these `LINK_FEATURES`, `labels` and example `weights`."""
    parameters = PARAMETERS | choose_regularization(labels, weights) | {"seed": seed % 2**31}
    examples = Examples(features, labels, weights, None, assign_link_folds(links))
    models = call_isolated(
        train_fold_classifiers, parameters, TREE_COUNT, examples, FOLD_COUNT, False
    )
    return LinkClassifier(BoostedTrees(models))
