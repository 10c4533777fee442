"""Writes and reads the attributes of entity nodes, and reads the user's own node properties."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from kgdb.db import batches, json_values
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.graph import Graph
from kgdb.graph.attributes import LITERAL_SCHEMA, build_literal_frame, check_properties
from kgdb.utils import progress

# An entity's types are stored as the values of this attribute.
TYPE_ATTRIBUTE = "kgdb:type"


def pack_types(graph: Graph) -> Graph:
    """Return `graph` with its entity types added as values of `TYPE_ATTRIBUTE`."""
    types = graph.get_named_types().select("entity", name=pl.lit(TYPE_ATTRIBUTE), value="type")
    return graph.with_attributes(types) if len(types) else graph


def unpack_types(graph: Graph, literals: pl.DataFrame) -> Graph:
    """Return `graph` with the stored `literals`, split into attributes and entity types."""
    types = literals.filter(name=TYPE_ATTRIBUTE).select("entity", type="value")
    return graph.with_attributes(literals.remove(name=TYPE_ATTRIBUTE)).with_types(types)


def read_attributes(db: Database, graph_name: str) -> pl.DataFrame:
    """Read the attributes that kgdb wrote, in `LITERAL_SCHEMA`."""
    rows = [
        (row["id"], name, value)
        for row in _iter_entity_rows(db, "read-attributes", graph=graph_name)
        for name, value in zip(row["names"], row["values"], strict=True)
    ]
    return pl.DataFrame(rows, LITERAL_SCHEMA, orient="row")


def write_attributes(db: Database, graph: Graph, *, replace: bool) -> None:
    """Add the attributes of `graph` to the stored ones. With `replace`, remove all others."""
    old, new = read_attributes(db, graph.name), graph.literals()
    expected = _group_by_entity(new if replace else pl.concat([old, new]))
    changed = expected.join(_group_by_entity(old), on="entity", how="full", coalesce=True).filter(
        pl.col("name").ne_missing(pl.col("name_right"))
        | pl.col("value").ne_missing(pl.col("value_right"))
    )
    with progress.task(f"Loading the attributes of {graph.name}"):
        cypher = render_query("write-attributes")
        batches.write_columns(db, cypher, changed.select(LITERAL_SCHEMA.names()), graph=graph.name)


def read_properties(db: Database, graph_name: str, names: Sequence[str]) -> pl.DataFrame:
    """Read the node properties `names` of a loaded graph's entities, in `LITERAL_SCHEMA`."""
    entities = _iter_entity_rows(db, "read-properties", graph=graph_name, names=list(names))
    return build_property_frame(entities, names)


def build_property_frame(entities: Iterable[Row], names: Sequence[str]) -> pl.DataFrame:
    """Convert node properties to a frame in `LITERAL_SCHEMA`.

    Args:
        entities: Rows with an entity's id, all its property keys, and as "properties" the pairs
            of a requested key and its value.
        names: The requested keys.

    Raises:
        InputError: If no entity has one of `names`.
    """
    existing_keys = set[str]()
    rows = []
    for row in entities:
        existing_keys.update(row["keys"])
        rows += [(row["id"], name, _convert_value(value)) for name, value in row["properties"]]
    check_properties(names, existing_keys)
    return build_literal_frame(rows)


def _convert_value(value: Any) -> Any:
    """Convert a driver value to a JSON value, but keep floats, even non-finite ones."""
    # NaN stays a float, so that it counts as missing.
    return value if isinstance(value, float) else json_values.to_json_value(value)


def _group_by_entity(literals: pl.DataFrame) -> pl.DataFrame:
    """Return one row per entity, with its distinct literals in the lists `name` and `value`."""
    rows = literals.unique().sort(LITERAL_SCHEMA.names())
    return rows.group_by("entity", maintain_order=True).agg("name", "value")


def _iter_entity_rows(db: Database, query_name: str, **parameters: Any) -> Iterator[Row]:
    """Yield all rows of the internal query `query_name`, paginated by entity id."""
    first_id = ""
    while True:
        rows = db.read(
            render_query(query_name), first=first_id, limit=batches.ROWS_PER_BATCH, **parameters
        )
        yield from rows
        if len(rows) < batches.ROWS_PER_BATCH:
            return
        first_id = rows[-1]["id"] + "\0"
