"""TransC's energies, negative sampling and handling of the concept hierarchy."""

import math
from functools import cache

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb import db
from kgdb.errors import InputError
from kgdb.graph.triple_index import TripleIndex
from kgdb.models.layers.sibling_sampling import SiblingNegativeSampler
from tests.toy_data import CPU, create_untrained_model


def create_zoo_triples():
    triples = [(f"species{s}", "rdfs:subClassOf", f"family{s % 3}") for s in range(9)]
    triples += [(f"family{f}", "rdfs:subClassOf", "animal") for f in range(3)]
    for pet in range(135):
        triples += [(f"pet{pet}", "rdf:type", f"species{pet % 9}")]
        triples += [(f"pet{pet}", "eats", f"food{pet % 9}"), (f"pet{pet}", "in", f"pen{pet % 9}")]
    return triples


@cache
def create_chain_embedding():
    triples = [("i", "instanceOf", "c1"), ("c1", "subClassOf", "c2"), ("c2", "subClassOf", "c3")]
    graph = kgdb.load(triples)
    plan = create_untrained_model(
        "transc", create_zoo_triples(), dim=2, sharpness=1, instance_of=(), subclass_of=()
    )[0]
    embedding = plan.create_embedding(graph, CPU)
    embedding.set_known_triples(TripleIndex(graph, graph.triples))
    embedding.model.prepare(embedding.context, warm=False)
    return graph, embedding


def create_energy_function(balls):
    """Return the energy function of a 2D TransC on the hierarchy i < c1 < c2 < c3.

    `balls` contains (x, y, radius) for c1, c2, c3 and i, in that order.
    """
    graph, embedding = create_chain_embedding()
    rows = torch.tensor(balls)
    embedding.tables["entity"][:], embedding.tables["radius"][:] = rows[:, :2], rows[:, 2:]

    def compute_energy(head, relation, tail):
        ids = (
            graph.entities.index(head),
            graph.relations.index(relation),
            graph.entities.index(tail),
        )
        return -embedding.score(*np.array(ids)[:, None])[0]

    return compute_energy


def test_energies_match_worked_examples():
    compute_energy = create_energy_function([(0, 0, 1.0), (0.5, 0, 2.0), (6, 0, 1.5), (0, 0.25, 9)])
    assert compute_energy("i", "instanceOf", "c1") == pytest.approx(-0.75)
    assert compute_energy("c1", "subClassOf", "c2") == pytest.approx(-0.5)
    assert compute_energy("c2", "subClassOf", "c1") == pytest.approx(1)
    assert compute_energy("c1", "subClassOf", "c3") == pytest.approx(5.5)
    assert compute_energy("i", "subClassOf", "c2") > 5


@given(st.lists(st.tuples(*[st.floats(-1, 1)] * 2, st.floats(0.01, 1)), min_size=4, max_size=4))
def test_containment_is_transitive(steps):
    """Nest i in c1 in c2 in c3 by construction, each with a known clearance from its parent."""
    (x, y, _), *parent_steps = steps
    point, radius, balls = (x, y, 1.0), 0.0, []
    for dx, dy, clearance in parent_steps:
        x, y, radius = x + dx, y + dy, radius + math.hypot(dx, dy) + clearance
        balls.append((x, y, radius))
    compute_energy = create_energy_function([*balls, point])
    clearances = [clearance for _, _, clearance in parent_steps]

    assert compute_energy("i", "instanceOf", "c1") == pytest.approx(-clearances[0], abs=1e-3)
    assert compute_energy("c1", "subClassOf", "c2") == pytest.approx(-clearances[1], abs=1e-3)
    assert compute_energy("i", "instanceOf", "c2") <= -sum(clearances[:2]) + 1e-3
    assert compute_energy("i", "instanceOf", "c3") <= -sum(clearances) + 1e-3
    assert compute_energy("c1", "subClassOf", "c3") <= -sum(clearances[1:]) + 1e-3
    assert compute_energy("c3", "subClassOf", "c1") > 0


def test_sampler_preserves_entity_kind_and_siblings_share_a_parent():
    graph = kgdb.load(create_zoo_triples())
    hierarchy_relation_ids = [
        [graph.relations.index(name)] for name in ("rdf:type", "rdfs:subClassOf")
    ]
    sampler, random = (
        SiblingNegativeSampler(TripleIndex(graph, graph.triples), *hierarchy_relation_ids),
        np.random.default_rng(0),
    )

    def sample_names(name, sibling_probability):
        answers = np.full(3000, graph.entities.index(name))
        return {
            graph.entities[entity]
            for entity in sampler.sample(answers, sibling_probability, random)
        }

    concepts = set(kgdb.hierarchy(graph).concepts)
    assert sample_names("species1", 0) == sample_names("animal", 1) == concepts
    assert sample_names("pet1", 0) == set(graph.entities) - concepts
    assert sample_names("species1", 1) == {"species1", "species4", "species7"}
    assert sample_names("pet1", 1) == {f"pet{pet}" for pet in range(1, 135, 9)}


def test_held_out_triples_do_not_define_concepts():
    rows = [(*triple, "train") for triple in create_zoo_triples()] + [
        ("pet1", "rdf:type", "food1", "test")
    ]
    rows += [("pet2", "eats", "food3", "valid")]
    frame = pl.DataFrame(rows, ["head", "relation", "tail", "split"], orient="row")
    model = kgdb.train(frame, "transc", epochs=1, dim=4, calibrate=False)
    is_concept = model.trained_model.serving_scorer.embedding.tables["is_concept"][:, 0]
    assert (is_concept.sum(), is_concept[model.entities.index("food1")]) == (13, 0)


def test_trained_model_predicts_transitive_closure():
    model = kgdb.train(
        create_zoo_triples(), "transc", epochs=60, dim=16, calibrate=False, subclass_margin=0
    )
    assert model.predict(head="pet4", relation="rdf:type", k=2)["tail"].sort().to_list() == [
        "animal",
        "family1",
    ]
    assert model.predict(head="species4", relation="rdfs:subClassOf", k=1)["tail"][0] == "animal"
    verdicts = model.classify([("pet4", "rdf:type", f"species{s}") for s in (4, 5)])["verdict"]
    assert verdicts.to_list() == [True, False]


def test_missing_hierarchy_error_lists_recognized_relations():
    triples = [(h, r.replace("rdf", "my"), t) for h, r, t in create_zoo_triples()]
    with pytest.raises(InputError, match=r"looked for rdf:type.*--instance-of"):
        kgdb.train(triples, "transc")
    with pytest.raises(InputError, match="my:type"):
        kgdb.train(triples, "transc", instance_of="my:typ")
    model = kgdb.train(triples, "transc", instance_of="my:type,in", epochs=1, calibrate=False)
    assert (model.settings["instance_of"], model.settings["subclass_of"]) == (("in", "my:type"), ())


@pytest.mark.thorough
def test_containing_concepts_query_matches_model_and_includes_labels(local_database):
    db.load(local_database, kgdb.load(create_zoo_triples(), graph="zoo"))
    labelling = "MATCH (n:Entity {graph: 'zoo'}) WHERE n.id STARTS WITH 'pet' SET n:Pet"
    db.query(local_database, labelling)
    settings = {"epochs": 30, "dim": 16, "calibrate": False}
    model = kgdb.complete(local_database.uri, "transc", graph="zoo", n=5, **settings).model
    vectors, radii = (
        model.vectors,
        model.trained_model.serving_scorer.embedding.tables["radius"][:, 0].numpy(),
    )
    boundary_distances = (
        np.linalg.norm(vectors - vectors[model.entities.index("pet4")], axis=1) - radii
    )
    concepts = {":Pet", *kgdb.hierarchy(create_zoo_triples()).concepts}
    expected = [
        model.entities[i] for i in boundary_distances.argsort() if boundary_distances[i] <= 0
    ]
    rows = db.query(local_database, "containing-concepts", {"model": "zoo", "entity": "pet4"})
    assert [row["concept"] for row in rows] == [name for name in expected if name in concepts]
    assert {":Pet", "species4"} <= set(expected)
