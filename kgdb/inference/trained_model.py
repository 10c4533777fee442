"""The result of training, which is also exactly what a saved model stores."""

from dataclasses import dataclass, field

from kgdb.graph.changes import Change, PublishedIds
from kgdb.graph.holdout import Holdout
from kgdb.inference.calibration.calibrator import Calibrator
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.training.plan import TrainingPlan
from kgdb.training.state import TrainingHistory


@dataclass(frozen=True, kw_only=True)
class TrainedModel:
    """A trained model with its graph, scorers and calibrators.

    Attributes:
        plans: The resolved settings of each embedding.
        histories: The training history of each embedding.
        holdout: The graph and its splits.
        evaluation_scorer: Has not been trained on any held-out triple. Metrics are computed on it.
        serving_scorer: Makes predictions. It is `evaluation_scorer` if the source has its own
            splits.
        calibrator: Converts the evidence for a link to a probability.
        name: The name under which the model is published, once it has one.
        changes: The changes that updates made to the triples, oldest first.
        published_ids: The ids of the `changes` that have been published to any stored graph. None
            if the saved model predates this record.
    """

    plans: tuple[TrainingPlan, ...]
    histories: tuple[TrainingHistory, ...]
    holdout: Holdout
    evaluation_scorer: EnsembleScorer
    serving_scorer: EnsembleScorer
    calibrator: Calibrator
    name: str | None = None
    changes: tuple[Change, ...] = ()
    published_ids: PublishedIds = field(default_factory=list)

    @property
    def plan(self) -> TrainingPlan:
        """The plan of the first embedding."""
        return self.plans[0]

    @property
    def history(self) -> TrainingHistory:
        """The history of the first embedding."""
        return self.histories[0]
