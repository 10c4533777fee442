import json
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb.errors import InputError, TrainingError
from kgdb.evaluation.scorers import compute_triple_scores
from kgdb.evaluation.triple_classification import (
    TripleClassifier,
    build_labeled_triples,
    corrupt_triples,
    find_best_threshold,
)
from kgdb.graph.holdout import Holdout
from tests.evaluation.helpers import ArrayScorer, make_holdout, make_random_holdout
from tests.toy_data import make_town_triples


def test_classifier_matches_hand_computed_metrics():
    holdout = make_holdout(
        train="b r a, b s a, b u a",
        valid="a r b, a s d",
        test="f r a, f r c, f s d, f u a",
        negatives={"valid": "a r c, a s e", "test": "e r d, e s c, e s f, e u f"},
    )
    report = TripleClassifier(
        ArrayScorer.from_entity_scores(holdout.graph, [6, 5, 4, 3, 2, 1]), holdout, 0
    ).evaluate()
    # u has no validation triple, so it gets the global threshold. Errors: f r c and e s c.
    assert [(r["relation"], r["threshold"], r["accuracy"]) for r in report["by_relation"]] == [
        ("r", 4.5, 2 / 3),
        ("s", 2.5, 2 / 3),
        ("u", 4.5, 1),
    ]
    assert [report[key] for key in ("accuracy", "precision", "recall", "f1")] == [0.75] * 4
    assert [(r["precision"], r["recall"]) for r in report["by_relation"][:2]] == [
        (1, 0.5),
        (0.5, 1),
    ]
    assert (report["negatives"], report["validation_accuracy"]) == ("source", 1)


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1))
def test_find_best_threshold_maximizes_accuracy(rows):
    scores, labels = map(np.array, zip(*rows, strict=True))
    best = max(((scores >= threshold) == labels).sum() for threshold in range(-3, 5))
    assert ((scores >= find_best_threshold(scores, labels)) == labels).sum() == best


def test_triple_scores_average_reciprocal_scores_and_reject_nan():
    scores, triple = np.zeros((2, 2, 2)), np.array([[0, 0, 1]], np.int32)
    scores[0, 0, 1], scores[1, 1, 0] = 1, 4
    assert compute_triple_scores(ArrayScorer(scores), triple) == [2.5]
    assert compute_triple_scores(ArrayScorer(scores, reciprocal=False), triple) == [1]
    with pytest.raises(TrainingError, match="not finite"):
        compute_triple_scores(ArrayScorer(scores * np.nan), triple)


@given(st.integers(0, 1000))
def test_generated_negatives_are_false_and_use_observed_entities(seed):
    holdout = make_random_holdout(seed, entity_count=20)
    graph, test = holdout.graph, build_labeled_triples(holdout, "test", seed)
    positives, negatives, train = (
        test.triples[test.labels],
        test.triples[~test.labels],
        graph.get_triples("train"),
    )
    assert not set(map(tuple, negatives)) & set(map(tuple, graph.triples))
    for triple, negative in zip(positives, negatives, strict=True):
        [column] = np.flatnonzero(triple != negative)
        assert negative[column] in train[train[:, 1] == triple[1], column]


def test_corrupt_triples_falls_back_to_any_entity_then_skips():
    rng = np.random.default_rng(0)
    for others, count in ((", c s c", 1), (", a r a, b r b", 0)):
        known = make_holdout(train=f"a r b{others}").train_index
        negatives = corrupt_triples(np.array([[0, 0, 1]], np.int32), known, known, rng)
        assert len(negatives) == count
        assert not known.contains(*negatives.T).any()


@given(st.integers(0, 1000))
def test_thresholds_do_not_depend_on_test_triples(seed):
    holdout = make_random_holdout(seed)
    graph, scorer = holdout.graph, ArrayScorer.from_seed(holdout.graph, seed)
    kept = graph.split < 2
    other = replace(graph, triples=graph.triples[kept], split=graph.split[kept])
    first, second = (TripleClassifier(scorer, h, 0) for h in (holdout, Holdout(other, other, None)))
    assert np.array_equal(first.thresholds, second.thresholds)


def test_predictor_classifies_with_the_evaluation_scorer(tmp_path):
    model = kgdb.train(make_town_triples(240), "complex", epochs=20, dim=32, calibrate=False)
    report = model.evaluate_classification()
    assert report["accuracy"] > 0.8
    assert (report["negatives"], report["facts"]) == ("generated", report["false_triples"])
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    filtered_rows = model.evaluate_classification(relation="lives_in")["by_relation"]
    assert filtered_rows == [row for row in report["by_relation"] if row["relation"] == "lives_in"]

    triples = [("007", "citizen_of", "country3"), ("town1", "citizen_of", "007")] * 2
    result = model.classify(triples)
    assert result.select("head", "relation", "tail").rows() == triples
    assert result["verdict"].to_list() == [True, False] * 2
    evaluation_predictor = kgdb.Predictor(
        replace(model.trained_model, serving_scorer=model.trained_model.evaluation_scorer)
    )
    assert evaluation_predictor.classify(triples).equals(result)
    result[:, :3].write_csv(tmp_path / "triples.csv")
    for table in (result[:, :3], pd.DataFrame(triples), tmp_path / "triples.csv"):
        assert model.classify(table).equals(result)
    assert model.classify([]).schema == result.schema
    assert result["verdict"].dtype == pl.Boolean
    with pytest.raises(InputError, match="no entity 'nobody'"):
        model.classify([("nobody", "knows", "007")])


def test_codex_s_uses_its_released_negatives(data):
    holdout = Holdout.from_graph(kgdb.load("codex-s"), 0, None)
    for split, count in (("valid", 1827), ("test", 1828)):
        labeled = build_labeled_triples(holdout, split, 0)
        assert (labeled.negative_source, labeled.labels.sum(), len(labeled.labels)) == (
            "source",
            count,
            2 * count,
        )
