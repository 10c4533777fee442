"""Types limit the candidates, and axioms tell which links are entailed."""

from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb.graph.core import Axiom
from kgdb.graph.triple_index import TripleIndex
from kgdb.graph.type_constraints import TypeConstraints
from kgdb.inference.discovery.entailment import EntailmentChecker
from tests.toy_data import make_town_triples

NODES, RELATIONS = "abcde", ["p", "q", "rdf:type", "rdfs:subClassOf"]
node, plain_relation = st.sampled_from(NODES), st.sampled_from("pq")
triple_lists = st.lists(st.tuples(node, st.sampled_from(RELATIONS), node), min_size=1, max_size=10)
axioms = st.lists(
    st.builds(Axiom, st.sampled_from(["inverse", "subproperty"]), plain_relation, plain_relation)
    | st.builds(
        lambda kind, name: Axiom(kind, name, name),
        st.sampled_from(["symmetric", "transitive"]),
        plain_relation,
    ),
    max_size=3,
)


def create_typed_graph(triples, types):
    schema = {"entity": pl.String, "type": pl.String}
    return kgdb.load(triples).with_types(pl.DataFrame(types, schema, orient="row"))


def create_typed_town_graph():
    names = {end for head, _, tail in make_town_triples() for end in (head, tail)}
    return create_typed_graph(
        make_town_triples(), [(name, name.rstrip("0123456789") or "person") for name in names]
    )


@given(triple_lists, axioms)
def test_is_entailed_matches_forward_chaining(triples, declared):
    graph = kgdb.load(triples)
    declared = [axiom for axiom in declared if set(axiom[1:]) <= set(graph.relations)]
    chains = {("rdf:type", "rdfs:subClassOf"), ("rdfs:subClassOf", "rdfs:subClassOf")}
    chains |= {axiom[1:] for axiom in declared if axiom.kind == "transitive"}
    closure, size = set(triples), 0
    while size < (size := len(closure)):
        for (h, r, t), (kind, a, b) in product(list(closure), declared):
            closure |= {(h, b, t)} if (kind, r) == ("subproperty", a) else set()
            if kind in ("inverse", "symmetric"):
                closure |= {(t, y, h) for x, y in ((a, b), (b, a)) if x == r}
        closure |= {
            (h, r, z) for h, r, t in closure for y, s, z in closure if t == y and (r, s) in chains
        }
    names = list(product(graph.entities, graph.relations, graph.entities))
    sizes = len(graph.entities), len(graph.relations), len(graph.entities)
    entailment = EntailmentChecker(
        replace(graph, axioms=declared), TripleIndex(graph, graph.triples)
    )
    is_entailed = entailment.is_entailed(np.array(list(np.ndindex(sizes)), np.int32))
    assert {name for name, flag in zip(names, is_entailed, strict=True) if flag} == closure


@given(
    st.lists(st.tuples(node, plain_relation, node), min_size=1, max_size=6),
    st.lists(st.tuples(node, st.sampled_from("XYZ")), max_size=9),
)
def test_type_constraints_allow_types_of_observed_answers(triples, types):
    graph = create_typed_graph(triples, types)
    types_by_name = {
        name: {kind for entity, kind in types if entity == name} for name in graph.entities
    }
    constraints = TypeConstraints(graph, graph.triples)
    for directed_relation_id, (end, relation) in enumerate(product((2, 0), graph.relations)):
        answer_types = [types_by_name[triple[end]] for triple in triples if triple[1] == relation]
        expected = [
            any(s == entity_types or (s and s <= entity_types) for s in answer_types)
            for entity_types in types_by_name.values()
        ]
        assert (
            constraints.get_allowed_mask(np.array([directed_relation_id]))[0].tolist() == expected
        )
        assert (
            constraints.is_allowed(
                np.full(len(types_by_name), directed_relation_id), np.arange(len(types_by_name))
            ).tolist()
            == expected
        )


def test_type_constraints_ignore_held_out_type_triples():
    triples = [("ann", "in", "oslo"), ("oslo", "rdf:type", "City"), ("rome", "rdf:type", "City")]
    graph = create_typed_graph(triples, [("oslo", "City"), ("rome", "City")])
    rome = np.array([graph.entities.index("rome")])
    assert TypeConstraints(graph, graph.triples).is_allowed(np.array([0]), rome)
    assert not TypeConstraints(graph, graph.triples[:2]).is_allowed(np.array([0]), rome)


def test_untrained_model_offers_only_well_typed_links(tmp_path):
    kgdb.train(create_typed_town_graph(), "um", epochs=1, dim=4, lr=1e-9).save(tmp_path / "model")
    model = kgdb.open(tmp_path / "model")
    assert len(model.predict(head="001", relation="lives_in", k=50)) == 11
    assert model.predict(head="001", tail="country3")["relation"].to_list() == ["citizen_of"]
    links = pl.concat([model.discover(500), model.discover(per_node=2)])
    shapes = links.select(pl.col("head", "relation", "tail").str.strip_chars("0123456789"))
    assert set(shapes.rows()) == {("", "knows", "")}
    report = model.evaluate(types=True)
    assert report["type_constrained"]["mrr"] > report["mrr"]


def test_typed_negatives_share_the_answer_type():
    graph = create_typed_town_graph()
    town = np.full(500, graph.entities.index("town3"))
    sampled = TypeConstraints(graph, graph.triples).sample_same_type(town, np.random.default_rng(0))
    assert {graph.entities[entity] for entity in sampled} == {f"town{t}" for t in range(12)}
    assert kgdb.train(graph, epochs=15, dim=32, typed=0.5).evaluate()["beats_popularity"]


@pytest.mark.parametrize("options", [{"n": 40}, {"per_node": 1}])
def test_discover_separates_entailed_links(options):
    one_way = [
        f for n, f in enumerate(make_town_triples()) if f[1] != "knows" or f[0] < f[2] or n % 3
    ]
    graph = replace(kgdb.load(one_way), axioms=[Axiom("symmetric", "knows", "knows")])
    model = kgdb.train(graph, epochs=15, dim=32)
    for implied in (False, True):
        links = model.discover(**options, implied=implied).select("tail", "relation", "head")
        assert {link in one_way for link in links.rows()} == {implied}


def test_has_type_conflict_requires_observed_type_combination():
    types = [("ann", "Pilot"), ("ann", "Cook"), ("bo", "Cook"), ("oslo", "City")]
    graph = create_typed_graph(
        [*((e, "rdf:type", t) for e, t in types), ("cy", "in", "oslo")], types
    )
    pairs = [("bo", "Pilot"), ("bo", "City"), ("bo", "oslo"), ("cy", "City")]
    links = np.array([(graph.entities.index(h), 1, graph.entities.index(t)) for h, t in pairs])
    assert TypeConstraints(graph, graph.triples).has_type_conflict(links).tolist() == [
        False,
        True,
        True,
        False,
    ]
