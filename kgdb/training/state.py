"""The state of one training call: progress, weight averaging, validation and early stopping."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from kgdb.scoring.embedding import EmbeddingModel
from kgdb.training.run_context import BudgetClock
from kgdb.training.state_dicts import add_key_prefix, strip_key_prefix

# Early stopping needs this many validations without improvement, spanning this fraction of epochs.
PLATEAU_VALIDATIONS, PLATEAU_EPOCH_FRACTION = 5, 0.35
MIN_IMPROVEMENT = 3e-4
# Two parameter sets are swapped through a buffer of about this many floats.
SWAP_BUFFER_FLOATS = 2**20

StopReason = Literal["epochs", "time", "validation", "interrupt"]


@dataclass
class TrainingHistory:
    """The outcome of a training call. The field names are keys of saved models and JSON output.

    Attributes:
        epochs: Epochs trained, including a fraction of the last one.
        best_epoch: The epoch of the parameters that were kept.
        seconds: Training duration.
        stopped_by: What ended training.
        curve: (epoch, elapsed seconds, validation metric) for each validation.
    """

    epochs: float = 0
    best_epoch: float = 0
    seconds: float = 0
    stopped_by: StopReason = "epochs"
    curve: list[tuple[float, float, float]] = field(default_factory=list)

    @property
    def best_metric(self) -> float:
        """The highest validation metric, or -inf before the first validation."""
        return max((metric for *_, metric in self.curve), default=-math.inf)

    def add_setup_time(self, seconds: float) -> None:
        """Shift all times by `seconds` of work that preceded the first epoch."""
        self.seconds += seconds
        self.curve = [(epoch, elapsed + seconds, metric) for epoch, elapsed, metric in self.curve]

    def has_plateaued(self) -> bool:
        """Return whether the validation metric meets the early-stopping criterion."""
        threshold = self.best_metric - MIN_IMPROVEMENT
        best_index = next(i for i, (*_, metric) in enumerate(self.curve) if metric >= threshold)
        return (
            len(self.curve) - 1 - best_index >= PLATEAU_VALIDATIONS
            and 1 - self.curve[best_index][0] / self.epochs >= PLATEAU_EPOCH_FRACTION
        )


@dataclass
class TrainingProgress:
    """The counters of a training call. The field names are checkpoint keys."""

    completed_epochs: int = 0
    # These three count within the current epoch.
    step_count: int = 0
    query_count: int = 0
    sub_epoch: int = 0
    average_update_count: int = 0
    next_validation_epoch: int = 1
    # Time reserved before the deadline for the final validation.
    validation_seconds: float = 0.0
    best_metric: float | None = None
    is_finished: bool = False


def copy_parameters(embedding: EmbeddingModel) -> dict[str, Tensor]:
    """Return a copy of every parameter of `embedding`, by name."""
    return {name: tensor.clone() for name, tensor in embedding.state_dict().items()}


class TrainingState:
    """Tracks the averaged and the best parameters, allocating each copy only when it is needed.

    Args:
        embedding: Holds the live parameters.
        average_fraction: The most recent fraction of training over which weights are averaged.
        validate: Returns the validation metric of `embedding`; higher is better.
        clock: Measures durations.
    """

    def __init__(
        self,
        embedding: EmbeddingModel,
        average_fraction: float,
        validate: Callable[[], float] | None,
        clock: BudgetClock,
    ) -> None:
        self._embedding, self._average_fraction = embedding, average_fraction
        self._validate, self._clock = validate, clock
        self.history, self.progress = TrainingHistory(), TrainingProgress()
        self.start_time = clock.get_time()
        self._average: dict[str, Tensor] = {}
        self._best: dict[str, Tensor] = {}

    def get_elapsed_seconds(self) -> float:
        return self._clock.get_time() - self.start_time

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the averaged and the best parameters for a checkpoint, without copying."""
        return add_key_prefix("average", self._average) | add_key_prefix("best", self._best)

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the output of `get_tensors`."""
        device = self._embedding.device
        self._average, self._best = (
            {
                name: tensor.to(device, copy=True)
                for name, tensor in strip_key_prefix(prefix, tensors).items()
            }
            for prefix in ("average", "best")
        )

    def update_weight_average(self) -> None:
        """Add the live parameters to the average, which replaces them when training finishes."""
        if not self._average_fraction:
            return
        weight = 1 / (1 + self._average_fraction * self.progress.average_update_count)
        self.progress.average_update_count += 1
        if not self._average:
            self._average = {} if self.progress.is_finished else copy_parameters(self._embedding)
            return
        for name, tensor in self._embedding.state_dict().items():
            spec = self._embedding.table_specs.get(name)
            if spec.rate if spec else tensor.is_floating_point():
                self._average[name].lerp_(tensor, weight)
            else:
                self._average[name].copy_(tensor)
        if self.progress.is_finished:
            self._embedding.load_state_dict(self._average)
            self._average = {}

    def run_validation(self) -> None:
        """Validate the averaged parameters, and retain them if they are the best so far."""
        if not self._validate:
            return
        progress, history, start_time = self.progress, self.history, self._clock.get_time()
        with self._use_average():
            self._embedding.refresh_entity_table()
            metric = self._validate()
            # Within the first epoch no triple has been repeated, so later parameters are better.
            is_candidate = progress.completed_epochs > 0 or progress.is_finished
            if is_candidate and (progress.best_metric is None or metric > progress.best_metric):
                progress.best_metric, history.best_epoch = metric, history.epochs
                self._store_best()
        progress.validation_seconds = self._clock.get_time() - start_time
        history.curve.append((history.epochs, self.get_elapsed_seconds(), metric))

    def finish_training(self) -> None:
        """Load the best parameters into the embedding; without validation, keep the last."""
        if self._best:
            self._embedding.load_state_dict(self._best)
        elif not self._validate:
            self._embedding.refresh_entity_table()
        self._average, self._best = {}, {}
        self.history.seconds = self.get_elapsed_seconds()

    def _store_best(self) -> None:
        """Copy the current parameters as the best, or free that copy if training is finished."""
        if self.progress.is_finished:
            self._best = {}
        elif not self._best:
            self._best = copy_parameters(self._embedding)
        else:
            for name, tensor in self._embedding.state_dict().items():
                self._best[name].copy_(tensor)

    @contextmanager
    def _use_average(self) -> Iterator[None]:
        """Load the averaged parameters into the embedding for the duration of the block."""
        self._swap_with_average()
        yield
        self._swap_with_average()

    def _swap_with_average(self) -> None:
        """Exchange the live and the averaged parameters in place, in chunks to bound memory."""
        # Swap contents, because layers and kernels keep references to the live tensors.
        parameters = self._embedding.state_dict()
        for name, tensor in self._average.items():
            live, average = torch.atleast_1d(parameters[name], tensor)
            row_count = max(1, SWAP_BUFFER_FLOATS * len(live) // max(live.numel(), 1))
            chunks = zip(live.split(row_count), average.split(row_count), strict=True)
            for live_chunk, average_chunk in chunks:
                buffer = live_chunk.clone()
                live_chunk.copy_(average_chunk)
                average_chunk.copy_(buffer)
