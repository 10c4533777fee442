"""Prints evaluation and leakage reports as tables and summaries."""

from collections.abc import Mapping, Sequence
from typing import Any

from kgdb.cli import display
from kgdb.evaluation import summaries

Report = Mapping[str, Any]

MAX_ROWS = 30
RECALL_LEVELS = (0.1, 0.25, 0.5, 0.75)


def print_link_prediction(report: Report) -> None:
    """Print a link prediction report."""
    variants = {
        "filtered": report,
        "filtered, tails": report["tail"],
        "filtered, heads": report["head"],
        "raw": report["raw"],
        "popularity": report["popularity"],
        "type-constrained": report["type_constrained"],
    }
    _print_metrics(variants, list(report["raw"]))
    print_top_rows(report["by_category"])
    print_top_rows(report["by_relation"], "queries")
    if rows := report["backtest"].get("by_relation"):
        display.print_text("Backtest: the precision of each relation's best `held_out` new links.")
        # The baselines are not run on every relation.
        columns = dict.fromkeys(max(rows, key=len))
        print_top_rows([columns | row for row in rows], "held_out")
    display.print_paragraph(summaries.describe_link_prediction(report))
    print_backtest(report["backtest"])


def print_backtest(backtest: Report) -> None:
    """Print a paragraph on the result of `Predictor.backtest`, unless that is empty."""
    if backtest:
        display.print_text()
        display.print_paragraph(summaries.describe_backtest(backtest))


def print_relation_prediction(report: Report) -> None:
    """Print a relation prediction report."""
    variants = {"filtered": report, "raw": report["raw"], "popularity": report["popularity"]}
    _print_metrics(variants, list(report["raw"]))
    print_top_rows(report["by_relation"], "queries")
    display.print_paragraph(summaries.describe_relation_prediction(report))


def print_classification(report: Report) -> None:
    """Print a triple classification report."""
    _print_metrics(
        {"test": report}, ["accuracy", "precision", "recall", "f1", "facts", "false_triples"]
    )
    print_top_rows(report["by_relation"], "facts")
    display.print_paragraph(summaries.describe_classification(report))


def print_extraction(report: Report) -> None:
    """Print each extraction method's area under the curve and its precision at `RECALL_LEVELS`."""

    def get_precision(method: str, recall: float) -> Any:
        """Return the precision at the first point of `method`'s curve that reaches `recall`."""
        points = (point for point in report["curves"] if point["method"] == method)
        return next(point["precision"] for point in points if point["recall"] >= recall)

    print_top_rows(
        [
            {"method": method, "area": area}
            | {
                f"precision at {recall:.0%}": get_precision(method, recall)
                for recall in RECALL_LEVELS
            }
            for method, area in report["areas"].items()
        ]
    )
    display.print_paragraph(summaries.describe_extraction(report))


def print_leakage(report: Report) -> None:
    """Print the relation pairs that leak test triples."""
    print_top_rows(report["pairs"], "share")
    display.print_paragraph(summaries.describe_leakage(report))


def print_top_rows(rows: Sequence[Report], sort_key: str | None = None) -> None:
    """Print up to `MAX_ROWS` rows, in descending order of `sort_key` if it is given."""
    if not rows:
        return
    ordered = rows if sort_key is None else sorted(rows, key=lambda row: -row[sort_key])
    display.print_table(ordered[:MAX_ROWS])
    if len(rows) > MAX_ROWS:
        display.print_text(f"... and {len(rows) - MAX_ROWS:,} more, which --json lists.")
    display.print_text()


def _print_metrics(variants: Mapping[str, Report | None], metric_names: Sequence[str]) -> None:
    """Print a table of `metric_names`, with a row for each nonempty entry of `variants`."""
    print_top_rows(
        [
            {"": name} | {key: metrics[key] for key in metric_names}
            for name, metrics in variants.items()
            if metrics
        ]
    )
