"""Trains one component of a model on a set of triples: an embedding, or a rule set."""

import math
from collections.abc import Callable

import numpy as np
import torch

from kgdb.evaluation.validation import ValidationEvaluator
from kgdb.graph import Triples
from kgdb.graph.core import isin_triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import TripleIndex
from kgdb.models import Rows
from kgdb.models.functional import copy_matching_tables
from kgdb.rules.path_rules import PathRuleMiner, PathRuleTable
from kgdb.rules.rule_set import RuleSet
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.training.embedding_strategy import EmbeddingStrategy, LocalEmbeddingStrategy
from kgdb.training.plan import TrainingPlan
from kgdb.training.run_context import RunContext, StageSnapshot
from kgdb.training.state import TrainingHistory
from kgdb.training.trainer import Trainer, use_torch_seed
from kgdb.utils import progress

# Held-out triples are trained for this fraction of the epochs that the best parameters needed.
HELD_OUT_EPOCH_FRACTION = 0.5
# On a large graph they are mixed with a replay sample of this many times as many other triples.
REPLAY_FACTOR, MIN_REPLAY_TRIPLES = 25, 1_000_000
# Training counts as converged when validation reaches this fraction of its best metric.
CONVERGED_METRIC_FRACTION = 0.985


class EmbeddingLearner:
    """Trains one embedding. Defers `KeyboardInterrupt` until the current training call returns.

    Args:
        plan: The model and its resolved settings.
        holdout: The graph and its splits.
        device: Where the parameters are stored.
        stage_prefix: The prefix of this learner's checkpoint keys, unique within the run.
        context: Checkpointer, clock and interrupt state. Defaults to an inert context.
        strategy: Creates and ranks the embedding. Defaults to single-process training.
    """

    # Set by `learn_training_split`.
    history: TrainingHistory

    def __init__(
        self,
        plan: TrainingPlan,
        holdout: Holdout,
        device: torch.device,
        stage_prefix: str = "embedding",
        context: RunContext | None = None,
        strategy: EmbeddingStrategy | None = None,
    ) -> None:
        self.plan, self._holdout, self._stage_prefix = plan, holdout, stage_prefix
        self._context = context or RunContext()
        self._strategy = strategy or LocalEmbeddingStrategy()
        self.embedding = self._strategy.create_embedding(plan, holdout.graph, device)
        self._trainer = self._create_trainer(self.embedding, plan)

    def learn_training_split(
        self,
        deadline: float,
        title: str = "Training",
        on_validation: Callable[[float], None] | None = None,
    ) -> None:
        """Train on the training split with validation, and keep the best parameters.

        Args:
            deadline: When to stop, as a timestamp of the context's clock.
            title: The label of the progress bar.
            on_validation: Receives each validation metric.
        """
        holdout, budget, hyperparameters = (
            self._holdout,
            self.plan.budget,
            self.plan.hyperparameters,
        )
        with self._context.interrupts.defer_interrupt():
            triples, fraction = holdout.graph.get_triples("train"), hyperparameters.start_share
            seconds = budget.time or (deadline - self._context.clock.get_time()) / fraction
            setup_seconds = self._initialize_embedding(
                triples, holdout.train_index, fraction * seconds
            )
            compute_ranks = self._strategy.compute_ranks
            validation = ValidationEvaluator(
                self.embedding, holdout, hyperparameters.goal, budget.seed, compute_ranks
            )

            def validate() -> float:
                metric = validation.compute_metric()
                if on_validation:
                    on_validation(metric)
                return metric

            self.history = self._trainer.train_epochs(
                triples,
                holdout.train_index,
                epochs=budget.epochs,
                deadline=deadline,
                validate=validate,
                validation_interval=validation.epoch_interval,
                validation_seconds=validation.estimate_seconds() if budget.time else 0.0,
                stage=f"{self._stage_prefix}/train",
                title=title,
            )
            self.history.add_setup_time(setup_seconds)

    def learn_held_out(self, deadline: float) -> None:
        """Continue training with the held-out triples included, until `deadline` at the latest."""
        with self._context.interrupts.defer_interrupt():
            triples, held_out = self._holdout.known_triples, self._holdout.calibration_triples
            replay_count = max(REPLAY_FACTOR * len(held_out), MIN_REPLAY_TRIPLES)
            if len(triples) > replay_count:
                rng = np.random.default_rng(self.plan.budget.seed)
                is_replayed = rng.random(len(triples), np.float32) < replay_count / len(triples)
                triples = triples[is_replayed | isin_triples(triples, held_out)]
            self._trainer.train_epochs(
                triples,
                self._holdout.known_index,
                epochs=math.ceil(HELD_OUT_EPOCH_FRACTION * self.history.best_epoch) + 1,
                deadline=deadline,
                stage=f"{self._stage_prefix}/held-out",
                title="Training on the held-out triples",
            )

    def learn_subset(
        self, triples: Triples, known_triples: TripleIndex, epochs: int, seconds: float
    ) -> None:
        """Train on a subset without validation, so that the other triples can be scored as unseen.

        Args:
            triples: The subset, shape (n, 3).
            known_triples: The index of `triples`.
            epochs: The number of epochs.
            seconds: The time limit, including pretraining.
        """
        with self._context.interrupts.defer_interrupt():
            deadline = self._context.clock.get_time() + seconds
            pretraining_seconds = self.plan.hyperparameters.start_share * seconds
            self._initialize_embedding(triples, known_triples, pretraining_seconds)
            self._trainer.train_epochs(
                triples,
                known_triples,
                epochs=epochs,
                deadline=deadline,
                stage=f"{self._stage_prefix}/train",
                title=f"Training {self.plan.model.name()} on a subset of the triples",
            )

    def _create_trainer(self, embedding: EmbeddingModel, plan: TrainingPlan) -> Trainer:
        return Trainer(
            embedding, plan.hyperparameters, plan.budget.seed, self._context, self._strategy
        )

    def _initialize_embedding(
        self, triples: Triples, known_triples: TripleIndex, max_seconds: float
    ) -> float:
        """Pretrain a faster model if configured, and run the set-up hooks. Returns the duration."""
        plan, embedding, hyperparameters = self.plan, self.embedding, self.plan.hyperparameters
        start_time, pretrained_tables = self._context.clock.get_time(), Rows()
        if hyperparameters.pretraining_epochs:
            pretraining_plan = plan.create_pretraining_plan(
                self._holdout, self._strategy.check_resources
            )
            pretrained = self._strategy.create_embedding(
                pretraining_plan, self._holdout.graph, embedding.device
            )
            self._create_trainer(pretrained, pretraining_plan).train_epochs(
                triples,
                known_triples,
                epochs=hyperparameters.pretraining_epochs,
                deadline=start_time + max_seconds,
                stage=f"{self._stage_prefix}/pretrain",
                title=f"Pretraining {plan.pretraining_model_name}",
            )
            pretrained_tables = Rows(pretrained.tables)
        embedding.set_known_triples(known_triples)
        with use_torch_seed(plan.budget.seed, embedding.device), torch.no_grad():
            if hyperparameters.product_start:
                embedding.model.adopt(pretrained_tables, embedding.context)
            else:
                copy_matching_tables(pretrained_tables, embedding.tables)
            embedding.model.prepare(embedding.context, warm=hyperparameters.transe_start > 0)
            if embedding.encoder:
                embedding.encoder.init_inputs(embedding.tables["entity"])
        return self._context.clock.get_time() - start_time


def mine_rule_set(
    holdout: Holdout,
    known_triples: TripleIndex,
    plan: TrainingPlan,
    seconds: float,
    deadline: float = math.inf,
    context: RunContext | None = None,
    stage: str = "rules",
) -> RuleSet:
    """Mine rules, or load them from the checkpoint.

    Args:
        holdout: The graph and its splits.
        known_triples: The triples to mine.
        plan: Supplies the seed and the maximum path length.
        seconds: The nominal duration, which determines the amount of work.
        deadline: When to stop regardless, as a timestamp of the context's clock.
        context: Checkpointer and clock. Defaults to an inert context.
        stage: The checkpoint key, unique within the run.

    Returns:
        The rules, applied to `known_triples`.
    """
    context = context or RunContext()
    clock, checkpointer = context.clock, context.checkpointer
    start_time = clock.get_time()
    with progress.task("Mining rules"):
        if snapshot := checkpointer.load_stage(stage):
            arrays = {name: tensor.numpy().copy() for name, tensor in snapshot.tensors.items()}
            path_rules = PathRuleTable.from_arrays(arrays)
            path_rules.validate(known_triples.relation_count)
            clock.advance(snapshot.seconds)
        else:
            miner = PathRuleMiner(
                known_triples, seconds, plan.budget.seed, clock.to_monotonic(deadline)
            )
            path_rules = miner.mine(plan.get_max_path_length(holdout))
            arrays = path_rules.to_arrays()
            tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
            snapshot = StageSnapshot(clock.get_time() - start_time, {}, tensors)
            checkpointer.finish_stage(stage, snapshot)
        rule_set = RuleSet(path_rules, holdout.graph, known_triples)
        # Build the lazy index now, so that it does not distort the next stage's timing.
        _ = rule_set.constant_rules.index
        return rule_set


def find_convergence_point(history: TrainingHistory) -> tuple[int, float]:
    """Return the epochs and the seconds after which validation was close to its best metric."""
    threshold = CONVERGED_METRIC_FRACTION * history.best_metric
    epochs, seconds, _ = next(
        (point for point in history.curve if point[2] >= threshold), (1, 0, 0)
    )
    return math.ceil(epochs), seconds
