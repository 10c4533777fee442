"""Runs one trial: trains an embedding with candidate hyperparameters and validates it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from kgdb.config import TrainingConfig
from kgdb.graph.holdout import Holdout
from kgdb.inference.learners import EmbeddingLearner
from kgdb.training.plan import TrainingPlan
from kgdb.training.run_context import RunContext
from kgdb.training.state import TrainingHistory


class SearchTimeoutError(Exception):
    """The search's deadline cut a trial short, so its metric is not comparable with others."""


@dataclass(frozen=True)
class TrialRunner:
    """Trains the trials of one search.

    Attributes:
        config: The user's settings, which every trial shares.
        holdout: The graph and its splits.
        device: Where the parameters are stored.
        context: Supplies the clock of all deadlines.
    """

    config: TrainingConfig
    holdout: Holdout
    device: torch.device
    context: RunContext = field(default_factory=RunContext)

    def create_plan(self, parameters: Mapping[str, Any]) -> TrainingPlan:
        """Return the plan that `kgdb.train` would resolve with these additional settings."""
        config = replace(self.config, overrides={**self.config.overrides, **parameters})
        return TrainingPlan.from_config(config, self.holdout)

    def run_trial(
        self,
        parameters: Mapping[str, Any],
        max_seconds: float | None,
        search_deadline: float,
        on_validation: Callable[[float], None],
    ) -> TrainingHistory:
        """Train with `parameters`, passing each validation metric to `on_validation`.

        Raises:
            SearchTimeoutError: `search_deadline`, and not `max_seconds`, ended the trial.
        """
        plan = self.create_plan(parameters)
        plan = replace(plan, budget=plan.budget.model_copy(update={"time": max_seconds}))
        learner = EmbeddingLearner(plan, self.holdout, self.device, context=self.context)
        deadline = search_deadline
        if max_seconds:
            deadline = min(self.context.clock.get_time() + max_seconds, search_deadline)
        learner.learn_training_split(deadline, "A trial", on_validation)
        if learner.history.stopped_by == "time" and deadline == search_deadline:
            raise SearchTimeoutError
        return learner.history
