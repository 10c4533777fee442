"""The graph encoder: subgraph extraction, message passing and training with a decoder."""

from functools import cache

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb.encoders import encoder as network
from kgdb.encoders.subgraphs import (
    AttributeEdges,
    EdgeSampler,
    SubgraphExtractor,
    build_message_graph,
)
from kgdb.errors import InputError
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.triple_index import TripleIndex
from kgdb.training.batch_sampling import BatchSampler
from kgdb.training.encoder_trainer import EncoderTrainer
from kgdb.training.step import TrainingStep
from tests.toy_data import CPU, create_untrained_model, make_town_triples

ENCODERS = [
    {"encoder": "wgcn"},
    {"encoder": "wgcn", "degree_norm": False, "encoder_batch_norm": True, "encode_every": 1},
    {"encoder": "rgcn"},
    {"encoder": "rgcn", "decomposition": "block"},
]
parametrize_encoders = pytest.mark.parametrize("settings", ENCODERS, ids=str)


def create_encoder(triples, **settings):
    """Return a random two-layer encoder that passes messages over exactly `triples`."""
    graph = kgdb.load(triples)
    plan = create_untrained_model("distmult", encoder_layers=2, **settings)[0]
    encoder = plan.create_embedding(graph, CPU).encoder.eval()
    torch.manual_seed(0)
    for weights in encoder.parameters():
        torch.nn.init.normal_(weights, std=0.3)
    encoder.set_known_triples(TripleIndex(graph, graph.triples))
    return encoder


@cache
def create_extractor():
    graph = kgdb.load(make_town_triples())
    data = build_message_graph(
        TripleIndex(graph, graph.triples), AttributeEdges.from_attributes(graph.attributes)
    )
    return graph, SubgraphExtractor(data)


def get_edge_endpoints(subgraph):
    return [tuple(pair) for pair in subgraph.n_id[subgraph.edge_index].T.tolist()]


@parametrize_encoders
def test_receptive_field_has_one_hop_per_layer(settings):
    encoder = create_encoder(
        [(a, "next", b) for a, b in zip("abcd", "bcde", strict=True)], **settings
    )
    before = encoder.compute_entity_table()
    encoder.inputs.weight.data[0] += 1
    assert (encoder.compute_entity_table() != before).any(1).tolist() == [
        True,
        True,
        True,
        False,
        False,
    ]


@parametrize_encoders
def test_only_rgcn_depends_on_edge_direction(settings):
    tables = [
        create_encoder([("a", "r", "b"), triple], **settings).compute_entity_table()
        for triple in (("b", "r", "c"), ("c", "r", "b"))
    ]
    assert torch.allclose(*tables, atol=1e-6) == (settings["encoder"] == "wgcn")


@parametrize_encoders
def test_chunked_and_subgraph_encoding_match_full_graph(settings, monkeypatch):
    encoder, seeds = create_encoder(make_town_triples(36), **settings), np.array([3, 20, 41])
    full_table = encoder.compute_entity_table()
    torch.testing.assert_close(
        encoder(encoder.subgraph_extractor.extract_subgraph(seeds, 2))[:3], full_table[seeds]
    )
    monkeypatch.setattr(network, "MAX_CHUNK_FLOATS", 100)
    torch.testing.assert_close(encoder.compute_entity_table(), full_table)


@given(st.integers(1, 12), st.integers(0, 99))
def test_edge_sample_is_bounded_distinct_and_weighted_to_the_degree(max_edges, seed):
    graph, extractor = create_extractor()
    seeds = np.arange(len(graph.entities))
    subgraph = extractor.extract_subgraph(
        seeds, 1, EdgeSampler(np.random.default_rng(seed), max_edges)
    )
    degrees, targets = np.diff(extractor.edge_offsets), subgraph.edge_index[1]
    assert np.bincount(targets).tolist() == degrees.clip(max=max_edges).tolist()
    assert np.bincount(targets, subgraph.sampling_weight) == pytest.approx(degrees)
    edges = set(zip(get_edge_endpoints(subgraph), subgraph.edge_type.tolist(), strict=True))
    assert len(edges) == len(targets)
    assert set(get_edge_endpoints(subgraph)) <= set(
        get_edge_endpoints(extractor.extract_subgraph(seeds, 1))
    )


def test_subgraph_excludes_edges_between_target_pairs():
    graph, extractor = create_extractor()
    heads, _, tails = graph.triples[::7].T
    seeds, excluded_edges = (
        np.arange(len(graph.entities)),
        extractor.find_edges_between(heads, tails),
    )
    visible_pairs = set(
        get_edge_endpoints(
            extractor.extract_subgraph(
                seeds, 1, EdgeSampler(np.random.default_rng(0), excluded_edges=excluded_edges)
            )
        )
    )
    target_pairs = {*zip(heads, tails, strict=True), *zip(tails, heads, strict=True)}
    assert (
        visible_pairs
        == set(get_edge_endpoints(extractor.extract_subgraph(seeds, 1))) - target_pairs
    )


def test_attribute_edges_merge_unique_values_into_one_node_per_name():
    rows = [(0, "kind", "cat"), (1, "kind", "cat"), (2, "kind", "dog"), (3, "kind", "elk")]
    rows += [(0, "weight", "4"), (0, "weight", "5")]
    edges = AttributeEdges.from_attributes(
        pl.DataFrame(rows, ["entity", "name", "value"], orient="row")
    )
    members = [
        edges.entity_ids[edges.node_ids == node].tolist() for node in range(edges.node_count)
    ]
    assert (sorted(members), edges.name_count) == ([[0], [0, 1], [2, 3]], 2)


@pytest.mark.parametrize("name", ["sacn", "rgcn"])
def test_vectors_are_independent_of_test_triples(name):
    frame = pl.DataFrame(make_town_triples(), TRIPLE_COLUMNS, orient="row")
    split = pl.Series("split", np.resize(["train"] * 8 + ["valid", "test"], len(frame)))
    first = frame.with_columns(split)
    changed_tail = pl.when(split="test").then(pl.lit("town0")).otherwise("tail")
    second = first.with_columns(
        tail=pl.when(relation="lives_in", split="test").then(changed_tail).otherwise("tail")
    )
    second = second.filter((pl.col("split") != "test") | (pl.col("relation") == "lives_in"))
    settings = {"epochs": 2, "dim": 16, "product_start": 2, "calibrate": False}
    models = [kgdb.train(triples, name, **settings) for triples in (first, second)]
    assert np.array_equal(*(model.vectors for model in models))


def test_encode_every_step_equals_backpropagation():
    settings = {"encode_every": 1, "optimiser": "sgd", "lr": 0.01, "hide_targets": False, "n3": 0}
    settings |= {"negatives": 0, "balance": 0, "filtered": False}
    plan, holdout, embedding = create_untrained_model("distmult", encoder="rgcn", **settings)
    encoder, triples = embedding.encoder, holdout.graph.get_triples("train")
    encoder.set_known_triples(holdout.train_index)
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    batch = next(
        BatchSampler(embedding, triples, holdout.train_index, plan.hyperparameters, 0).iter_batches(
            0
        )
    )
    anchors, directed_relation_ids, answers = (
        batch.anchors[0],
        batch.directed_relation_ids[0],
        batch.answers[0],
    )
    table = encoder(
        encoder.subgraph_extractor.extract_subgraph(np.arange(embedding.entity_count), 1)
    )
    scores = (table[anchors] * embedding.tables["relation"][directed_relation_ids]) @ table.T
    loss = torch.nn.functional.cross_entropy(scores, answers, reduction="sum")
    inputs = encoder.inputs.weight
    expected = inputs.detach() - 0.01 * torch.autograd.grad(loss, inputs)[0].to_dense()
    stepper = TrainingStep(embedding, plan.hyperparameters)
    for encoded_batch in EncoderTrainer(embedding, plan.hyperparameters).wrap_batches(
        [batch], np.random.default_rng(0)
    ):
        stepper.step(encoded_batch)
    torch.testing.assert_close(inputs.detach(), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("transe", {"encoder": "wgcn", "encoder_layers": 2, "entity_norm": "unit"}),
        ("complex", {"encoder": "rgcn", "encoder_layers": 2, "neighbours": 3}),
        ("transh", {"encoder": "rgcn", "decomposition": "block", "edge_dropout": 0.2}),
    ],
)
def test_decoder_learns_and_exports_encoder_output(name, settings):
    model = kgdb.train(make_town_triples(), name, epochs=10, dim=32, calibrate=False, **settings)
    embedding = model.trained_model.serving_scorer.embedding
    assert model.evaluate()["beats_popularity"]
    assert model.vectors == pytest.approx(
        embedding.apply_entity_constraint(embedding.encoder.compute_entity_table()), abs=1e-6
    )
    assert not np.allclose(model.vectors, embedding.encoder.inputs.weight.detach(), atol=1e-3)


def test_attributes_pass_messages_and_are_never_candidates(tmp_path):
    attributes = [(f"{person:03}", "accent", f"accent{person % 4}") for person in range(120)]
    settings = {"epochs": 2, "dim": 16, "product_start": 2, "attributes": attributes}
    model = kgdb.train(make_town_triples(), "sacn", **settings)
    without_attributes = kgdb.train(make_town_triples(), "sacn", attribute_nodes=False, **settings)
    node_counts = [
        len(predictor.trained_model.serving_scorer.embedding.encoder.inputs.weight)
        for predictor in (model, without_attributes)
    ]
    assert node_counts == [len(model.entities) + 4, len(model.entities)]
    assert model.score_tails(["001"], ["knows"]).shape == (1, len(without_attributes.entities))
    assert not np.allclose(model.vectors, without_attributes.vectors)
    model.save(tmp_path / "model")
    assert np.array_equal(kgdb.open(tmp_path / "model").vectors, model.vectors)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("kg2e", {"encoder": "wgcn"}, "one vector an entity"),
        ("inverse", {"encoder": "wgcn"}, "one vector an entity"),
        ("sacn", {"encoder": "rgcn"}, "defined by the encoder wgcn"),
        ("sacn", {"bases": 3}, "needs encoder=rgcn"),
        ("transe", {"neighbours": 3}, "needs an encoder"),
        ("rgcn", {"decomposition": "block", "dim": 10}, "does not divide dim=10"),
        ("sacn", {"encoder_batch_norm": True}, "encode_every=1"),
        ("transe", {"attributes": [("001", "age", "3")]}, "Only an encoder, rules"),
    ],
)
def test_train_rejects_invalid_encoder_settings(name, settings, message):
    with pytest.raises(InputError, match=message):
        kgdb.train(make_town_triples(), name, **settings)
