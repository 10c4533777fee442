"""Rendering of a model comparison as one self-contained HTML page."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from kgdb.comparison.charts import plot_learning_curve, plot_metric_by_year, plot_offsets
from kgdb.comparison.offsets import RelationOffsets
from kgdb.comparison.results import METRIC_TITLES, ModelComparison
from kgdb.comparison.runs import ModelRun
from kgdb.errors import InputError
from kgdb.evaluation.link_prediction import RELATION_CATEGORIES
from kgdb.graph import SPLITS


def write_report(comparison: ModelComparison, offsets: RelationOffsets | None) -> None:
    """Render report.html to the path `comparison.report`.

    Args:
        comparison: The finished runs and the failures.
        offsets: The triples for the offset plots, or None to omit that section.

    Raises:
        InputError: If the file cannot be written.
    """
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"count": "{:,}".format, "format_metric": _format_metric}
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    runs, metrics = comparison.runs, comparison.metrics
    published_results = [
        comparison.get_published_result(run.model, metric) for run in runs for metric in metrics
    ]
    page = environment.from_string(template).render(
        comparison=comparison,
        graph=comparison.holdout.source,
        split_sizes={split: len(comparison.holdout.graph.get_triples(split)) for split in SPLITS},
        titles=METRIC_TITLES,
        values={run.model: {metric: run.get_metric(metric) for metric in metrics} for run in runs},
        best={metric: _get_best_value(runs, metric) for metric in metrics},
        published_results=list(filter(None, published_results)),
        categories=RELATION_CATEGORIES,
        by_category={run.model: _index_by_side_and_category(run) for run in runs},
        offsets=offsets,
        plot_learning_curve=plot_learning_curve,
        plot_metric_by_year=plot_metric_by_year,
        plot_offsets=plot_offsets,
    )
    try:
        comparison.report.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"Cannot write {comparison.report}: {error.strerror}. Fix that and compare "
            "again; the finished runs are kept."
        ) from error


def _format_metric(value: float, metric: str = "") -> str:
    """Format a mean rank (`mr`) with one decimal, and any other metric with three."""
    return f"{value:,.1f}" if metric == "mr" else f"{value:.3f}"


def _get_best_value(runs: list[ModelRun], metric: str) -> float:
    """Return the best value of `metric` among `runs`: the minimum for `mr`, else the maximum."""
    values = [value for run in runs if (value := run.get_metric(metric)) is not None]
    return min(values) if metric == "mr" else max(values)


def _index_by_side_and_category(run: ModelRun) -> dict[tuple[str, str], dict[str, Any]]:
    """Return the run's `by_category` rows, keyed by (side, relation category)."""
    assert run.ranking is not None
    return {(row["side"], row["category"]): row for row in run.ranking["by_category"]}
