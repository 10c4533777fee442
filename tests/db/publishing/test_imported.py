from concurrent.futures import ThreadPoolExecutor
from itertools import count, product

import numpy as np
import polars as pl
import pytest

from kgdb import db
from kgdb.db import batches
from kgdb.db.publishing import indexes
from kgdb.errors import DatabaseError, InputError
from tests.db.helpers import (
    dump_database,
    is_interrupted,
    make_graph_from_rows,
    make_publication,
    make_random_graph,
    query_scalar,
)
from tests.parallel import mark_thorough


@pytest.fixture
def graph(database):
    graph = make_random_graph()
    db.load(database, graph)
    return graph


def read_published(database, model="m"):
    """Return the link scores and vectors that the named queries show for `model`."""
    options = {"model": model, "limit": 1000}
    return (
        sorted(row["score"] for row in db.query(database, "predicted-links", options)),
        [row["vector"] for row in db.query(database, "vectors", options)],
    )


def get_expected_contents(publication):
    return sorted(publication.links["score"]), publication.vectors.tolist()


def assert_only_published(database, publication):
    assert read_published(database) == get_expected_contents(publication)
    [model] = db.list_published_models(database)
    assert (model.state, model.vector_property) == ("ready", "embedding_m")
    assert query_scalar(database, "RETURN COUNT { ()-[:PREDICTED]->() }") == len(publication.links)
    assert query_scalar(database, "RETURN COUNT { (:KgdbModelRelation) }") == len(
        publication.relations
    )
    assert database.read("SHOW VECTOR INDEXES YIELD name") == [{"name": "kgdb_embedding_m"}]
    keys = "MATCH (e:Entity) UNWIND keys(e) AS k WITH k WHERE k STARTS WITH 'emb' RETURN DISTINCT k"
    assert query_scalar(database, keys) == "embedding_m"


def test_publish_stores_documented_properties(database, graph):
    publication = make_publication(graph, name="My model")
    report = db.publish(database, publication)
    assert (report.vectors, report.links) == (len(graph.entities), 5)
    assert report.vector_property == "embedding_my_model"
    link = query_scalar(
        database, "MATCH (h)-[p:PREDICTED {rank: 1}]->(t) RETURN p {.*, h: h.id, t: t.id}"
    )
    best = publication.links.row(0, named=True)
    best["h"], best["t"] = best.pop("head"), best.pop("tail")
    assert link == best | {"model": "My model", "generation": 1, "kgdb": True}
    vector = query_scalar(database, "MATCH (e:Entity {id: 'alone'}) RETURN e.embedding_my_model")
    assert vector == publication.vectors[0].tolist()
    relation = query_scalar(
        database, "MATCH (r:KgdbModelRelation {relation: 'edge'}) RETURN r {.*}"
    )
    assert (relation["tph"], relation["hpt"], relation["vector"]) == (1.5, 1, [0.5, 0])
    [model] = db.list_published_models(database)
    assert (model.settings, model.metrics) == ({"seed": 0}, {"mrr": 0.5})
    config = query_scalar(database, "SHOW VECTOR INDEXES YIELD options RETURN options.indexConfig")
    quantization = config.get("vector.quantization.type", config.get("vector.quantization.enabled"))
    assert quantization in ("NONE", False)


def test_unpublish_removes_exactly_what_publish_wrote(database, graph, monkeypatch):
    monkeypatch.setattr(batches, "ROWS_PER_BATCH", 4)
    database.write(
        "MATCH (e:Entity {id: 'e1'}) SET e.embedding_m = [1.0], e.embedding = [2.0] "
        "CREATE (e)-[:PREDICTED {model: 'm', generation: 1}]->(:Mine {embedding_m_3: 'mine'})"
    )
    database.write("CREATE INDEX kgdb_embedding_m_2 FOR (n:Mine) ON (n.x)")
    before = dump_database(database)
    for seed in range(2):
        report = db.publish(database, make_publication(graph, seed=seed))
        assert report.vector_property == "embedding_m_3"
    removed = db.unpublish(database, "m")
    assert (removed.vectors, removed.links) == (len(graph.entities), 5)
    assert dump_database(database) == before
    with pytest.raises(InputError, match="has no model"):
        db.unpublish(database, "m")


@pytest.mark.shared_schema
def test_unpublish_keeps_user_annotated_link(database, graph):
    db.publish(database, make_publication(graph))
    database.write("MATCH ()-[p:PREDICTED {rank: 2}]->() SET p.checked = true")
    assert db.unpublish(database, "m").kept == 1
    assert query_scalar(database, "MATCH ()-[p:PREDICTED]->() RETURN p.checked") is True


@pytest.mark.thorough
def test_publish_keeps_models_separate(database, graph):
    first, second = (
        make_publication(graph, "a-b", 0),
        make_publication(graph, "a b", 1, dimensions=3),
    )
    db.publish(database, first)
    before = dump_database(database)
    db.publish(database, second)
    assert (read_published(database, "a-b"), read_published(database, "a b")) == (
        get_expected_contents(first),
        get_expected_contents(second),
    )
    with pytest.raises(InputError, match=r"several models. Name one of: 'a b', 'a-b'"):
        db.query(database, "predicted-links")
    db.unpublish(database, "a b")
    assert dump_database(database) == before


@pytest.mark.parametrize("stride", [7, mark_thorough(3)])
def test_publish_is_atomic_under_interrupts(database, graph, stride):
    current = make_publication(graph, seed=100)
    db.publish(database, current)
    for write_count in count(1, stride):
        new = make_publication(graph, seed=write_count, dimensions=2 + write_count)
        if not is_interrupted(database, write_count, lambda new=new: db.publish(database, new)):
            break
        assert db.list_published_models(database)[0].state == "publishing"
        assert read_published(database) in (
            get_expected_contents(current),
            get_expected_contents(new),
        )
        assert len(db.query(database, "similar", {"entity": "e1"})) == 10
        db.publish(database, current := new)
        assert_only_published(database, current)
    assert write_count > 15


def test_unpublish_cleans_up_interrupted_operations(database, graph):
    before, publication = dump_database(database), make_publication(graph)
    for write_count in (1, 3, 5, 6):
        assert is_interrupted(database, write_count, lambda: db.publish(database, publication))
        with pytest.raises(DatabaseError, match="publishing is under way or was interrupted"):
            db.query(database, "predicted-links")
        assert is_interrupted(database, 2, lambda: db.unpublish(database, "m"))
        assert db.list_published_models(database)[0].state == "unpublishing"
        db.unpublish(database, "m")
        assert dump_database(database) == before


def test_concurrent_publishes_keep_later_generation(database, each_server, graph):
    publications = [make_publication(graph, seed=seed) for seed in range(2)]

    def publish(publication):
        with db.Database(each_server.start()) as connection:
            return db.publish(connection, publication).generation

    with ThreadPoolExecutor() as pool:
        generations = list(pool.map(publish, publications))
    assert_only_published(database, publications[generations.index(2)])


def test_publish_can_omit_links_or_vectors(database, graph):
    publication = make_publication(graph)
    scores, entity_vectors = get_expected_contents(publication)
    db.publish(database, make_publication(graph, links=None))
    assert read_published(database) == ([], entity_vectors)
    assert db.publish(database, make_publication(graph, vectors=None)).vector_property is None
    assert read_published(database) == (scores, [])
    assert database.read("SHOW VECTOR INDEXES") == []
    assert db.query(database, "similar", {"entity": "e1"}) == []


@pytest.mark.shared_schema
def test_publish_skips_and_counts_deleted_entities(database, graph):
    database.write("MATCH (e:Entity {id: $id}) DETACH DELETE e", id=graph.entities[1])
    report = db.publish(database, make_publication(graph))
    assert (report.skipped_vectors, report.skipped_links, report.links) == (1, 1, 4)


@pytest.mark.shared_schema
def test_replacing_load_removes_vectors_and_links_of_removed_entities(database, graph):
    db.publish(database, make_publication(graph))
    assert db.load(database, make_graph_from_rows("e1 many e2"), replace=True).kept == 0
    assert [row["id"] for row in db.query(database, "vectors")] == ["e1", "e2"]


def test_similar_matches_numpy(database, graph):
    for comparator, dimensions in product(["dot", "l1"], [4, indexes.MAX_DIMENSIONS + 1]):
        assert_similar_matches_numpy(database, graph, comparator, dimensions)


def assert_similar_matches_numpy(database, graph, comparator, dimensions):
    name = f"{comparator} {dimensions}"
    publication = make_publication(graph, name, comparator=comparator, dimensions=dimensions)
    entity_vectors = publication.vectors
    entity_vectors[0] = 0
    report = db.publish(database, publication)
    assert (report.vector_index is None) == (dimensions > indexes.MAX_DIMENSIONS)
    anchor = graph.entities.index("e1")
    if comparator == "dot":
        unit_vectors = entity_vectors / np.linalg.norm(entity_vectors, axis=1, keepdims=True).clip(
            1e-9
        )
        expected = (1 + unit_vectors @ unit_vectors[anchor]) / 2
        expected[0] = 0
    else:
        expected = 1 / (1 + ((entity_vectors - entity_vectors[anchor]) ** 2).sum(axis=1))
    best = np.argsort(-expected)[1:4]
    rows = db.query(database, "similar", {"model": name, "entity": "One", "limit": "3"})
    assert [row["id"] for row in rows] == [graph.entities[i] for i in best]
    assert [row["similarity"] for row in rows] == pytest.approx(expected[best], rel=1e-4)
    zero_vector_rows = db.query(database, "similar", {"model": name, "entity": "alone"})
    assert len(zero_vector_rows) == 10 * (comparator == "l1")


def test_large_index_is_used_once_online(database, graph, monkeypatch):
    monkeypatch.setattr(indexes, "MAX_AWAITED_VECTORS", 3)
    index_names_query = "MATCH (m:KgdbModel) RETURN [m.vector_index, m.filling_index]"
    index = db.publish(database, make_publication(graph)).vector_index
    with monkeypatch.context() as patch:
        patch.setattr(indexes, "read_index_states", lambda _: {index: "POPULATING"})
        scan_results = db.query(database, "similar", {"entity": "e1"})
        assert db.publish(database, make_publication(graph)).vectors_written == 0
        assert (len(scan_results), query_scalar(database, index_names_query)) == (10, [None, index])
        patch.setattr(indexes, "read_index_states", lambda _: {index: "FAILED"})
        assert db.publish(database, make_publication(graph)).vectors_unchanged == 0
    database.read("CALL db.awaitIndexes()")
    assert db.query(database, "similar", {"entity": "e1"}) == scan_results
    assert query_scalar(database, index_names_query) == [index, None]


@pytest.mark.shared_schema
def test_predicted_links_are_named_sorted_and_exclude_known_triples(database, graph):
    rows = [
        ("e1", "many", "alone", 9.0, None, 1),
        ("e2", "many", "alone", 1.0, 0.2, 1),
        ("e1", "single", "e1", 5.0, 1.0, 1),
        ("e1", "many", "only false", 2.0, 0.9, 2),
        ("e3", "many", "alone", 8.0, float("nan"), 1),
    ]
    columns = ["head", "relation", "tail", "score", "probability", "rank"]
    db.publish(database, make_publication(graph, links=pl.DataFrame(rows, columns, orient="row")))
    links = db.query(database, "predicted-links")
    assert [link["score"] for link in links] == [2, 1, 9, 8]
    assert (links[0]["head_name"], links[0]["relation_name"]) == ("One", "Many to many")


@pytest.mark.shared_schema
def test_invalid_publication_changes_nothing(database, graph):
    publication = make_publication(graph)
    db.publish(database, publication)
    before = dump_database(database)
    with pytest.raises(InputError, match="not finite"):
        db.publish(database, make_publication(graph, vectors=publication.vectors * np.inf))
    with pytest.raises(InputError, match="vectors of shape"):
        db.publish(database, make_publication(graph, vectors=publication.vectors[1:]))
    with pytest.raises(InputError, match="has no graph 'other'"):
        db.publish(database, make_publication(make_random_graph(name="other")))
    assert dump_database(database) == before
