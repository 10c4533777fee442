"""All calls of LightGBM. They may run in an isolated worker, so torch is not imported."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgdb.utils.lazy_imports import import_without_optional

# Fewer rows are predicted on one thread, since waking others would take longer.
MIN_PARALLEL_ROWS = 500
FOLD_COUNT = 3
EARLY_STOPPING_ROUNDS = 10
COMMON_PARAMETERS = {
    "objective": "binary",
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class Examples(NamedTuple):
    """Training data for a binary classifier, with one row per example in every array.

    Attributes:
        features: Shape (n, features).
        labels: True for a positive example.
        weights: Inverse sampling probabilities.
        offsets: The log-odds that the trees correct, or None to start from the mean.
        folds: Each example's fold, below `FOLD_COUNT`.
    """

    features: NDArray[np.float32]
    labels: NDArray[np.bool_]
    weights: NDArray[np.float64]
    offsets: NDArray[np.float64] | None
    folds: NDArray[np.integer[Any]]


def _import_lightgbm() -> ModuleType:
    """Import LightGBM without scikit-learn, which takes a second and has its own OpenMP runtime."""
    return import_without_optional("lightgbm", "sklearn")


def train_fold_classifiers(
    parameters: dict[str, Any],
    max_tree_count: int,
    examples: Examples,
    fold_count: int = FOLD_COUNT,
    stops_early: bool = True,
) -> tuple[str, ...]:
    """Train one classifier without each of the first `fold_count` folds.

    With `stops_early`, all get the number of trees that minimizes the loss on their omitted folds.

    Returns:
        The models in LightGBM's text form.
    """
    lightgbm, parameters = _import_lightgbm(), COMMON_PARAMETERS | parameters
    data = lightgbm.Dataset(
        examples.features,
        examples.labels,
        weight=examples.weights,
        init_score=examples.offsets,
        params=parameters,
    )
    masks = [examples.folds == fold for fold in range(fold_count)]
    callbacks = [lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)] * stops_early
    result = lightgbm.cv(
        parameters,
        data,
        max_tree_count,
        [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks],
        callbacks=callbacks,
        return_cvbooster=True,
    )
    return tuple(booster.model_to_string() for booster in result["cvbooster"].boosters)


class FoldClassifiers:
    """The models of `train_fold_classifiers`, loaded for prediction."""

    def __init__(self, models: Sequence[str]) -> None:
        lightgbm = _import_lightgbm()
        self._boosters = [lightgbm.Booster(model_str=model) for model in models]

    def predict_log_odds(
        self, features: NDArray[np.float32], folds: NDArray[np.integer[Any]] | None = None
    ) -> NDArray[np.float64]:
        """Return each row's raw score by the model that `folds` indexes, or their mean."""
        log_odds = np.zeros(len(features))
        for fold, booster in enumerate(self._boosters):
            mask = slice(None) if folds is None else folds == fold
            if len(rows := features[mask]):
                log_odds[mask] += booster.predict(
                    rows, raw_score=True, num_threads=int(len(rows) < MIN_PARALLEL_ROWS)
                )
        return log_odds / (len(self._boosters) if folds is None else 1)
