"""Removes the entities and relations of an imported graph that have no triple left."""

from collections.abc import Collection

import polars as pl

from kgdb.db import layout
from kgdb.db.connection import Database
from kgdb.db.cypher import render_query
from kgdb.db.stores import readers
from kgdb.db.stores.entity_removal import remove_entities


def remove_unused_names(
    db: Database, name: str, entities: Collection[str], relations: Collection[str]
) -> None:
    """Remove those `entities` and `relations` that are unused. The caller holds the write lock."""
    if entities:
        remove_entities(db, name, pl.DataFrame({"id": sorted(entities)}), {})
    if types := set(map(layout.to_relationship_type, relations)):
        [used] = db.read(render_query("types-with-facts"), graph=name, types=sorted(types))
        types -= set(used["types"])
        rows = readers.read_relations(db, name)
        kept_ids = [id for id, row in rows.items() if row["type"] not in types]
        db.write(render_query("remove-relations"), graph=name, keep=kept_ids)
