"""Read an RDF graph that kgdb imported, in bounded transactions."""

from collections.abc import Callable, Iterator
from functools import cache

import polars as pl

from kgdb.db import batches
from kgdb.db.catalog import require_ready_graph
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.db.rdf_layout import get_namespaces
from kgdb.db.stores.rdf import literals as rdf_literals
from kgdb.db.stores.readers import read_triples_by_head
from kgdb.errors import DatabaseError
from kgdb.formats.rdf.namespaces import SEPARATOR, PrefixMap
from kgdb.formats.rdf.quads import QUAD_SCHEMA
from kgdb.utils import progress

RESOURCE_SCHEMA = pl.Schema(
    {"subject": pl.String(), "node": pl.Int64(), "name": pl.String(), "labels": pl.List(pl.String)}
)


def iter_id_pages(db: Database, graph: str) -> Iterator[list[str]]:
    """Yield the graph's entity ids in sorted pages."""
    start_id, cypher = "", render_query("read-numbers")
    while ids := db.read(cypher, graph=graph, first=start_id, limit=batches.ROWS_PER_BATCH)[0][
        "ids"
    ]:
        yield ids
        start_id = ids[-1] + "\0"


def read_resources(
    db: Database, graph: str, ids: list[str], get_property_iri: Callable[[str], str | None]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Read the resources with the given ids.

    Args:
        db: The database.
        graph: The graph's name.
        ids: Entity ids, which need not exist.
        get_property_iri: Maps a property key to its IRI, or to None to skip the property.

    Returns:
        The existing resources, with `RESOURCE_SCHEMA`, and their literals as quads.
    """
    resources, literals = [], []
    for page in batches.split_into_pages(ids):
        [row] = db.read(render_query("read-resources"), graph=graph, ids=page)
        for id, node, name, labels, exact_literals, properties in row["nodes"]:
            resources.append((id, node, name, labels))
            literals += [
                (id, iri, *literal)
                for key, value in properties
                if (iri := get_property_iri(key))
                for literal in rdf_literals.decode_literals(key, value, exact_literals)
            ]
    return pl.DataFrame(resources, RESOURCE_SCHEMA, orient="row"), pl.DataFrame(
        literals, QUAD_SCHEMA, orient="row"
    )


def convert_links(links: pl.DataFrame, prefixes: PrefixMap) -> pl.DataFrame:
    """Convert stored relationships (`head`, `type`, `tail`, `context`) to quads."""
    iris = {type: prefixes.expand_name(type) for type in links["type"].unique()}
    return links.select(
        subject="head",
        predicate=pl.col("type").replace(iris),
        object="tail",
        form=pl.lit(None, pl.String),
        context="context",
    )


def read_quads(db: Database, record: Row) -> Iterator[pl.DataFrame]:
    """Yield all quads of the graph of a catalog record. Predicted links are excluded.

    Raises:
        DatabaseError: If the graph is imported again during the iteration.
    """
    name, prefixes = record["name"], PrefixMap(get_namespaces(record))

    @cache
    def get_property_iri(key: str) -> str | None:
        """Return the IRI of the property `key`, or None if it has no bound prefix."""
        return (
            prefixes.expand_name(key)
            if key.partition(SEPARATOR)[0] in prefixes.namespaces
            else None
        )

    with progress.task(f"Reading {name}", record.get("entities")) as task:
        for ids in iter_id_pages(db, name):
            link_quads = convert_links(read_triples_by_head(db, name, ids), prefixes)
            page_quads = pl.concat([link_quads, read_resources(db, name, ids, get_property_iri)[1]])
            yield page_quads.unique().sort(QUAD_SCHEMA.names())
            task.advance(len(ids))
    if require_ready_graph(db, name) != record:
        raise DatabaseError(
            f"The graph {name!r} in the {db} was loaded again while it was read. Try again."
        )
