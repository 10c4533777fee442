"""Metrics are computed on triples that no fitting or model selection has seen."""

import numpy as np
import polars as pl
import pytest
import torch

import kgdb
from kgdb.evaluation.summaries import describe_link_prediction
from kgdb.graph import Graph
from kgdb.graph.operations import get_named_triples
from kgdb.graph.splitting import split_graph
from tests.toy_data import make_town_triples, split_ignoring_inverses


def create_split_frame():
    graph = split_graph(kgdb.load(make_town_triples(360)), seed=0)
    return get_named_triples(graph).with_columns(
        split=pl.Series(["train", "valid", "test"])[graph.split]
    )


def test_source_test_split_does_not_affect_fitting():
    triples = create_split_frame()
    is_test = pl.col("split") == "test"
    shuffled_test = triples.filter(is_test).with_columns(pl.col("tail").reverse())
    non_test = triples.filter(~is_test)
    changed = pl.concat(
        [non_test, shuffled_test.join(non_test, ["head", "relation", "tail"], "anti")]
    )
    first, second = (
        kgdb.train(Graph.from_frame(rows, name="towns"), "complex", epochs=8).trained_model
        for rows in (triples, changed)
    )
    assert first.serving_scorer is first.evaluation_scorer
    torch.testing.assert_close(
        first.serving_scorer.embedding.state_dict(),
        second.serving_scorer.embedding.state_dict(),
        atol=0,
        rtol=0,
    )
    assert first.calibrator.has_probabilities
    assert first.calibrator == second.calibrator
    assert [mrr for *_, mrr in first.history.curve] == [mrr for *_, mrr in second.history.curve]


def test_metrics_match_ranks_computed_from_public_scores():
    triples = create_split_frame()
    graph = Graph.from_frame(triples, name="towns")
    model = kgdb.train(graph, epochs=3, dim=16, batch=256, calibrate=False)
    true_triples, names, raw, filtered = (
        set(triples.drop("split").iter_rows()),
        model.entities,
        [],
        [],
    )
    for head, relation, tail, _ in triples.filter(split="test").iter_rows():
        for scores, answer, known in (
            (model.score_tails([head], [relation]), tail, [(head, relation, e) for e in names]),
            (model.score_heads([tail], [relation]), head, [(e, relation, tail) for e in names]),
        ):
            is_higher = scores[0] > scores[0, names.index(answer)]
            raw.append(1 + is_higher.sum())
            filtered.append(
                1 + (is_higher & [triple not in true_triples for triple in known]).sum()
            )
    report, filtered = model.evaluate(), np.array(filtered)
    assert report["queries"] == len(filtered)
    assert report["mrr"] == pytest.approx((1 / filtered).mean(), abs=1e-3)
    assert report["hits@3"] == pytest.approx((filtered <= 3).mean(), abs=1e-2)
    assert report["raw"]["mr"] == pytest.approx(np.mean(raw), abs=0.1)
    assert report["mrr_interval"][0] < report["mrr"] < report["mrr_interval"][1]


def test_only_serving_scorer_learns_held_out_triples():
    fitted = kgdb.train(make_town_triples(), "complex", epochs=20, calibrate=False).trained_model
    held_out = fitted.holdout.graph.get_triples("valid", "test").T
    assert (
        fitted.serving_scorer.score(*held_out).mean()
        > fitted.evaluation_scorer.score(*held_out).mean() + 0.5
    )


def create_random_triples():
    rows = np.random.default_rng(0).integers([150, 3, 150], size=(1500, 3))
    return [(f"e{h}", f"r{r}", f"e{t}") for h, r, t in rows]


def test_random_graph_does_not_beat_popularity():
    assert "no better" in describe_link_prediction(
        kgdb.train(create_random_triples(), epochs=15, calibrate=False).evaluate()
    )


def test_inverse_relations_do_not_inflate_mrr():
    doubled = create_random_triples() + [
        (tail, f"inverse {relation}", head) for head, relation, tail in create_random_triples()
    ]
    report = kgdb.train(doubled, epochs=4, dim=32, calibrate=False).evaluate()
    assert report["mrr"] < 0.08
    assert report["given_away"] is None
    leaking_model = kgdb.train(split_ignoring_inverses(doubled), "inverse", calibrate=False)
    assert leaking_model.evaluate()["mrr"] > 0.3


@pytest.mark.parametrize(
    "create_redundant",
    [
        lambda triples: [(t, f"inverse {r}", h) for h, r, t in triples[:1000]],
        lambda triples: [(t, r, h) for h, r, t in triples[:800]],
        lambda triples: [(h, f"same {r}", t) for h, r, t in triples],
    ],
    ids=["partly inverted", "partly symmetric", "repeated"],
)
def test_partial_inverses_and_duplicate_relations_do_not_inflate_mrr(create_redundant):
    triples = create_random_triples() + create_redundant(create_random_triples())
    assert kgdb.train(triples, "complex", epochs=15, calibrate=False).evaluate()["mrr"] < 0.08


def test_same_seed_and_epochs_give_identical_models():
    before = torch.get_rng_state()
    first, again, other = (
        kgdb.train(make_town_triples(), epochs=2, dim=16, batch=128, seed=seed, dropout=0.1)
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first.vectors, again.vectors)
    assert first.discover(50).equals(again.discover(50))
    assert not np.array_equal(first.vectors, other.vectors)
    assert torch.equal(before, torch.get_rng_state())


def test_relation_restricts_split_evaluation_and_discovery():
    model = kgdb.train(make_town_triples(240), relation="lives_in", epochs=3, dim=16)
    graph = model.trained_model.holdout.graph
    assert {graph.relations[r] for r in graph.get_triples("valid", "test")[:, 1]} == {"lives_in"}
    assert model.evaluate()["relation"] == "lives_in"
    with pytest.raises(kgdb.KgdbError, match="'lives_in' alone"):
        model.discover(relation="knows")


def test_codex_s_uses_source_splits_and_never_predicts_negatives(data):
    model = kgdb.train("codex-s", "complex", epochs=3, dim=64)
    negatives = get_named_triples(model.graph, np.concatenate(list(model.graph.negatives.values())))
    assert model.discover(2000).join(negatives, negatives.columns).is_empty()
    report = model.evaluate()
    assert report["queries"] == 2 * 1828
    assert report["mrr"] > 0.3
