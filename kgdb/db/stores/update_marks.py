"""Records which updates a loaded graph has received, and which of its triples they added.

A triple that an update added is marked with the update's origin. Callers of the functions that
write hold the write lock.
"""

from collections.abc import Sequence
from itertools import batched
from typing import Protocol

import polars as pl

from kgdb.db import batches
from kgdb.db.catalog import GRAPHS
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.db.stores import readers
from kgdb.db.stores.readers import TRIPLE_KEY

UPDATE_TRIPLE_SCHEMA = pl.Schema(dict.fromkeys([*TRIPLE_KEY, "origin"], pl.String()))
# The record lists the heads of marked triples, so that finding a few needs no scan of the graph.
# The list is bounded, because most commands read the record.
MAX_LISTED_HEADS = 1000


class IdentifiedUpdate(Protocol):
    """An incremental update of a model's graph."""

    @property
    def id(self) -> str: ...


def select_pending_updates[U: IdentifiedUpdate](record: Row, updates: Sequence[U]) -> list[U]:
    """Return the `updates` that the graph's `record` does not list. `replace` keeps that list."""
    applied_ids = set(record.get("updates", []))
    return [update for update in updates if update.id not in applied_ids]


def record_applied_updates(db: Database, name: str, updates: Sequence[IdentifiedUpdate]) -> None:
    """List `updates` as applied in the record of the graph `name`."""
    applied_ids = GRAPHS.read_record(db, name).get("updates", [])
    GRAPHS.update_record(
        db, name, updates=sorted({*applied_ids, *(update.id for update in updates)})
    )


def read_update_triples(db: Database, record: Row) -> pl.DataFrame:
    """Read the triples that updates added to the graph of `record`, in `UPDATE_TRIPLE_SCHEMA`."""
    if not record.get("has_update_triples"):
        return UPDATE_TRIPLE_SCHEMA.to_frame()
    name, cypher = record["name"], render_query("read-update-triples")
    head_ids = record.get("update_heads") or readers.iter_entity_ids(db, name)
    pages = map(list, batched(head_ids, batches.ROWS_PER_BATCH))
    rows = [row for ids in pages for row in db.read(cypher, graph=name, ids=ids)]
    return pl.DataFrame(rows, UPDATE_TRIPLE_SCHEMA)


def mark_update_triples(db: Database, name: str, triples: pl.DataFrame) -> None:
    """Mark `triples`, in `UPDATE_TRIPLE_SCHEMA`, with their origin. A null one clears the mark."""
    if triples.is_empty():
        return
    record = GRAPHS.read_record(db, name)
    if new_heads := set(triples.drop_nulls("origin")["head"]):
        heads = new_heads.union(record.get("update_heads", []))
        has_unlisted_heads = record.get("has_update_triples") and "update_heads" not in record
        is_listed = not has_unlisted_heads and len(heads) <= MAX_LISTED_HEADS
        record = GRAPHS.update_record(
            db, name, has_update_triples=True, update_heads=sorted(heads) if is_listed else None
        )
    if record.get("has_update_triples"):
        batches.write_columns(db, render_query("mark-update-triples"), triples, graph=name)


def clear_update_marks(db: Database, name: str, keep: pl.DataFrame | None = None) -> None:
    """Attribute all marked triples to the graph's source, except those in `keep`."""
    marked = read_update_triples(db, GRAPHS.read_record(db, name))
    cleared = marked if keep is None else marked.join(keep, TRIPLE_KEY, "anti")
    mark_update_triples(db, name, cleared.with_columns(origin=pl.lit(None, pl.String)))
    if keep is None or keep.is_empty():
        GRAPHS.update_record(db, name, has_update_triples=None, update_heads=None)
