"""Imports RDF into a database, and converts named triples to and from RDF names."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from kgdb import db
from kgdb.config import SourceOptions
from kgdb.formats.rdf.namespaces import PrefixMap, split_iri
from kgdb.graph import Graph
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.operations import get_named_triples
from kgdb.sources.rdf import create_quad_reader, get_name_and_origin, load_rdf, spool_source
from kgdb.utils import progress

if TYPE_CHECKING:
    from kgdb.db import Database
    from kgdb.db.stores.rdf.importer import RdfImportReport
    from kgdb.formats.rdf.reader import QuadReader


def import_rdf(
    database: "Database",
    source: object,
    *,
    graph: str,
    replace: bool = False,
    keep_edits: bool = False,
    **options: Any,
) -> "RdfImportReport":
    """Add every triple of an RDF source to a stored graph.

    Nothing is written unless the whole source can be read.

    Args:
        database: A connection from `kgdb.db.connect`.
        source: An RDF file, directory or stream, or an rdflib graph.
        graph: The name of the stored graph, which is created if it does not exist.
        replace: Whether to remove the stored triples that the source lacks.
        keep_edits: Whether `replace` keeps the property values and labels that were edited in the
            database.
        **options: `format`, `base`, `context` and `skip_bad`, as in `kgdb.load`.

    Returns:
        The counts of read, written, removed and rejected triples.

    Raises:
        InputError: The source is malformed, or would exceed a limit of Neo4j.
        DatabaseError: A write failed.
    """
    with spool_source(source, options.get("format")) as spooled_source:
        quads = create_quad_source(spooled_source, keep_edits=keep_edits, **options)
        store = db.open_store_for_source(database, graph, quads)
        report: RdfImportReport = store.load_source(quads, replace=replace)
        return report


def create_quad_source(source: object, *, keep_edits: bool, **options: Any) -> "db.QuadSource":
    """Prepare a spooled `source` for an RDF store. `options` go to `open_quads`.

    With `keep_edits`, a replacing import preserves the values that were edited in the database.
    """
    return db.QuadSource(
        open_quads=partial(open_quads, source, **options),
        origin=get_name_and_origin(source)[1],
        keep_edits=keep_edits,
    )


@contextmanager
def open_quads(
    source: object,
    *,
    extra: Graph | None = None,
    format: str | None = None,
    base: str | None = None,
    context: object = None,
    skip_bad: bool = False,
) -> Iterator["QuadReader"]:
    """Yield a reader of the quads of a spooled `source`, followed by the triples of `extra`.

    With `skip_bad`, invalid statements in `source` are skipped instead of raising `InputError`.
    """
    quads = create_quad_reader(source, format=format, base=base, context=context, skip_bad=skip_bad)
    if extra is None:
        yield quads
        return
    from kgdb.db.stores.rdf.named_triples import spool_triples

    with spool_triples(get_named_triples(extra), extra.prefixes, "") as spool:
        documents = create_quad_reader(spool, format=None, base=None, skip_bad=False).documents
        quads.documents = [*quads.documents, *documents]
        quads.prefixes.update(extra.prefixes)
        yield quads


def build_graph(triples: pl.DataFrame, name: str, namespaces: Mapping[str, str]) -> Graph:
    """Build an RDF graph of named triples, with the relation labels that an import would give."""
    prefixes = PrefixMap(namespaces)
    iris = {
        relation: prefixes.expand_name(relation, ":") for relation in triples["relation"].unique()
    }
    labels = {relation: split_iri(iri)[1] or iri for relation, iri in iris.items()}
    graph = Graph.from_frame(triples.select(TRIPLE_COLUMNS), name=name, relation_labels=labels)
    return dataclasses.replace(graph, prefixes=dict(namespaces))


def apply_stored_prefixes(
    database: "Database", graph: Graph, source: object, options: SourceOptions
) -> Graph:
    """Return the `graph` of `source`, with the names that it will have in the stored graph."""
    from kgdb.db.catalog import GRAPHS
    from kgdb.db.rdf_layout import get_namespaces

    stored = get_namespaces(GRAPHS.read_record(database, graph.name))
    if not stored or graph.prefixes.items() <= stored.items():
        return graph
    # The first pass has already emitted its notes.
    with progress.use_listener(lambda _: None):
        reloaded = load_rdf(
            source, prefixes=stored, plumbing=options.plumbing, **options.parser_keywords
        )
    return dataclasses.replace(
        reloaded, name=graph.name, origin=graph.origin, attributes=graph.attributes
    )


def create_empty_graph(source: object, graph: str | None) -> Graph:
    """Return an empty graph with the name and the origin of a spooled `source`."""
    name, origin = get_name_and_origin(source)
    return Graph(
        name=name if graph is None else graph,
        origin=origin,
        entities=[],
        relations=[],
        triples=np.empty((0, 3), np.int32),
    )
