"""The Cypher generated for rules and explanations runs, and matches the model's counts."""

import pytest

import kgdb
from kgdb import db
from kgdb.db.cypher import quote_identifier
from kgdb.db.queries.cypher_builder import format_string_literal
from tests.toy_data import make_town_triples

SPECIAL_NAMES = {"007": 'o"dd\\u0022, 7', "lives_in": "lives `in", "town7": "t:7"}
HELD_OUT_TRIPLE = (SPECIAL_NAMES["007"], "citizen_of", "country3")
TRIPLES = [
    renamed
    for triple in make_town_triples(60)
    if (renamed := tuple(SPECIAL_NAMES.get(part, part) for part in triple)) != HELD_OUT_TRIPLE
]


def train_rules(graph):
    return kgdb.train(graph, "rules", longest=2, calibrate=False)


def create_live_graph(database, key):
    names = sorted({end for triple in TRIPLES for end in triple[::2]})
    database.write("UNWIND $names AS id CREATE (:`A:b` {id: id, part: 1, name: id})", names=names)
    for relation in {triple[1] for triple in TRIPLES}:
        database.write(
            "UNWIND $rows AS row MATCH (h {id: row[0]}), (t {id: row[2]}) "
            f"CREATE (h)-[:{quote_identifier(relation)}]->(t)",
            rows=[triple for triple in TRIPLES if triple[1] == relation],
        )
    return kgdb.load(database.uri, keys={"A:b": key} if key else ())


def assert_cypher_matches_model(local_database, model):
    [explanation_row] = db.query(
        local_database, f"CYPHER 5 {model.explain(*HELD_OUT_TRIPLE).cypher}"
    )
    assert "t:7" in str(explanation_row)
    rules = model.rules(60, relation="citizen_of").to_dicts()
    for rule in (rules[0], next(rule for rule in rules if "'" in rule["rule"])):
        rows = local_database.read(rule["cypher"])
        assert len(rows) == rule["pairs"] - rule["support"]
    [link] = local_database.read(rules[0]["cypher"])
    assert (link["head"]["id"], link["tail"]["id"]) == HELD_OUT_TRIPLE[::2]


@pytest.mark.parametrize("key", [["id"], ["part", "id"], []], ids=["simple", "composite", "none"])
def test_generated_cypher_matches_model_on_live_graph(local_database, key):
    assert_cypher_matches_model(local_database, train_rules(create_live_graph(local_database, key)))


def test_literal_escapes_arbitrary_text(local_database):
    texts = ['"', "\\", "\\u0022", '\\\\u0022"', "\n\t\x00\x7f", "é😀", "\u2028", "' //"]
    assert (
        local_database.read(f"RETURN [{', '.join(map(format_string_literal, texts))}] AS t")[0]["t"]
        == texts
    )


@pytest.mark.shared_schema
def test_generated_cypher_and_published_evidence_on_imported_graph(local_database):
    graph = kgdb.load(TRIPLES, graph="it's")
    db.load(local_database, graph)
    model = train_rules(graph)
    assert_cypher_matches_model(local_database, model)
    model.publish(name="m", n=5)
    parameters = dict(zip(("head", "relation", "tail"), HELD_OUT_TRIPLE, strict=True))
    [row] = db.query(local_database, "evidence", parameters)
    assert "are also joined by citizen_of" in row["evidence"]
    assert row["path"]
