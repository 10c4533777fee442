"""Adds and removes single triples of an imported graph.

The graph is readable after every step, and a rerun completes an interrupted run.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from kgdb.db import limits
from kgdb.db.catalog import GRAPHS
from kgdb.db.connection import Database
from kgdb.db.stores import attributes, readers
from kgdb.db.stores.imported import edge_values, loading
from kgdb.db.stores.imported.unused_names import remove_unused_names
from kgdb.db.stores.managed import GraphDelta
from kgdb.db.stores.readers import TRIPLE_KEY
from kgdb.graph import Graph
from kgdb.graph.core import isin_triples


def apply_delta(db: Database, graph: Graph, delta: GraphDelta) -> None:
    """Add and remove triples, and update their times and weights. The caller holds the write lock.

    Args:
        db: The database.
        graph: Contains the added triples, and describes their entities, relations and values.
        delta: The changes. Only triples that kgdb wrote are removed.
    """
    added, removed = delta.added, delta.removed
    name, record = graph.name, GRAPHS.read_record(db, graph.name)
    limits.check_graph(db, graph)
    values = edge_values.EdgeValueUpdate.from_delta(db, graph, record, delta)
    existing = readers.read_triples_by_head(db, name, sorted({*added["head"], *removed["head"]}))
    rows = np.flatnonzero(isin_triples(graph.triples, graph.encode_triples(added).to_numpy()))
    missing = loading.build_typed_triples(graph, rows).join(existing, TRIPLE_KEY, "anti")
    # An entity that has triples is described already, possibly by a newer source.
    entity_ids = _collect_entity_ids(missing)
    entity_ids -= readers.find_connected_entities(db, name, sorted(entity_ids))
    new = _select_metadata(graph, entity_ids, set(added["relation"]))
    new = replace(
        new, relations=sorted(set(new.relations) - readers.read_relations(db, name).keys())
    )

    GRAPHS.update_record(db, name, fingerprint=None, revision=record.get("revision", 0) + 1)
    loading.write_relations(db, new, replace=False)
    loading.write_entities(db, new, readers.read_entities(db, name), replace=False)
    if loading.sync_attributes(db, attributes.pack_types(new), record, replace=False):
        GRAPHS.update_record(db, name, has_attributes=True)
    loading.write_triples(db, graph, missing, values, obsolete=missing.clear())
    values.finish(db)
    if len(removed):
        _remove_triples(db, graph, removed, existing)
    GRAPHS.update_record(
        db, name, **loading.count_graph_elements(db, name), revision=record.get("revision", 0) + 2
    )


def to_typed_triples(triples: pl.DataFrame) -> pl.DataFrame:
    """Replace the column relation by type, the relationship type."""
    return edge_values.to_typed_values(triples).rename({"relation": "type"})


def _collect_entity_ids(triples: pl.DataFrame) -> set[str]:
    """Return the distinct heads and tails of `triples`."""
    return set(pl.concat([triples["head"], triples["tail"]]).unique())


def _select_metadata(graph: Graph, entities: Collection[str], relations: Collection[str]) -> Graph:
    """Return a graph without triples that has the labels, types and attributes of these ids."""
    subgraph = Graph(
        name=graph.name,
        entities=sorted(entities),
        relations=sorted(relations),
        triples=graph.triples[:0],
        entity_labels=graph.entity_labels,
        relation_labels=graph.relation_labels,
    )
    return subgraph.with_types(graph.get_named_types()).with_attributes(graph.literals())


def _remove_triples(
    db: Database, graph: Graph, triples: pl.DataFrame, existing: pl.DataFrame
) -> None:
    """Remove the `triples` that kgdb wrote, and the entities and relations that become unused."""
    managed = existing.filter("is_ours").join(to_typed_triples(triples), TRIPLE_KEY, "semi")
    loading.remove_triples(db, graph.name, managed)
    entities = _collect_entity_ids(triples).difference(graph.entities)
    relations = set(triples["relation"]).difference(graph.relations)
    remove_unused_names(db, graph.name, entities, relations)
