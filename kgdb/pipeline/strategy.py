"""The interface through which `run_training` trains in one process or across several workers."""

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Protocol

import torch

from kgdb.config import TrainingConfig
from kgdb.graph.holdout import Holdout
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.inference.trained_model import TrainedModel
from kgdb.pipeline.training_inputs import load_holdout
from kgdb.serialization import model_directories, storage
from kgdb.serialization.checkpoints import open_checkpoint_directory
from kgdb.serialization.run_identity import get_run_identity
from kgdb.training.embedding_strategy import EmbeddingStrategy, LocalEmbeddingStrategy
from kgdb.training.plan import TrainingPlan
from kgdb.training.run_context import Checkpointer
from kgdb.utils import device as devices


class TrainingStrategy(EmbeddingStrategy, Protocol):
    """Everything in a run that depends on how triples and parameters are distributed.

    With several workers, all of them call each method in the same order.
    """

    # Whether Ctrl-C waits for the next usable model, so that all workers stop at the same point.
    defers_interrupts: bool

    def select_device(self, name: str | None) -> torch.device:
        """Return this process's device for the `device` keyword."""

    def prepare_run(self, source: object, config: TrainingConfig) -> tuple[TrainingPlan, Holdout]:
        """Load and split `source`, and resolve the defaults of `config` for that graph."""

    def open_checkpoint(
        self,
        output_directory: Path,
        plan: TrainingPlan,
        holdout: Holdout,
        device: torch.device,
        resume: bool,
    ) -> AbstractContextManager[Checkpointer]:
        """Open this process's checkpoint, which is deleted if the enclosed block succeeds.

        With `resume`, training continues from the existing checkpoint.
        """

    def wrap_scorer(self, scorer: EnsembleScorer) -> EnsembleScorer:
        """Return a scorer whose top answers cover the entities of all workers."""

    def save_model(self, model: TrainedModel, directory: Path) -> None:
        """Write `model` as an ordinary model directory."""


class LocalStrategy(LocalEmbeddingStrategy, TrainingStrategy):
    """One process holds the whole graph and the whole model."""

    defers_interrupts = False

    def select_device(self, name: str | None) -> torch.device:
        return devices.resolve_device(name)

    def prepare_run(self, source: object, config: TrainingConfig) -> tuple[TrainingPlan, Holdout]:
        holdout, config = load_holdout(source, config)
        return TrainingPlan.from_config(config, holdout, self.check_resources), holdout

    def open_checkpoint(
        self,
        output_directory: Path,
        plan: TrainingPlan,
        holdout: Holdout,
        device: torch.device,
        resume: bool,
    ) -> AbstractContextManager[Checkpointer]:
        directory = output_directory / model_directories.CHECKPOINT_DIRECTORY_NAME
        get_identity = partial(get_run_identity, plan, holdout, device.type)
        return open_checkpoint_directory(directory, get_identity, resume)

    def wrap_scorer(self, scorer: EnsembleScorer) -> EnsembleScorer:
        return scorer

    def save_model(self, model: TrainedModel, directory: Path) -> None:
        storage.save_model(model, directory)
