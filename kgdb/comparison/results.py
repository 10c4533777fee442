"""The result of a model comparison, and its table."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from kgdb import models
from kgdb.comparison import published
from kgdb.comparison.runs import ModelRun
from kgdb.config import RunSettings
from kgdb.graph.holdout import Holdout

METRIC_TITLES = {
    "mrr": "MRR",
    "mr": "Mean rank",
    "hits@1": "Hits@1",
    "hits@3": "Hits@3",
    "hits@10": "Hits@10",
    "accuracy": "Accuracy",
}


def get_publication_year(model: str) -> int | None:
    """Return the year in the citation of the registered `model`, if it has one."""
    match = re.search(r"\b(19|20)\d\d\b", models.get_model_class(model).paper)
    return int(match[0]) if match else None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelComparison:
    """The result of `kgdb.compare`.

    Attributes:
        holdout: The splits that all models used.
        budget: The training budget of each model.
        settings: The other settings that the caller applied to every model.
        runs: The finished runs, by descending MRR.
        failures: The error message of each failed model, by model name.
        output_directory: Contains the report, the CSV file and the stored runs.
    """

    holdout: Holdout
    budget: RunSettings
    settings: dict[str, Any]
    runs: list[ModelRun]
    failures: dict[str, str]
    output_directory: Path

    def __repr__(self) -> str:
        counts = f"{len(self.runs)} runs, {len(self.failures)} failed"
        return f"{type(self).__name__}({counts}, {self.report})"

    @property
    def report(self) -> Path:
        """The path of the HTML report."""
        return self.output_directory / "comparison.html"

    @property
    def csv(self) -> Path:
        """The path of `table` as a CSV file."""
        return self.output_directory / "comparison.csv"

    @property
    def metrics(self) -> list[str]:
        """The keys of `METRIC_TITLES` that the runs were evaluated on."""
        return [metric for metric in METRIC_TITLES if self.runs[0].get_metric(metric) is not None]

    @property
    def reference_run(self) -> ModelRun:
        """The best run that ranked all test triples, or the best run if all used a sample."""
        return min(self.runs, key=lambda run: run.sample_size is not None)

    @property
    def popularity(self) -> dict[str, float]:
        """The metrics of the popularity baseline, from `reference_run`."""
        assert self.reference_run.ranking is not None
        return dict(self.reference_run.ranking["popularity"])

    def get_published_result(self, model: str, metric: str) -> published.PublishedResult | None:
        """Return the published target of `model`, or None if no result is comparable."""
        benchmark = published.identify_benchmark(self.holdout.source)
        # Published results cover all relations.
        if benchmark is None or self.holdout.relation is not None:
            return None
        return published.get_target_result(model, benchmark, metric)

    @cached_property
    def table(self) -> pl.DataFrame:
        """One row per model, by descending MRR, with the failed models last."""
        rows = [self._build_row(run) for run in self.runs]
        rows += [
            {"graph": self.holdout.source.name, "model": model, "error": error}
            for model, error in self.failures.items()
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def _build_row(self, run: ModelRun) -> dict[str, Any]:
        """Return the row of `table` for a successful `run`, with published values where known."""
        assert run.ranking is not None
        row = {
            "graph": self.holdout.source.name,
            "model": run.model,
            "year": get_publication_year(run.model),
            **{metric: run.get_metric(metric) for metric in self.metrics},
            "mrr_low": run.ranking["mrr_interval"][0],
            "mrr_high": run.ranking["mrr_interval"][1],
            "facts": run.ranking["facts"],
            "sampled_from": run.ranking["sampled_from"],
            "seconds": run.history.seconds,
            "epochs": float(run.history.epochs),
            "dim": None if run.vectors is None else run.settings["dim"],
            "error": None,
        }
        for metric in self.metrics:
            if result := self.get_published_result(run.model, metric):
                row[f"published_{metric}"] = result.value
                row[f"published_{metric}_source"] = result.source
                row[f"published_{metric}_trust"] = result.trust
        return row
