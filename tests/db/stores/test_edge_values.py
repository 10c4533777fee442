"""Times and weights in Neo4j, by every loading route."""

from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial
from itertools import count

import polars as pl
import pyoxigraph as ox
import pytest
from hypothesis import HealthCheck, given, settings
from polars.testing import assert_frame_equal

import kgdb
from kgdb import db
from kgdb.db.stores import offline_import
from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.operations import get_named_triples
from kgdb.pipeline.loading import join_graphs
from kgdb.utils import progress
from tests.db.helpers import is_interrupted, query_scalar
from tests.edge_value_graphs import list_occurrences, make_valued_graph, valued_graphs
from tests.toy_data import make_town_triples

FAST_SETTINGS = {"epochs": 1, "dim": 8, "calibrate": False, "n": 5, "vectors": False}
DAYS = [date(2024, 1, day) for day in (1, 2, 3)]


def read_occurrences(database):
    return list_occurrences(db.read(database, with_statistics=False))


def read_properties(database):
    """Return the properties of each triple's relationship as text, by head and tail."""
    rows = database.read(
        "MATCH (h)-[r:!PREDICTED]->(t) RETURN h.id + t.id AS pair, "
        "[key IN keys(r) | [key, valueType(r[key]), [x IN [] + r[key] | toString(x)]]] AS items"
    )
    return {row["pair"]: sorted(row["items"]) for row in rows}


def test_load_writes_updates_and_removes_values(local_database, tmp_path):
    database = local_database
    rows = [("a", "b", DAYS[0], 1.0), ("a", "b", DAYS[1], 2.5), ("b", "c", DAYS[0], 4.0)]
    db.load(database, make_valued_graph(*rows, ("c", "d", None, None)))
    is_stored = (
        "MATCH ({id: 'a'})-[r]->() RETURN r.weight = 3.5 AND r.time = date('2024-01-01') "
        "AND r.kgdb_times = [r.time, date('2024-01-02')] AND r.kgdb_weights = [1.0, 2.5]"
    )
    assert query_scalar(database, is_stored) is True
    assert read_occurrences(database) == [*rows, ("c", "d", None, None)]

    kgdb.export(tmp_path / "g.ttl", uri=database.uri)
    literals = [quad.object for quad in ox.parse(path=tmp_path / "g.ttl")]
    assert literals.count(ox.Literal(2.5)) == 1
    assert get_named_triples(kgdb.load(tmp_path / "g.ttl")).height == 3

    # The user's values are neither overwritten nor deleted, and are not read as the source's.
    database.write("MATCH ({id: 'b'})-[r]->() SET r.weight = 99")
    database.write("MATCH ({id: 'c'})-[r]->() SET r.time = '5 min'")
    new_rows = [("a", "b", DAYS[1], 7.0), ("b", "c", DAYS[0], 5.0), ("c", "d", DAYS[2], None)]
    report = db.load(database, make_valued_graph(*new_rows))
    assert (report.written, report.updated) == (0, 3)
    assert read_occurrences(database) == [rows[0], *new_rows]
    with pytest.raises(InputError, match="are dates, and the new ones are numbers"):
        db.load(database, make_valued_graph(("a", "b", 1, None)))
    without_values = make_valued_graph(("a", "b", None, None))
    db.load(database, without_values)
    assert read_occurrences(database) == [rows[0], *new_rows]

    removal = db.open_managed_store(database, "g").count_removal(without_values)
    assert (removal.edge_value_count, removal.stored_edge_value_count) == (4, 4)
    assert db.load(database, without_values, replace=True).kept == 2 + 2
    assert [key for key, *_ in read_properties(database)["ab"]] == ["kgdb"]
    kept = database.read("MATCH (h)-[r]->() WHERE h.id > 'a' RETURN r.weight, r.time ORDER BY h.id")
    assert (kept[0]["r.weight"], kept[1]["r.time"]) == (99, "5 min")


def test_complete_update_and_publish_keep_values(local_database, tmp_path):
    database, directory = local_database, tmp_path / "model"
    frame = pl.DataFrame(make_town_triples(36), ["head", "relation", "tail"], orient="row")
    frame = frame.with_columns(time=pl.lit(1, pl.Int64), weight=1.0)
    build_graph = partial(Graph.from_frame, name="towns", origin="towns.csv")
    complete = partial(kgdb.complete, model="distmult", out=directory, **FAST_SETTINGS)

    def update_and_publish(graph, **options):
        assert kgdb.update(directory, graph, **options).changed
        assert not kgdb.update(directory, graph, **options).changed
        kgdb.open(directory).publish(database.uri, n=5, vectors=False)

    def assert_stored(*frames):
        stored = db.read(database, with_statistics=False).to_frame()
        assert_frame_equal(stored, pl.concat(frames), check_row_order=False)

    complete(build_graph(frame))
    assert_stored(frame)

    # A newer load changes a weight, which publishing the model's older one must not revert.
    db.load(database, build_graph(frame[1].with_columns(weight=8.0)))
    frame[0, "weight"], frame[2, "time"] = 5.0, 0
    update_and_publish(build_graph(frame), sync=True)
    frame[1, "weight"] = 8.0
    assert_stored(frame)

    added = pl.concat([frame[3], frame[3].with_columns(tail=pl.lit("new"))]).with_columns(
        pl.col("time") + 1
    )
    update_and_publish(build_graph(added, origin="today.csv"))
    assert_stored(frame, added)
    for _ in range(2):
        effects = complete(build_graph(frame)).effects
        assert (
            "keep 1 repeated occurrences of triples that an update added from today.csv" in effects
        )
        assert_stored(frame, added)
    with pytest.raises(InputError, match="times and weights"):
        complete(build_graph(frame.drop("time", "weight")))

    db.unload(database, "towns")
    kgdb.open(directory).publish(database.uri, n=5, vectors=False)
    assert_stored(frame, added)


@pytest.mark.thorough
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(valued_graphs(), valued_graphs())
def test_stored_values_equal_source_or_union(database, first, second):
    db.load(database, first, replace=True)
    assert_frame_equal(db.read(database, with_statistics=False).to_frame(), first.to_frame())
    try:
        expected = join_graphs(first, second)
    except InputError:
        with pytest.raises(InputError, match="The times of the stored graph"):
            db.load(database, second)
        expected = first
    else:
        db.load(database, second)
    assert_frame_equal(db.read(database, with_statistics=False).to_frame(), expected.to_frame())
    types = "MATCH ()-[r]->() WHERE r.time IS NOT NULL RETURN count(DISTINCT valueType(r.time))"
    assert query_scalar(database, types) <= 1


@pytest.mark.thorough
def test_interrupted_change_of_time_type_is_completed(local_database, monkeypatch):
    monkeypatch.setattr("kgdb.db.batches.ROWS_PER_BATCH", 1)
    old = make_valued_graph(("a", "b", 1, None), ("a", "c", 2, None))
    new = make_valued_graph(("a", "b", DAYS[0], None), ("a", "c", DAYS[1], None))
    load = partial(db.load, local_database, replace=True)
    load(old)
    for write_count in count():
        if not is_interrupted(local_database, write_count, partial(load, new)):
            break
        for graph in (old, new) if write_count % 2 else (new,):
            load(graph)
            assert read_occurrences(local_database) == list_occurrences(graph)
        load(old)


@pytest.mark.thorough
def test_accepted_link_gets_values_and_user_relationship_does_not(local_database):
    db.load(local_database, make_valued_graph(("a", "b", None, 1.0), ("c", "c", None, 1.0)))
    create = "MATCH (h:Entity {id: $h}), (t:Entity {id: 'c'}) CREATE (h)-[r:r]->(t) SET r = $values"
    local_database.write(create, h="a", values={"kgdb_reviewed": 1})
    local_database.write(create, h="b", values={})
    with progress.use_listener((events := []).append):
        db.load(local_database, make_valued_graph(("a", "c", None, 2.0), ("b", "c", None, 3.0)))
    assert [row[3] for row in read_occurrences(local_database)] == [1.0, 2.0, None, 1.0]
    assert any("1 triples" in getattr(event, "text", "") for event in events)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "times",
    [DAYS[:2], [datetime(1, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, 1, 1, 1, 1, UTC)], [-1, 2**62]],
)
def test_offline_import_matches_bolt(local_database, monkeypatch, times):
    rows = [("a", "b", times[0], None), ("a", "b", times[1], 0.1), ("a", "b", None, 1e-300)]
    graph = make_valued_graph(*rows, ("b", "a", times[1], -2.0), ("b", "b", None, None))
    db.load(local_database, graph)
    expected = read_properties(local_database)
    db.unload(local_database, "g")
    monkeypatch.setattr(offline_import, "MIN_TRIPLES", 1)
    with progress.use_listener((events := []).append):
        db.load(local_database, graph)
    assert "Running the offline importer" in str(events)
    assert "Loading without" not in str(events)
    assert read_properties(local_database) == expected
    assert read_occurrences(local_database) == list_occurrences(graph)
    assert db.load(local_database, replace(graph, origin="other")).updated == 0
