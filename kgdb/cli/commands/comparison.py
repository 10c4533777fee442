"""The `compare` command."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

import kgdb
from kgdb.cli import display, options

COLUMN_PATTERN = (
    r"^(model|mrr|mr|hits@1|seconds|facts|sampled_from|(published_)?(hits@10|accuracy))$"
)


@display.show_progress()
def compare_models(
    source: options.Source,
    models: Annotated[
        list[str] | None, Option("--model", help="One of `kgdb models`; repeat it [default: all]")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The directory for the report and runs [default: NAME-comparison]")
    ] = None,
    relation: options.Relation = None,
    plot_relation: Annotated[
        str | None, Option(help="Plot this relation's offsets [default: the one with most triples]")
    ] = None,
    graph: options.GraphName = None,
    device: options.Device = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Train models on an equal budget and write a report. Run it again to resume."""
    loaded_graph, keywords = kgdb.load(source, graph=graph), options.parse_settings(settings)
    comparison = kgdb.compare(
        loaded_graph,
        models or None,
        out=out or re.sub(r"[^\w-]+", "-", loaded_graph.name) + "-comparison",
        relation=relation,
        plot_relation=plot_relation,
        device=device,
        **keywords,
    )
    if as_json:
        display.print_json(
            {
                "report": comparison.report,
                "csv": comparison.csv,
                "rows": comparison.table.to_dicts(),
            }
        )
        return
    table = comparison.table.head(len(comparison.runs)).select(COLUMN_PATTERN)
    display.print_table(table.select(column for column in table if column.count()).to_dicts())
    for model, reason in comparison.failures.items():
        display.print_text(f"\n{model} failed. {reason}")
    display.print_text(f"\nReport: {comparison.report}\nTable:  {comparison.csv}")
