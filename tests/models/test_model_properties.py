"""Model-specific behaviour that the scoring formulas of test_registry.py do not cover."""

import itertools

import numpy as np
import pytest
import torch

import kgdb
from kgdb.errors import InputError
from kgdb.graph.triple_index import TripleIndex
from kgdb.models import MODELS, Model, Relations, Rows, register
from kgdb.models.ctransr import cluster_offsets
from kgdb.pipeline.model_catalog import describe_models
from kgdb.training.trainer import Trainer
from tests.toy_data import CPU, create_untrained_model, make_town_triples, score_all_entities

BRIEF_TRAINING = {"epochs": 2, "transe_start": 2, "calibrate": False}


def create_embedding(triples, name, **settings):
    """Return a random embedding whose training triples are `triples`, and the ids by name."""
    graph = kgdb.load(triples)
    embedding = create_untrained_model(name, **settings)[0].create_embedding(graph, CPU)
    for key, table in embedding.tables.items():
        if embedding.table_specs[key].rate:
            table.add_(0.3 * torch.randn(table.shape, generator=torch.Generator().manual_seed(0)))
    embedding.set_known_triples(TripleIndex(graph, graph.triples))
    ids = {name: i for names in (graph.entities, graph.relations) for i, name in enumerate(names)}
    return embedding, ids


def train_embedding(name, epochs=3, **settings):
    plan, holdout, embedding = create_untrained_model(name, make_town_triples(), **settings)
    Trainer(embedding, plan.hyperparameters, 0).train_epochs(
        holdout.graph.get_triples("train"), holdout.train_index, epochs=epochs
    )
    return holdout.graph, embedding


def parse_triples(text):
    """Parse triples of one-letter names: "arb" is ("a", "r", "b")."""
    return [tuple(triple) for triple in text.split()]


def test_se_density_is_mean_kernel_over_neighbouring_triples():
    triples = parse_triples("arb arc drb erf")
    embedding, ids = create_embedding(triples, "se", kde=True, reciprocal=False, dim=4)
    vectors, (tail_matrix, head_matrix) = embedding.tables["entity"], embedding.tables["ends"][0]

    def compute_density(h, t):
        neighbours = [(ids[a], ids[b]) for a, _, b in triples if h == ids[a] or t == ids[b]]
        differences = [
            torch.cat(
                [head_matrix @ (vectors[h] - vectors[a]), tail_matrix @ (vectors[t] - vectors[b])]
            )
            for a, b in neighbours
        ]
        return (
            np.mean([np.exp(-float(difference @ difference)) for difference in differences])
            if neighbours
            else 0
        )

    expected = np.array([[compute_density(h, t) for t in range(6)] for h in range(6)])
    assert expected[ids["e"], ids["f"]] == 1
    for directed_relation_id, expected_scores in ((0, expected), (1, expected.T)):
        actual = score_all_entities(embedding, range(6), [directed_relation_id] * 6)
        assert actual.clip(min=0) == pytest.approx(expected_scores, abs=1e-5)


def test_path_reliability_splits_resource_equally_at_each_step():
    embedding, ids = create_embedding(parse_triples("hax hay xbt ybt ybz hct hcz"), "ptranse")
    paths = embedding.context.paths(np.array([ids["h"]] * 2), np.array([ids["t"], ids["z"]]))
    actual = {
        (pair, first, second): reliability
        for pair, first, second, reliability, _ in zip(*paths, strict=True)
    }
    # The path (a, b) carries 0.75 to t and 0.25 to z, and the edge c carries 0.5 to each.
    assert actual == pytest.approx(
        {(0, 0, 1): 0.6, (0, 2, -1): 0.4, (1, 0, 1): 1 / 3, (1, 2, -1): 2 / 3}
    )


@pytest.mark.parametrize("composition", ["add", "multiply", "rnn"])
def test_ptranse_score_includes_paths_in_both_directions(composition):
    triples = parse_triples("hax xbt hct ian nbj")
    embedding, ids = create_embedding(triples, "ptranse", composition=composition, bonus=10)
    model, e, r = embedding.model, embedding.tables["entity"], embedding.tables["relation"]
    compose = torch.add if composition == "add" else torch.mul
    if composition == "rnn":
        model.recurrence.data += 0.1 * torch.arange(24.0)
        compose = lambda a, b: model.recurrence.data @ torch.cat([a, b])  # noqa: E731
    i, j, (a, b, c) = ids["i"], ids["j"], range(3)
    # The endpoints of one of the two walks along (a, b) are connected by c, so Pr(c | a, b) = 0.5.
    expected = sum(
        -(e[h] + r[relation_id] - e[t]).abs().sum()
        + 0.5 * (10 - (compose(*r[path]) - r[relation_id]).abs().sum())
        for h, relation_id, t, path in ((i, c, j, [a, b]), (j, c + 3, i, [b + 3, a + 3]))
    )
    assert score_all_entities(embedding, [i], [c])[0, j] == pytest.approx(float(expected), abs=1e-3)


def test_ptranse_path_loss_reduces_distance_from_path_to_relation():
    def compute_relative_path_distance(path_loss):
        graph, embedding = train_embedding("ptranse", 8, path_loss=path_loss, path_margin=20)
        r = dict(zip(graph.relations, embedding.tables["relation"], strict=False))
        distances = (r["lives_in"] + r["part_of"] - embedding.tables["relation"]).abs().sum(1)
        return distances[graph.relations.index("citizen_of")] / distances.mean()

    assert compute_relative_path_distance(10) < compute_relative_path_distance(0)


def test_cluster_offsets_recovers_cluster_count():
    noise = np.random.default_rng(0).normal(size=(200, 16)).astype(np.float32)
    assert len(cluster_offsets(noise, 4)) == 1
    noise[:100] += 5
    assert sorted(cluster_offsets(noise, 4).mean(1).round()) == [0, 5]


@pytest.mark.parametrize("structured", [True, False])
def test_transparse_masks_are_fixed_and_denser_for_frequent_relations(structured):
    graph, embedding = train_embedding(
        "transparse", separate=True, structured=structured, sparsity=0
    )
    nonzero_counts = dict(
        zip(graph.relations, embedding.tables["mask"].sum((2, 3)).tolist(), strict=False)
    )
    tail_nonzeros, head_nonzeros = nonzero_counts["lives_in"]
    assert head_nonzeros > tail_nonzeros >= 12
    assert head_nonzeros > nonzero_counts["part_of"][1]
    model = kgdb.train(
        make_town_triples(), "transparse", structured=structured, dim=12, **BRIEF_TRAINING
    )
    tables = model.trained_model.serving_scorer.embedding.tables
    assert not (tables["matrix"] * (1 - tables["mask"])).any()
    assert tables["mask"].diagonal(dim1=-2, dim2=-1).all()
    assert bool(tables["mask"].triu(9).any()) != structured


def test_transm_weight_is_inverse_log_cardinality():
    embedding, _ = create_embedding(parse_triples("apb cpd aqb aqd cqb cqd"), "transm")
    embedding.model.prepare(embedding.context, warm=False)
    assert embedding.tables["weight"].flatten() == pytest.approx(1 / np.log([2, 4, 2, 4]))


def test_transa_metric_is_symmetric_non_negative_and_normalized():
    model = kgdb.train(make_town_triples(), "transa", dim=8, **BRIEF_TRAINING)
    metrics = model.trained_model.serving_scorer.embedding.tables["metric"]
    assert metrics.min() >= 0
    assert torch.allclose(metrics, metrics.mT, atol=1e-6)
    assert metrics.norm(dim=(1, 2)) == pytest.approx(1, abs=1e-5)


def test_transg_adds_components_only_with_positive_beta():
    sizes = [train_embedding("transg", beta=beta)[1].tables["used"].sum(1).max() for beta in (0, 1)]
    assert sizes == [1, 3]


@pytest.mark.parametrize("bilinear", [False, True])
def test_only_bilinear_sme_has_three_way_interactions(bilinear):
    embedding = create_untrained_model("sme", bilinear=bilinear)[2]
    corners = np.array(list(itertools.product([0, 1], repeat=3)))
    alternating = embedding.score(*corners.T) @ (-1) ** corners.sum(1)
    assert (abs(alternating) > 1e-3) == bilinear


def test_sme_pool_averages_symbol_vectors():
    embedding, ids = create_embedding(
        [("big+cat", "eats", "cat"), ("big", "eats", "cat")], "sme", pool="+"
    )
    vectors = embedding.entity_vectors
    assert vectors[ids["big+cat"]] == pytest.approx((vectors[ids["big"]] + vectors[ids["cat"]]) / 2)


def test_inverse_model_scores_only_inverse_triples():
    embedding, ids = create_embedding(
        parse_triples("apb bqa cpd dqc epf fqe gph hqg ipj"), "inverse"
    )
    scores = score_all_entities(embedding, [ids["j"], ids["i"]], [ids["q"], ids["q"] + 2])
    assert [np.flatnonzero(row).tolist() for row in scores] == [[ids["i"]], [ids["j"]]]


def test_inverse_model_hits_at_1_on_wn18(data):
    assert kgdb.train("wn18", "inverse", calibrate=False).evaluate()["hits@1"] == pytest.approx(
        0.93, abs=0.01
    )


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("ctransr", {"transe_start": 0}, "transe_start"),
        ("inverse", {"transe_start": 5}, "no entity table"),
        ("um", {"relation_norm": "unit"}, "no relation vectors"),
        ("manifolde", {"absolute": True}, "surface=hyperplane"),
        ("kg2e", {"least_variance": 9}, "most_variance"),
        ("transe", {"typed": 0.5, "shared": True}, "shared=false"),
        ("transr", {"relation_loss": 1}, "relation_loss"),
        ("complex", {"margin": 9}, "margin would change nothing"),
        ("complex", {"network_lr": 1}, "outside its tables"),
        ("se", {"bandwidth": 1}, "kde=true"),
        ("manifolde", {"sigma": 2}, "kernel=gaussian"),
        ("sme", {"dim": 16384}, "GB"),
    ],
)
def test_plan_rejects_settings_that_the_model_does_not_support(name, settings, message):
    with pytest.raises(InputError, match=message):
        create_untrained_model(name, **settings)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("has_hub", [False, True])
def test_classification_defaults_are_valid(name, has_hub):
    triples = make_town_triples(36) + [
        (f"{p:03}", f"likes{n}", "hub") for p in range(36) for n in range(5 * has_hub)
    ]
    assert (
        create_untrained_model(name, triples, goal="classification")[0].hyperparameters.goal
        == "classification"
    )


def test_typed_zero_equals_default_settings():
    assert (
        create_untrained_model("transe", typed=0)[0].settings
        == create_untrained_model("transe")[0].settings
    )


def test_catalogue_counts_parameters():
    counts = {entry["name"]: entry["parameters"] for entry in describe_models()}
    assert counts["transe"] == (14_951 + 1_345) * 100
    assert counts["transr"] == counts["transe"] + 1_345 * 100 * 100


def test_custom_model_trains_with_layers_constraints_and_hooks(monkeypatch):
    monkeypatch.setitem(MODELS, "custommodel", None)
    del MODELS["custommodel"]
    calls = []

    @register
    class CustomModel(Model):
        def build(self):
            self.layer = torch.nn.Sequential(torch.nn.BatchNorm1d(self.dim))

        def tables(self):
            return {**super().tables(), "gate": Relations(1, constrain=torch.relu)}

        def query(self, anchor: Rows, rel: Rows, side):
            mixed = anchor.entity * rel.relation + rel.gate * anchor.entity
            return self.layer(mixed.flatten(0, 1)).view_as(mixed)

        def prepare(self, context, warm):
            calls.append("prepare")

        def after_epoch(self, context, epoch, random):
            calls.append(epoch)

    model = kgdb.train(make_town_triples(), "custommodel", epochs=10, dim=32)
    assert calls[:3] == ["prepare", 1, 2]
    assert model.trained_model.serving_scorer.embedding.tables["gate"].min() >= 0
    assert model.evaluate()["beats_popularity"]
    with pytest.raises(InputError, match="no paper recipe"):
        kgdb.train(make_town_triples(), "custommodel", recipe="paper")
