"""The search loop: the defaults first, then Optuna's suggestions, up to a time or trial limit."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from optuna import TrialPruned
from optuna.samplers import TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial
from pydantic import Field

from kgdb.config import Settings
from kgdb.errors import InputError, TrainingError
from kgdb.kernels.warmup import warm_up_kernels
from kgdb.pipeline import outputs, recipe_files
from kgdb.pipeline.training_inputs import load_holdout, parse_training_config
from kgdb.serialization.run_identity import get_run_identity
from kgdb.training.state import TrainingHistory
from kgdb.tuning.spaces import SearchSpace, build_search_space, suggest_parameters
from kgdb.tuning.studies import SharedStudy, open_study
from kgdb.tuning.trials import SearchTimeoutError, TrialRunner
from kgdb.utils import device as devices
from kgdb.utils import progress

DEFAULT_SEARCH_SECONDS = 600
# Without `trial_time`, a trial's time limit leaves room for at least this many trials.
MIN_TRIAL_COUNT = 10
# The number of random trials before the TPE sampler takes over.
STARTUP_TRIAL_COUNT = 5


class SearchLimits(Settings):
    time: float | None = Field(None, gt=0)
    trials: int | None = Field(None, gt=0)
    trial_time: float | None = Field(None, gt=0)


@dataclass(frozen=True, kw_only=True)
class TuningResult:
    """The result of `kgdb.tune`. The field names are the keys of `kgdb tune --json`.

    Attributes:
        recipe: Keywords for `kgdb.train`: the fixed settings and the best searched values.
        figure: The best validation metric, or None if no trial finished.
        default_figure: The validation metric of the defaults, or None if no trial finished.
        metric: The name of the metric.
        trials: One row per finished trial of the study, from any worker.
        file: The recipe file, if one was written.
        study: The study's journal file, if there is one.
    """

    recipe: dict[str, Any]
    figure: float | None
    default_figure: float | None
    metric: str
    trials: pl.DataFrame
    file: Path | None
    study: Path | None

    @property
    def summary(self) -> str:
        """The result in one or two sentences."""
        if self.figure is None:
            return "No trial finished, so these are the defaults. Give the search more time."
        return (
            f"Validation {self.metric} {self.figure:.4f}, where the defaults have "
            f"{self.default_figure:.4f}. Trials: {len(self.trials)}."
        )


def tune(
    source: object,
    model: str | None = None,
    *,
    time: float | None = None,
    trials: int | None = None,
    trial_time: float | None = None,
    out: str | os.PathLike[str] | None = None,
    study: str | os.PathLike[str] | None = None,
    graph: str | None = None,
    attributes: object = None,
    properties: Iterable[str] | None = None,
    relation: str | None = None,
    device: str | None = None,
    **settings: Any,
) -> TuningResult:
    """Search for the hyperparameters that maximize the validation metric.

    Args:
        source: A graph, or anything that `kgdb.load` accepts.
        model: The model's name. None tunes the default pipeline's first embedding.
        time: The seconds that this call may search.
        trials: Stop when the study has this many finished trials.
        trial_time: The time limit of one trial. Alternatively, give `epochs`.
        out: The recipe file to write.
        study: The file that stores the trials, by default next to `out`. Later or concurrent
            calls with the same study add to it.
        graph: As in `kgdb.train`.
        attributes: As in `kgdb.train`.
        properties: As in `kgdb.train`.
        relation: As in `kgdb.train`.
        device: As in `kgdb.train`.
        **settings: Those of `kgdb.train`. They stay fixed, and are not searched.

    Returns:
        The best recipe, its metric, and all trials.

    Raises:
        InputError: An argument is invalid, or `study` belongs to a different search.
    """
    limits = SearchLimits.from_values({"time": time, "trials": trials, "trial_time": trial_time})
    recipe_path = None if out is None else Path(out).expanduser()
    study_path = Path(study).expanduser() if study else recipe_path and Path(f"{recipe_path}.study")
    if recipe_path and study_path and recipe_path.resolve() == study_path.resolve():
        raise InputError(f"{recipe_path} cannot be both the recipe and the study. Omit --study.")
    # `check_recipe_writable` and `open_study` also reject a file that `tune` did not write.
    for path in filter(None, (recipe_path, study_path)):
        outputs.check_output(path, [source, attributes, settings.get("recipe")])
    settings |= {"graph": graph, "attributes": attributes, "properties": properties}
    config = parse_training_config(model, settings | {"relation": relation, "device": device})
    if recipe_path:
        recipe_files.check_recipe_writable(recipe_path)
    holdout, config = load_holdout(source, config)
    runner = TrialRunner(config, holdout, devices.resolve_device(config.device))
    plan = runner.create_plan({})
    space = build_search_space(plan, config.overrides.keys())
    if plan.budget.epochs and limits.trial_time:
        raise InputError("Give either trial_time or epochs, not both.")
    seconds = limits.time or (math.inf if limits.trials else DEFAULT_SEARCH_SECONDS)
    default_trial_seconds = plan.budget.time and min(plan.budget.time, seconds / MIN_TRIAL_COUNT)
    # Workers may use different devices, but must search the same space.
    identity = get_run_identity(plan, holdout, "any")
    identity |= {"searched": ", ".join(space), "trial_time": limits.trial_time}
    with open_study(study_path, identity, limits.trial_time or default_trial_seconds) as shared:
        search = _HyperparameterSearch(runner, space, shared, recipe_path, study_path)
        warm_up_kernels(runner.device)
        search.run_trials(seconds, limits.trials or math.inf)
        return search.save_result()


class _HyperparameterSearch:
    def __init__(
        self,
        runner: TrialRunner,
        space: SearchSpace,
        shared_study: SharedStudy,
        recipe_path: Path | None,
        study_path: Path | None,
    ) -> None:
        self._runner, self._space = runner, space
        self._recipe_path, self._study_path = recipe_path, study_path
        self._study, self._lock, self._trial_seconds = shared_study
        self._default_plan = runner.create_plan({})

    def run_trials(self, max_seconds: float, max_trials: float) -> None:
        """Run the default trial if needed, then suggested ones, until either limit is reached."""
        progress.note(self._describe_search(max_seconds, max_trials))
        clock = self._runner.context.clock
        deadline = clock.get_time() + max_seconds
        with suppress(SearchTimeoutError):
            # Another worker may be running the defaults too, but it may never finish.
            if not self._get_default_trials():
                self._run_default_trial(deadline)
            while clock.get_time() < deadline and len(self._get_finished_trials()) < max_trials:
                self.save_result()
                self._run_suggested_trial(deadline)

    def save_result(self) -> TuningResult:
        """Write the recipe of the best trial so far, from any worker."""
        with self._lock:
            result = self._build_result()
            if self._recipe_path:
                recipe_files.write_recipe(self._recipe_path, result.recipe, result.summary)
        return result

    def _run_default_trial(self, deadline: float) -> None:
        """Train with the default settings, and add the result to the study as the baseline."""
        metrics: list[float] = []
        history = self._runner.run_trial({}, self._trial_seconds, deadline, metrics.append)
        self._study.add_trial(
            create_trial(
                value=max(metrics),
                params={name: self._default_plan.settings[name] for name in self._space},
                distributions=self._space,
                intermediate_values=dict(enumerate(metrics)),
                user_attrs={"is_default": True},
            )
        )
        progress.note(f"The defaults: {_describe_trial(history)}.")
        if history.stopped_by == "time":
            progress.note(
                "They were still improving at the trial's time limit, so this search favours "
                "settings that converge fast. For longer training, increase --trial-time."
            )

    def _run_suggested_trial(self, deadline: float) -> None:
        """Train with settings that TPE suggests, and record the result, pruning or failure."""
        study, trial, validation_indices = self._study, self._study.ask(), count()
        # Seeding by trial number makes workers' trials differ, and a search reproducible.
        entropy = [self._default_plan.budget.seed, trial.number]
        study.sampler = TPESampler(
            n_startup_trials=STARTUP_TRIAL_COUNT,
            seed=int(np.random.SeedSequence(entropy).generate_state(1)[0]),
            multivariate=True,
            constant_liar=True,
        )

        def report_metric(metric: float) -> None:
            """Report a validation `metric`, and raise `TrialPruned` if the trial should stop."""
            trial.report(metric, next(validation_indices))
            if trial.should_prune():
                raise TrialPruned

        try:
            values = _round_parameters(suggest_parameters(self._space, trial))
            history = self._runner.run_trial(values, self._trial_seconds, deadline, report_metric)
        except TrialPruned:
            study.tell(trial, state=TrialState.PRUNED)
        except (InputError, TrainingError) as error:
            trial.set_user_attr("failure", str(error))
            study.tell(trial, state=TrialState.FAIL)
            progress.note(f"Trial {trial.number} failed. {error}")
        except BaseException:
            study.tell(trial, state=TrialState.FAIL)
            raise
        else:
            study.tell(trial, history.best_metric)
            if self._get_best_trial().number == trial.number:
                description = _describe_trial(history)
                progress.note(f"Trial {trial.number} is the best so far: {description}.")

    def _get_finished_trials(self) -> list[FrozenTrial]:
        """Return the trials that completed, were pruned, or failed with an error of their own.

        Excludes trials that a kill, Ctrl-C or the search's deadline cut short.
        """
        return [
            trial
            for trial in self._study.get_trials(deepcopy=False)
            if trial.state in (TrialState.COMPLETE, TrialState.PRUNED)
            or "failure" in trial.user_attrs
        ]

    def _get_default_trials(self) -> list[FrozenTrial]:
        """Return the finished trials that used the default settings."""
        return [
            trial for trial in self._get_finished_trials() if trial.user_attrs.get("is_default")
        ]

    def _get_best_trial(self) -> FrozenTrial:
        """Return the completed trial with the highest metric. The defaults win a tie."""
        complete = self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return max([*self._get_default_trials(), *complete], key=_get_metric)

    def _build_result(self) -> TuningResult:
        """Return the best recipe so far, its metric, and a table of the finished trials."""
        plan, holdout, config = self._default_plan, self._runner.holdout, self._runner.config
        default_trials = self._get_default_trials()
        best = self._get_best_trial() if default_trials else None
        relation = None if holdout.relation is None else holdout.graph.relations[holdout.relation]
        recipe: dict[str, Any] = {"model": config.model and plan.model.name(), "relation": relation}
        # With a generated split, the seed determines which triples tuning has not seen.
        recipe |= {name: plan.settings.get(name) for name in (*config.explicit_settings, "seed")}
        recipe |= _round_parameters(best.params) if best and best not in default_trials else {}
        rows = [
            {"trial": trial.number, "state": trial.state.name.lower(), "figure": trial.value}
            | _round_parameters(trial.params)
            for trial in self._get_finished_trials()
        ]
        return TuningResult(
            recipe={name: value for name, value in recipe.items() if value is not None},
            figure=best.value if best else None,
            default_figure=max(map(_get_metric, default_trials), default=None),
            metric="accuracy" if plan.hyperparameters.goal == "classification" else "MRR",
            trials=pl.DataFrame(rows, infer_schema_length=None),
            file=self._recipe_path,
            study=self._study_path,
        )

    def _describe_search(self, max_seconds: float, max_trials: float) -> str:
        """Return the progress message that announces the search space and its limits."""
        plan, finished_count = self._default_plan, len(self._get_finished_trials())
        limits = [f"{max_seconds:g} s"] * math.isfinite(max_seconds)
        limits += [f"{max_trials} trials in all"] * math.isfinite(max_trials)
        trial_limit = f"{plan.budget.epochs} epochs"
        if self._trial_seconds:
            trial_limit = f"at most {self._trial_seconds:.3g} s"
        prefix = "the default pipeline's " if plan.is_ensemble else ""
        suffix = f" The study has {finished_count} already." if finished_count else ""
        return (
            f"Tuning {prefix}{plan.model.name()} for {' or '.join(limits)}: "
            f"{', '.join(self._space)}. A trial takes {trial_limit}.{suffix}"
        )


def _get_metric(trial: FrozenTrial) -> float:
    """Return the trial's validation metric, or 0 if it has none."""
    return trial.value or 0.0


def _round_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Round floats to three digits, so that a trial uses exactly the values of its recipe."""
    return {
        name: float(f"{value:.3g}") if isinstance(value, float) else value
        for name, value in parameters.items()
    }


def _describe_trial(history: TrainingHistory) -> str:
    """Return a phrase with the best validation metric, its epoch and the training time."""
    return (
        f"validation {history.best_metric:.4f} at epoch {history.best_epoch:.3g}, "
        f"in {history.seconds:.1f} s"
    )
