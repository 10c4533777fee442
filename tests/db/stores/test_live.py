import re
import threading
from itertools import count

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kgdb
from kgdb import db
from kgdb.db.cypher import quote_identifier
from kgdb.db.stores import readers
from kgdb.db.stores.live import edges, nodes
from kgdb.errors import InputError
from kgdb.graph.operations import get_named_triples
from kgdb.utils import progress
from tests.db.helpers import make_graph_from_rows, make_publication
from tests.db.live_graphs import MIXED_GRAPH_TRIPLES, create_mixed_graph, read_live_graph


def strip_internal_ids(text):
    return re.sub(r"#\d+", "#", text)


def format_triples(graph):
    return sorted(strip_internal_ids(" ".join(row)) for row in get_named_triples(graph).rows())


def test_read_handles_every_node_and_relationship_kind(database, monkeypatch):
    monkeypatch.setattr(nodes, "INTERNAL_IDS_PER_PAGE", 3)
    monkeypatch.setattr(nodes, "NODES_PER_PAGE", 3)
    monkeypatch.setattr(readers, "RELATIONSHIPS_PER_PAGE", 3)
    create_mixed_graph(database)
    graph = read_live_graph(database)
    assert (graph.name, format_triples(graph), len(graph.attributes)) == (
        "neo4j",
        sorted(MIXED_GRAPH_TRIPLES),
        0,
    )
    assert graph.get_named_types().filter(entity="Person:2")["type"].to_list() == [
        "Actor",
        "Person",
    ]
    resolve_name = graph.entity_names.resolve_name
    names = {"Ann": "Person:1", "heat": "Film:1", "2": "Person:2", "A,12": "Seat:A,12"}
    assert {name: graph.entities[resolve_name(name)] for name in names} == names
    with pytest.raises(InputError, match=r"'Film:1' \(Heat\), 'Person:1' \(Ann\)"):
        resolve_name("1")


def test_read_applies_selection_options(database):
    create_mixed_graph(database)
    assert format_triples(read_live_graph(database, labels="Actor, Film")) == [
        MIXED_GRAPH_TRIPLES[6],
        MIXED_GRAPH_TRIPLES[2],
    ]
    assert format_triples(read_live_graph(database, relationships=["is `in`, on"])) == [
        MIXED_GRAPH_TRIPLES[3]
    ]
    person_options = {"labels": ["Person"], "relationships": "KNOWS", "display_name": "born"}
    for keys in ("Person.name", "name", {"Person": ["name"]}):
        graph = read_live_graph(database, **person_options, keys=keys)
        assert graph.entity_names.resolve_name("1970") == graph.entities.index("Person:Ann")
        assert graph.entity_names.resolve_name("Bob") != graph.entity_names.resolve_name("Ann")
    graph_with_attributes = db.read(database, properties=["born"])
    assert graph_with_attributes.literals().rows() == [("Person:1", "born", "1970")]


def test_read_accepts_source_query(database):
    create_mixed_graph(database)
    two_hop_query = (
        "CYPHER 5 MATCH (a)-[:KNOWS]->(b) OPTIONAL MATCH (b)-[:ACTED_IN]->(f) "
        "RETURN a AS head, 'MAY_LIKE' AS relation, f AS tail // through friends\n;"
    )
    assert format_triples(read_live_graph(database, query=two_hop_query)) == [
        "Person:1 MAY_LIKE Film:1"
    ]
    for relation in ("r", "type(r)"):
        match_all_query = f"MATCH (head)-[r]->(tail) RETURN head, {relation} AS relation, tail"
        assert format_triples(read_live_graph(database, query=match_all_query)) == sorted(
            MIXED_GRAPH_TRIPLES
        )
    for invalid_columns in (
        "1 AS head, 'r' AS relation",
        "r AS head, r AS relation",
        "a AS head, 1 AS relation",
    ):
        with pytest.raises(InputError, match="row whose head, relation and tail are"):
            read_live_graph(
                database, query=f"MATCH (a)-[r:KNOWS]->(tail) RETURN {invalid_columns}, tail"
            )


def test_source_query_never_matches_predictions(database):
    database.write("CREATE (:A:B {id: 1})-[:X {n: 1}]->(:A {id: 2})-[:`Y!`]->(:A {id: 3})")
    patterns = [
        "(a:A:B)-->(b)",
        "(a)<-[:`Y!`]-() < - - (b)",
        "(a)-[*2]-(b)",
        "(a)-[r {n: 1}]->(b)",
        "(a)-[`a ]`WHERE [1][0] = 1]->(b)",
        "(a)-[:!X]->(b)",
        "(a)-[r IS % WHERE r.n = 1]->(b)",
        "(a)-/* ) */->{2}(b)",
        "(a)-[r]->(b) WHERE type(r) <> 'X' OR a.id = 'PREDICTED'",
        "(a), (b) WHERE NOT (a)--(b) AND abs(a.id) - [1][0] = 0",
        "(a)-[:X|`Y!`]->(b) WHERE COUNT { (b)--() } = 1 AND '()--()' STARTS WITH '()--(' // )--(",
        "(a {id: 1}), (b {id: 3}), p = shortestPath((a)-[*]-(b)) WHERE length(p) = 2",
    ]
    queries = [
        f"MATCH {pattern}\nRETURN a AS head, 'r' AS relation, b AS tail" for pattern in patterns
    ]
    before = [
        format_triples(read_live_graph(database, query=query, keys="id")) for query in queries
    ]
    database.write("MATCH (a:A), (b:A) CREATE (a)-[:PREDICTED {n: 1}]->(b)-[:KGDB_X]->(a)")
    assert [
        format_triples(read_live_graph(database, query=query, keys="id")) for query in queries
    ] == before
    for pattern, message in [
        ("(a)-[:X|`PREDICTED`]->(b)", "never facts"),
        ("(a)-[:$('PRE' + 'DICTED')]->(b)", "could take the predictions"),
        ("(a)-->(b) CALL db.labels() YIELD label", "CALL db.labels"),
    ]:
        with pytest.raises(InputError, match=message):
            read_live_graph(
                database, query=f"MATCH {pattern} RETURN a AS head, 'r' AS relation, b AS tail"
            )


def test_load_reports_invalid_selection(local_database):
    with pytest.raises(InputError, match="has no graph of yours"):
        read_live_graph(local_database)
    create_mixed_graph(local_database)
    pair_query = "MATCH (head)-[r:KNOWS]->(tail) RETURN head, r AS relation, tail"
    invalid_options = [
        ({"labels": "Persn"}, "no label 'Persn'. Did you mean 'Person'"),
        ({"labels": 3}, "Name a label with text"),
        ({"relationships": "KNOW"}, "Did you mean 'KNOWS'"),
        ({"labels": "Actor"}, "no relationship that the options choose"),
        ({"keys": "Person.nme"}, "no property 'nme'"),
        ({"keys": "Seat.number"}, "Several nodes have the key 'Seat:12'"),
        ({"split_by": "name"}, "None of the facts has a value for 'name'"),
        ({"split_by": "role"}, "holds 'Lead', which is not a time"),
        ({"query": pair_query, "labels": "Person"}, "Leave out --labels"),
        ({"query": pair_query, "split_by": "since"}, "no column 'since'"),
        ({"query": f"{pair_query} LIMIT 0"}, "finds no facts"),
        ({"query": "MATCH (a)-[:KNOWS]->(b) RETURN a, b"}, "returns a, b, and no column 'head'"),
        ({"query": "MATCH (n) DETACH DELETE n"}, "must only read"),
        ({"properties": "brn"}, "Did you mean 'born'"),
        ({"lables": "Person"}, "Did you mean 'labels'"),
        ({"plumbing": True}, "--plumbing is for RDF"),
        ({"skip_bad": True}, "--skip-bad is for RDF"),
    ]
    for options, message in invalid_options:
        with pytest.raises(InputError, match=message):
            kgdb.load(local_database.uri, **options)
    with pytest.raises(InputError, match="--split-by is for a Neo4j address"):
        kgdb.load("world", split_by="since")
    assert format_triples(read_live_graph(local_database)) == sorted(MIXED_GRAPH_TRIPLES)


def test_load_prefers_imported_graph_and_separates_it_from_live_graph(local_database):
    create_mixed_graph(local_database)
    loaded = make_graph_from_rows(*(f"a r {tail}" for tail in "bcdef"))
    db.load(local_database, loaded)
    db.publish(local_database, make_publication(loaded))
    local_database.write("MATCH (p:Person), (e:Entity) CREATE (p)-[:LIKES]->(e)")
    assert format_triples(kgdb.load(local_database.uri)) == format_triples(loaded)
    assert format_triples(kgdb.load(local_database.uri, live=True)) == sorted(MIXED_GRAPH_TRIPLES)
    with pytest.raises(InputError, match="is a graph that kgdb loaded"):
        kgdb.load(local_database.uri, graph="g", labels="Person")


def test_recency_is_that_of_earliest_relationship(database):
    database.write(
        "CREATE (a:N {name: 'a'}), (a)-[:A {at: date('1970-01-03')}]->(a), "
        "(a)-[:A {at: '1970-01-02'}]->(a), (a)-[:B {at: datetime('1970-01-01T02:00+01:00')}]->(a), "
        "(a)-[:C {at: localdatetime('1970-01-01T00:01')}]->(a), (a)-[:D]->(a), "
        "(a)-[:D {at: '2000-01-01'}]->(a), (a)-[:E {at: 7}]->(a)"
    )
    expected = [86_400, 3600, 60, np.nan]
    np.testing.assert_equal(
        read_live_graph(database, relationships="A,B,C,D", split_by="at").recency, expected
    )
    query = "MATCH (head)-[r:!E]->(tail) RETURN head, r AS relation, tail, r.at AS `the time`"
    np.testing.assert_equal(
        read_live_graph(database, query=query, split_by="the time").recency, expected
    )
    with pytest.raises(InputError, match="both numbers and dates"):
        read_live_graph(database, split_by="at")


def test_read_drops_nodes_deleted_or_replaced_meanwhile(local_database, monkeypatch):
    local_database.write(
        "CREATE (hub:N {name: 'hub'}) WITH hub UNWIND ['kept', 'gone', 'replaced'] AS name "
        "CREATE (:N {name: name, visits: 0})-[:TO]->(hub)"
    )
    read_edges, events = edges.read_outgoing_edges, []

    def read_edges_then_modify_nodes(*arguments):
        result = read_edges(*arguments)
        local_database.write("MATCH (n:N) SET n.visits = 1")
        local_database.write("MATCH (n {name: 'replaced'}) SET n = {name: 'another'}")
        local_database.write("MATCH (n {name: 'gone'}) DETACH DELETE n")
        return result

    monkeypatch.setattr(edges, "read_outgoing_edges", read_edges_then_modify_nodes)
    with progress.use_listener(events.append):
        assert sorted(read_live_graph(local_database).entity_labels.values()) == ["hub", "kept"]
    assert any("Left out 2 nodes" in getattr(event, "text", "") for event in events)


def test_read_is_consistent_under_concurrent_writes(database, monkeypatch):
    monkeypatch.setattr(nodes, "NODES_PER_PAGE", 100)
    monkeypatch.setattr(readers, "RELATIONSHIPS_PER_PAGE", 200)
    database.write("UNWIND range(0, 199) AS i CREATE (:N {id: i})-[:TO]->(:M {id: i})")
    stop = threading.Event()

    def write_continuously():
        for iteration in count(1):
            database.write(
                "UNWIND range(1000 * $turn, 1000 * $turn + 99) AS i "
                "CREATE (:N {id: i, turn: $turn})-[:TO]->(:M {id: i, turn: $turn})",
                turn=iteration,
            )
            database.write("MATCH (n) WHERE n.turn < $turn DETACH DELETE n", turn=iteration)
            if stop.is_set():
                return

    writer = threading.Thread(target=write_continuously)
    writer.start()
    try:
        graphs = [read_live_graph(database, keys=keys) for keys in ("id", (), "id", ())]
    finally:
        stop.set()
        writer.join()
    for graph in graphs:
        names = [graph.entity_labels[entity] for entity in graph.entities]
        assert all(names[head] == names[tail] for head, _, tail in graph.triples)
        assert set(names) >= set(map(str, range(200)))


special_text = st.text(' `\\u0060:#,".()é😀a1', min_size=1, max_size=5)


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    label=special_text,
    type_name=special_text,
    key=special_text,
    values=st.sets(st.tuples(special_text, special_text), min_size=1, max_size=6),
)
def test_arbitrary_names_and_keys_give_distinct_ids(local_database, label, type_name, key, values):
    local_database.write("MATCH (n) DETACH DELETE n")
    local_database.write(
        f"UNWIND $values AS v CREATE (n:{quote_identifier(label)} "
        f"{{{quote_identifier(key)}: v[0], z: v[1]}}) "
        f"CREATE (n)-[:{quote_identifier(type_name)}]->(n)",
        values=list(values),
    )
    graph = read_live_graph(
        local_database, labels=[label], relationships=[type_name], keys={label: [key, "z"]}
    )
    assert (len(graph.entities), graph.relations) == (len(values), [type_name])
    assert set(graph.types["type"]) == {label}
    result = nodes.resolve_internal_ids(local_database, nodes.Locator.from_json(graph.locator))
    assert sorted(result) == graph.entities


def test_statistics_and_label_hierarchy_of_live_graph(local_database):
    create_mixed_graph(local_database)
    assert db.compute_statistics(local_database).triples == len(MIXED_GRAPH_TRIPLES)
    for source in (local_database.uri, read_live_graph(local_database)):
        edges = kgdb.hierarchy(source).edges
        assert edges.filter(head="Person:2")["tail"].to_list() == [":Actor", ":Person"]
