"""The named queries over predicted links, on each kind of graph."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import kgdb
from kgdb import db
from kgdb.db import cypher
from kgdb.errors import InputError
from kgdb.models import MODELS, Side
from kgdb.pipeline import publishing
from tests.db.helpers import dump_database, query_scalar
from tests.db.sample_graph import StoredSampleGraph, parametrize_store_kinds
from tests.parallel import mark_thorough
from tests.toy_data import make_town_triples


@pytest.fixture
def stored(request, database, tmp_path):
    return StoredSampleGraph(database, request.param).write_graph(tmp_path)


@parametrize_store_kinds("rdf", "live")
def test_link_queries_combine_triples_and_predictions(stored):
    database, get_id, format_triple = stored.database, stored.get_id, stored.format_triple
    publication = stored.make_publication(operator="add", comparator="l2")
    vectors_by_id = dict(zip(publication.entities, publication.vectors, strict=True))
    step = np.arange(8) / 8
    ball = {
        "concept": [get_id("italy")],
        "centre": [vectors_by_id[get_id("rome")].tolist()],
        "radius": [0.1],
    }
    relations = publication.relations.with_columns(vector=pl.lit(step.tolist()))
    db.publish(database, replace(publication, concepts=pl.DataFrame(ball), relations=relations))

    def run_query(name, **parameters):
        return db.query(database, name, parameters)

    def format_steps(row):
        return [format_triple(step) + "?" * step["guessed"] for step in row["steps"]]

    lives, knows = get_id("lives"), get_id("knows")
    assert [
        format_triple(row) for row in run_query("predicted-tails", entity="Di", min_probability=0.3)
    ] == ["di lives rome"]
    heads = run_query("predicted-heads", entity="Oslo", relation=lives)
    assert [(row["head_name"], row["evidence"]) for row in heads] == [
        ("Cy", "As bob knows cy bob lives oslo."),
        ("Di", "As oslo in norway."),
    ]

    def read_evidence_path(head, relation, tail):
        [row] = run_query("evidence", head=head, relation=relation, tail=tail)
        return row["path"] and [node["properties"]["name"] for node in row["path"]["nodes"]]

    assert read_evidence_path("Cy", lives, "Oslo") == ["Cy", "Bob", "Oslo"]
    assert read_evidence_path("Di", lives, "Oslo") == ["Oslo", "Norway"]
    assert read_evidence_path("Ann", knows, "Di") is None

    paths = run_query("paths", head="Ann", tail="Rome", max_steps=3, limit=4)
    assert [(row["probability"], format_steps(row)) for row in paths] == [
        (1, ["ann knows bob", "bob knows cy", "cy lives rome"]),
        (0.9, ["ann knows cy?", "cy lives rome"]),
        (pytest.approx(0.72), ["ann knows cy?", "di knows cy", "di lives rome?"]),
        (0.5, ["ann lives oslo", "cy lives oslo?", "cy lives rome"]),
    ]
    homes = run_query("two-hop", entity="Ann", first=knows, second=lives)
    assert [(row["name"], row["probability"], format_steps(row)) for row in homes] == [
        ("Oslo", 1, ["ann knows bob", "bob lives oslo"]),
        ("Rome", 0.9, ["ann knows cy?", "cy lives rome"]),
    ]
    assert homes[1]["words"] == f"Ann {knows} Cy (guessed); Cy {lives} Rome"
    backwards = {"first_side": "head", "second_side": "head"}
    italians = run_query("two-hop", entity="Italy", first=get_id("in"), second=lives, **backwards)
    assert [(row["name"], row["probability"]) for row in italians] == [("Cy", 1), ("Di", 0.8)]
    assert [row["name"] for row in run_query("containing-concepts", entity="Rome")] == ["Italy"]

    run_query("reject", head="Ann", relation=knows, tail="Cy")
    assert [row["guesses"] for row in run_query("paths", head="Ann", tail="Rome")] == [2]
    scores = {
        entity: -np.linalg.norm(vectors_by_id[get_id("cy")] - step - vector)
        for entity, vector in vectors_by_id.items()
    }
    new = sorted(scores.keys() - stored.get_ids("ann bob di"), key=scores.get, reverse=True)
    for options, count in (({"limit": 1, "candidates": 1}, 1), ({}, len(new))):
        rows = run_query("live-completion", entity="Cy", relation=knows, side="head", **options)
        assert [row["id"] for row in rows] == new[:count]
        assert [row["score"] for row in rows] == pytest.approx(
            [scores[entity] for entity in new[:count]]
        )

    database.write("MATCH ({name: 'Bob'})-[r]->({name: 'Oslo'}) DELETE r")
    assert read_evidence_path("Cy", lives, "Oslo") is None


@pytest.mark.thorough
def test_graph_queries_match_between_live_and_imported_graphs(database, tmp_path):
    def run_graph_queries(stored):
        options = {"graph": "g", "instance_of": "lives", "subclass_of": "knows", "entity": "Ann"}
        results = {}
        for query in db.list_named_queries():
            if "graph" in (names := [parameter.name for parameter in query.parameters]):
                parameters = {key: options[key] for key in options.keys() & names}
                results[query.name] = repr(db.query(database, query.name, parameters))
        for name in stored.graph.entity_labels.values():
            id = repr(stored.get_id(name.lower()))
            results = {key: text.replace(id, name) for key, text in results.items()}
        # This query does not order its rows.
        return results | {
            "subclass-closure": sorted(results["subclass-closure"][2:-2].split("}, {"))
        }

    live_graph = StoredSampleGraph(database, "live").write_graph(tmp_path)
    live_graph.publish(vectors=None, with_ids=True)
    live_results = run_graph_queries(live_graph)
    assert db.query(database, "statistics")[0]["triples"] == 8
    assert db.query(database, "vectors") == []
    db.unpublish(database, "m")
    assert live_results == run_graph_queries(
        StoredSampleGraph(database, "imported").write_graph(tmp_path)
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        mark_thorough("transe", {"reciprocal": False}),
        ("transe", {"norm": 2, "squared": True}),
        ("distmult", {}),
        ("complex", {"reciprocal": False}),
        ("rotate", {"reciprocal": False, "product_start": 0}),
        mark_thorough("rotate", {"product_start": 0}),
    ],
)
def test_live_completion_scores_match_python(local_database, name, settings):
    model = kgdb.train(make_town_triples(36), name, dim=8, epochs=2, calibrate=False, **settings)
    model.publish(name="m", links=False)
    for side, score in (("tail", model.score_tails), ("head", model.score_heads)):
        expected = dict(zip(model.entities, score(["007"], ["knows"])[0], strict=True))
        triples = [triple if side == "tail" else triple[::-1] for triple in make_town_triples(36)]
        known = {answer for *query, answer in triples if query == ["007", "knows"]}
        parameters = {"entity": "007", "relation": "knows", "side": side, "limit": 999}
        results = {
            row["id"]: row["score"]
            for row in db.query(local_database, "live-completion", parameters)
        }
        assert known
        assert results == pytest.approx(
            {entity: expected[entity] for entity in expected.keys() - known}, abs=1e-4
        )


def test_model_with_custom_query_has_no_operator():
    class CustomModel(MODELS["transe"]):
        def query(self, anchor, rel, side: Side):
            return anchor.entity * rel.relation

    def get_operator(model_class):
        return publishing._get_query_operator(model_class(8, model_class.Options()))

    model_classes = [CustomModel, *map(MODELS.get, ["ptranse", "transh", "rgcn"])]
    assert list(map(get_operator, model_classes)) == ["none", "none", "none", "multiply"]


def test_live_completion_reports_unsupported_model(local_database, tmp_path):
    database, stored = (
        local_database,
        StoredSampleGraph(local_database, "live").write_graph(tmp_path),
    )
    before, parameters = dump_database(database), {"entity": "Ann", "relation": "knows"}
    stored.publish()
    with pytest.raises(InputError, match="has stored links only"):
        db.query(database, "live-completion", parameters)
    with pytest.raises(InputError, match=r"cannot be 'left'. Give head or tail"):
        db.query(database, "live-completion", parameters | {"side": "left"})

    # Downgrade the model node to format 1.
    database.write("DROP INDEX " + query_scalar(database, "MATCH (m:KgdbModel) RETURN m.id_index"))
    database.write("MATCH (m:KgdbModel) SET m.format = 1 REMOVE m.operator, m.squared, m.id_index")
    with pytest.raises(InputError, match=r"earlier kgdb.*Publish it again"):
        db.query(database, "live-completion", parameters)
    assert len(db.query(database, "predicted-tails", parameters)) == 2
    assert len(db.query(database, "similar", {"entity": "Ann"})) == 7
    assert db.publish(database, stored.make_publication()).id_index == "kgdb_ids_embedding_m"
    db.unpublish(database, "m")
    assert dump_database(database) == before


def test_named_queries_share_one_node_lookup():
    def normalize_whitespace(text):
        return " ".join(text.split())

    lookup_fragment = normalize_whitespace(cypher.render_fragment("find-node").partition("\n")[2])
    copies = [query.text for query in db.list_named_queries() if "CALL (m, id)" in query.text]
    assert len(copies) > 10
    assert all(
        normalize_whitespace(text).count(lookup_fragment) == text.count("CALL (m, id)")
        for text in copies
    )
