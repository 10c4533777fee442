from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

import kgdb
from kgdb import cli, db
from kgdb.errors import DatabaseError, InputError
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.operations import get_named_triples
from tests.db.helpers import dump_database, make_publication, query_scalar
from tests.db.live_graphs import create_mixed_graph, read_live_graph
from tests.db.sample_graph import StoredSampleGraph, parametrize_store_kinds
from tests.toy_data import make_town_triples


@pytest.fixture
def stored(request, database, tmp_path):
    return StoredSampleGraph(database, request.param).write_graph(tmp_path)


def read_verdicts(stored):
    rows = stored.read_graph().get_reviews().to_dicts()
    return {stored.format_triple(row): row["is_accepted"] for row in rows}


@parametrize_store_kinds("live")
def test_published_graph_lookups_and_reviews(stored, tmp_path):
    database, get_ids, format_triple = stored.database, stored.get_ids, stored.format_triple
    published, (ann, bob, cy, di, knows) = stored.publish(), get_ids("ann bob cy di knows")
    assert [row["name"] for row in published.search("RO", 5)] == ["Rome"]
    assert published.names([ann, "nobody"]) == {ann: "Ann"}
    queries = [(ann, knows, "tail"), ("nobody", knows, "tail"), (cy, knows, "head")]
    assert published.get_exclusions_and_names(queries, [cy]) == (
        [{bob}, set(), {bob, di}],
        {cy: "Cy"},
    )
    triples = [(ann, knows, bob), (bob, knows, ann), ("nobody", knows, bob)]
    assert published.contains(triples) == [True, False, False]
    assert [format_triple(row) for row in published.links(2, stored.get_id("lives"))] == [
        "di lives rome",
        "cy lives oslo",
    ]
    assert len(published.similar(ann, 3)) == 3

    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda _: published.accept(ann, knows, cy, reviewer="Eve"), range(4))
    assert sorted(row["changed"] for row in results) == [False, False, False, True]
    assert [published.reject(ann, knows, di)["changed"] for _ in range(2)] == [True, False]
    # These were never predicted.
    published.accept(*get_ids("di knows ann"))
    published.reject(*get_ids("di knows ann"))
    published.reject(*get_ids("bob knows di"))
    published.accept(*get_ids("bob knows di"))
    assert published.taken([(ann, knows, "tail"), (ann, knows, "head")]) == [{bob, cy, di}, {di}]
    assert published.contains([(ann, knows, cy), (di, knows, ann)]) == [True, False]
    assert [row["rank"] for row in published.links()] == [2, 3, 4]
    assert query_scalar(database, "RETURN COUNT { ()-[:PREDICTED]->() }") == 3
    assert [(format_triple(row), row["kind"]) for row in published.neighbourhood(cy, 3)] == [
        ("cy lives oslo", "predicted"),
        ("cy lives rome", "fact"),
        ("ann knows cy", "accepted"),
        ("bob knows cy", "fact"),
    ]
    first = published.reviews()[-1]
    assert (first["tail_name"], first["reviewer"], first["probability"]) == ("Cy", "Eve", 0.9)

    before = dump_database(database)
    assert published.accept(ann, knows, bob)["verdict"] == "fact"
    with pytest.raises(InputError, match="it is a fact of the source"):
        published.reject(ann, knows, bob)
    for link in [(ann, "PREDICTED", bob), (ann, knows, "nobody")]:
        with pytest.raises(InputError, match="lacks one of the three"):
            published.accept(*link)
    assert dump_database(database) == before

    db.unpublish(database, "m")
    with pytest.raises(DatabaseError, match="no longer has the model"):
        published.taken(queries)
    stored.write_graph(tmp_path)
    expected = {"ann knows cy": True, "bob knows di": True}
    expected |= {"ann knows di": False, "di knows ann": False}
    assert read_verdicts(stored) == expected
    other = stored.publish("other")
    assert [row["rank"] for row in other.links()] == [2, 3, 4]
    for link in expected:
        assert other.withdraw(*get_ids(link))["changed"]
    assert (other.reviews(), len(stored.read_graph().triples)) == ([], 8)
    assert query_scalar(database, "RETURN COUNT { (:Kgdb_ReviewedHead) }") == 0


@parametrize_store_kinds("rdf")
@pytest.mark.shared_schema
def test_withdraw_restores_predicted_link(stored):
    database, published, link = stored.database, stored.publish(), stored.get_ids("ann knows cy")
    predicted_links_query = (
        "MATCH ()-[p:PREDICTED]->() RETURN properties(p) AS link ORDER BY p.rank"
    )
    before = database.read(predicted_links_query)
    published.reject(*link)
    assert published.withdraw(*link)["withdrawn"] == "rejected"
    published.accept(*link)
    assert published.reviews()[0]["probability"] == 0.9
    published.reject(*link)
    with pytest.raises(InputError, match="has since been rejected"):
        published.review_link("withdraw", link, only="accepted")
    assert database.read(predicted_links_query) == before[1:]
    assert [published.withdraw(*link)["changed"] for _ in range(2)] == [True, False]
    assert database.read(predicted_links_query) == before

    published.accept(*link)
    database.write("MATCH ()-[f {kgdb_rank: 1}]->() SET f.mine = true")
    kept = published.withdraw(*link)
    assert (kept["verdict"], kept["changed"], database.read(predicted_links_query)) == (
        "fact",
        False,
        before[1:],
    )
    published.reject(*stored.get_ids("di lives rome"))
    stored.publish(links=None)
    assert published.withdraw(*stored.get_ids("di lives rome"))["changed"]
    assert database.read(predicted_links_query) == []


def test_live_graph_links_are_reviewable_without_vectors(database, tmp_path):
    stored = StoredSampleGraph(database, "live").write_graph(tmp_path)
    published, (ann, knows, di) = stored.publish(vectors=None), stored.get_ids("ann knows di")
    assert published.search("ann") == [{"id": ann, "name": "Ann"}]
    assert [published.reject(ann, knows, di)["changed"] for _ in range(2)] == [True, False]
    assert published.taken([(di, knows, "head")]) == [{ann}]
    assert read_verdicts(stored) == {"ann knows di": False}
    any_triple_query = "MATCH (head)-[:!PREDICTED]->(tail) RETURN head, 'NEAR' AS relation, tail"
    near = db.read(database, selection=db.LiveGraphSelection(query=any_triple_query))
    assert (ann, "NEAR", di) not in get_named_triples(near).rows()


def test_reviews_preserve_keyless_node_fingerprints(local_database):
    create_mixed_graph(local_database)
    graph = read_live_graph(local_database)
    db.publish(local_database, make_publication(graph, locator=graph.locator))
    published, keyless_ids = (
        db.PublishedGraph(local_database),
        [e for e in graph.entities if "Twin" in e],
    )
    published.reject(keyless_ids[0], "KNOWS", keyless_ids[1])
    published.accept(keyless_ids[1], "KNOWS", "Person:1")
    reread_graph = read_live_graph(local_database)
    assert reread_graph.locator == graph.locator
    assert reread_graph.get_reviews().rows() == [
        (keyless_ids[1], "KNOWS", "Person:1", True),
        (keyless_ids[0], "KNOWS", keyless_ids[1], False),
    ]


@pytest.mark.shared_schema
def test_reviews_apply_to_later_models(local_database, tmp_path, monkeypatch):
    path, fast_settings = tmp_path / "towns.tsv", {"epochs": 2, "dim": 8, "calibrate": False}
    path.write_text("".join("\t".join(triple) + "\n" for triple in make_town_triples(36)))
    first = kgdb.complete(path, "distmult", name="first", n=10, **fast_settings)
    accepted_link, rejected_link = (
        first.links.select(TRIPLE_COLUMNS).row(index) for index in (0, 1)
    )

    def review(action, link, *extra_arguments):
        pairs = [f"--param={part}={name}" for part, name in zip(TRIPLE_COLUMNS, link, strict=True)]
        return CliRunner().invoke(cli.app, ["query", action, *pairs, *extra_arguments])

    with monkeypatch.context() as patch:
        remote = db.connect()
        remote.is_local = False
        patch.setattr(db, "connect", lambda _: remote)
        assert "will accept a link. Nothing was changed" in str(
            review("accept", accepted_link).exception
        )
    assert [
        review("accept", accepted_link).exit_code,
        review("reject", rejected_link).exit_code,
    ] == [0, 0]

    assert first.model.publish(name="again", n=10).links == 10
    republished_links = db.query(local_database, "predicted-links", {"model": "again"})
    assert {accepted_link, rejected_link}.isdisjoint(
        tuple(row[part] for part in TRIPLE_COLUMNS) for row in republished_links
    )
    kgdb.complete(path, "distmult", name="second", n=10, **fast_settings)
    from_database = kgdb.train(local_database.uri, "distmult", **fast_settings)
    for model in (kgdb.open("second"), from_database):
        reviews = {(*accepted_link, True), (*rejected_link, False)}
        reviews |= {(t, r, h, verdict) for h, r, t, verdict in reviews if r == "knows"}
        assert set(model.graph.get_reviews().rows()) == reviews
        predictions = model.predict(head=rejected_link[0], relation=rejected_link[1], k=99)
        assert rejected_link[2] not in predictions["tail"].to_list()
