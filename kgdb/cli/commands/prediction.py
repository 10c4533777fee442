"""The `predict`, `rerank` and `discover` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

import kgdb
from kgdb.cli import display, options
from kgdb.utils import progress

if TYPE_CHECKING:
    import polars as pl

    from kgdb.api.predictor import Predictor


class EdgeOptionCommand(TyperCommand):
    """Makes --edge take three values: Typer has no annotation for a repeated tuple option."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        next(option for option in self.params if option.name == "edges").nargs = 3


@display.show_progress()
def predict_links(
    model_directory: options.ModelDirectory,
    head: Annotated[str | None, Option(help="An entity's id or label")] = None,
    relation: Annotated[str | None, Option(help="A relation's id or label")] = None,
    tail: Annotated[str | None, Option(help="An entity's id or label")] = None,
    k: Annotated[int, Option("-k", min=1, help="The number of answers")] = 10,
    edges: Annotated[
        list[Any] | None,
        Option(
            "--edge",
            metavar="HEAD RELATION TAIL",
            help="An edge of a head or tail that the model has not seen; repeat it for each",
        ),
    ] = None,
    out: options.TableOutput = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Given two of head, relation and tail, predict the third, most probable first."""
    model = open_model_for_output(out, model_directory, device)
    links = model.predict(head=head, relation=relation, tail=tail, k=k, edges=edges or None)
    output_links(model, links, out, as_json)


@display.show_progress()
def rerank_candidates(
    model_directory: options.ModelDirectory,
    candidates: Annotated[list[str], Argument(metavar="CANDIDATE...", help="Ids or labels")],
    relation: Annotated[str, Option(help="A relation's id or label")],
    head: Annotated[str | None, Option(help="The head, where candidates are tails")] = None,
    tail: Annotated[str | None, Option(help="The tail, where candidates are heads")] = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Rank given candidates for the missing head or tail, best first."""
    model = kgdb.open(model_directory, device=device)
    rows = model.rerank(candidates, head=head, relation=relation, tail=tail).to_dicts()
    if as_json:
        display.print_json(rows)
        return
    side = "head" if head is None else "tail"
    display.print_table(
        [
            {"rank": row["rank"], "score": row["score"]}
            | {side: display.format_labelled_id(row[side], row.get(f"{side}_label"))}
            | {"known": "yes" if row["known"] else ""}
            for row in rows
        ]
    )


@display.show_progress()
def discover_links(
    model_directory: options.ModelDirectory,
    n: options.LinkCount = None,
    per_node: options.PerNode = None,
    relation: options.Relation = None,
    implied: Annotated[
        bool,
        Option(
            "--implied",
            help="List instead the reverses of known facts, and what axioms or subclasses imply",
        ),
    ] = False,
    time: options.SearchTime = None,
    out: options.TableOutput = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Find the most probable new links of the whole graph, or of each node."""
    model = open_model_for_output(out, model_directory, device)
    links = model.discover(n, per_node=per_node, relation=relation, implied=implied, time=time)
    output_links(model, links, out, as_json)


def open_model_for_output(
    output_path: Path | None, model_directory: str, device: str | None
) -> "Predictor":
    """Open the model, and check that the table `output_path`, if any, is safe to write."""
    from kgdb.pipeline.outputs import check_table_output, list_model_inputs

    model = kgdb.open(model_directory, device=device)
    if output_path:
        check_table_output(output_path, list_model_inputs(model.trained_model, model_directory))
    return model


def output_links(
    model: "Predictor", links: "pl.DataFrame", output_path: Path | None, as_json: bool
) -> None:
    """Write `links` to `output_path` or print them, and note what their probabilities assume.

    With `as_json`, the links are printed as a JSON array.
    """
    from kgdb.formats.tabular.writers import write_table

    if output_path:
        write_table(links, output_path)
        progress.note(f"Wrote {len(links):,} links to {output_path}.")
    if as_json:
        display.print_json(links.to_dicts())
    elif not output_path:
        display.print_link_table(links.to_dicts())
    if "probability" in links.columns:
        progress.note(model.probability_note)
