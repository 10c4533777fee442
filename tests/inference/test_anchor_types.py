import numpy as np
import polars as pl
import pytest

import kgdb
from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.holdout import Holdout
from kgdb.inference.anchor_types import AnchorChecker
from kgdb.inference.structure.graph_evidence import GraphEvidence


def make_triples(count):
    """People live in towns, and firms sell products. Every second person drives."""
    pairs = [("person", "lives_in", "town"), ("firm", "sells", "product")]
    triples = [(f"{h}{i}", r, f"{t}{i % 5}") for h, r, t in pairs for i in range(count)]
    return triples + [(f"person{i}", "drives", "car") for i in range(0, count, 2)]


def make_graph(triples, **options):
    return Graph.from_frame(
        pl.DataFrame(triples, ["head", "relation", "tail"], orient="row"), name="g", **options
    )


def list_types(count):
    return [(f"{name}{index}", name) for name in ("person", "firm") for index in range(count)]


def make_checker(graph):
    return AnchorChecker(GraphEvidence(Holdout(graph, graph, None)))


def is_refused(graph, head, relation):
    ids = graph.entity_names.resolve_names([head]), graph.relation_names.resolve_names([relation])
    return make_checker(graph).is_mismatched(*ids)[0]


def test_declared_types_decide_in_a_small_graph():
    rows = [*list_types(6), ("new", "person")]
    rows += [(entity, "Thing") for entity, _ in rows]
    graph = make_graph(make_triples(6), entities=["new", "untyped"])
    graph = graph.with_types(pl.DataFrame(rows, ["entity", "type"], orient="row"))
    assert is_refused(graph, "firm1", "lives_in")
    assert is_refused(graph, "new", "sells")
    for head in ("new", "untyped", "person1"):
        assert not is_refused(graph, head, "drives")


def test_stated_types_decide_with_their_subclasses():
    triples = make_triples(30) + [(head, "instance_of", tail) for head, tail in list_types(30)]
    triples += [("new", "instance_of", "pilot"), ("pilot", "subclass_of", "person")]
    graph = make_graph(triples)
    assert not is_refused(graph, "new", "lives_in")
    assert not is_refused(graph, "town1", "instance_of")
    assert is_refused(graph, "pilot", "lives_in")
    with pytest.raises(InputError, match=r"'new' has the type 'pilot'.*'sells'.*can be.*'drives'"):
        make_checker(graph).check_anchor(
            graph.entities.index("new"), graph.relations.index("sells")
        )


@pytest.mark.parametrize(("count", "expected"), [(10, False), (100, True)])
def test_untyped_anchor_is_refused_only_with_enough_entities(count, expected):
    graph = make_graph(make_triples(count), entities=["new"])
    assert is_refused(graph, "firm1", "lives_in") == expected
    assert not is_refused(graph, "person1", "drives")
    assert not is_refused(graph, "new", "drives")


def test_anchor_that_has_the_relation_is_never_refused():
    graph = make_graph([*make_triples(100), ("firm1", "lives_in", "town1")])
    heads, relations, tails = graph.triples.T
    relation_ids = np.r_[relations, relations + len(graph.relations)]
    assert not make_checker(graph).is_mismatched(np.r_[heads, tails], relation_ids).any()


def test_predict_raises_but_predict_many_skips_the_query():
    model = kgdb.train(make_triples(100), "distmult", epochs=1, dim=8, calibrate=False)
    query = {"head": "firm1", "relation": "lives_in"}
    with pytest.raises(InputError, match=r"'firm1' is the head of 'sells', and no .* 'lives_in'"):
        model.predict(**query)
    links = model.predict_many([query, {"head": "person1", "relation": "lives_in"}, query], k=2)
    assert links.select("query", "head").rows() == [(1, "person1")] * 2
