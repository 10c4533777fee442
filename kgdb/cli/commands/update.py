"""The `update` command."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

import kgdb
from kgdb.cli import display, options
from kgdb.cli.source_options import SourceKeywords, add_source_options

if TYPE_CHECKING:
    from kgdb.updating.report import UpdateReport


@add_source_options(without=["split_by"])
@display.show_progress()
def update_model(
    model_directory: options.ModelDirectory,
    source: options.Source,
    sync: Annotated[
        bool, Option("--sync", help="The source is the whole graph: forget what it lacks")
    ] = False,
    yes: Annotated[
        bool, Option("--yes", "-y", help="Forget over a tenth of the triples without asking")
    ] = False,
    *,
    source_options: SourceKeywords,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Add new triples, nodes and relations to a saved model, without retraining it."""
    report = kgdb.update(
        model_directory,
        source,
        sync=sync,
        confirm=options.get_confirm(yes),
        device=device,
        **source_options,
    )
    if as_json:
        display.print_json(asdict(report))
    elif report.changed:
        display.print_paragraph(_describe_update(report))
        display.print_text(
            f"Saved. Try next:\n  {shlex.join(['kgdb', 'publish', model_directory])}"
        )
    else:
        display.print_text("The source has nothing new. The model is as it was.")


def _describe_update(report: "UpdateReport") -> str:
    """Return a paragraph on what the update added and removed, with the metrics before it."""
    sentences = [
        f"Added {report.new_facts:,} facts, {report.new_entities:,} nodes and "
        f"{report.new_relations:,} relations."
    ]
    if report.held_out_facts:
        sentences.append(f"The source holds {report.held_out_facts:,} of those facts out.")
    if report.revalued_facts:
        sentences.append(f"Changed the times or weights of {report.revalued_facts:,} facts.")
    if report.forgotten_facts or report.forgotten_entities or report.forgotten_relations:
        sentences.append(
            f"Forgot {report.forgotten_facts:,} facts, {report.forgotten_entities:,} nodes and "
            f"{report.forgotten_relations:,} relations."
        )
    if report.rejected_links:
        sentences.append(f"Learned from {report.rejected_links:,} rejected links.")
    sentences.append(f"The vectors of {report.moved_entities:,} old nodes changed.")
    if prior_metrics := report.before_learning:
        sentences.append(
            f"Before it learned the {prior_metrics['facts']:,} new facts between nodes that it "
            f"knew, the model ranked them with MRR {prior_metrics['mrr']:.3f} and "
            f"Hits@10 {prior_metrics['hits@10']:.3f}."
        )
    elif report.new_facts:
        sentences.append("None of the new facts could be ranked before it was learned.")
    return " ".join(sentences)
