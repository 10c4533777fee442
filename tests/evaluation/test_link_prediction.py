import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb.errors import InputError
from kgdb.evaluation import link_prediction
from kgdb.evaluation.summaries import describe_link_prediction
from tests.evaluation.helpers import ArrayScorer, make_holdout, make_random_holdout
from tests.toy_data import make_town_triples


@pytest.fixture(scope="module")
def model():
    return kgdb.train(make_town_triples(240), epochs=3, dim=16, calibrate=False)


def test_link_prediction_matches_hand_computed_ranks():
    holdout = make_holdout(train="a r b, a r c, d s e", valid="d s a", test="a r d, d s b, e r b")
    # Ranks of tails, then heads: a r d has 2, 1; d s b has 1, 4; e r b has 2, 4.
    scorer = ArrayScorer.from_entity_scores(holdout.graph, [5, 4, 3, 2, 1])
    report = link_prediction.evaluate_link_prediction(
        scorer, holdout, hits=[2], type_constrained=True
    )
    assert (report["mr"], report["hits@2"]) == pytest.approx((14 / 6, 4 / 6))
    assert [(r["relation"], r["category"], r["mr"]) for r in report["by_relation"]] == [
        ("r", "1-N", 9 / 4),
        ("s", "1-1", 5 / 2),
    ]
    assert [(r["category"], r["side"], r["mr"]) for r in report["by_category"]] == [
        ("1-1", "tail", 1),
        ("1-1", "head", 4),
        ("1-N", "tail", 2),
        ("1-N", "head", 2.5),
    ]
    # The tails d and b and the head e are not observed there; the other three rank first.
    constrained = report["type_constrained"]
    assert (
        constrained["outside"],
        constrained["mrr"],
        constrained["hits@10"],
        constrained["mr"],
    ) == (3, 0.5, 0.5, 3)


@given(st.integers(0, 1000))
def test_type_constrained_ranks_match_brute_force(seed):
    holdout = make_random_holdout(seed)
    graph, scorer = holdout.graph, ArrayScorer.from_seed(holdout.graph, seed)
    positives, train, reciprocal_ranks = (
        set(map(tuple, graph.triples)),
        graph.get_triples("train"),
        [],
    )
    for h, r, t in graph.get_triples("test"):
        for column, scores, answer in (
            (2, scorer.scores[h, r], t),
            (0, scorer.scores[t, r + len(graph.relations)], h),
        ):
            allowed = set(train[train[:, 1] == r, column])
            competitors = [
                e for e in allowed if ((h, r, e) if column else (e, r, t)) not in positives
            ]
            rank = 1 + ((1 + np.sign(scores[competitors] - scores[answer])) / 2).sum()
            reciprocal_ranks.append(1 / rank if answer in allowed else 0)
    report = link_prediction.evaluate_link_prediction(scorer, holdout, type_constrained=True)
    assert report["type_constrained"]["mrr"] == pytest.approx(np.mean(reciprocal_ranks))
    assert report | {"type_constrained": None} == link_prediction.evaluate_link_prediction(
        scorer, holdout
    )


def test_breakdowns_average_to_the_overall_metrics(model):
    report = model.evaluate(hits=[5])
    for rows in (report["by_relation"], report["by_category"]):
        assert sum(row["queries"] for row in rows) == report["queries"]
        for key in ("mrr", "hits@5"):
            total = sum(row[key] * row["queries"] for row in rows)
            assert total / report["queries"] == pytest.approx(report[key])
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    assert set(model.evaluate()) - set(model.summary()) == {"by_relation"}


def test_sampled_evaluation_is_seeded_and_reports_its_population(model):
    full, sampled = model.evaluate(), model.evaluate(sample=20)
    assert (sampled["facts"], sampled["queries"], sampled["sampled_from"]) == (
        20,
        40,
        full["facts"],
    )
    assert sampled == model.evaluate(sample=20) != model.evaluate(sample=20, seed=1)
    assert f"a sample of 20 of the {full['facts']}" in describe_link_prediction(sampled)
    assert full["sampled_from"] is None
    assert model.evaluate(sample=10**6) == full


@pytest.mark.parametrize("options", [{"hits": [0]}, {"hits": "5"}, {"sample": 0.5}, {"seed": -1}])
def test_evaluate_rejects_invalid_integers(model, options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be a whole number"):
        model.evaluate(**options)
