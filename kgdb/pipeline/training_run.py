"""The lifecycle of a training run: loading, checkpointing, fitting, interruption and saving."""

import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from kgdb.config import TrainingConfig
from kgdb.errors import InputError
from kgdb.graph.changes import Change
from kgdb.graph.holdout import Holdout
from kgdb.inference.trained_model import TrainedModel
from kgdb.pipeline.stages import fit_model
from kgdb.pipeline.strategy import TrainingStrategy
from kgdb.serialization import model_directories
from kgdb.training.plan import TrainingPlan
from kgdb.training.run_context import BudgetClock, RunContext


class RunInterrupted(KeyboardInterrupt):
    """Ctrl-C ended a run. `model` is the best so far, and `directory` is where it was saved."""

    def __init__(self, message: str, model: TrainedModel, directory: Path | None) -> None:
        super().__init__(message)
        self.model, self.directory = model, directory


class _StopRequested(Exception):
    """Some process of the group has received Ctrl-C, and all have a usable model."""


@contextmanager
def run_training(
    source: object,
    config: TrainingConfig,
    strategy: TrainingStrategy,
    output_directory: Path | None = None,
    resume: bool = False,
    model_name: str | None = None,
    changes: tuple[Change, ...] = (),
    check_holdout: Callable[[Holdout], None] = lambda holdout: None,
) -> Iterator[TrainedModel]:
    """Train a model, save it, and yield it.

    The checkpoint is kept until the enclosed block succeeds, so that a failure in a later step,
    such as publishing, can be resumed without retraining.

    Args:
        source: Anything that `kgdb.load` accepts.
        config: The parsed keywords.
        strategy: Single-process or sharded training.
        output_directory: Receives the checkpoint and the model. With None, nothing is written.
        resume: Whether to continue from the checkpoint in `output_directory`.
        model_name: The name under which the model will be published.
        changes: Updates to the triples that are saved together with the model.
        check_holdout: Called once the source is read, before anything is written. It may raise.

    Raises:
        InputError: The source, the settings, the directory or its checkpoint is unusable.
        TrainingError: Training diverged.
        RunInterrupted: Ctrl-C arrived after a usable model existed.
    """
    if output_directory:
        model_directories.check_writable(output_directory)
    elif resume:
        raise InputError("resume=True requires an output directory: set `out` (--out).")
    device = strategy.select_device(config.device)
    plan, holdout = strategy.prepare_run(source, config)
    check_holdout(holdout)

    def add_metadata(model: TrainedModel) -> TrainedModel:
        return replace(model, name=model_name, changes=changes)

    with ExitStack() as stack:
        context = RunContext()
        if output_directory:
            checkpointer = stack.enter_context(
                strategy.open_checkpoint(output_directory, plan, holdout, device, resume)
            )
            context = RunContext(checkpointer, BudgetClock(checkpointer.restored_seconds))
        yield _fit_and_save(
            plan, holdout, device, context, strategy, output_directory, add_metadata
        )


def _fit_and_save(
    plan: TrainingPlan,
    holdout: Holdout,
    device: torch.device,
    context: RunContext,
    strategy: TrainingStrategy,
    output_directory: Path | None,
    add_metadata: Callable[[TrainedModel], TrainedModel],
) -> TrainedModel:
    """Train a model, apply `add_metadata`, save it in `output_directory` if given, and return it.

    After a first Ctrl-C, the latest intermediate model, if there is one, goes to
    `_save_interrupted_model`, whose exception is raised.
    """
    interrupts = context.interrupts
    latest: TrainedModel | None = None

    def record_model(model: TrainedModel) -> TrainedModel:
        nonlocal latest
        latest = add_metadata(model)
        if strategy.group.all_reduce_count(interrupts.is_requested):
            raise _StopRequested
        return latest

    deferral = interrupts.defer_interrupt() if strategy.defers_interrupts else nullcontext()
    with interrupts.handle_sigint(), deferral:
        try:
            model = record_model(fit_model(plan, holdout, device, context, strategy, record_model))
        # Compiled code may convert a KeyboardInterrupt to another exception.
        except (KeyboardInterrupt, Exception) as error:
            is_first_interrupt = interrupts.signal_count == 1 and not strategy.defers_interrupts
            if latest is None or not (is_first_interrupt or isinstance(error, _StopRequested)):
                raise
            context.checkpointer.close()
            raise _save_interrupted_model(latest, strategy, output_directory) from None
        if output_directory:
            with interrupts.defer_interrupt():
                strategy.save_model(model, output_directory)
    return model


def _save_interrupted_model(
    model: TrainedModel, strategy: TrainingStrategy, output_directory: Path | None
) -> RunInterrupted:
    """Save `model` without replacing a finished one. Returns the exception to raise."""
    history = replace(model.history, stopped_by="interrupt")
    model = replace(model, histories=(history, *model.histories[1:]))
    if not output_directory:
        message = "Training was interrupted. The best model so far is this exception's `model`."
        return RunInterrupted(message, model, None)
    # Only the first worker's machine holds the model.
    flags = np.array([holds_finished_model(output_directory)], np.int64)
    directory, suffix = output_directory, ""
    if strategy.group.all_gather(flags)[0]:
        directory = (
            output_directory
            / model_directories.CHECKPOINT_DIRECTORY_NAME
            / model_directories.INTERRUPTED_MODEL_DIRECTORY_NAME
        )
        suffix = ", and the earlier finished model is unchanged"
    try:
        strategy.save_model(model, directory)
    except InputError as error:
        return RunInterrupted(f"Training was interrupted. {error}", model, None)
    return RunInterrupted(
        f"Training was interrupted. The best model so far is in {shlex.quote(str(directory))}"
        f"{suffix}. Run it again with --resume to finish.",
        model,
        directory,
    )


def holds_finished_model(directory: Path) -> bool:
    """Return whether `directory` contains a model whose training was not interrupted."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        history = json.loads((directory / model_directories.MANIFEST_NAME).read_bytes())["history"]
        return bool(history["stopped_by"] != "interrupt")
    return False
