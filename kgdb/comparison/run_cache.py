"""An on-disk cache of finished runs, keyed by everything that determines their metrics."""

import hashlib
import inspect
import json
import shutil
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from kgdb.comparison.results import METRIC_TITLES
from kgdb.comparison.runs import ModelRun
from kgdb.errors import InputError
from kgdb.graph.holdout import Holdout
from kgdb.serialization import model_directories
from kgdb.serialization.run_identity import hash_graph
from kgdb.serialization.validation import require, validate_type
from kgdb.training.plan import TrainingPlan
from kgdb.training.state import TrainingHistory
from kgdb.utils import progress

RUN_FILE, VECTORS_FILE = "run.json", "vectors.safetensors"


class RunCache:
    """Caches the runs of one graph, split and device type in subdirectories of `directory`."""

    def __init__(self, directory: Path, holdout: Holdout, device: torch.device) -> None:
        self._directory, self._common_key = directory, [_fingerprint_holdout(holdout), device.type]
        self._entity_count = len(holdout.source.entities)

    def _get_run_directory(self, plan: TrainingPlan) -> Path:
        """Return the cache directory of `plan`, keyed by a hash of its inputs and model source."""
        inputs = json.dumps(
            [self._common_key, _get_source_code(plan.model), plan.settings], sort_keys=True
        )
        key = hashlib.sha256(inputs.encode()).hexdigest()[:16]
        return self._directory / f"{plan.model.name()}-{key}"

    def load_run(self, plan: TrainingPlan) -> ModelRun | None:
        """Return the cached run of `plan`, or None. Raises if a new run could not be written."""
        run_directory = self._get_run_directory(plan)
        if not (run_directory / model_directories.MANIFEST_NAME).exists():
            model_directories.check_writable(run_directory)
            return None
        try:
            return model_directories.read_model_files(
                run_directory, lambda _, files: _read_run(files, plan, self._entity_count)
            )
        except InputError:
            progress.note(f"The run in {run_directory} is damaged, and will be repeated.")
            shutil.rmtree(run_directory, ignore_errors=True)
            return None

    def save_run(self, plan: TrainingPlan, run: ModelRun) -> None:
        """Write `run` under the key of `plan`."""
        fields = vars(run) | {"history": asdict(run.history), "vectors": None}
        files = {RUN_FILE: json.dumps(fields).encode()}
        if run.vectors is not None:
            files[VECTORS_FILE] = safetensors.numpy.save({"entity": run.vectors})
        model_directories.write_model_files(self._get_run_directory(plan), {}, files)


def _read_run(files: dict[str, Path], plan: TrainingPlan, entity_count: int) -> ModelRun:
    """Load a cached run from `files`, and raise if it is invalid or does not match `plan`."""
    fields = json.loads(files[RUN_FILE].read_bytes())
    vectors = (
        safetensors.numpy.load_file(files[VECTORS_FILE])["entity"]
        if VECTORS_FILE in files
        else None
    )
    run = ModelRun(
        **fields
        | {"history": validate_type(TrainingHistory, fields["history"]), "vectors": vectors}
    )
    require(run.model == plan.model.name(), "the run is another model's")
    require(run.settings["dim"] == plan.hyperparameters.dim, "the run has other settings")
    require(
        vectors is None or (len(vectors) == entity_count and vectors.size), "vectors are missing"
    )
    require(vectors is None or np.isfinite(vectors).all(), "a vector is not finite")
    _check_metrics(run)
    return run


def _check_metrics(run: ModelRun) -> None:
    """Require every value that the table and the report show to be a finite number."""
    ranking, history = validate_type(dict[str, Any], run.ranking), run.history
    low, high = ranking["mrr_interval"]
    values = [low, high, ranking["facts"], *{ranking["sampled_from"]} - {None}]
    values += [ranking[metric] for metric in METRIC_TITLES if metric != "accuracy"]
    values += [] if run.classification is None else [run.classification["accuracy"]]
    values += [
        ranking["popularity"][key] for key in ranking["popularity"].keys() & METRIC_TITLES.keys()
    ]
    values += [ranking["popularity"][key] for key in ("mrr", "queries")]
    values += [history.epochs, history.best_epoch, history.seconds, *chain(*history.curve)]
    for row in ranking["by_category"]:
        validate_type(list[str], [row["side"], row["category"]])
        values += [row["hits@10"], row["queries"]]
    is_valid = all(type(value) in (int, float) and abs(value) < 1e15 for value in values)
    require(is_valid, "a metric is not a number")


def _fingerprint_holdout(holdout: Holdout) -> str:
    """Return a cache key for the source graph, its splits and the target relation."""
    return f"{hash_graph(holdout.source)} {hash_graph(holdout.graph)} {holdout.relation}"


def _get_source_code(model: type) -> str:
    """Return the source of `model`, or "" if unavailable. Editing it invalidates cached runs."""
    try:
        return inspect.getsource(model)
    except (OSError, TypeError):
        return ""
