import pytest

import kgdb
from kgdb import db
from kgdb.db import batches
from kgdb.db.stores import attributes
from kgdb.errors import InputError
from tests.db.helpers import (
    dump_database,
    is_interrupted,
    make_graph_from_rows,
    make_publication,
    make_random_graph,
    query_scalar,
)

pytestmark = pytest.mark.shared_schema

ATTRIBUTE_ROWS = [("a", "id", "007"), ("a", "name", "\0`😀"), ("c", "tag", "x"), ("c", "tag", "y")]


def make_attributed_graph(*rows):
    graph = make_graph_from_rows("a r b", "b r c")
    return kgdb.load(graph, attributes=rows) if rows else graph


def read_attributes(database, **options):
    return db.read(database, "g", with_statistics=False, **options).literals().rows()


@pytest.mark.shared_schema(False)
def test_attributes_round_trip_merge_replace_and_unload(database, monkeypatch):
    monkeypatch.setattr(batches, "ROWS_PER_BATCH", 2)
    before = dump_database(database)
    db.load(database, make_attributed_graph(*ATTRIBUTE_ROWS))
    assert read_attributes(database) == ATTRIBUTE_ROWS
    assert not is_interrupted(
        database, 0, lambda: db.load(database, make_attributed_graph(*ATTRIBUTE_ROWS))
    )

    extra_row = ("c", "tag", "z")
    db.load(database, make_attributed_graph(extra_row))
    db.load(database, make_attributed_graph())
    assert read_attributes(database) == [*ATTRIBUTE_ROWS, extra_row]
    db.load(database, make_attributed_graph(extra_row), replace=True)
    assert read_attributes(database) == [extra_row]
    assert db.load(database, make_graph_from_rows("a r b"), replace=True).kept == 0
    assert read_attributes(database) == []

    db.load(database, make_attributed_graph(*ATTRIBUTE_ROWS))
    assert db.unload(database, "g").kept == 0
    assert dump_database(database) == before


def test_unload_keeps_user_properties_and_removes_attributes(local_database):
    db.load(local_database, make_attributed_graph())
    local_database.write("MATCH (e {id: 'c'}) SET e.tag = 'mine'")
    db.load(local_database, make_attributed_graph(*ATTRIBUTE_ROWS))
    assert db.unload(local_database, "g").kept == 1
    db.load(local_database, make_attributed_graph())
    assert read_attributes(local_database) == []
    db.load(local_database, make_attributed_graph(ATTRIBUTE_ROWS[0]))
    assert read_attributes(local_database) == ATTRIBUTE_ROWS[:1]
    assert query_scalar(local_database, "MATCH (e {id: 'c'}) RETURN e.tag") == "mine"


def test_graph_without_attributes_does_not_query_them(local_database, monkeypatch):
    monkeypatch.delattr(attributes, "read_attributes")
    db.load(local_database, make_attributed_graph())
    db.load(local_database, make_graph_from_rows("a r b"), replace=True)
    assert read_attributes(local_database) == []


def test_interrupted_attribute_load_is_resumable(local_database, monkeypatch):
    monkeypatch.setattr(batches, "ROWS_PER_BATCH", 1)
    db.load(local_database, make_attributed_graph())
    assert is_interrupted(
        local_database, 2, lambda: db.load(local_database, make_attributed_graph(*ATTRIBUTE_ROWS))
    )
    assert attributes.read_attributes(local_database, "g").rows() == ATTRIBUTE_ROWS[:2]
    db.load(local_database, make_attributed_graph(*ATTRIBUTE_ROWS))
    assert read_attributes(local_database) == ATTRIBUTE_ROWS


def test_read_includes_only_requested_node_properties(database):
    graph = kgdb.load(make_random_graph(), attributes=[("e1", "kind", "loaded")])
    db.load(database, graph)
    db.publish(database, make_publication(graph))
    database.write(
        "MATCH (e:Entity {id: 'e2'}) "
        "SET e.tags = ['x', 'y'], e.born = date('2020-01-02'), e.size = 1.5, e.friend = 'e1'"
    )
    assert read_attributes(database) == [("e1", "kind", "loaded")]
    assert read_attributes(database, properties=["tags", "born", "size"]) == [
        ("e1", "kind", "loaded"),
        ("e2", "born", "2020-01-02"),
        ("e2", "size", "1.5"),
        ("e2", "tags", "x"),
        ("e2", "tags", "y"),
    ]
    for name in ("colour", "embedding_m", "id", "kgdb_name"):
        with pytest.raises(InputError, match=rf"'{name}'.*have: born, friend, name, size, tags\."):
            read_attributes(database, properties=[name])


def test_load_from_uri_accepts_properties_and_attributes(local_database):
    db.load(local_database, make_graph_from_rows("a r b", entity_labels={"a": "Ann"}))
    graph = kgdb.load(local_database.uri, properties=["name"], attributes=[("b", "age", 3)])
    assert graph.literals().rows() == [("a", "name", "Ann"), ("b", "age", "3")]
