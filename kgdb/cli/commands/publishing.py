"""The `publish` and `unpublish` commands."""

import shlex
from dataclasses import asdict
from typing import Annotated

from typer import Argument

import kgdb
from kgdb import db
from kgdb.cli import display, options
from kgdb.pipeline.confirmation import authorize_write


@display.show_progress()
def publish_model(
    model_directory: options.ModelDirectory,
    name: options.PublishedName = None,
    graph: options.GraphName = None,
    n: options.LinkCount = None,
    per_node: options.PerNode = None,
    relation: options.Relation = None,
    search_time: options.SearchTime = None,
    no_links: options.NoLinks = False,
    no_vectors: options.NoVectors = False,
    dry_run: options.DryRun = False,
    uri: options.Uri = None,
    yes: options.Yes = False,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Write a model's vectors, a vector index and PREDICTED links to Neo4j."""
    model = kgdb.open(model_directory, device=device)
    report = model.publish(
        uri,
        name=name,
        graph=graph,
        n=n,
        per_node=per_node,
        relation=relation,
        search_time=search_time,
        links=not no_links,
        vectors=not no_vectors,
        dry_run=dry_run,
        confirm=options.get_confirm(yes),
    )
    if as_json:
        display.print_json(asdict(report))
    else:
        print_publish_report(report, uri)


@display.show_progress()
def unpublish_model(
    name: Annotated[str, Argument(metavar="NAME", help="As in `kgdb query models`")],
    uri: options.Uri = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Remove exactly what `publish` wrote."""
    with db.connect(uri) as database:
        action = f"remove the vectors, index and links of {name!r}."
        authorize_write(database, action, options.get_confirm(yes))
        report = db.unpublish(database, name)
    kept_note = f" Kept {report.kept:,} links that hold properties of yours." if report.kept else ""
    text = f"Removed {report.vectors:,} vectors and {report.links:,} links of {name!r}.{kept_note}"
    display.print_result(asdict(report), text, as_json)


def print_publish_report(report: "db.PublishReport", uri: str | None) -> None:
    """Print the counts in `report` and, if it was written, a command that queries the model."""
    property_note = f" (property {report.vector_property})" if report.vectors else ""
    status = "Published" if report.written else "The database is unchanged. It would get"
    display.print_text(
        f"{status} {report.name!r}: {report.links:,} links and "
        f"{report.vectors:,} vectors{property_note}."
    )
    if report.links_unchanged or report.vectors_unchanged:
        display.print_text(
            f"Of those, {report.links_written:,} links and {report.vectors_written:,} vectors are "
            f"new or changed; {report.links_unchanged:,} and {report.vectors_unchanged:,} stay as "
            "they are."
        )
    if report.concepts and report.written:
        display.print_text(
            f"It has the balls of {report.concepts:,} concepts: see containing-concepts."
        )
    if report.skipped_links or report.skipped_vectors:
        display.print_text(
            f"Skipped {report.skipped_links:,} links and {report.skipped_vectors:,} vectors "
            "whose nodes the database lacks, or has since replaced."
        )
    if not report.written:
        return
    query = "predicted-links" if report.links or not report.vectors else "vectors"
    command = ["kgdb", "query", query, "--param", f"model={report.name}"]
    display.print_text(f"\nTry next:\n  {shlex.join(command + (['--uri', uri] if uri else []))}")
