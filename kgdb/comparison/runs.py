"""Trains and evaluates one model of a comparison."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgdb.api.predictor import Predictor
from kgdb.api.training import train
from kgdb.graph import Graph
from kgdb.training.state import TrainingHistory

# A pairwise model ranks as many test triples as cost about this many scores, within a minimum.
MAX_PAIRWISE_SCORES, MIN_RANKED_TRIPLES = 8e7, 500
# A comparison uses no probabilities, so the whole budget goes to the model.
UNCALIBRATED: dict[str, Any] = {"calibrate": False}


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelRun:
    """The results of one model. The field names are the keys of the stored run."""

    model: str
    settings: dict[str, Any]
    history: TrainingHistory
    # The reports of `evaluate` and `evaluate_classification`, if they were computed.
    ranking: dict[str, Any] | None
    classification: dict[str, Any] | None
    # The entity vectors, or None if the model has no entity table.
    vectors: NDArray[np.float16] | None

    def get_metric(self, metric: str) -> float | None:
        """Return a ranking metric or "accuracy", or None if its report was not computed."""
        report = self.classification if metric == "accuracy" else self.ranking
        return None if report is None else float(report[metric])

    @property
    def sample_size(self) -> int | None:
        """The number of test triples that were ranked, or None if all were."""
        if self.ranking is None or not self.ranking["sampled_from"]:
            return None
        return int(self.ranking["facts"])


def train_and_evaluate(
    graph: Graph, model: str, settings: Mapping[str, Any], *, computes_ranks: bool = True
) -> ModelRun:
    """Train and evaluate a model. Triple classification runs if the source has test negatives.

    Args:
        graph: The graph to train on.
        model: The model's name.
        settings: Keywords of `kgdb.train`.
        computes_ranks: Whether to compute the ranking metrics.
    """
    predictor = train(graph, model, **UNCALIBRATED | dict(settings))
    vectors = predictor.trained_model.serving_scorer.embedding.entity_vectors
    return ModelRun(
        model=predictor.trained_model.plan.model.name(),
        settings=predictor.settings,
        history=predictor.trained_model.history,
        ranking=_evaluate_ranking(predictor) if computes_ranks else None,
        classification=predictor.evaluate_classification() if "test" in graph.negatives else None,
        vectors=None if vectors is None else vectors.astype(np.float16),
    )


def _evaluate_ranking(predictor: Predictor) -> dict[str, Any]:
    """Evaluate on the test split, or on a sample of it if the model is slow (`pairwise`)."""
    if not predictor.trained_model.evaluation_scorer.embedding.model.pairwise:
        return predictor.evaluate()
    max_triples = MAX_PAIRWISE_SCORES / 2 / len(predictor.graph.entities)
    sample = max(MIN_RANKED_TRIPLES, int(round(max_triples, -2)))
    return predictor.evaluate(sample=sample, seed=predictor.trained_model.plan.budget.seed)


def describe_error(error: Exception) -> str:
    """Return the type and message of `error`, for the report."""
    return f"{type(error).__name__}: {error}"
