"""The offline importer. Each import restarts the server, so few tests run one."""

import os
import subprocess
import sys
from dataclasses import replace

import polars as pl
import pyoxigraph as ox
import pytest
from hypothesis import Phase, find, settings
from hypothesis import strategies as st

from kgdb import db
from kgdb.db.stores import import_files, offline_import
from kgdb.db.stores.rdf import spill_buffer
from kgdb.errors import DatabaseError
from kgdb.pipeline.rdf import import_rdf
from kgdb.utils import progress
from tests.db.helpers import (
    assert_same_graph,
    make_graph_from_rows,
    make_random_graph,
    query_scalar,
)
from tests.formats.rdf import helpers
from tests.formats.rdf.helpers import PEOPLE, write_turtle

EDGE_CASE_TURTLE = r"""
ex:n ex:big 9223372036854775807, -9223372036854775808 ; ex:tiny 4.9e-324, -0.0e0, 0.1e0 ;
    ex:text " a, \"b\" \\ ;\t😀 ", "\"", " " ; ex:flag true ; ex:at "23:59:01.5"^^xsd:time .
ex:m ex:big "text" ; ex:text "\\\"" ; ex:flag true, false ; ex:on "0001-01-01"^^xsd:date ;
    ex:at "2020-01-01T00:00:00Z"^^xsd:dateTime, "2020-01-01T00:00:00.000001-05:30"^^xsd:dateTime .
ex:k ex:at "2020-01-01T10:00:00"^^xsd:dateTime ; ex:name " \"K\" " .
ex:lines ex:name "two\nlines"@en . ex:void ex:text "" . ex:key <http://example.org/a(b),c> 1 .
"""


@pytest.fixture
def get_notes(monkeypatch):
    monkeypatch.setattr(offline_import, "MIN_TRIPLES", 1)
    events = []
    with progress.use_listener(events.append):
        yield lambda: " ".join(event.text for event in events if isinstance(event, progress.Note))


def dump_typed_properties(database):
    """Dump the database with the type of each value, and without element ids."""
    typed_properties = (
        "[key IN keys(x) WHERE key <> 'revision' | "
        "[key, valueType(x[key]), [v IN [] + x[key] | toString(v)]]]"
    )
    queries = [
        f"MATCH (x) RETURN labels(x) + {typed_properties} AS row",
        f"MATCH (a)-[x]->(b) RETURN [[a.id, type(x), b.id]] + {typed_properties} AS row",
        "SHOW INDEXES YIELD name, type, properties RETURN [name, type, properties] AS row",
    ]
    return sorted(
        sorted(map(repr, row["row"])) for query in queries for row in database.read(query)
    )


@pytest.mark.thorough
@pytest.mark.restarts_server
def test_offline_rdf_import_matches_bolt(local_database, get_notes, tmp_path, monkeypatch):
    monkeypatch.setattr(spill_buffer, "PARTITION_ROWS", 120)
    monkeypatch.setattr(import_files, "MAX_TABLES", 4)
    generated_quads = find(
        st.lists(helpers.quads, min_size=90, max_size=100, unique=True),
        lambda _: True,
        settings=settings(phases=[Phase.generate]),
    )
    ox.serialize(generated_quads, tmp_path / "drawn.nq")
    write_turtle(tmp_path, PEOPLE + EDGE_CASE_TURTLE)
    with db.connect():
        bolt_report = import_rdf(local_database, tmp_path, graph="g")
    assert "another program is connected" in get_notes()
    expected, initial_status = dump_typed_properties(local_database), db.LocalServer().get_status()
    db.unload(local_database, "g")

    assert import_rdf(local_database, tmp_path, graph="g") == bolt_report
    assert db.LocalServer().get_status()["pid"] != initial_status["pid"], get_notes()
    assert dump_typed_properties(local_database) == expected
    assert import_rdf(local_database, tmp_path, graph="g", replace=True).written == 0
    assert dump_typed_properties(local_database) == expected


@pytest.mark.restarts_server
@pytest.mark.thorough
def test_offline_triple_import_matches_bolt(local_database, get_notes):
    graph = make_random_graph()
    graph = replace(graph, entity_labels={"e1": ' "One", ', "e2": "two\nlines", "e3": ""})
    graph = graph.with_types(pl.DataFrame({"entity": ["e1"], "type": ["Thing"]}))
    with db.connect():
        bolt_report = db.load(local_database, graph)
    expected, initial_status = dump_typed_properties(local_database), db.LocalServer().get_status()
    db.unload(local_database, "g")
    assert db.load(local_database, graph) == bolt_report
    assert db.LocalServer().get_status()["pid"] != initial_status["pid"], get_notes()
    assert dump_typed_properties(local_database) == expected


@pytest.mark.thorough
@pytest.mark.restarts_server
def test_server_recovers_from_kill_during_store_swap(local_database):
    code = f"""if True:
        import os, pathlib
        from kgdb import db
        import {offline_import.__name__} as offline
        from {make_random_graph.__module__} import make_random_graph
        offline.MIN_TRIPLES, rename = 1, pathlib.Path.rename
        def exit_or_rename(path, target):
            return os._exit(9) if path.parent.name == "transactions" else rename(path, target)
        pathlib.Path.rename = exit_or_rename
        db.load(db.connect(), make_random_graph())"""
    local_database.close()
    python_path = os.pathsep.join(sys.path)
    killed = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": python_path}
    )
    assert killed.returncode == 9
    assert not db.LocalServer().get_status()["running"]
    with db.connect() as database:
        with pytest.raises(DatabaseError, match="incomplete"):
            db.read(database)
        assert db.load(database, make_random_graph()).written == 0
        assert_same_graph(db.read(database), make_random_graph())


def test_offline_import_keeps_concurrent_write(local_database, get_notes, monkeypatch):
    def write_concurrently(*_):
        with db.connect() as other:
            other.write("CREATE (:Mine)")

    monkeypatch.setattr(offline_import, "_run_importer", write_concurrently)
    initial_log_state = db.LocalServer().get_transaction_log_state()
    assert db.load(local_database, make_graph_from_rows("a r b")).written == 1
    assert "no longer empty" in get_notes()
    assert query_scalar(local_database, "MATCH (n:Mine) RETURN count(n)") == 1
    assert db.LocalServer().get_transaction_log_state() != initial_log_state


def test_offline_import_keeps_existing_constraint(local_database, get_notes):
    local_database.write("CREATE CONSTRAINT mine FOR (n:Mine) REQUIRE n.id IS UNIQUE")
    db.load(local_database, make_graph_from_rows("a r b"))
    assert query_scalar(local_database, "SHOW CONSTRAINTS YIELD name WHERE name = 'mine'") == "mine"


def test_offline_import_falls_back_to_bolt(local_database, get_notes, monkeypatch):
    graph = replace(make_graph_from_rows("a r b"), entities=["a\n", "b"])
    assert db.load(local_database, graph).written == 1
    assert "control character" in get_notes()
    db.unload(local_database, "g")
    monkeypatch.setattr(import_files, "IMPORTER_OPTIONS", ["--help"])
    assert db.load(local_database, make_graph_from_rows("a r b")).written == 1
    assert "did not store all" in get_notes()
