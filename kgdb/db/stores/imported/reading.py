"""Reads an imported graph and its statistics from a database."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl

from kgdb.db.catalog import require_ready_graph
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import get_named_query
from kgdb.db.stores import attributes, readers
from kgdb.db.stores.imported import edge_values
from kgdb.errors import DatabaseError
from kgdb.graph import SPLITS, Graph, Statistics
from kgdb.graph.statistics import RELATION_STATISTICS_SCHEMA

MAX_READ_ATTEMPTS = 3
# Above this triple count, statistics are computed in memory: the database would take minutes.
MAX_QUERIED_TRIPLES = 1_000_000


def read_graph(
    db: Database, name: str, *, with_statistics: bool, properties: Sequence[str]
) -> Graph:
    """Read the graph `name` without predicted links, and retry if it changes during the read.

    The keyword arguments are those of `GraphStore.read_graph`.

    Raises:
        DatabaseError: If the graph changes during each of `MAX_READ_ATTEMPTS` reads.
    """
    for _ in range(MAX_READ_ATTEMPTS):
        record = require_ready_graph(db, name)
        graph = _try_read_graph(db, record)
        if graph is None:
            continue
        if record.get("has_attributes"):
            graph = attributes.unpack_types(graph, attributes.read_attributes(db, name))
        if properties:
            graph = graph.with_attributes(attributes.read_properties(db, name, properties))
        if with_statistics and len(graph.triples) <= MAX_QUERIED_TRIPLES:
            statistics = query_statistics(db, name)
            sizes = (len(graph.entities), len(graph.triples))
            if (statistics.entities, statistics.triples) != sizes:
                continue
            graph = replace(graph, database_statistics=statistics)
        if require_ready_graph(db, name) == record:
            return graph
    raise DatabaseError(
        f"The graph {name!r} in the {db} changed each of the {MAX_READ_ATTEMPTS} times that it "
        "was read. Try again when nothing writes to it."
    )


def query_statistics(db: Database, name: str) -> Statistics:
    """Compute `Graph.statistics` in the database, with the queries in `cypher/`."""
    require_ready_graph(db, name)
    with ThreadPoolExecutor() as pool:
        [totals], by_relation = pool.map(
            lambda query: db.read(get_named_query(query).text, graph=name),
            ["statistics", "relation-statistics"],
        )
    has_splits = totals["train"] < totals["triples"]
    return Statistics(
        entities=totals["entities"],
        relations=totals["relations"],
        triples=totals["triples"],
        atpe=totals["atpe"],
        splits={split: totals[split] for split in SPLITS if has_splits and totals[split]},
        by_relation=pl.DataFrame(by_relation, schema=RELATION_STATISTICS_SCHEMA).sort("relation"),
    )


def _try_read_graph(db: Database, record: Row) -> Graph | None:
    """Read the graph of `record` once, or return None if it changed during the read.

    Neo4j has no snapshot isolation.
    """
    name, origins = record["name"], record["origins"]
    nodes = readers.read_entities(db, name)
    relationships = readers.read_relationships(db, name, nodes, with_marks=False)
    if len(relationships) != nodes["degree"].sum() or not readers.verify_node_ids(db, name, nodes):
        return None
    relations = readers.read_relations(db, name).values()
    relation_by_type = {relation["type"]: relation["id"] for relation in relations}
    negatives = readers.build_negative_frame(relations)
    entity_ids = nodes["id"].implode()
    triples = readers.select_triples(relationships, nodes)
    if record.get("has_edge_values"):
        values = edge_values.read_edge_values(db, name, nodes["id"]).rename({"relation": "type"})
        triples = _attach_values(triples, values)
    return Graph.from_frame(
        triples.with_columns(relation=pl.col("type").replace(relation_by_type)),
        name=name,
        origin=origins[0] if len(origins) == 1 else "",
        entities=nodes["id"],
        relations=list(relation_by_type.values()),
        negatives=negatives.filter(
            pl.col("head").is_in(entity_ids), pl.col("tail").is_in(entity_ids)
        ),
        entity_labels=dict(nodes.select("id", "name").drop_nulls().iter_rows()),
        relation_labels={row["id"]: row["name"] for row in relations if row["name"] is not None},
    )


def _attach_values(triples: pl.DataFrame, values: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each occurrence of `triples`, once even if it has several relationships."""
    key = readers.TRIPLE_KEY
    is_first = pl.struct(key).is_first_distinct()
    valued = triples.filter(is_first).join(values, key, "left", maintain_order="left")
    return pl.concat([valued, triples.filter(~is_first)], how="diagonal")
