"""Exports times and weights as RDF: one reification for each occurrence of a triple."""

from collections.abc import Iterator, Sequence

import polars as pl

from kgdb.formats.rdf.namespaces import KGDB, RDF, RDF_TYPE, XSD
from kgdb.formats.rdf.quads import QUAD_SCHEMA
from kgdb.graph import Graph
from kgdb.graph.edge_values import UTC_DATETIME, format_times, get_value_columns

XSD_TYPES = {
    pl.Int64(): "integer",
    pl.Float64(): "double",
    pl.Date(): "date",
    UTC_DATETIME: "dateTime",
}
OCCURRENCES_PER_BATCH = 100_000


def build_value_quads(
    graph: Graph, entity_iris: Sequence[str], relation_iris: Sequence[str], statement_prefix: str
) -> Iterator[pl.DataFrame]:
    """Yield batches in `QUAD_SCHEMA` that describe each row of `graph.edge_values`.

    Args:
        graph: The graph.
        entity_iris: The IRI of each entity, by id.
        relation_iris: The IRI of each relation, by id.
        statement_prefix: The IRI of a reification, without its number.
    """
    entities, relations = (
        pl.Series(iris, dtype=pl.String) for iris in (entity_iris, relation_iris)
    )
    for rows in graph.edge_values.with_row_index(offset=1).iter_slices(OCCURRENCES_PER_BATCH):
        objects: list[tuple[str, pl.Series | str, str | None]] = [
            (RDF_TYPE, f"{RDF}Statement", None),
            (f"{RDF}subject", entities[rows["head"]], None),
            (f"{RDF}predicate", relations[rows["relation"]], None),
            (f"{RDF}object", entities[rows["tail"]], None),
        ]
        objects += [
            (KGDB + name, format_times(rows[name]), XSD + XSD_TYPES[rows[name].dtype])
            for name in get_value_columns(rows)
        ]
        quads = pl.concat(
            rows.select(
                "index",
                subject=pl.lit(statement_prefix) + pl.col("index").cast(pl.String),
                predicate=pl.lit(predicate),
                object=pl.lit(values),
                form=pl.lit(form, pl.String),
                context=pl.lit(None, pl.String),
            )
            for predicate, values, form in objects
        )
        yield (
            quads.drop_nulls("object")
            .sort("index", maintain_order=True)
            .select(QUAD_SCHEMA.names())
        )
