"""Republishing writes only the differences, and synchronizes the stored graph."""

from dataclasses import replace
from itertools import count, pairwise

import polars as pl
import pytest

import kgdb
from kgdb import db
from kgdb.db.publishing import patches
from kgdb.graph.changes import Change
from kgdb.graph.operations import get_named_triples
from kgdb.pipeline.incremental_sync import plan_graph_sync
from tests.db.helpers import is_interrupted, make_graph_from_rows, query_scalar
from tests.db.sample_graph import StoredSampleGraph

pytestmark = pytest.mark.shared_schema

KEPT_LINK_IDS_QUERY = "MATCH ()-[p:PREDICTED]->() WHERE p.rank <= 3 RETURN collect(elementId(p))"


def read_published(database):
    links = db.query(database, "predicted-links", {"limit": 99})
    return (
        [(row["head"], row["tail"], row["probability"]) for row in links],
        {row["id"]: row["vector"] for row in db.query(database, "vectors", {"limit": 99})},
        query_scalar(
            database,
            "MATCH (m:KgdbModel), (r:KgdbModelRelation {generation: m.generation}) "
            "RETURN collect(r.vector)",
        ),
    )


def get_expected_contents(publication):
    return (
        publication.links.select("head", "tail", "probability").rows(),
        dict(zip(publication.entities, publication.vectors.tolist(), strict=True)),
        publication.relations["vector"].to_list(),
    )


def make_publication_versions(stored):
    """Return two publications that each have an extra entity and link, and differ in one more."""
    full = stored.make_publication()
    entity_vectors, links = full.vectors.copy(), full.links
    entity_vectors[0] += 1
    order = [
        full.entities.index(id) for id in stored.get_ids("ann bob cy di oslo rome italy norway")
    ]
    ids = [full.entities[row] for row in order]
    old = replace(full, entities=ids[:7], vectors=full.vectors[order[:7]], links=links[:4])
    return old, replace(
        full,
        entities=ids[:6] + ids[7:],
        vectors=entity_vectors[order[:6] + order[7:]],
        links=links[[0, 1, 2, 4]].with_columns(pl.col("probability").replace(0.5, 0.6)),
        relations=full.relations.with_columns(vector=pl.lit([7.0])),
    )


@pytest.mark.parametrize("kind", ["imported", "live"])
@pytest.mark.shared_schema(False)
def test_republish_writes_only_differences(database, kind, tmp_path):
    old, new = make_publication_versions(StoredSampleGraph(database, kind).write_graph(tmp_path))
    db.publish(database, old)
    kept, preview = (
        sorted(query_scalar(database, KEPT_LINK_IDS_QUERY)),
        db.preview_publish(database, new),
    )
    report = db.publish(database, new)
    assert report == replace(preview, written=True)
    assert (report.vectors_written, report.vectors_unchanged) == (2, 5)
    assert (report.links_written, report.links_unchanged) == (2, 2)
    assert (read_published(database), sorted(query_scalar(database, KEPT_LINK_IDS_QUERY))) == (
        get_expected_contents(new),
        kept,
    )
    assert query_scalar(database, "RETURN COUNT { ()-[:PREDICTED]->() }") == 4
    nearest = db.query(database, "similar", {"entity": "Norway"})
    assert {row["id"] for row in nearest} == set(new.entities[:-1])
    repeated_report = db.publish(database, new)
    assert (repeated_report.vectors_written, repeated_report.links_written) == (0, 0)


@pytest.mark.shared_schema(False)
def test_republish_is_atomic_under_interrupts(local_database, tmp_path, monkeypatch):
    database = local_database
    old, new = make_publication_versions(
        StoredSampleGraph(database, "imported").write_graph(tmp_path)
    )
    db.publish(database, old)
    for write_count in count(1):
        if not is_interrupted(database, write_count, lambda: db.publish(database, new)):
            break
        assert read_published(database) in (get_expected_contents(old), get_expected_contents(new))
    assert (write_count > 4, read_published(database)) == (True, get_expected_contents(new))
    monkeypatch.setattr(patches, "MAX_PATCH_FLOATS", 8)
    report = db.publish(database, old)
    assert (report.vectors_written, report.links_unchanged, read_published(database)) == (
        7,
        2,
        get_expected_contents(old),
    )


def make_source_graph(*rows, origin="file", **options):
    rows = ["a r b", "b r c", "c r d", "d r e", "e r f", *rows]
    rows = [row if row.endswith(" test") else f"{row} train" for row in rows]
    return make_graph_from_rows(*rows, origin=origin, **options)


def read_additional_triples(database):
    graph = db.read(database, with_statistics=False)
    triples = set(get_named_triples(graph).rows()) - set(
        get_named_triples(make_source_graph()).rows()
    )
    return {" ".join(triple) for triple in triples}


def make_sync_function(database, *states, origin="file"):
    """Return a function that syncs the stored graph with a model updated through `states`."""
    changes = [Change.from_graphs(old, new, origin) for old, new in pairwise(states)]

    def sync():
        if loading := plan_graph_sync(database, states[-1], changes):
            loading.run()
        return read_additional_triples(database)

    return sync


def test_sync_applies_each_update_once(local_database):
    database, old, new = (
        local_database,
        make_source_graph("a r x"),
        make_source_graph("a r y", "y s b test"),
    )
    first, updated = make_sync_function(database, old), make_sync_function(database, old, new)
    assert first() == {"a r x"}
    assert (
        updated()
        == first()
        == make_sync_function(database, make_source_graph())()
        == {"a r y", "y s b"}
    )
    graph = db.read(database)
    assert ("x" in graph.entities, len(graph.get_triples("test"))) == (False, 1)
    db.load(database, make_source_graph("a r x", "a r newer"), replace=True)
    assert updated() == make_sync_function(database, new)() == {"a r x", "a r newer"}


def test_sync_removes_only_forgotten_triples(local_database):
    database, old = local_database, make_source_graph("a r x", "a r y", "f mine a", "a gone b")
    size = pl.DataFrame({"entity": ["a"], "name": "size", "value": "3"})
    stored = make_source_graph(
        "a r x", "a r y", "a gone b", "b r a test", entity_labels={"a": "Ann"}
    )
    db.load(database, stored.with_attributes(size))
    database.write("MATCH (a {id: 'a'}), (f {id: 'f'}) CREATE (f)-[:mine]->(a)")
    new = make_source_graph("a r z", entity_labels={"a": "Stale", "z": "Zed"})
    new = new.with_attributes(pl.DataFrame({"entity": ["a", "z"], "name": "size", "value": "1"}))
    loading = plan_graph_sync(database, new, [Change.from_graphs(old, new, "file")])
    db.load(database, make_graph_from_rows("b r y", origin="file"))
    loading.run()
    graph = db.read(database)
    assert read_additional_triples(database) == {"a r z", "b r a", "b r y", "f mine a"}
    assert (graph.entity_labels, graph.relations) == ({"a": "Ann", "z": "Zed"}, ["mine", "r"])
    assert graph.literals().rows() == [("a", "size", "3"), ("z", "size", "1")]
    assert len(graph.get_triples("test")) == 1


def test_sync_only_adds_to_graph_with_other_sources(local_database):
    database, states = (
        local_database,
        [
            make_source_graph("a r x"),
            make_source_graph("a r y"),
            make_source_graph("a r y", "a r z"),
        ],
    )
    db.load(database, states[0])
    db.load(database, make_graph_from_rows("a r x", origin="other"))
    assert make_sync_function(database, *states[:2])() == {"a r x", "a r y"}
    assert make_sync_function(database, *states, origin="new")() == {"a r x", "a r y", "a r z"}
    assert db.list_graphs(database)[0].origins == ["file", "other"]


def test_interrupted_sync_is_completed_by_next(local_database):
    db.load(local_database, make_source_graph("a r x"))
    publish = make_sync_function(
        local_database, make_source_graph("a r x"), make_source_graph("a s y")
    )
    assert is_interrupted(local_database, 5, publish)
    assert publish() == {"a s y"}


def test_sync_adds_new_triples_to_stored_rdf(local_database, tmp_path):
    StoredSampleGraph(local_database, "rdf").write_graph(tmp_path)
    path = tmp_path / "g.ttl"
    old = kgdb.load(path)
    path.write_text(path.read_text() + "\nex:eve ex:knows ex:ann . ex:eve <urn:x:likes> ex:cy .")
    graph = kgdb.load(path)
    changes = [Change.from_graphs(old, graph, "new")]
    plan_graph_sync(local_database, graph, changes).run()
    assert get_named_triples(db.read(local_database)).equals(get_named_triples(graph))
    assert db.list_graphs(local_database)[0].origins == [graph.origin]
    assert plan_graph_sync(local_database, graph, changes) is None
