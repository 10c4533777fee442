"""The inputs and outputs of a review: the sample's table, and the sources of verdicts."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from kgdb import db
from kgdb.errors import InputError
from kgdb.formats.tabular.schema import VERDICT_COLUMN
from kgdb.formats.tabular.verdicts import read_verdicts
from kgdb.formats.tabular.writers import check_table_destination, write_table
from kgdb.graph import Graph
from kgdb.pipeline import outputs
from kgdb.pipeline.loading import get_database_uri

if TYPE_CHECKING:
    from kgdb.inference.trained_model import TrainedModel


def check_sample_output(out: str | os.PathLike[str], model: "TrainedModel") -> Path:
    """Return `out` as a path. Raise `InputError` if it exists and is not an unedited sample."""
    path = Path(out).expanduser()
    check_table_destination(path)
    inputs = [model.holdout.source, *(change.origin for change in model.changes)]
    outputs.check_output(path, inputs, is_previous_output=outputs.is_recorded_output)
    return path


def write_sample(sample: pl.DataFrame, path: Path) -> None:
    """Write `sample` to a `path` from `check_sample_output`."""
    write_table(sample, path)
    outputs.record_output(path)


def build_sample_table(links: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `links` for a reviewer. A probability would bias the verdict."""
    return links.select(
        pl.col("^(head|relation|tail)(_label)?$"),
        pl.lit(None, pl.String).alias(VERDICT_COLUMN),
        reason="evidence",
    )


def load_verdicts(source: object, graph: Graph, graph_name: str | None) -> pl.DataFrame:
    """Read the verdicts of a table, or of the graph `graph_name` at a Neo4j URI.

    Raises:
        InputError: `source` has no verdict or is invalid, or is a table and `graph_name` is given.
    """
    if not (uri := get_database_uri(source)):
        if graph_name:
            raise InputError("graph (--graph) applies only to the reviews at a Neo4j address.")
        return read_verdicts(source)
    graph_name = graph_name or graph.name
    with db.connect(uri) as database:
        reviews = db.open_store_for_model(database, graph_name, graph.locator).read_reviews()
        if reviews.is_empty():
            raise InputError(
                f"The {database} has no accepted or rejected link of the graph {graph_name!r}. "
                "Review the sampled links there, or name another graph with --graph."
            )
    return reviews
