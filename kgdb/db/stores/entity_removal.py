"""Removes the entity nodes of a loaded graph that hold no user data."""

import polars as pl

from kgdb.db import batches, layout, rdf_layout
from kgdb.db.catalog import MODELS
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query


def remove_entities(db: Database, graph_name: str, nodes: pl.DataFrame, record: Row) -> int:
    """Remove those of `nodes` that hold only what kgdb wrote, with their vectors and links.

    Args:
        db: The database.
        graph_name: The graph's name.
        nodes: A frame with the column id.
        record: The part of the graph's record that says which labels and properties kgdb wrote
            beyond the basic layout: is_rdf, class_labels and literal_keys.

    Returns:
        The number of removed nodes.
    """
    models = [
        model for model in MODELS.read_records(db).values() if model.get("graph") == graph_name
    ]
    slots = [layout.VectorSlot(key) for model in models for key in model.get("slots", [])]
    labels, keys = layout.ENTITY_LABELS, layout.ENTITY_PROPERTIES
    if record.get("is_rdf"):
        labels = [*rdf_layout.RESOURCE_LABELS, *record.get("class_labels", [])]
        keys = [*keys, *rdf_layout.RESOURCE_KEYS, *record.get("literal_keys", [])]
    return batches.write_columns(
        db,
        render_query("remove-entities"),
        nodes.select("id"),
        graph=graph_name,
        labels=labels,
        keys=keys,
        slots=[{"label": slot.label, "key": slot.key} for slot in slots],
        link_keys=layout.LINK_PROPERTIES,
    )["removed"]
