"""Trains the selected models in turn, reusing the runs cached in the output directory."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from kgdb.comparison import runs
from kgdb.comparison.offsets import RelationOffsets
from kgdb.comparison.results import ModelComparison
from kgdb.comparison.run_cache import RunCache
from kgdb.config import RunSettings
from kgdb.errors import InputError, TrainingError
from kgdb.formats.tabular.writers import write_table
from kgdb.graph.hierarchy import find_hierarchy_relations
from kgdb.graph.holdout import Holdout
from kgdb.models import MODELS, get_model_class
from kgdb.pipeline.loading import load
from kgdb.pipeline.outputs import check_output, has_header, has_marker
from kgdb.pipeline.training_inputs import add_hierarchy
from kgdb.training.plan import TrainingPlan
from kgdb.utils import device as devices
from kgdb.utils import progress


def compare(
    source: object,
    models: str | Iterable[str] | None = None,
    *,
    out: str | os.PathLike[str],
    relation: str | None = None,
    plot_relation: str | None = None,
    device: str | None = None,
    **settings: Any,
) -> ModelComparison:
    """Train several models on one split and budget, and write an HTML report and a CSV file.

    A run that `out` already holds for the same graph, model and settings is reused. A model that
    fails is listed in the result, and the others continue.

    Args:
        source: A graph, or anything that `kgdb.load` accepts.
        models: The models' names. None selects all, except that the hierarchical models need a
            graph with a hierarchy.
        out: The directory for the report, the CSV file and the cached runs.
        relation: Evaluate only this relation. Training still uses all relations.
        plot_relation: The relation whose offsets are plotted, by default the most frequent.
        device: As in `kgdb.train`.
        **settings: Those of `kgdb.train`. They apply to every model, and `time` is per model.

    Returns:
        The runs in descending order of MRR, the failures, and the paths of the outputs.

    Raises:
        InputError: The source, `out`, or a setting for any of the models is invalid.
        TrainingError: Every model failed.
    """
    from kgdb.comparison.report import write_report

    names = _resolve_model_names(models)
    output_directory = Path(out).expanduser()
    torch_device = devices.resolve_device(device)
    graph, seed = load(source), RunSettings.from_values(RunSettings.select_fields(settings)).seed
    _check_outputs(output_directory, [source, graph, settings.get("recipe")])
    if models is None and not any(find_hierarchy_relations(graph.relations)):
        names = [name for name in names if not get_model_class(name).hierarchical]
    relation_id = None if relation is None else graph.relation_names.resolve_name(relation)
    holdout = Holdout.from_graph(graph, seed, relation_id)
    offsets = RelationOffsets.from_holdout(holdout, plot_relation, seed)
    cache = RunCache(output_directory / "runs", holdout, torch_device)
    plans, finished_runs, failures = {}, [], {}

    def record_failure(name: str, error: Exception) -> None:
        failures[name] = runs.describe_error(error)
        progress.note(f"Continuing without {name}. {failures[name]}")

    for name in names:
        try:
            model_settings = add_hierarchy(graph, graph, name, runs.UNCALIBRATED | settings)[1]
            plans[name] = TrainingPlan.from_user_settings(name, holdout, model_settings)
        except InputError as error:
            raise InputError(
                f"Cannot compare {name}, so nothing was trained. {error} A setting applies to "
                "every model compared; --model chooses them."
            ) from error
        except Exception as error:
            record_failure(name, error)
    cached_runs = {name: cache.load_run(plan) for name, plan in plans.items()}

    for number, (name, plan) in enumerate(plans.items(), 1):
        run = cached_runs[name]
        progress.note(f"Model {number} of {len(plans)}: {name}{', cached' if run else ''}.")
        if run is None:
            try:
                run = runs.train_and_evaluate(
                    graph, name, settings | {"relation": relation, "device": device}
                )
            except Exception as error:
                record_failure(name, error)
                continue
            cache.save_run(plan, run)
        finished_runs.append(run)
    if not finished_runs:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in failures.items())
        raise TrainingError(f"Every model failed, so there is no report.{reasons}")

    comparison = ModelComparison(
        holdout=holdout,
        budget=plans[finished_runs[0].model].budget,
        settings={key: settings[key] for key in settings if key not in RunSettings.model_fields},
        runs=sorted(finished_runs, key=lambda run: -(run.get_metric("mrr") or 0)),
        failures=failures,
        output_directory=output_directory,
    )
    write_table(comparison.table, comparison.csv)
    write_report(comparison, offsets)
    return comparison


def _check_outputs(directory: Path, inputs: list[object]) -> None:
    """Raise if comparison.csv or comparison.html would overwrite an input or an unrelated file."""
    is_table = partial(has_header, is_output_header={"graph", "model", "error"}.issubset)
    check_output(directory / "comparison.csv", inputs, is_previous_output=is_table)
    is_report = partial(has_marker, marker=b"<title>Models compared on ")
    check_output(directory / "comparison.html", inputs, is_previous_output=is_report)


def _resolve_model_names(models: str | Iterable[str] | None) -> list[str]:
    """Return the distinct registered names of `models` in order, or all names for None."""
    requested = MODELS if models is None else [models] if isinstance(models, str) else models
    names = list(dict.fromkeys(get_model_class(name).name() for name in requested))
    if not names:
        raise InputError("The list of models is empty. Name some, or give None for all of them.")
    return names
