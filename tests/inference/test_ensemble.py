import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.operations import get_named_triples
from kgdb.graph.splitting import split_graph
from kgdb.inference import ensemble_scorer
from kgdb.inference.discovery import link_finder
from kgdb.scoring.ranking import predict_top_k
from tests.toy_data import make_town_triples, score_all_entities

HIDDEN_TRIPLE, FALSE_TRIPLE = ("007", "citizen_of", "country3"), ("008", "citizen_of", "country1")
TRIPLES = [
    triple
    for triple in make_town_triples(240)
    if triple not in (HIDDEN_TRIPLE, (*FALSE_TRIPLE[:2], "country0"))
] + [FALSE_TRIPLE]


@pytest.fixture(scope="module")
def model():
    trained = kgdb.train(TRIPLES, epochs=8, dim=32)
    assert trained.parts[-2:] == ["rules", "reranker"]
    return trained


def test_ensemble_outperforms_its_embedding(model):
    standalone = kgdb.train(TRIPLES, "complex", epochs=8, dim=32, calibrate=False)
    assert standalone.parts == ["complex"]
    assert model.evaluate()["mrr"] > standalone.evaluate()["mrr"]


def test_test_split_affects_no_score():
    graph = split_graph(kgdb.load(make_town_triples()), seed=0)
    triples = get_named_triples(graph).with_columns(
        split=pl.Series(["train", "valid", "test"])[graph.split]
    )
    others, test = triples.filter(pl.col("split") != "test"), triples.filter(split="test")
    shuffled = test.with_columns(pl.col("tail").reverse()).join(others, TRIPLE_COLUMNS, "anti")
    first, second = (
        kgdb.train(Graph.from_frame(pl.concat([others, test_split]), name="g"), epochs=4, dim=16)
        for test_split in (test, shuffled)
    )
    assert first.parts[-1] == "reranker"
    for relation in first.relations:
        arguments = first.entities, [relation] * len(first.entities)
        assert np.array_equal(first.score_tails(*arguments), second.score_tails(*arguments))
        assert np.array_equal(first.score_heads(*arguments), second.score_heads(*arguments))
    assert first.trained_model.calibrator == second.trained_model.calibrator


@given(st.lists(st.tuples(st.integers(0, 255), st.integers(0, 7)), min_size=1, max_size=6))
def test_score_matches_scan_entities(model, queries):
    anchors, directions = np.array(queries).T
    scanned = score_all_entities(model.trained_model.serving_scorer, anchors, directions)
    rows, answers = np.indices(scanned.shape).reshape(2, -1)
    individual = model.trained_model.serving_scorer.score(anchors[rows], directions[rows], answers)
    assert individual == pytest.approx(scanned.ravel(), abs=1e-3)


@pytest.mark.parametrize("size", [5, 96])
def test_predict_top_k_matches_full_scan(model, size):
    scorer, known = model.trained_model.evaluation_scorer, model.trained_model.holdout.full_index
    arguments = *known.distinct_queries[::7, :2].T, known, size, None
    assert scorer.predict_top_k(*arguments)[1] == pytest.approx(
        predict_top_k(scorer, *arguments)[1], abs=1e-3
    )


def test_shortlist_cache_is_bounded_and_preserves_scores(model, monkeypatch, tmp_path):
    model.save(tmp_path)
    opened, arguments = kgdb.open(tmp_path), (model.entities, ["knows"] * len(model.entities))
    monkeypatch.setattr(ensemble_scorer, "MAX_CACHED_SHORTLISTS", 20)
    assert opened.score_tails(*arguments) == pytest.approx(model.score_tails(*arguments), abs=1e-3)
    assert len(opened.trained_model.serving_scorer._shortlist_cache) <= 20
    assert opened.parts == model.parts


def test_predict_many_matches_predict(model):
    queries = [
        {"head": "007", "relation": "knows"},
        {"head": "007", "tail": "country3"},
        {"tail": "country3", "relation": "citizen_of"},
    ]
    batch = model.predict_many(queries, 3)
    by_score, by_probability = (
        model.predict_many(queries, 10, probabilities=flag).select(*TRIPLE_COLUMNS, "score")
        for flag in (False, True)
    )
    assert by_score.sort(TRIPLE_COLUMNS).equals(by_probability.sort(TRIPLE_COLUMNS))
    for number, query in enumerate(queries):
        batched, standalone = batch.filter(query=number).drop("query"), model.predict(**query, k=3)
        assert batched.select(*TRIPLE_COLUMNS, "rank").equals(
            standalone.select(*TRIPLE_COLUMNS, "rank")
        )
        assert batched["probability"].to_list() == pytest.approx(
            standalone["probability"], abs=1e-3
        )
    tails = batch.filter(query=0)["tail"].to_list()
    others = model.predict_many([queries[0] | {"without": [tails[0], "nobody"]}], 2)
    assert others["tail"].to_list() == tails[1:]
    assert model.predict_many([]).is_empty()
    with pytest.raises(InputError, match="Query 0 must be a dict"):
        model.predict_many([("007", "knows")])
    with pytest.raises(InputError, match="list of ids"):
        model.predict_many([queries[0] | {"without": "008"}])


def test_ensemble_is_skipped_with_too_few_validation_triples():
    triples = pl.DataFrame(make_town_triples(60), TRIPLE_COLUMNS, orient="row")
    splits = pl.Series(["valid", "test", *["train"] * (len(triples) - 2)])
    trained = kgdb.train(Graph.from_frame(triples.with_columns(split=splits), name="g"), epochs=2)
    assert trained.parts == ["complex"]


def test_discover_stops_early_and_keeps_best_link(model, monkeypatch):
    monkeypatch.setattr(link_finder, "MIN_BATCH_QUERIES", 1)
    answer_queries, batches = link_finder.LinkFinder._answer_queries, []

    def record_batch(finder, keys, *arguments):
        batches.append(len(keys))
        return answer_queries(finder, keys, *arguments)

    monkeypatch.setattr(link_finder.LinkFinder, "_answer_queries", record_batch)
    assert HIDDEN_TRIPLE in model.discover(5).select(TRIPLE_COLUMNS).rows()
    assert sum(batches) < len(model.entities)


def test_explain_returns_known_paths_or_similar_triples(model):
    explanation = model.explain(*HIDDEN_TRIPLE)
    paths = [
        [tuple(triple.values()) for triple in reason["path"]] for reason in explanation.reasons
    ]
    assert [("007", "lives_in", "town7"), ("town7", "part_of", "country3")] in paths
    assert {triple for path in paths for triple in path} <= set(TRIPLES)
    assert explanation.probability == model.check([HIDDEN_TRIPLE])["probability"][0] > 0.3
    assert not explanation.similar + model.explain(*HIDDEN_TRIPLE, n=1).similar

    unsupported = model.explain("007", "citizen_of", "country2")
    assert "No rule's path was found" in unsupported.text
    assert len(unsupported.similar) == 3
    assert {tuple(triple[c] for c in TRIPLE_COLUMNS) for triple in unsupported.similar} <= set(
        TRIPLES
    )


def test_check_scores_triples_in_input_order(model):
    rows = model.check([HIDDEN_TRIPLE, ("007", "citizen_of", "country2"), FALSE_TRIPLE])
    assert rows["known"].to_list() == [False, False, True]
    assert rows["probability"][0] > 10 * rows["probability"][1]
    assert rows["probability"][2] is None
    with pytest.raises(InputError, match="own facts"):
        model.check([HIDDEN_TRIPLE], n=3)
    with pytest.raises(InputError, match="at least 30"):
        model.check(relation="part_of")


def test_audit_ranks_learned_false_triple_first(model):
    assert model.check(n=1, relation="citizen_of").select(TRIPLE_COLUMNS).rows() == [FALSE_TRIPLE]


def test_missing_setting_scales_probabilities():
    fewer, more = (
        kgdb.train(TRIPLES, "complex", epochs=8, dim=32, missing=m) for m in (0.01, 0.02)
    )
    low, high = (
        predictor.check([("007", "knows", "008")])["probability"][0] for predictor in (fewer, more)
    )
    assert high == pytest.approx(2 * low, rel=1e-3)
    assert re.search(r"lacks 2\.0 true facts .* \(as you said\)", more.probability_note)


def test_reliability_reports_higher_true_fraction_in_higher_bin(model):
    bins = model.reliability()
    assert bins["probability"].is_sorted()
    assert bins["true_share"][-1] > bins["true_share"][0]
