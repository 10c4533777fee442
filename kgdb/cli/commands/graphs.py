"""The commands for whole graphs: `init`, `load`, `unload`, `export` and `stats`."""

import shlex
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import kgdb
from kgdb import db
from kgdb.cli import display, hierarchy_report, options, reports
from kgdb.cli.source_options import TABLE_OPTIONS, SourceKeywords, add_source_options
from kgdb.errors import InputError
from kgdb.pipeline.confirmation import authorize_write
from kgdb.utils import progress

if TYPE_CHECKING:
    import polars as pl

    from kgdb.db.stores.rdf.importer import RdfImportReport
    from kgdb.graph import Graph


@display.show_progress()
def draft_loader(
    directory: Annotated[
        Path, Argument(metavar="DIR", help="CSV, TSV, Parquet or Excel tables, or one workbook")
    ],
    out: Annotated[
        Path | None, Option(help="The loader file to write [default: DIR/kgdb.toml]")
    ] = None,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Skip and list malformed rows, now and on each load")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Draft a loader file from the keys of some tables."""
    from kgdb.sources import schema_inference

    draft = schema_inference.init(directory, out=out, skip_bad=skip_bad)
    sections = {
        "Node tables": draft.nodes,
        "Edge tables": draft.edges,
        "References": draft.references,
        "No edges": draft.omissions,
        "To check": draft.doubts,
    }
    lines = [f"Wrote {draft.path}."]
    for title, entries in sections.items():
        if entries:
            lines += [f"{title}:", *(f"  {display.escape_line(entry)}" for entry in entries)]
    source = directory if out is None and directory.is_dir() else draft.path
    lines.append(f"Check its guesses, then run: kgdb complete {shlex.quote(str(source))}")
    display.print_result(vars(draft), "\n".join(lines), as_json)


@add_source_options(only=("graph", *TABLE_OPTIONS, "format", "base", "context", "skip_bad"))
@display.show_progress()
def load_graphs(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="As for `complete`")],
    *,
    source_options: SourceKeywords,
    replace: Annotated[
        bool, Option("--replace", help="Remove the triples that the source no longer has")
    ] = False,
    uri: options.Uri = None,
    yes: options.YesToRemoval = False,
    as_json: options.Json = False,
) -> None:
    """Load graphs into Neo4j. Repeating it changes nothing."""
    from kgdb.db.stores import update_marks
    from kgdb.pipeline import rdf
    from kgdb.pipeline.loading import find_other_origins
    from kgdb.pipeline.replacement import assess_removal
    from kgdb.sources.dispatch import (
        note_skipped_subdirectories,
        reject_rdf_options,
        reject_table_options,
    )
    from kgdb.sources.rdf import is_rdf, spool_source

    graph, format = source_options.pop("graph", None), source_options.get("format")
    table_options = {
        name: source_options.pop(name) for name in TABLE_OPTIONS if name in source_options
    }
    skip_bad = source_options.pop("skip_bad", False)
    with ExitStack() as stack:
        # RDF streams into the database, and any other source is read first.
        streams = [
            stack.enter_context(spool_source(source, format)) if is_rdf(source, format) else None
            for source in sources
        ]
        if all(streams):
            reject_table_options(**table_options)
        graphs = [
            rdf.create_empty_graph(stream, graph)
            if stream
            else kgdb.load(source, graph=graph, skip_bad=skip_bad, **table_options)
            for source, stream in zip(sources, streams, strict=True)
        ]
        if not any(streams):
            reject_rdf_options(**source_options)
        names = [source_graph.name for source_graph in graphs]
        if len(set(names)) < len(names) and (replace or graph is None):
            raise InputError(
                f"Several sources are named {max(names, key=names.count)!r}. To join them, give "
                "--graph without --replace. To keep them apart, load each with its own --graph."
            )
        database = stack.enter_context(db.connect(uri))
        loads = []
        warnings: list[str] = []
        for source_graph, stream in zip(graphs, streams, strict=True):
            find_other_origins(database, source_graph, is_named=replace or graph is not None)
            content: Graph | db.QuadSource = source_graph
            if stream:
                note_skipped_subdirectories(stream)
                open_quads = partial(rdf.open_quads, stream, skip_bad=skip_bad, **source_options)
                content = db.QuadSource(open_quads=open_quads, origin=source_graph.origin)
            store = db.open_store_for_source(database, source_graph.name, content)
            loads.append(partial(store.load_source, content, replace=replace))
            if replace:
                store.check_layout()
                impact = assess_removal(source_graph.name, store.count_removal(content))
                for line in impact.plan_lines:
                    progress.note(f"Plan: {line}.")
                warnings += impact.warnings
        removal_clause = ", and drop those that the source lacks" if replace else ""
        quoted_names = ", ".join(map(repr, sorted(set(names))))
        action = f"add entities and triples to {quoted_names}{removal_clause}."
        authorize_write(database, action, options.get_confirm(yes), warnings)
        load_reports = [load_source() for load_source in loads]
        if replace:
            with database.acquire_writer_lock():
                for name in names:
                    update_marks.clear_update_marks(database, name)
    display.print_result(
        [asdict(report) for report in load_reports],
        "\n".join(map(_describe_load, load_reports)),
        as_json,
    )


def _describe_load(report: "db.LoadReport | RdfImportReport") -> str:
    """Format the counts of a load `report`, and for RDF the locations of skipped triples."""
    is_rdf = not isinstance(report, db.LoadReport)
    line = (
        f"{report.graph}: read {report.read:,} {'triples' if is_rdf else 'facts'} about "
        f"{report.entities:,} entities; {report.written:,} written, "
        f"{report.already_there:,} already there, {report.removed:,} removed"
    )
    if isinstance(report, db.LoadReport):
        updates = f" Changed the times or weights of {report.updated:,}." if report.updated else ""
        return f"{line}.{updates}{_describe_kept(report.kept)}"
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in report.reasons.items())
    line += (
        f", {report.rejected:,} rejected{reasons and f' ({reasons})'}.{_describe_kept(report.kept)}"
    )
    return "\n".join([*(f"Skipped {location}" for location in report.skipped), line])


@display.show_progress()
def unload_graph(
    graph: Annotated[str, Argument(metavar="GRAPH", help="As in `kgdb query graphs`")],
    uri: options.Uri = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Remove a loaded graph and its published models from Neo4j."""
    with db.connect(uri) as database:
        action = f"remove the graph {graph!r} and its published models."
        authorize_write(database, action, options.get_confirm(yes))
        report = db.unload(database, graph)
    text = f"Removed {report.facts:,} facts and {report.entities:,} entities."
    text += _describe_kept(report.kept)
    display.print_result(asdict(report), text, as_json)


def _describe_kept(kept_count: int) -> str:
    """Return a sentence on the items kept for their user data, or "" if there are none."""
    return f" Kept {kept_count:,} that hold something of yours." if kept_count else ""


@add_source_options(without=("attributes", "properties", "display_name", "split_by"))
@display.show_progress()
def show_statistics(
    source: options.Source,
    *,
    source_options: SourceKeywords,
    no_leakage: Annotated[
        bool,
        Option("--no-leakage", help="Skip inverses, so that a database sends only its hierarchy"),
    ] = False,
    instance_of: Annotated[
        list[str] | None,
        Option(metavar="R,...", help="instanceOf relations [default: rdf:type, P31 and similar]"),
    ] = None,
    subclass_of: Annotated[
        list[str] | None,
        Option(metavar="R,...", help="subClassOf relations [default: P279 and similar]"),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show a graph's size, first triples, relation categories, hierarchy and inverse leakage."""
    from kgdb.pipeline.loading import compute_source_statistics, get_database_uri

    graph = source_options.pop("graph", None)
    # A file, or a selection from a database, is read once for the hierarchy and the statistics.
    graph_source: object = get_database_uri(source) or kgdb.load(source, **source_options)
    if get_database_uri(source) and source_options:
        graph_source, graph = kgdb.load(source, graph=graph, **source_options), None
    hierarchy = kgdb.hierarchy(
        graph_source, graph=graph, instance_of=instance_of or (), subclass_of=subclass_of or ()
    )
    graph_statistics, leakage, first_rows = compute_source_statistics(
        graph_source, graph=graph, with_leakage=not no_leakage
    )
    leakage_report = leakage and vars(leakage) | {"pairs": leakage.pairs.to_dicts()}
    by_relation = graph_statistics.by_relation.to_dicts()
    first_triples = None if first_rows is None else _format_first_rows(first_rows)
    if as_json:
        sections = {
            "first_triples": first_triples,
            "by_relation": by_relation,
            "leakage": leakage_report,
            "hierarchy": hierarchy_report.build_report(hierarchy),
        }
        display.print_json(vars(graph_statistics) | sections)
        return
    splits = ", ".join(f"{size:,} {name}" for name, size in graph_statistics.splits.items())
    display.print_text(
        f"{graph_statistics.entities:,} entities, {graph_statistics.relations:,} relations, "
        f"{graph_statistics.triples:,} triples"
        f"{splits and f' ({splits})'}, {graph_statistics.atpe:.2f} triples an entity (ATPE).\n"
    )
    if first_triples:
        display.print_text("The first triples, as they were read:")
        # A table rounds floats.
        reports.print_top_rows(
            [
                {key: None if cell is None else str(cell) for key, cell in row.items()}
                for row in first_triples
            ]
        )
    reports.print_top_rows(by_relation, "triples")
    hierarchy_report.print_hierarchy(hierarchy)
    if leakage_report:
        reports.print_leakage(leakage_report)


def _format_first_rows(rows: "pl.DataFrame") -> list[dict[str, object]]:
    """Convert `Graph.first_rows` to JSON values, with dates and datetimes as ISO 8601 text."""
    from kgdb.graph.edge_values import format_times

    return rows.with_columns(
        format_times(column) for column in rows if column.dtype.is_temporal()
    ).to_dicts()


@display.show_progress()
def export_graph(
    file: Annotated[
        Path, Argument(metavar="FILE", help="Ends in .ttl, .nt, .nq, .trig, .rdf or .jsonld")
    ],
    graph: Annotated[str | None, Option(help="The stored graph [default: the only one]")] = None,
    predictions: Annotated[
        str | None, Option(metavar="MODEL", help="Add a published model's links, as a named graph")
    ] = None,
    no_facts: Annotated[bool, Option("--no-facts", help="Write the predictions alone")] = False,
    format: options.Format = None,
    uri: options.Uri = None,
    as_json: options.Json = False,
) -> None:
    """Write a graph from Neo4j to an RDF file."""
    report = kgdb.export(
        file, graph=graph, predictions=predictions, facts=not no_facts, format=format, uri=uri
    )
    predictions_note = f", with {report.predictions:,} predicted links" if predictions else ""
    text = f"Wrote {report.triples:,} triples of {report.graph} to {report.path}{predictions_note}."
    display.print_result(asdict(report), text, as_json)
