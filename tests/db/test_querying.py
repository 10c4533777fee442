import json
import re
from dataclasses import replace

import polars as pl
import pytest

from kgdb import db
from kgdb.db import cypher
from kgdb.db.json_values import to_json_value
from kgdb.db.queries import review
from kgdb.errors import DatabaseError, InputError
from kgdb.utils import paths
from tests.db.helpers import (
    dump_database,
    make_graph_from_rows,
    make_publication,
    make_random_graph,
)
from tests.parallel import mark_thorough

QUERY_FILES = sorted(paths.get_bundled_directory("cypher").rglob("*.cypher"))


def publish_model(database):
    graph = make_random_graph()
    db.load(database, graph)
    ball = pl.DataFrame({"concept": ["e2"], "centre": [[0.0] * 8], "radius": [100.0]})
    publication = make_publication(graph, concepts=ball, operator="add")
    links = publication.links.with_columns(head=pl.lit("e1"), relation=pl.lit("edge"))
    loop = links[:1].with_columns(tail=pl.lit("e1"))
    relations = publication.relations.with_columns(vector=pl.lit([0.5] * 8))
    links = pl.concat([links.filter(pl.col("tail") != "e1"), loop])
    db.publish(database, replace(publication, links=links, relations=relations))


@pytest.mark.parametrize("path", QUERY_FILES, ids=lambda path: path.stem)
def test_query_header_declares_all_parameters(path):
    query = cypher.parse_query_file(path)
    body = re.sub(r"//.*", "", query.text)
    assert query.text.startswith("// ")
    names = re.findall(r"{{([\w-]+)}}", body)
    fragments = "".join(other.read_text() for other in QUERY_FILES if other.stem in names)
    used, used_by_fragments = (set(re.findall(r"\$(\w+)", text)) for text in (body, fragments))
    assert used <= {parameter.name for parameter in query.parameters} <= used | used_by_fragments


@pytest.mark.parametrize("min_language", [25, mark_thorough(5)])
def test_named_queries_run_unmodified_in_each_cypher_version(database, min_language):
    """A query without a version prefix runs as Cypher 5."""
    publish_model(database)
    values = {"graph": "g", "model": "m", "entity": "e1"}
    values |= {"instance_of": ["to one"], "subclass_of": ["many"]}
    values |= {"head": "e1", "relation": "edge", "tail": "e0", "text": "twin"}
    values |= {"first": "many", "second": "many"}
    db.query(database, "reject", {"head": "e2", "relation": "edge", "tail": "e0"})
    languages = [5, 25] if database.version >= (2025, 6) else [5]
    languages = [language for language in languages if language >= min_language]
    for named_query in db.list_named_queries():
        parameters = {p.name: values.get(p.name, p.default) for p in named_query.parameters}
        assert db.is_write_query(database, named_query.name) == (
            named_query.name in review.REVIEW_ACTIONS
        )
        if named_query.name in review.REVIEW_ACTIONS:
            parameters["tail"] = "alone"
            db.query(database, named_query.name, parameters)
        expected = db.query(database, named_query.name, parameters)
        assert expected, named_query.name
        for language in languages:
            assert (
                to_json_value(database.run(f"CYPHER {language}\n{named_query.text}", parameters))
                == expected
            )


def test_query_returns_json_values(database):
    [row] = db.query(
        database,
        "CREATE p = (a:B:A {on: date('2020-02-29')})-[r:R {w: $w}]->(:C) RETURN a, r, p, "
        "[duration('P1DT2S'), datetime('2020-01-01T00:00Z'), localtime('12:00')] AS times, "
        "{at: point({x: 1, y: 2})} AS place, [0.0 / 0.0, -1.0 / 0.0] AS odd, $bytes AS bytes",
        {"w": 2, "bytes": b"hi"},
    )
    assert json.loads(json.dumps(row, allow_nan=False)) == row
    assert (row["a"]["labels"], row["a"]["properties"]) == (["A", "B"], {"on": "2020-02-29"})
    assert (row["r"]["start"], row["r"]["properties"]) == (row["a"]["element_id"], {"w": 2})
    assert (row["p"]["nodes"][0], row["p"]["relationships"]) == (row["a"], [row["r"]])
    assert row["times"] == ["P1DT2S", "2020-01-01T00:00:00.000000000+00:00", "12:00:00.000000000"]
    assert row["place"] == {"at": {"srid": 7203, "coordinates": [1, 2]}}
    assert (row["odd"], row["bytes"]) == (["NaN", "-Infinity"], "aGk=")


def test_query_allows_explicit_transactions(database):
    cypher = "UNWIND [1, 2] AS i CALL (i) { CREATE (:N) } IN TRANSACTIONS RETURN count(*) AS n"
    assert db.query(database, cypher) == [{"n": 2}]


def test_write_detection_does_not_write(database):
    before = dump_database(database)
    expected = {
        "MATCH (n {id: $missing}) RETURN 'CREATE'": False,
        "profile MATCH (n) RETURN n": False,
        "CYPHER 5 // why\nSHOW INDEXES": False,
        "CALL db.labels()": False,
        "CREATE (n)": True,
        "PROFILE CREATE (n)": True,
        "MATCH (n) DETACH DELETE n": True,
        "CALL () { CREATE (:N) } IN TRANSACTIONS": True,
        "CALL db.createLabel('X')": True,
        "CREATE INDEX FOR (n:N) ON (n.x)": True,
        "CREATE USER someone SET PASSWORD 'not created'": True,
        "TERMINATE TRANSACTIONS 'neo4j-transaction-0'": True,
    }
    assert {cypher: db.is_write_query(database, cypher) for cypher in expected} == expected
    assert dump_database(database) == before


def test_query_reports_invalid_cypher(database):
    with pytest.raises(DatabaseError, match=r"(?s)cannot run the Cypher.*line 1, column 11"):
        db.query(database, "MATCH (n) RETRUN n")
    with pytest.raises(DatabaseError, match=r"(?s)cannot run the Cypher.*RETRUN"):
        db.is_write_query(database, "MATCH (n) RETRUN n")
    with pytest.raises(DatabaseError, match=r"who.*--param"):
        db.query(database, "RETURN $who")


def test_named_query_reports_invalid_arguments(local_database):
    with pytest.raises(InputError, match=r"has no model. Add one with `kgdb publish"):
        db.query(local_database, "vectors")
    publish_model(local_database)
    invalid_calls = [
        ("predicted_link", {}, "Did you mean 'predicted-links'"),
        ("internal.ping", {}, "no query named"),
        ("similar", {}, "needs 'entity'.*--param entity="),
        ("similar", {"entity": "Onne"}, "no entity 'Onne'. Did you mean 'One'"),
        ("similar", {"entity": "Twin"}, "Several entities.*'e2', 'e3'"),
        ("vectors", {"limt": 1}, "Did you mean 'limit'"),
        ("vectors", {"limit": "few"}, "cannot be 'few'. Give a whole number"),
        ("vectors", {"model": "mm"}, "no model 'mm'. Did you mean 'm'"),
    ]
    for name, parameters, message in invalid_calls:
        with pytest.raises(InputError, match=message):
            db.query(local_database, name, parameters)


def test_query_defaults_to_only_graph(local_database):
    db.load(local_database, make_graph_from_rows("a r b", name="007"))
    assert db.query(local_database, "statistics")[0]["atpe"] == 0.5
    assert db.query(local_database, "RETURN $graph AS g") == [{"g": "007"}]
    db.load(local_database, make_graph_from_rows("a r a", name="7"))
    assert db.query(local_database, "statistics", {"graph": 7})[0]["atpe"] == 1
    with pytest.raises(InputError, match="Name one of: '007', '7'"):
        db.query(local_database, "statistics")
