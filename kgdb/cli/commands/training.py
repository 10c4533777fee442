"""The `complete`, `train` and `models` commands."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import kgdb
from kgdb import db, distributed
from kgdb.cli import display, options
from kgdb.cli.commands.publishing import print_publish_report
from kgdb.cli.source_options import SourceKeywords, add_source_options
from kgdb.errors import InputError, Interrupted
from kgdb.utils import progress

MAX_LINKS, MIN_LINKS_PER_RELATION = 12, 4


@add_source_options()
@display.show_progress()
def complete_graph(
    source: options.Source,
    model: options.ModelName = None,
    relation: options.Relation = None,
    name: options.PublishedName = None,
    *,
    source_options: SourceKeywords,
    out: Annotated[Path | None, Option(help="Save the model here, not under KGDB_HOME")] = None,
    links_file: Annotated[
        Path | None, Option(help="Write the links to a .csv, .tsv, .xlsx or .parquet file too")
    ] = None,
    n: options.LinkCount = None,
    per_node: options.PerNode = None,
    search_time: options.SearchTime = None,
    no_links: options.NoLinks = False,
    no_vectors: options.NoVectors = False,
    dry_run: options.DryRun = False,
    uri: options.Uri = None,
    yes: options.YesToRemoval = False,
    resume: options.Resume = False,
    device: options.Device = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Load, train, evaluate, publish, and show the best new links."""
    if distributed.is_worker():
        raise InputError("Under torchrun, run `kgdb train`, and then `kgdb publish`.")
    address = source if db.is_address(source) else None

    keywords: dict[str, Any] = options.parse_settings(settings)
    with _report_interrupt(as_json):
        result = kgdb.complete(
            source,
            model,
            uri=uri,
            name=name,
            out=out,
            links_file=links_file,
            n=n,
            per_node=per_node,
            search_time=search_time,
            links=not no_links,
            vectors=not no_vectors,
            dry_run=dry_run,
            confirm=options.get_confirm(yes),
            relation=relation,
            device=device,
            resume=resume,
            **source_options | keywords,
        )
    if as_json:
        display.print_json(
            {
                "name": result.published.name,
                "folder": result.folder,
                "metrics": result.metrics,
                "published": asdict(result.published),
                "effects": result.effects,
                "probability_note": result.model.probability_note,
                "coverage": result.model.coverage and asdict(result.model.coverage),
                "links_file": result.links_file,
                "links": result.links.to_dicts(),
            }
        )
        return
    import polars as pl

    from kgdb.cli.reports import print_backtest
    from kgdb.evaluation.summaries import describe_link_prediction

    display.print_text()
    display.print_paragraph(describe_link_prediction(result.metrics))
    print_backtest(result.metrics["backtest"])
    links_per_relation = max(
        MIN_LINKS_PER_RELATION, MAX_LINKS // max(result.links["relation"].n_unique(), 1)
    )
    sorted_links = result.links.sort("probability", descending=True, maintain_order=True)
    diverse_links = sorted_links.filter(
        pl.int_range(pl.len()).over("relation") < links_per_relation
    )
    if len(diverse_links):
        display.print_text(f"\nThe best new links, at most {links_per_relation} of a relation:\n")
        display.print_link_table(diverse_links.head(MAX_LINKS).to_dicts())
        display.print_text()
        display.print_paragraph(result.model.probability_note)
    else:
        display.print_text("\nThere is no new link to publish.")
    print_publish_report(result.published, uri or address)
    if len(diverse_links) and result.folder:
        if not result.published.written:
            display.print_text("\nTry next:")
        query_options = [
            f"--{column}={diverse_links[column][0]}" for column in ("head", "relation")
        ]
        command = ["kgdb", "predict", str(out or result.published.name), *query_options]
        display.print_text(f"  {shlex.join(command)}")


@add_source_options()
@display.show_progress()
def train_model(
    source: options.Source,
    out: Annotated[Path, Option(help="The directory to save the model in")],
    model: options.ModelName = None,
    relation: options.Relation = None,
    *,
    source_options: SourceKeywords,
    yes: Annotated[
        bool,
        Option(
            "--yes",
            "-y",
            help="Replace a saved model without asking, even if that loses its updates or "
            "over a tenth of its triples",
        ),
    ] = False,
    resume: options.Resume = False,
    device: options.Device = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Train a model and save it. Files need no database. Under torchrun, workers share the work."""
    keywords: dict[str, Any] = {
        "relation": relation,
        "device": device,
        "out": out,
        "resume": resume,
    }
    keywords |= source_options | options.parse_settings(settings)
    if distributed.is_worker():
        if result := distributed.train(source, model, confirm=yes, **keywords):
            _print_distributed_result(result, as_json)
        return
    with _report_interrupt(as_json):
        predictor = kgdb.train(source, model, confirm=options.get_confirm(yes), **keywords)
    if as_json:
        display.print_json(_describe_model(predictor, out))
    else:
        _print_next_steps(out, predictor.backtest())


def _print_next_steps(output_directory: Path, backtest: dict[str, Any]) -> None:
    """Print the `backtest`, and example commands for the model saved in `output_directory`."""
    from kgdb.evaluation.summaries import describe_backtest

    if backtest:
        display.print_paragraph(describe_backtest(backtest))
    quoted = shlex.quote(str(output_directory))
    display.print_text(
        f"Saved. Try next:\n  kgdb evaluate {quoted}\n  kgdb discover {quoted} -n 20"
    )


def _print_distributed_result(result: "distributed.DistributedResult", as_json: bool) -> None:
    """Print the headline metrics and next steps, or with `as_json` all of `result` as JSON."""
    from kgdb.evaluation.summaries import format_headline

    if as_json:
        document = asdict(result)
        history = document.pop("history")
        display.print_json({**document, "parts": [result.model], **history})
    else:
        display.print_paragraph(format_headline(result.metrics))
        _print_next_steps(result.folder, result.metrics.get("backtest", {}))


def _describe_model(model: "kgdb.Predictor", directory: Path | None) -> dict[str, Any]:
    """Return the JSON output for `model`: its directory, settings, parts, backtest and history."""
    name, history = model.trained_model.plan.model.name(), asdict(model.trained_model.history)
    document = {
        "folder": directory,
        "model": name,
        "settings": model.settings,
        "parts": model.parts,
        "backtest": model.backtest(),
    }
    return document | history


@contextmanager
def _report_interrupt(as_json: bool) -> Iterator[None]:
    """Report the model that Ctrl-C saved, then re-raise so that a calling script stops too.

    With `as_json`, the report is a JSON description of the model.
    """
    try:
        yield
    except Interrupted as interrupt:
        progress.note(str(interrupt))
        if as_json:
            display.print_json(_describe_model(interrupt.model, interrupt.folder))
        raise


def list_models(
    name: Annotated[str | None, Argument(metavar="[MODEL]", help="Show its settings too")] = None,
    as_json: options.Json = False,
) -> None:
    """List the models, each with its formula, paper and number of parameters."""
    from kgdb.pipeline.model_catalog import PARAMETER_COUNT_BASIS, describe_models

    entries = describe_models(name)
    if as_json:
        display.print_json(entries)
        return
    display.print_table(
        [
            {key: entry[key] for key in ("name", "parameters", "paper", "formula")}
            for entry in entries
        ]
    )
    display.print_text(f"\nParameters are counted {PARAMETER_COUNT_BASIS}.")
    if name is None:
        display.print_text("`kgdb models MODEL` shows a model's own settings.")
    for option, description in entries[0]["options"].items() if name else ():
        display.print_text(f"  --{option.replace('_', '-'):16}{description}")
