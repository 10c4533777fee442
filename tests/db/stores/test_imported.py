from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from kgdb import db
from kgdb.db import batches, layout
from kgdb.db.cypher import quote_identifier
from kgdb.db.stores import readers
from kgdb.errors import DatabaseError, InputError
from kgdb.graph import Graph
from tests.db.helpers import (
    assert_same_graph,
    dump_database,
    is_interrupted,
    make_graph_from_rows,
    make_publication,
    make_random_graph,
    make_triple_frame,
    query_scalar,
)

pytestmark = pytest.mark.shared_schema

SPECIAL_NAMES = [
    "PREDICTED",
    "KGDB_X",
    "a`b",
    "\\u0060",
    "\\",
    "",
    " ",
    "\0",
    "007",
    "😀",
    "\uffff",
    "$x",
]
SPECIAL_NAMES.append(layout.to_relationship_type("PREDICTED"))
name_strategy = st.sampled_from(SPECIAL_NAMES) | st.text(max_size=6)
few_examples = settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "ROWS_PER_BATCH", 60)
    monkeypatch.setattr(readers, "ENTITIES_PER_PAGE", 7)
    monkeypatch.setattr(readers, "RELATIONSHIPS_PER_PAGE", 20)


def test_load_then_read_round_trips_graph_and_statistics(database, small_batches):
    graph = make_random_graph()
    report = db.load(database, graph)
    assert (report.read, report.written) == (len(graph.triples), len(graph.triples))
    actual = db.read(database, None)
    assert actual.database_statistics is not None
    assert actual.origin == graph.origin
    assert_same_graph(actual, graph)


@pytest.mark.shared_schema(False)
def test_load_writes_format_1_layout(database):
    labels = {"entity_labels": {"a": "Ann"}, "relation_labels": {"likes": "is fond of"}}
    db.load(
        database,
        make_graph_from_rows("a likes b test", "b PREDICTED a train", origin="o", **labels),
    )
    rows = database.read(
        "MATCH (h:Entity:KgdbEntity)-[r]->() RETURN h {.*}, type(r) AS type, r {.*} ORDER BY h.id"
    )
    assert rows == [
        {
            "h": {"graph": "g", "id": "a", "name": "Ann", "kgdb_name": "Ann"},
            "type": "likes",
            "r": {"kgdb": True, "split": "test"},
        },
        {
            "h": {"graph": "g", "id": "b"},
            "type": "FACT_PREDICTED_6650dc762d4d3158",
            "r": {"kgdb": True, "split": "train"},
        },
    ]
    assert db.list_graphs(database) == [db.GraphInfo(name="g", origins=["o"], state="ready")]


@few_examples
@given(
    rows=st.lists(st.tuples(name_strategy, name_strategy, name_strategy), max_size=8),
    label=name_strategy,
)
@example(rows=[(name, name, "x") for name in SPECIAL_NAMES], label="")
def test_load_accepts_arbitrary_names(database, small_batches, rows, label):
    labels = {name: label for row in rows for name in row}
    graph = Graph.from_frame(
        make_triple_frame(rows), name="`\\", entity_labels=labels, relation_labels=labels
    )
    db.load(database, graph, replace=True)
    assert_same_graph(db.read(database, graph.name), graph)
    assert query_scalar(database, "RETURN COUNT { ()-[:PREDICTED]->() }") == 0


@few_examples
@given(name=name_strategy.filter(bool))
@example(name="\\u0060 \\\\u0060 \\u005C `` \\u")
def test_quote_escapes_arbitrary_text(database, name):
    assert database.read(f"RETURN 1 AS {quote_identifier(name)}") == [{name: 1}]


@pytest.mark.shared_schema(False)
def test_load_rejects_unindexable_name_before_writing(database):
    before = dump_database(database)
    with pytest.raises(InputError, match=r"has 8,000 bytes.*Shorten"):
        db.load(database, make_graph_from_rows(f"a r {'é' * 4000}"))
    assert dump_database(database) == before
    longest = "x" * (layout.MAX_KEY_BYTES - 1)
    assert db.load(database, make_graph_from_rows(f"a {longest} {longest}")).written == 1


def test_repeated_load_writes_nothing(database):
    graph = make_random_graph()
    db.load(database, graph)
    assert not is_interrupted(database, 0, lambda: db.load(database, graph))
    assert not is_interrupted(database, 0, lambda: db.load(database, graph, replace=True))
    assert db.load(database, graph).already_there == len(graph.triples)


def test_repeated_load_restores_deleted_data(database):
    graph = make_random_graph()
    db.load(database, graph)
    # The number of relationships stays the same.
    database.write("MATCH (h)-[r:single]->(t) DELETE r CREATE (h)-[:mine]->(:Mine)")
    assert db.load(database, graph).written == 1
    database.write("MATCH (e:Entity {id: 'alone'}) DELETE e")
    db.load(database, graph)
    assert_same_graph(db.read(database, "g"), graph)


def test_graphs_are_isolated(database):
    first, second = make_random_graph(0, "first"), make_random_graph(1, "second")
    db.load(database, first)
    db.load(database, second)
    database.write(
        "MATCH (a {graph: 'first', id: 'e1'}), (b {graph: 'second', id: 'e1'}) "
        "CREATE (a)-[:same]->(b)"
    )
    assert_same_graph(db.read(database, "first"), first)
    with pytest.raises(InputError, match=r"several graphs. Name one of: 'first', 'second'"):
        db.read(database, None)
    with pytest.raises(InputError, match="Did you mean 'first'"):
        db.unload(database, "frist")
    db.unload(database, "first")
    assert_same_graph(db.read(database, None), second)


def test_load_merges_sources_unless_replacing(database):
    labels = {"entity_labels": {"a": "Ann", "b": "Bo"}, "relation_labels": {"r": "R"}}
    db.load(
        database,
        make_graph_from_rows("a r b test", "b r c train", "x s a train", origin="one", **labels),
    )
    second = make_graph_from_rows("a r b train", "b r c valid", "c r d train", origin="two")
    report = db.load(database, second)
    assert (report.written, report.already_there, report.removed) == (1, 2, 0)
    merged = make_graph_from_rows(
        "a r b test", "b r c valid", "c r d train", "x s a train", **labels
    )
    assert_same_graph(db.read(database, "g"), merged)
    assert db.list_graphs(database)[0].origins == ["one", "two"]

    assert db.load(database, second, replace=True).removed == 1
    assert_same_graph(db.read(database, "g"), second)
    assert db.list_graphs(database)[0].origins == ["two"]


@pytest.mark.shared_schema(False)
def test_interrupted_load_and_unload_are_reported_and_resumable(database, monkeypatch):
    monkeypatch.setattr(batches, "ROWS_PER_BATCH", 100)
    db.load(database, make_graph_from_rows("a r b", name="other"))
    before, graph = dump_database(database), make_random_graph()
    for write_count in count(1):
        if not is_interrupted(database, write_count, lambda: db.load(database, graph)):
            break
        with pytest.raises(DatabaseError, match=r"`kgdb load` of seed 0 .* was interrupted"):
            db.read(database, "g")
        db.load(database, graph)
        assert_same_graph(db.read(database, "g"), graph)
        assert query_scalar(database, "RETURN COUNT { ({graph: 'g'})-->() }") == len(graph.triples)

        assert is_interrupted(database, min(write_count, 4), lambda: db.unload(database, "g"))
        assert db.list_graphs(database)[0].state == "unloading"
        db.unload(database, "g")
        assert dump_database(database) == before
    assert write_count > 4


def test_loading_another_source_keeps_interrupted_state(local_database):
    db.load(local_database, make_graph_from_rows("a r b", origin="one"))
    assert is_interrupted(local_database, 2, lambda: db.load(local_database, make_random_graph()))
    db.load(local_database, make_graph_from_rows("a r b", origin="one"))
    assert db.list_graphs(local_database)[0].state == "loading"
    db.load(local_database, make_graph_from_rows("a r b", origin="one"), replace=True)
    assert db.list_graphs(local_database)[0].state == "ready"


@pytest.mark.shared_schema(False)
def test_concurrent_loads_write_each_triple_once(database, each_server, small_batches):
    graph = make_random_graph()

    def load(_):
        with db.Database(each_server.start()) as connection:
            return db.load(connection, graph).written

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(load, range(3))) == [0, 0, len(graph.triples)]
    assert query_scalar(database, "RETURN COUNT { ()-->() }") == len(graph.triples)


@pytest.mark.shared_schema(False)
def test_unload_keeps_user_nodes_with_entity_label(database):
    database.write(
        "CREATE (:Entity {graph: 'g', id: 'e1'})-[:many]->(:Entity {graph: 'g', id: 'e1'})"
    )
    before, graph = dump_database(database), make_random_graph()
    db.load(database, graph)
    db.publish(database, make_publication(graph))
    assert_same_graph(db.read(database, "g"), graph)
    report = db.unload(database, "g")
    assert (report.facts, report.models, report.kept) == (len(graph.triples), ["m"], 0)
    assert dump_database(database) == before


@pytest.mark.parametrize("operation", ["unload", "replace"])
def test_removal_keeps_user_modifications(database, operation):
    rows = [f"{head} r z" for head in ("label", "link", "named", "noted", "plain", "property")]
    db.load(database, make_graph_from_rows(*rows, entity_labels={"named": "Old", "plain": "Plain"}))
    database.write("MATCH (e {id: 'label'}) SET e:Person")
    database.write("MATCH (e {id: 'link'}) CREATE (e)<-[:OWNS]-(:Person {id: 'user'})")
    database.write("MATCH (e {id: 'named'}) SET e.name = 'Mine'")
    database.write("MATCH ({id: 'noted'})-[r]->() SET r.since = 1999")
    database.write("MATCH (e {id: 'property'}) SET e.age = 3")
    if operation == "unload":
        report = db.unload(database, "g")
    else:
        report = db.load(database, make_graph_from_rows(), replace=True)
    assert report.kept == 7
    remaining_ids = query_scalar(
        database, "MATCH (e:Entity) WITH e ORDER BY e.id RETURN collect(e.id)"
    )
    assert remaining_ids == ["label", "link", "named", "noted", "property", "z"]
    kept_properties = query_scalar(
        database, "MATCH ()-[r]->() WITH r ORDER BY type(r) RETURN collect(r {.*})"
    )
    assert kept_properties == [{}, {"since": 1999}]

    db.load(database, make_graph_from_rows(*rows, entity_labels={"named": "New"}))
    assert db.read(database, "g").entity_labels == {"named": "Mine"}
    assert query_scalar(database, "RETURN COUNT { (:Entity)-[:r]->() }") == len(rows)


def test_read_deduplicates_user_added_triples(database):
    db.load(database, make_graph_from_rows("a r b test", "b r c train"))
    database.write(
        "MATCH (a {id: 'a'}), (b {id: 'b'}) CREATE (a)-[:r]->(b), (b)-[:new {split: [1]}]->(a), "
        "(a)-[:PREDICTED]->(b), (a)-[:KGDB_LATER]->(b)"
    )
    expected = make_graph_from_rows("a r b test", "b r c train", "b new a train")
    assert_same_graph(db.read(database, "g"), expected)


def test_read_retries_when_graph_changes(local_database, monkeypatch):
    db.load(local_database, make_graph_from_rows("a r b", "b r c"))
    fetch, pending_writes = readers.read_relationships, ["MATCH (e {id: 'c'}) DETACH DELETE e"]

    def fetch_and_change(*arguments, **options):
        actual = fetch(*arguments, **options)
        if pending_writes:
            local_database.write(pending_writes.pop())
        return actual

    monkeypatch.setattr(readers, "read_relationships", fetch_and_change)
    assert_same_graph(
        db.read(local_database, "g", with_statistics=False), make_graph_from_rows("a r b")
    )
    pending_writes += ["MATCH (e {id: 'a'}) CREATE (e)-[:$(randomUUID())]->(e)"] * 3
    with pytest.raises(DatabaseError, match="changed each of the 3 times"):
        db.read(local_database, "g")


def test_load_and_unload_reject_newer_format(local_database):
    db.load(local_database, make_graph_from_rows("a r b"))
    local_database.write("MATCH (g:KgdbGraph) SET g.format = g.format + 1")
    with pytest.raises(DatabaseError, match="Upgrade kgdb"):
        db.load(local_database, make_graph_from_rows("a r c"))
    with pytest.raises(DatabaseError, match="Upgrade kgdb"):
        db.unload(local_database, "g")
