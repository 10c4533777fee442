"""Links of symmetric relations and inverse pairs, which are stored in one direction."""

import polars as pl
import pytest

from kgdb import db
from tests.db.helpers import dump_database, make_graph_from_rows, make_publication

REVERSES = {"knows": "knows", "parent": "child", "child": "parent", "likes": None}


@pytest.fixture
def view(database):
    rows = (
        "a knows b",
        "b knows a",
        "a parent b",
        "b child a",
        "c likes d",
        "d knows b",
        "e likes f",
    )
    graph = make_graph_from_rows(*rows)
    db.load(database, graph)
    links = pl.DataFrame(
        {"head": "a", "relation": ["knows", "parent", "likes"], "tail": "c", "rank": [1, 2, 3]}
    ).with_columns(score=1.0, probability=1 / (pl.col("rank") + 1), evidence=pl.lit("Caveat: x"))
    relations = build_relation_table(graph)
    db.publish(database, make_publication(graph, links=links, relations=relations))
    return db.PublishedGraph(database)


def build_relation_table(graph):
    return graph.statistics.by_relation.with_columns(
        vector=None, inverse_vector=None, reverse=pl.col("relation").replace_strict(REVERSES)
    )


def list_triples(rows):
    return [f"{row['head']} {row['relation']} {row['tail']}" for row in rows]


def test_named_queries_find_a_link_from_either_end(database, view):
    def run_query(name, **parameters):
        return db.query(database, name, parameters)

    stored = ["a knows c", "a parent c", "a likes c"]
    assert list_triples(run_query("predicted-tails", entity="a")) == stored
    assert list_triples(run_query("predicted-heads", entity="c")) == stored
    assert list_triples(run_query("predicted-tails", entity="c")) == ["c knows a", "c child a"]
    assert list_triples(run_query("predicted-heads", entity="a", relation="child")) == ["c child a"]
    assert list_triples(view.links(relation="child")) == ["c child a"]
    assert list_triples(view.links(relation="knows")) == ["a knows c"]
    assert run_query("evidence", head="c", relation="child", tail="a")[0]["probability"] == 1 / 3
    assert run_query("evidence", head="c", relation="likes", tail="a") == []
    [row] = run_query("two-hop", entity="c", first="child", second="parent", limit=1)
    assert row["words"] == "a parent c (guessed, no better than chance); a parent b"


@pytest.mark.parametrize("action", ["accept", "reject"])
def test_review_from_the_other_end_applies_to_both_directions(database, view, action):
    both, stored = [("c", "child", "a"), ("a", "parent", "c")], view.links()
    assert view.review_link(action, both[0])["changed"]
    assert view.contains(both) == [action == "accept"] * 2
    assert view.taken([("c", "child", "tail"), ("a", "parent", "tail")]) == [{"a"}, {"b", "c"}]
    assert list_triples(view.links()) == ["a knows c", "a likes c"]
    [review] = view.reviews()
    assert (list_triples([review]), review["probability"]) == (["c child a"], 1 / 3)
    assert not view.review_link(action, both[1])["changed"]

    view.review_link({"accept": "reject", "reject": "accept"}[action], both[1])
    assert view.contains(both) == [action == "reject"] * 2
    assert list_triples(view.reviews()) == ["a parent c"]
    assert view.withdraw(*both[0])["changed"]
    assert (view.links(), view.reviews(), view.contains(both)) == (stored, [], [False, False])


def test_review_leaves_a_reverse_that_is_a_fact_of_the_source(database, view):
    before = dump_database(database)
    assert view.accept("d", "knows", "b")["verdict"] == "fact"
    for action in ("accept", "reject"):
        assert view.review_link(action, ("b", "knows", "d"))["changed"]
    assert view.withdraw("b", "knows", "d")["changed"]
    assert dump_database(database) == before
