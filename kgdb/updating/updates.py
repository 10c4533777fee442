"""The steps of an update, for a model in memory or a saved one."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kgdb.config import SourceOptions
from kgdb.graph import Graph
from kgdb.graph.changes import Change, prune_changes
from kgdb.graph.id_mapping import IdMapping
from kgdb.graph.triple_digests import TripleDigests
from kgdb.inference.trained_model import TrainedModel
from kgdb.pipeline.confirmation import Confirm, is_large_removal, require_confirmation
from kgdb.pipeline.replacement import count_lost_triples
from kgdb.serialization import model_directories, storage
from kgdb.updating.merging import merge_source
from kgdb.updating.reading import find_reading_changes, read_update_source
from kgdb.updating.report import UpdateReport, build_update_report, evaluate_before_update
from kgdb.updating.scorers import update_scorers
from kgdb.utils import device as devices
from kgdb.utils import progress


def update(
    folder: str | os.PathLike[str],
    source: object,
    *,
    sync: bool = False,
    confirm: Confirm = False,
    device: str | None = None,
    **options: Any,
) -> UpdateReport:
    """Update a saved model with a source's new triples, without training it again.

    Concurrent updates of one directory are serialized. If the update fails or changes nothing,
    the saved model is not modified.

    Args:
        folder: The model's directory, or the name that `kgdb.complete` gave it.
        source: Anything that `kgdb.load` accepts: only the additions, or the whole graph.
        sync: Whether to also forget the triples, entities and relations that `source` lacks.
        confirm: True, or a callback that receives a warning and returns whether to proceed. It is
            required to forget over 10% of the triples, and if the source seems to have the
            model's ids with another prefix, or its triples reversed.
        device: A torch device, such as "cpu" or "cuda". None selects CUDA if it is available.
        **options: The keywords of `kgdb.load`.

    Returns:
        What changed, and how well the old model ranked the new triples.

    Raises:
        InputError: The model or the source is unusable, confirmation is missing, or a run is
            training into the directory.
        TrainingError: The update diverged.
    """
    directory = model_directories.find_model_directory(folder)
    with model_directories.get_write_lock(directory):
        model_directories.check_not_training(directory)
        old_model = storage.load_model(directory, devices.resolve_device(device))
        # A killed update may have left files that hold the triples it was to remove.
        model_directories.remove_stale_files(directory)
        new_model, report = update_model(old_model, source, sync, confirm, options)
        if report.changed:
            storage.save_model(new_model, directory)
        if sync:
            _remove_outdated_interrupted_model(directory, new_model.holdout.source)
    return report


def _remove_outdated_interrupted_model(directory: Path, graph: Graph) -> None:
    """Delete the interrupted run's model in `directory` if it has names that `graph` lacks."""
    path = (
        directory
        / model_directories.CHECKPOINT_DIRECTORY_NAME
        / model_directories.INTERRUPTED_MODEL_DIRECTORY_NAME
    )
    if (saved := storage.read_saved_graph(path)) and not (
        set(graph.entities).issuperset(saved.graph.entities)
        and set(graph.relations).issuperset(saved.graph.relations)
    ):
        shutil.rmtree(path)
        progress.note(f"Removed the interrupted model {path}, which had names the source lacks.")


def update_model(
    model: TrainedModel,
    source: object,
    sync: bool,
    confirm: Confirm,
    source_keywords: Mapping[str, Any],
) -> tuple[TrainedModel, UpdateReport]:
    """Return an updated copy of `model`, and the report. The arguments are those of `update`.

    With `sync`, the model also forgets what `source` lacks.
    """
    update_source = read_update_source(model, source, SourceOptions.from_keywords(source_keywords))
    holdout, id_mapping = merge_source(model.holdout, update_source, sync=sync)
    old_graph, graph = model.holdout.source, holdout.source
    if _is_deep_equal(old_graph, graph):
        return model, UpdateReport()
    _confirm_update(old_graph, update_source.graph, id_mapping, confirm)
    with progress.task("Ranking the new facts"):
        metrics_before = evaluate_before_update(model, graph, id_mapping)
    with progress.task("Learning what has changed"):
        new_model = update_scorers(model, holdout, id_mapping)
    if backtest := new_model.calibrator.backtest:
        calibrator = replace(new_model.calibrator, backtest={**backtest, "predates_update": True})
        new_model = replace(new_model, calibrator=calibrator)
    salt = model.changes[0].id if model.changes else ""
    change = Change.from_graphs(old_graph, graph, update_source.graph.origin, salt)
    if update_source.has_all_reviews:
        # What was read from a database is not written back to it.
        change = replace(
            change,
            added=change.added.clear(),
            forgotten=TripleDigests(),
            revalued=change.revalued.clear(),
        )
    elif graph.locator:
        change = replace(change, forgotten=TripleDigests())
    # `publish` applies no change to a user's own graph, but `complete` must know what it discards.
    is_logged = not (graph.locator and change.added.is_empty())
    changes = (*model.changes, change) if is_logged else model.changes
    new_model = replace(new_model, changes=prune_changes(graph, changes))
    return new_model, build_update_report(model, new_model, id_mapping, metrics_before)


def _confirm_update(
    old_graph: Graph, source: Graph, id_mapping: IdMapping, confirm: Confirm
) -> None:
    """Require confirmation if `source` seems to be read otherwise, or many triples are dropped."""
    warnings = find_reading_changes(old_graph, source)
    alternatives = ["To read it as in training, give --columns or a loader file."] * bool(warnings)
    total_count = len(old_graph.triples)
    removed_count = count_lost_triples(old_graph.triples, id_mapping)
    if is_large_removal(removed_count, total_count):
        warnings.append(
            f"The source lacks {removed_count:,} of the model's {total_count:,} facts "
            f"({removed_count / total_count:.0%}), which would be forgotten."
        )
        alternatives.append("If the source has only additions, omit --sync.")
    require_confirmation(warnings, confirm, " ".join(alternatives))


def _is_deep_equal(old: Any, new: Any) -> bool:
    """Compare two graphs, or their fields, by the values that a saved model stores."""
    if isinstance(old, Graph):
        unsaved = {"recency", "first_rows", "database_statistics"}
        names = {field.name for field in fields(Graph)} - unsaved
        return all(_is_deep_equal(getattr(old, name), getattr(new, name)) for name in names)
    if isinstance(old, pl.DataFrame):
        return old.equals(new)
    if isinstance(old, np.ndarray) or isinstance(new, np.ndarray):
        return np.array_equal(old, new)
    if isinstance(old, Mapping):
        return old.keys() == new.keys() and all(_is_deep_equal(old[key], new[key]) for key in old)
    return list(old) == list(new) if isinstance(old, list | tuple) else bool(old == new)
