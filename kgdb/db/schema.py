"""The constraints and indexes that exist while a database stores an imported graph."""

from kgdb.db import layout, rdf_layout
from kgdb.db.catalog import read_index_names
from kgdb.db.connection import Database
from kgdb.db.cypher import render_query

# Below this count, a scan of the relation nodes is about as fast as an index lookup.
MIN_INDEXED_RELATIONS = 1000


def create_schema(db: Database) -> None:
    """Create the key constraints and the entity lookup index, if they are missing."""
    existing_indexes = read_index_names(db)
    create_key_constraints(db, existing_indexes)
    if layout.ENTITY_LOOKUP_INDEX not in existing_indexes:
        db.write(render_query("create-entity-lookup", name=layout.ENTITY_LOOKUP_INDEX))


def create_key_constraints(db: Database, existing_indexes: set[str]) -> None:
    """Create the key constraints whose names are not in `existing_indexes`."""
    for name, label in layout.KEY_CONSTRAINT_LABELS.items():
        if name not in existing_indexes:
            db.write(render_query("create-key", name=name, label=label))


def create_relation_index(db: Database, relation_count: int) -> None:
    """Create the relation lookup index if `relation_count` is large enough to need it."""
    if relation_count >= MIN_INDEXED_RELATIONS:
        db.write(render_query("create-relation-lookup", name=layout.RELATION_LOOKUP_INDEX))


def drop_unused_schema(db: Database) -> None:
    """Drop the constraints and lookup indexes if no stored data uses them."""
    if not db.read(render_query("is-in-use"))[0]["used"]:
        for name in layout.KEY_CONSTRAINT_LABELS:
            db.write(render_query("drop-key", name=name))
        for name in (
            layout.ENTITY_LOOKUP_INDEX,
            layout.RELATION_LOOKUP_INDEX,
            rdf_layout.RESOURCE_LOOKUP,
        ):
            db.write(render_query("drop-index", name=name))
