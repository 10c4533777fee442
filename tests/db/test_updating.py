from dataclasses import replace

import pytest

import kgdb
from kgdb import db
from kgdb.db.stores import readers
from kgdb.db.stores.live.nodes import Locator
from kgdb.errors import InputError
from kgdb.graph.operations import get_named_triples
from kgdb.pipeline import incremental_sync
from tests.db.helpers import query_scalar
from tests.toy_data import make_town_triples

pytestmark = pytest.mark.shared_schema

FAST_SETTINGS = {"epochs": 2, "dim": 8, "calibrate": False}


def test_publish_after_update_writes_only_changes(local_database):
    database = local_database
    model = kgdb.train(make_town_triples(36), "complex", graph="towns", **FAST_SETTINGS)
    model.publish(database.uri, name="m", n=5)
    entity_count = len(model.entities)
    model.update([("new", "lives_in", "town1")])
    report = model.publish(database.uri, name="m", n=5)
    assert (report.vectors_written, report.vectors_unchanged) == (1, entity_count)

    db.load(database, kgdb.load(make_town_triples(48), graph="another"))
    link = {"model": "m", "head": "001", "relation": "knows", "tail": "002"}
    db.query(database, "reject", link)
    # `knows` is stored in both directions, so the verdict applies to both.
    assert model.update(database.uri, sync=True).rejected_links == 2
    db.query(database, "withdraw", link)
    model.update(database.uri, sync=True)
    assert model.graph.get_reviews().is_empty()


def test_publish_syncs_large_graph_without_reading_it(each_server, database, tmp_path, monkeypatch):
    for name, setting in each_server.get_environment().items():
        monkeypatch.setenv(name, setting)

    def write_source(triples):
        (tmp_path / "a.csv").write_text("".join(f"{','.join(triple)}\n" for triple in triples))
        return tmp_path / "a.csv"

    file = write_source([*make_town_triples(36), ("old", "left", "town1")])
    model = kgdb.complete(file, "complex", confirm=True, n=5, **FAST_SETTINGS).model
    triples = [*make_town_triples(36), ("new", "came_to", "town1")]
    model.update(write_source(triples), sync=True)
    with monkeypatch.context() as patch:
        patch.setattr(incremental_sync, "MAX_QUERIED_TRIPLES", 0)
        patch.setattr(readers, "read_relationships", None)
        model.publish(database.uri, n=5, search_time=1)
    stored_graph = db.read(database)
    assert set(get_named_triples(stored_graph).rows()) == set(triples)
    assert (stored_graph.entities, stored_graph.relations) == (
        sorted(model.entities),
        sorted(model.relations),
    )

    monkeypatch.setattr(incremental_sync, "MAX_QUERIED_TRIPLES", 0)
    other = write_source(
        [(f"x{head}", relation, tail) for head, relation, tail in make_town_triples(48)]
    )
    with pytest.raises(InputError, match="has only 0 of the model's"):
        kgdb.train(other, "complex", **FAST_SETTINGS).publish(database.uri, n=5)


def test_update_syncs_unnamed_graph_and_rejects_unrelated_one(local_database):
    database, triples = local_database, make_town_triples(36)
    model = kgdb.train(triples, "complex", **FAST_SETTINGS)
    unrelated_triples = [(f"x{h}", r, f"x{t}") for h, r, t in triples]
    for name, problem in (("other", "has no graph 'graph'"), ("graph", "only 0 of the model's")):
        db.load(database, kgdb.load(unrelated_triples, graph=name))
        with pytest.raises(InputError, match=problem):
            model.update(database.uri)
        db.unload(database, name)
    model.publish(n=5)
    model.update([*triples[1:], ("new", "lives_in", "town1")], sync=True)
    model.publish(n=5)
    assert get_named_triples(db.read(database)).rows() == sorted(
        get_named_triples(model.graph).rows()
    )

    # A triple read from the database is not restored after it is deleted there.
    db.load(database, kgdb.load([("newer", "lives_in", "town1")]))
    model.update(database.uri)
    db.load(database, kgdb.load(triples), replace=True)
    model.publish(n=5)
    assert get_named_triples(db.read(database)).rows() == triples


def test_update_tracks_keyless_nodes_within_their_database(local_database):
    database = local_database
    database.write(
        "UNWIND $facts AS f MERGE (h:Thing {name: f[0], age: 1}) "
        "MERGE (t:Thing {name: f[2], age: 1}) CREATE (h)-[:LINK]->(t)",
        facts=[list(triple) for triple in make_town_triples(36)],
    )
    model = kgdb.train(database.uri, "complex", **FAST_SETTINGS)
    database.write("MATCH (t {name: 'town1'}) CREATE (t)<-[:LINK]-(:Thing {name: '001', age: 2})")
    report = model.update(database.uri)
    assert (report.new_entities, report.forgotten_entities) == (1, 0)

    database.write("MATCH (n:Thing) SET n.name = 'x' + n.name")
    graph = kgdb.load(database.uri)
    foreign_locator = replace(Locator.from_json(graph.locator), database_id="another")
    with pytest.raises(InputError, match="another database"):
        model.update(replace(graph, locator=foreign_locator.to_json()))


def test_update_reuses_live_selection_of_training(local_database):
    database = local_database
    database.write(
        "UNWIND $facts AS f MERGE (h:Thing {code: f[0]}) MERGE (t:Thing {code: f[2]}) "
        "CREATE (h)-[:LINK]->(t), (h)-[:OTHER]->(t)",
        facts=[list(triple) for triple in make_town_triples(36)],
    )
    add_node_query = (
        "MATCH (t:Thing {code: 'town1'}) CREATE (t)<-[:LINK]-(n:Thing $properties)-[:OTHER]->(t)"
    )
    database.write(add_node_query, properties={"name": "Ann"})
    model = kgdb.train(
        database.uri, "complex", relationships="LINK", keys="Thing.code", **FAST_SETTINGS
    )
    assert not model.update(database.uri, sync=True).changed

    # A renamed keyless node is indistinguishable from a new node with the same internal id.
    database.write("MATCH (n {name: 'Ann'}) SET n.name = 'Bob'")
    database.write(add_node_query, properties={"code": "new"})
    report = model.update(database.uri)
    assert (report.new_entities, report.forgotten_entities, model.relations) == (2, 1, ["LINK"])
    assert ("Thing:new", "LINK", "Thing:town1") in get_named_triples(model.graph).rows()
    assert model.publish(database.uri, name="m", n=5).skipped_vectors == 0
    assert query_scalar(database, "MATCH (n {code: 'new'}) RETURN size(n.embedding_m)") == 8

    query = "MATCH (head)-[relation:LINK]->(tail) RETURN head, relation, tail"
    model = kgdb.train(database.uri, "complex", query=query, **FAST_SETTINGS)
    with pytest.raises(InputError, match="--query"):
        model.update(database.uri)
    assert not model.update(database.uri, query=query).changed
