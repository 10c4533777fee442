"""Read the RDF graph that neosemantics or rdflib-neo4j wrote to a database."""

import re
from collections.abc import Iterator
from functools import cache
from urllib.parse import quote

import polars as pl

from kgdb.db import batches, layout
from kgdb.db.connection import Database
from kgdb.db.cypher import render_query
from kgdb.db.stores.rdf import literals
from kgdb.db.stores.rdf.neosemantics_vocabulary import restore_vocabulary
from kgdb.formats.rdf.namespaces import (
    BLANK_PREFIX,
    NEO4J,
    RDF_TYPE,
    WELL_KNOWN_PREFIXES,
    PrefixMap,
)
from kgdb.formats.rdf.quads import QUAD_SCHEMA
from kgdb.graph import Graph
from kgdb.sources.rdf_graph import LABEL_CONTEXT, build_graph_from_quads
from kgdb.utils import progress

_RELATION_QUAD_SCHEMA = pl.Schema({**QUAD_SCHEMA, "relation": pl.String()})
_LANGUAGE_TAGGED = re.compile(r"(.*)(@[a-z]{2,3}(?:-[A-Za-z0-9]+)*)", re.DOTALL)


def has_neosemantics_graph(db: Database) -> bool:
    """Return whether there are `Resource` nodes, and a `_GraphConfig` or a `uri` constraint."""
    [metadata] = db.read(render_query("find-neosemantics"))
    return bool(metadata["has_resources"] and (metadata["configs"] or find_uri_constraint(db)))


def find_uri_constraint(db: Database) -> str | None:
    """Return the name of the constraint that makes :Resource(uri) unique, if there is one."""
    return next((row["name"] for row in db.read(render_query("find-resource-constraints"))), None)


def read_neosemantics_graph(db: Database, name: str, *, plumbing: bool) -> Graph:
    """Read the `Resource` nodes as a `Graph` whose relations are named by relationship type.

    Args:
        db: The database.
        name: The name of the returned graph.
        plumbing: Whether to keep structural triples, such as those of blank nodes.
    """
    [metadata] = db.read(render_query("find-neosemantics"))
    prefixes = PrefixMap(*metadata["prefixes"], WELL_KNOWN_PREFIXES)

    @cache
    def resolve_iri(name: str) -> str:
        """Return the IRI of a stored label, relationship type or property name."""
        prefix, _, local = name.partition("__")
        if ":" in prefix:
            return name
        if local and prefix not in prefixes.namespaces:
            # rdflib-neo4j does not record its prefixes.
            return f"{NEO4J}{quote(prefix)}/{local}"
        return prefixes.expand_name(name)

    def read_batches() -> Iterator[pl.DataFrame]:
        """Yield the labels, relationships and properties of each page of resources as quads."""
        start_uri, cypher = "", render_query("read-foreign-resources")
        while page := db.read(cypher, first=start_uri, limit=batches.ROWS_PER_BATCH):
            rows: list[tuple[str | None, ...]] = []
            for node in page:
                id = _get_entity_id(node["uri"], plumbing)
                rows += [
                    (id, RDF_TYPE, resolve_iri(label), None, LABEL_CONTEXT, None)
                    for label in node["labels"]
                ]
                rows += [
                    (id, resolve_iri(type), _get_entity_id(uri, plumbing), None, None, type)
                    for type, uri in node["links"]
                    if not layout.is_reserved_type(type)
                ]
                rows += [
                    (id, resolve_iri(key), *_split_language_tag(text, form), None, key)
                    for key, value in node["properties"]
                    for text, form, _ in literals.decode_literals(key, value)
                ]
            yield pl.DataFrame(rows, _RELATION_QUAD_SCHEMA, orient="row")
            start_uri = page[-1]["uri"] + "\0"

    with progress.task(f"Reading {name}"):
        stored = pl.concat([_RELATION_QUAD_SCHEMA.to_frame(), *read_batches()])
    restored = restore_vocabulary(stored, next(iter(metadata["configs"]), {}))
    return build_graph_from_quads([restored], prefixes, name=name, origin="", plumbing=plumbing)


def _get_entity_id(uri: str, plumbing: bool) -> str:
    """Return the entity id of the resource whose `uri` property is given.

    Mark blank nodes for exclusion. With `plumbing` they keep the `uri` that identifies them.
    """
    is_blank = uri.startswith("bnode://") or ":" not in uri
    return BLANK_PREFIX + uri if is_blank and not plumbing else uri


def _split_language_tag(text: str, form: str) -> tuple[str, str]:
    """Split `text@en`, which is how neosemantics may store a language tag."""
    match = _LANGUAGE_TAGGED.fullmatch(text)
    return (match[1], match[2]) if match else (text, form)
