"""The public function that trains a model in this process."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from kgdb.api.predictor import Predictor
from kgdb.config import SourceOptions, TrainingConfig
from kgdb.errors import Interrupted
from kgdb.graph import Graph
from kgdb.graph.changes import Change
from kgdb.pipeline.confirmation import Confirm, require_confirmation
from kgdb.pipeline.replacement import assess_retraining, assess_unreadable_model
from kgdb.pipeline.strategy import LocalStrategy
from kgdb.pipeline.training_inputs import load_training_graph, parse_training_config
from kgdb.pipeline.training_run import RunInterrupted, holds_finished_model, run_training
from kgdb.serialization import model_directories
from kgdb.serialization.storage import read_saved_graph


def train(
    source: object,
    model: str | None = None,
    *,
    graph: str | None = None,
    attributes: object = None,
    properties: Iterable[str] | None = None,
    relation: str | None = None,
    device: str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    confirm: Confirm = False,
    **settings: Any,
) -> Predictor:
    """Train a link prediction model.

    Args:
        source: A graph, or anything that `kgdb.load` accepts.
        model: The model's name, such as "complex". None trains the default pipeline.
        graph: As in `kgdb.load`.
        attributes: As in `kgdb.load`.
        properties: As in `kgdb.load`.
        relation: Evaluate and predict only this relation. Training still uses all relations.
        device: A torch device, such as "cpu" or "cuda". None selects CUDA if it is available.
        out: The directory for the model, and for a checkpoint until the model is saved.
        resume: Whether to continue from the checkpoint in `out`.
        confirm: True, or a callback that receives a warning and returns whether to proceed. It is
            required to replace a model in `out` that is unreadable, has an unpublished update, or
            would lose over 10% of its triples.
        **settings: `time`, `epochs`, `seed`, the hyperparameters, the model's own options, and
            the source options of `kgdb.load`. `recipe` may be a file from `kgdb.tune`, which the
            other keywords override.

    Returns:
        The trained model.

    Raises:
        InputError: The source, a setting, `out` or its checkpoint is unusable, or confirmation
            is missing.
        TrainingError: Training diverged.
        Interrupted: Ctrl-C. This `KeyboardInterrupt` holds the best model so far.
    """
    output_directory = None if out is None else Path(out).expanduser()
    settings |= {"graph": graph, "attributes": attributes, "properties": properties}
    settings |= {"relation": relation, "device": device}
    config = parse_training_config(model, settings)
    if output_directory and (output_directory / model_directories.MANIFEST_NAME).exists():
        source, config = load_training_graph(source, config)
        config = replace(config, source_options=SourceOptions())
        _confirm_replacement(output_directory, source, confirm)
    with open_training_run(source, config, output_directory, resume) as predictor:
        return predictor


def _confirm_replacement(directory: Path, graph: Graph, confirm: Confirm) -> None:
    """Confirm what replacing the model in `directory` would lose."""
    saved = read_saved_graph(directory)
    if saved and not saved.changes and not holds_finished_model(directory):
        return
    impact = assess_retraining(saved, graph) if saved else assess_unreadable_model(directory)
    alternative = "Or choose another --out. `kgdb complete` keeps the triples of updates."
    require_confirmation(impact.warnings, confirm, alternative)


@contextmanager
def open_training_run(
    source: object,
    config: TrainingConfig,
    output_directory: Path | None,
    resume: bool,
    model_name: str | None = None,
    changes: tuple[Change, ...] = (),
) -> Iterator[Predictor]:
    """Like `run_training` in this process, but yield a `Predictor` and raise `Interrupted`.

    With `resume`, training continues from the checkpoint in `output_directory`.
    """
    run = run_training(
        source, config, LocalStrategy(), output_directory, resume, model_name, changes
    )
    try:
        with run as trained_model:
            predictor = Predictor(trained_model)
            if output_directory:
                predictor._directories.add(output_directory.resolve())
            yield predictor
    except RunInterrupted as error:
        raise Interrupted(str(error), Predictor(error.model), error.directory) from None
