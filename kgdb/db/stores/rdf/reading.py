"""Reads a stored RDF graph as a `Graph`, whether kgdb, neosemantics or rdflib-neo4j wrote it."""

from kgdb.db.catalog import GRAPHS, require_ready_graph
from kgdb.db.connection import Database
from kgdb.db.rdf_layout import get_namespaces
from kgdb.db.stores.rdf import neosemantics, quad_queries
from kgdb.formats.rdf.namespaces import PrefixMap
from kgdb.graph import Graph
from kgdb.sources.rdf_graph import build_graph_from_quads


def is_rdf_graph(db: Database, name: str | None) -> bool:
    """Return whether the graph `name`, or the only graph if `name` is None, is RDF.

    A name that kgdb has not loaded refers to the RDF of another tool, if `db` has any.
    """
    records = GRAPHS.read_records(db)
    if name in records or (name is None and records):
        matches = [record for key, record in records.items() if name in (key, None)]
        return len(matches) == 1 and bool(matches[0].get("is_rdf"))
    return neosemantics.has_neosemantics_graph(db)


def read_rdf_graph(db: Database, name: str | None, *, plumbing: bool = False) -> Graph:
    """Read the `Graph` that the RDF source itself would give, without predicted links.

    Args:
        db: The database.
        name: As for `is_rdf_graph`.
        plumbing: Keep the structural triples of RDF, as in `kgdb.load`.
    """
    records = GRAPHS.read_records(db)
    if name not in records and (name or not records) and neosemantics.has_neosemantics_graph(db):
        return neosemantics.read_neosemantics_graph(db, name or db.database, plumbing=plumbing)
    record = require_ready_graph(db, name)
    origins = record["origins"]
    return build_graph_from_quads(
        quad_queries.read_quads(db, record),
        PrefixMap(get_namespaces(record)),
        name=record["name"],
        origin=origins[0] if len(origins) == 1 else "",
        plumbing=plumbing,
    )
