"""Tests of `open_store` and of the update marks that managed stores share."""

from collections import Counter

import polars as pl
import pytest

import kgdb
from kgdb import db
from kgdb.db.stores import readers, update_marks
from kgdb.db.stores.imported.store import ImportedGraphStore
from kgdb.db.stores.live.store import LiveGraphStore
from kgdb.db.stores.rdf.store import RdfGraphStore

TRIPLES = [("a", "knows", "b"), ("b", "knows", "c"), ("c", "knows", "a")]


def mark_triple(database, triple):
    frame = pl.DataFrame([(*triple, "update.csv")], update_marks.UPDATE_TRIPLE_SCHEMA, orient="row")
    update_marks.mark_update_triples(database, "g", frame)


def read_marked_triples(database):
    record = db.open_store(database, "g").get_record()
    return Counter(update_marks.read_update_triples(database, record).drop("origin").rows())


def test_open_store_chooses_implementation_by_stored_graph(local_database):
    assert isinstance(db.open_store(local_database), LiveGraphStore)
    db.query(local_database, "CREATE (:_GraphConfig), (:Resource {uri: 'urn:a'})")
    assert isinstance(db.open_store(local_database), RdfGraphStore)
    db.load(local_database, kgdb.load(TRIPLES, graph="g"))
    store = db.open_store(local_database)
    assert (type(store), store.name) == (ImportedGraphStore, "g")
    selection = db.LiveGraphSelection(labels="Resource")
    assert isinstance(db.open_store(local_database, selection=selection), LiveGraphStore)


@pytest.mark.parametrize("max_listed_heads", [1, 3])
def test_read_update_triples_scans_only_above_head_limit(
    local_database, monkeypatch, max_listed_heads
):
    monkeypatch.setattr(update_marks, "MAX_LISTED_HEADS", max_listed_heads)
    db.load(local_database, kgdb.load(TRIPLES, graph="g"))
    if max_listed_heads >= len(TRIPLES):
        monkeypatch.setattr(readers, "iter_entity_ids", None)
    for count, triple in enumerate(TRIPLES, 1):
        mark_triple(local_database, triple)
        assert read_marked_triples(local_database) == Counter(TRIPLES[:count])
    update_marks.clear_update_marks(local_database, "g")
    mark_triple(local_database, TRIPLES[2])
    assert read_marked_triples(local_database) == Counter(TRIPLES[2:])
