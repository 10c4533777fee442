"""Reads a live graph under concurrent writes.

Neo4j has no snapshot isolation. The nodes are therefore read before and after their relationships,
and a node that was deleted or replaced in between is dropped together with its data.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from kgdb.db import layout
from kgdb.db.catalog import GRAPHS
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.db.stores import attributes
from kgdb.db.stores.live import edges, nodes, source_query
from kgdb.db.stores.live.nodes import LiveNode, Locator
from kgdb.db.stores.live.selection import (
    LiveGraphSelection,
    NodeKey,
    parse_keys,
    parse_names,
    validate_name,
)
from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.splitting import attach_recency
from kgdb.utils import progress

# The property names that supply a display name, in order of preference.
DISPLAY_NAME_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        "name",
        "title",
        "(display|full)_?name",
        r"(.*__)?label",
        ".*(name|title)",
        "id",
    )
]


def read_live_graph(
    db: Database, name: str | None, selection: LiveGraphSelection, properties: Sequence[str]
) -> Graph:
    """Read the selected subgraph of a live graph.

    Args:
        db: The database.
        name: The name of the result. Defaults to the database name.
        selection: The subgraph to read.
        properties: The node properties to read as attributes.

    Returns:
        The graph, with a `locator` that maps its entities back to nodes.

    Raises:
        InputError: `name` is an imported graph, or `selection` is invalid or matches no triple.
    """
    name = name or db.database
    if name in GRAPHS.read_records(db):
        raise InputError(
            f"{name!r} is a graph that kgdb loaded into the {db}, and the options choose among "
            "your own nodes. Leave them out to read it, or give yours another name with --graph."
        )
    [vocabulary] = db.read(render_query("live-vocabulary"))
    locator, recency_parser = (
        _create_locator(db, selection, vocabulary),
        edges.RecencyParser(selection.split_by),
    )
    if selection.query:
        nodes_by_id, edge_frame = source_query.read_query_edges(
            db, selection.query, vocabulary["types"], locator, recency_parser
        )
    else:
        nodes_by_id, edge_frame = _scan_graph(db, selection, vocabulary, locator, recency_parser)
    reserved_types = list(filter(layout.is_reserved_type, edge_frame["relation"].unique()))
    edge_frame = _filter_edges(
        edge_frame.filter(~pl.col("relation").is_in(reserved_types)), nodes_by_id
    )
    nodes_by_id = {
        internal_id: nodes_by_id[internal_id] for internal_id in _get_endpoint_ids(edge_frame)
    }
    property_rows = _read_properties(db, nodes_by_id, properties) if properties else []

    locator = _restrict_locator(locator, nodes_by_id.values())
    with progress.task("Checking nodes"):
        unchanged_ids = nodes.filter_unchanged_nodes(
            db.read, locator, {node.id: internal_id for internal_id, node in nodes_by_id.items()}
        )
    if dropped_count := len(nodes_by_id) - len(unchanged_ids):
        progress.note(
            f"Left out {dropped_count:,} nodes that were deleted or changed while being read."
        )
    edge_frame = _filter_edges(edge_frame, unchanged_ids.values())
    if edge_frame.is_empty():
        raise _create_empty_graph_error(db, selection)
    graph = _build_graph(
        name,
        edge_frame,
        {internal_id: nodes_by_id[internal_id] for internal_id in _get_endpoint_ids(edge_frame)},
        recency_parser,
    )
    if properties:
        graph = graph.with_attributes(attributes.build_property_frame(property_rows, properties))
    return replace(graph, origin=f"{db.uri} ({db.database})", locator=locator.to_json())


def create_resource_locator(db: Database) -> Locator:
    """Return the locator for RDF written by neosemantics or rdflib-neo4j, whose ids are IRIs."""
    locator = _create_locator(db, LiveGraphSelection(), db.read(render_query("live-vocabulary"))[0])
    return replace(locator, keys=[NodeKey("Resource", ["uri"], is_bare=True)])


def _create_locator(db: Database, selection: LiveGraphSelection, vocabulary: Row) -> Locator:
    """Build the `Locator` of `selection`: node keys, display name properties and filters."""
    properties = sorted(name for name in vocabulary["properties"] if not name.startswith("kgdb_"))
    constraints = sorted(db.read(render_query("live-keys")), key=lambda row: tuple(row.values()))
    constraint_keys = [NodeKey(row["label"], row["properties"]) for row in constraints]
    names = parse_names(selection.display_name, properties, "property") or [
        name for pattern in DISPLAY_NAME_PATTERNS for name in properties if pattern.fullmatch(name)
    ]
    return Locator(
        source=str(db),
        database_id=vocabulary["database_id"],
        keys=parse_keys(selection.keys, vocabulary["labels"], properties) + constraint_keys,
        name_properties=list(dict.fromkeys(names)),
        chosen={
            "labels": parse_names(selection.labels, vocabulary["labels"], "label"),
            "relationships": parse_names(
                selection.relationships, vocabulary["types"], "relationship type"
            ),
            "display_name": names if selection.display_name else [],
            "query": bool(selection.query),
        },
    )


def _scan_graph(
    db: Database,
    selection: LiveGraphSelection,
    vocabulary: Row,
    locator: Locator,
    recency_parser: edges.RecencyParser,
) -> tuple[dict[int, LiveNode], pl.DataFrame]:
    """Read the selected nodes, by internal id, and their outgoing edges in `EDGE_SCHEMA`."""
    labels = parse_names(selection.labels, vocabulary["labels"], "label")
    types = parse_names(selection.relationships, vocabulary["types"], "relationship type")
    if recency_parser.split_by:
        validate_name(recency_parser.split_by, vocabulary["properties"], "property")
    with progress.task("Reading nodes"):
        nodes_by_id = nodes.identify_nodes(
            db.read, locator, nodes.read_internal_ids(db, labels), types
        )
    return nodes_by_id, edges.read_outgoing_edges(db, nodes_by_id, types, recency_parser)


def _filter_edges(edge_frame: pl.DataFrame, internal_ids: Collection[int]) -> pl.DataFrame:
    """Keep the edges whose head and tail are both in `internal_ids`."""
    allowed_ids = pl.Series(list(internal_ids), dtype=pl.Int64).implode()
    return edge_frame.filter(pl.col("head").is_in(allowed_ids), pl.col("tail").is_in(allowed_ids))


def _get_endpoint_ids(edge_frame: pl.DataFrame) -> list[int]:
    """Return the sorted, distinct internal ids of the edges' heads and tails."""
    return pl.concat([edge_frame["head"], edge_frame["tail"]]).unique().sort().to_list()


def _read_properties(
    db: Database, nodes_by_id: dict[int, LiveNode], names: Sequence[str]
) -> list[Row]:
    """Read the properties `names` of the nodes, as rows with the entity id under "id"."""
    return [
        row | {"id": nodes_by_id[row["number"]].id}
        for page in nodes.split_node_pages(list(nodes_by_id))
        for row in db.read(render_query("live-properties"), numbers=page, names=list(names))
    ]


def _restrict_locator(locator: Locator, used_nodes: Collection[LiveNode]) -> Locator:
    """Keep only the fingerprints and keys of `used_nodes`: publishing scans each key's label."""
    return replace(
        locator,
        keys=[key for key in locator.keys if any(node.key is key for node in used_nodes)],
        marks={node.id: node.fingerprints[0] for node in used_nodes if node.key is None},
    )


def _build_graph(
    name: str,
    edge_frame: pl.DataFrame,
    nodes_by_id: dict[int, LiveNode],
    recency_parser: edges.RecencyParser,
) -> Graph:
    """Build a `Graph` from edges between internal ids, with node names, labels and recency."""
    ids = [node.id for node in nodes_by_id.values()]
    triples = edge_frame.with_columns(pl.col("head", "tail").replace_strict(list(nodes_by_id), ids))
    labels = {node.id: node.name for node in nodes_by_id.values() if node.name}
    types = [(node.id, label) for node in nodes_by_id.values() for label in node.labels]
    graph = Graph.from_frame(triples, name=name, entity_labels=labels).with_types(
        pl.DataFrame(types, dict.fromkeys(["entity", "type"], pl.String), orient="row")
    )
    if not recency_parser.split_by:
        return graph
    if triples["recency"].is_nan().all():
        raise InputError(
            f"None of the facts has a value for {recency_parser.split_by!r}. Give --split-by a "
            "relationship property. For a node property, return it as a column of a --query."
        )
    return attach_recency(graph, triples)


def _create_empty_graph_error(db: Database, selection: LiveGraphSelection) -> InputError:
    """Create the error for a `selection` that matches no relationship."""
    if selection.query:
        return InputError(f"The query finds no facts between your own nodes in the {db}. Check it.")
    if selection.labels or selection.relationships:
        return InputError(
            f"The {db} has no relationship that the options choose. Both of its ends must have "
            "one of --labels, and it must be one of --relationships."
        )
    return InputError(
        f"The {db} has no graph of yours: none of your nodes has a relationship. Check "
        "NEO4J_DATABASE, or add a graph with `kgdb load SOURCE`."
    )
