"""The training loop. It can be checkpointed between any two steps and resumed bit-exactly."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from kgdb.config import Hyperparameters
from kgdb.errors import TrainingError
from kgdb.graph import Triples
from kgdb.graph.triple_index import TripleIndex
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.training.batch_sampling import TrainingBatch
from kgdb.training.optimizers import SparseOptimizer
from kgdb.training.run_context import RunContext, StageSnapshot
from kgdb.training.state import (
    StopReason,
    TrainingHistory,
    TrainingProgress,
    TrainingState,
)
from kgdb.training.state_dicts import (
    add_key_prefix,
    flatten_optimizer_states,
    load_optimizer_states,
    strip_key_prefix,
)
from kgdb.training.step import TrainingStep
from kgdb.training.step_strategy import BatchSource, LocalStepStrategy, StepStrategy
from kgdb.utils import progress

# No early stopping before this step: small graphs have few steps per epoch and start on a plateau.
MIN_STEPS_BEFORE_STOPPING = 200
# The interval between validations grows to this fraction of the completed epochs.
VALIDATION_INTERVAL_FRACTION = 0.08
# A long epoch is split into sub-epochs of at least this many queries, each averaged and validated.
SUB_EPOCH_QUERIES = 8_000_000
# A checkpoint holds about this many copies of the parameters: live, average, best and optimizer.
CHECKPOINT_PARAMETER_COPIES = 4


@contextmanager
def use_torch_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch within the block, and restore the caller's generator state afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


@dataclass
class _TrainingCall:
    """The arguments and the mutable state of one call of `Trainer.train_epochs`."""

    stage: str
    state: TrainingState
    batch_source: BatchSource
    epochs: int | None
    deadline: float
    validation_interval: int
    task: progress.Task
    # The generator states to restore, if the call resumes in the middle of an epoch.
    resumed_snapshot: StageSnapshot | None


class Trainer:
    """Trains an embedding in place, and keeps the optimizer state between calls.

    Args:
        embedding: The model and parameters to train.
        hyperparameters: Loss, sampling and optimizer settings.
        seed: Seeds sampling and dropout.
        context: Checkpointer, clock and interrupt state. Defaults to an inert context.
        strategy: Supplies batches and routes gradients. Defaults to single-process training.
    """

    def __init__(
        self,
        embedding: EmbeddingModel,
        hyperparameters: Hyperparameters,
        seed: int,
        context: RunContext | None = None,
        strategy: StepStrategy | None = None,
    ) -> None:
        self._embedding, self._hyperparameters, self._seed = embedding, hyperparameters, seed
        self._context, self._strategy = context or RunContext(), strategy or LocalStepStrategy()
        self._optimizer = SparseOptimizer(embedding, hyperparameters)
        updater = self._strategy.wrap_optimizer(embedding, self._optimizer)
        self._stepper = TrainingStep(embedding, hyperparameters, updater)
        self._total_epochs = self._total_steps = 0
        self._previous_stage = ""
        self._encoder_schedule = None
        if embedding.encoder:
            from kgdb.training.encoder_trainer import EncoderTrainer

            self._encoder_schedule = EncoderTrainer(embedding, hyperparameters)

    def train_epochs(
        self,
        triples: Triples,
        known_triples: TripleIndex,
        *,
        epochs: int | None = None,
        deadline: float = math.inf,
        validate: Callable[[], float] | None = None,
        validation_interval: int = 1,
        validation_seconds: float = 0.0,
        stage: str = "train",
        title: str = "Training",
    ) -> TrainingHistory:
        """Train, and leave the embedding with its best parameters (without `validate`, its last).

        Args:
            triples: Training triples, shape (n, 3).
            known_triples: The index used to filter negatives, and passed to the model's hooks.
            epochs: The number of epochs. If given, early stopping is disabled.
            deadline: When to stop, as a timestamp of the context's clock.
            validate: Returns the validation metric; higher is better.
            validation_interval: The minimum number of epochs between validations.
            validation_seconds: Time reserved for the final validation, until one has been timed.
            stage: The checkpoint key of this call, unique within the run.
            title: The label of the progress bar.

        Returns:
            The epochs trained, the validation curve and the reason for stopping.

        Raises:
            TrainingError: The loss or a parameter is no longer finite.
        """
        self._embedding.set_known_triples(known_triples)
        if self._embedding.encoder:
            self._embedding.encoder.set_known_triples(known_triples)
        if not self._embedding.parameter_count:
            return TrainingHistory()
        checkpointer, clock = self._context.checkpointer, self._context.clock
        checkpointer.detach_stage(self._previous_stage)
        snapshot, self._previous_stage = checkpointer.load_stage(stage), stage
        state = TrainingState(self._embedding, self._hyperparameters.average, validate, clock)
        state.progress.next_validation_epoch = validation_interval
        state.progress.validation_seconds = validation_seconds
        if snapshot:
            snapshot = self._restore_snapshot(snapshot, state)
            if state.progress.is_finished:
                return state.history
        batch_source = self._strategy.create_batch_source(
            self._embedding, triples, known_triples, self._hyperparameters, self._seed
        )
        with progress.task(title, epochs or deadline - state.start_time) as task:
            call = _TrainingCall(
                stage, state, batch_source, epochs, deadline, validation_interval, task, snapshot
            )
            while not state.progress.is_finished:
                self._finish_epoch(call, self._train_epoch(call))
        state.finish_training()
        checkpointer.finish_stage(stage, self._create_snapshot(state))
        return state.history

    def _reduce_any(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether it is set on any worker."""
        return [
            bool(flag) for flag in self._strategy.group.all_reduce_max(np.array(flags, np.int32))
        ]

    def _train_epoch(self, call: _TrainingCall) -> StopReason | None:
        """Train one epoch. Returns the reason if it ended early."""
        embedding, counters, stop_reason = self._embedding, call.state.progress, None
        loss = torch.zeros((), device=embedding.device)
        rng = np.random.default_rng([self._seed, self._total_epochs, 0, 1])
        parameter_bytes = sum(tensor.nbytes for tensor in embedding.state_dict().values())
        checkpoint_bytes = CHECKPOINT_PARAMETER_COPIES * parameter_bytes
        embedding.model.train()
        with use_torch_seed(int(rng.integers(2**63)), embedding.device):
            if call.resumed_snapshot:
                rng.bit_generator.state = call.resumed_snapshot.metadata["rng"]
                _get_generator(embedding.device).set_state(call.resumed_snapshot.tensors["rng"])
                call.resumed_snapshot = None
            batches = call.batch_source.iterate_batches(self._total_epochs, counters.step_count)
            while not stop_reason and self._train_steps(batches, rng, counters, loss):
                self._record_progress(call, loss)
                stop_reason = self._checkpoint_and_poll(call, rng, checkpoint_bytes)
        embedding.model.eval()
        self._check_finite(loss)
        self._total_epochs += 1
        with torch.no_grad():
            embedding.model.after_epoch(embedding.context, self._total_epochs, rng)
        return stop_reason

    def _train_steps(
        self,
        batches: Iterator[TrainingBatch],
        rng: np.random.Generator,
        counters: TrainingProgress,
        loss: Tensor,
    ) -> bool:
        """Run one step, or all steps between two encoder passes. Returns False if none is left."""
        encoder, schedule = self._embedding.encoder, self._encoder_schedule
        initial_step_count = counters.step_count
        window = islice(batches, encoder.encoding.encode_every if encoder else 1)
        with torch.enable_grad():
            for batch in schedule.wrap_batches(window, rng) if schedule else window:
                loss += self._stepper.step(batch)
                self._total_steps += 1
                counters.step_count += 1
                counters.query_count += batch.size
        return counters.step_count > initial_step_count

    def _record_progress(self, call: _TrainingCall, loss: Tensor) -> None:
        """Update the progress bar, and average and validate at the end of a sub-epoch."""
        state, epoch_queries = call.state, call.batch_source.query_count
        history, counters = state.history, state.progress
        history.epochs = counters.completed_epochs + counters.query_count / epoch_queries
        suffix = f", validation {history.best_metric:.3f}" if history.curve else ""
        completed = history.epochs if call.epochs else state.get_elapsed_seconds()
        call.task.update(completed, f"epoch {counters.completed_epochs + 1}{suffix}")
        sub_epoch = counters.query_count * (epoch_queries // SUB_EPOCH_QUERIES) // epoch_queries
        if sub_epoch > counters.sub_epoch and counters.query_count < epoch_queries:
            counters.sub_epoch = sub_epoch
            self._check_finite(loss)
            # In the first epoch an average would only lag behind, and cost a copy of the tables.
            if counters.completed_epochs:
                state.update_weight_average()
            if counters.completed_epochs + 1 >= counters.next_validation_epoch:
                self._embedding.model.eval()
                state.run_validation()
                self._embedding.model.train()

    def _checkpoint_and_poll(
        self, call: _TrainingCall, rng: np.random.Generator, checkpoint_bytes: int
    ) -> StopReason | None:
        """Write a checkpoint if one is due. Returns the reason to stop, if there is one."""
        checkpointer = self._context.checkpointer
        is_interrupted, is_write_due, is_past_deadline = self._reduce_any(
            self._context.interrupts.is_requested,
            checkpointer.is_write_due(checkpoint_bytes),
            self._is_past_deadline(call),
        )
        if is_interrupted:
            call.task.update(call.task.done, "stopping; a second Ctrl-C aborts")
        if is_interrupted or is_write_due:
            snapshot = self._create_snapshot(call.state)
            snapshot.metadata["rng"] = rng.bit_generator.state
            snapshot.tensors["rng"] = _get_generator(self._embedding.device).get_state()
            checkpointer.write_stage(call.stage, snapshot)
        if is_interrupted:
            checkpointer.close()
            return "interrupt"
        return "time" if is_past_deadline else None

    def _is_past_deadline(self, call: _TrainingCall) -> bool:
        """Return whether the time left before the deadline suffices only for one validation."""
        reserved_seconds = call.state.progress.validation_seconds
        return self._context.clock.get_time() >= call.deadline - reserved_seconds

    def _finish_epoch(self, call: _TrainingCall, stop_reason: StopReason | None) -> None:
        """Update the weight average, validate if due, and decide whether training is finished."""
        state, counters = call.state, call.state.progress
        epoch = counters.completed_epochs = counters.completed_epochs + 1
        counters.step_count = counters.query_count = counters.sub_epoch = 0
        if not stop_reason and epoch == call.epochs:
            stop_reason = "epochs"
        if not stop_reason and self._reduce_any(self._is_past_deadline(call))[0]:
            stop_reason = "time"
        counters.is_finished = stop_reason is not None
        state.update_weight_average()
        if stop_reason or epoch >= counters.next_validation_epoch:
            state.run_validation()
            interval = max(call.validation_interval, int(VALIDATION_INTERVAL_FRACTION * epoch))
            counters.next_validation_epoch = epoch + interval
            can_stop_early = (
                not call.epochs
                and self._total_steps >= MIN_STEPS_BEFORE_STOPPING
                and epoch >= self._hyperparameters.least_epochs
                and state.history.curve
            )
            if stop_reason != "interrupt" and can_stop_early and state.history.has_plateaued():
                stop_reason = "validation"
        if stop_reason:
            counters.is_finished, state.history.stopped_by = True, stop_reason

    def _check_finite(self, loss: Tensor) -> None:
        """Raise on all workers if any has diverged, so that all delete their checkpoints."""
        total = loss + sum(table.sum() for table in self._embedding.tables.values())
        if self._reduce_any(not math.isfinite(total))[0]:
            lr, init = self._hyperparameters.lr, self._hyperparameters.init
            raise TrainingError(
                f"The loss is not finite in epoch {self._total_epochs + 1}, so no model was saved. "
                f"Try an lr below {lr:g} or an init below {init:g}."
            )

    def _get_encoder_optimizers(self) -> list[torch.optim.Optimizer]:
        return list(self._encoder_schedule.optimizers) if self._encoder_schedule else []

    def _create_snapshot(self, state: TrainingState) -> StageSnapshot:
        """Return the progress, parameters and optimizer state from which training can resume."""
        metadata = {
            "progress": asdict(state.progress),
            "history": asdict(state.history),
            "epochs": self._total_epochs,
            "steps": self._total_steps,
        }
        tensors = add_key_prefix("live", self._embedding.state_dict()) | state.get_tensors()
        tensors |= add_key_prefix("optimizer", self._optimizer.state_dict())
        tensors |= flatten_optimizer_states(self._get_encoder_optimizers())
        return StageSnapshot(state.get_elapsed_seconds(), metadata, tensors)

    def _restore_snapshot(self, snapshot: StageSnapshot, state: TrainingState) -> StageSnapshot:
        """Load `snapshot`. Returns it with only the generator state, so the rest can be freed."""
        metadata, tensors = snapshot.metadata, snapshot.tensors
        self._embedding.load_state_dict(strip_key_prefix("live", tensors))
        self._optimizer.load_state_dict(strip_key_prefix("optimizer", tensors))
        load_optimizer_states(self._get_encoder_optimizers(), tensors)
        self._total_epochs, self._total_steps = metadata["epochs"], metadata["steps"]
        state.load_tensors(tensors)
        state.progress = TrainingProgress(**metadata["progress"])
        state.history = TrainingHistory(**metadata["history"])
        state.history.curve = [tuple(point) for point in metadata["history"]["curve"]]
        self._context.clock.advance(snapshot.seconds)
        remaining = {} if state.progress.is_finished else {"rng": tensors["rng"].clone()}
        return snapshot._replace(tensors=remaining)


def _get_generator(device: torch.device) -> torch.Generator:
    """Return torch's default random generator for `device`."""
    if device.type == "cuda":
        return torch.cuda.default_generators[torch.empty(0, device=device).device.index]
    return torch.default_generator
