import numpy as np
import pytest

from kgdb.evaluation import relation_prediction
from kgdb.evaluation.evaluation_set import EvaluationSet
from kgdb.evaluation.relation_prediction import RelationScorer, compute_realistic_ranks
from kgdb.evaluation.scorers import compute_triple_scores
from kgdb.evaluation.summaries import describe_relation_prediction
from tests.toy_data import create_untrained_model


def make_dense_triples():
    """Return triples in which most entity pairs have several relations."""
    rows = np.random.default_rng(0).integers([12, 6, 12], size=(300, 3))
    return [(f"e{h}", f"r{r}", f"e{t}") for h, r, t in rows]


def test_realistic_ranks_count_half_of_the_ties():
    scores = np.array([[3, 2, 2, 2], [1, 1, 1, 1], [0, 1, 2, 3]], float)
    assert compute_realistic_ranks(scores, np.array([1, 0, 3])).tolist() == [3, 2.5, 1]


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("name", ["complex", "transe", "rotate"])
def test_relation_ranks_match_brute_force(name, reciprocal, monkeypatch):
    monkeypatch.setattr(relation_prediction, "MAX_SCORES_PER_BATCH", 50)
    _, holdout, embedding = create_untrained_model(
        name, make_dense_triples(), reciprocal=reciprocal
    )
    positives, raw, filtered, baseline = set(map(tuple, holdout.graph.triples)), [], [], []
    frequencies = np.bincount(holdout.graph.get_triples("train")[:, 1])
    for h, r, t in EvaluationSet.from_holdout(holdout, "test").triples:
        scores = compute_triple_scores(embedding, np.array([(h, other, t) for other in range(6)]))
        competitors = [other for other in range(6) if (h, other, t) not in positives]
        raw.append(1 + (scores > scores[r]).sum())
        filtered.append(1 + (scores[competitors] > scores[r]).sum())
        baseline.append(1 + ((1 + np.sign(frequencies[competitors] - frequencies[r])) / 2).sum())
    report = relation_prediction.evaluate_relation_prediction(embedding, holdout, hits=[2])
    actual = report["raw"]["mr"], report["mr"], report["popularity"]["mr"], report["hits@2"]
    expected = np.mean([raw, filtered, baseline, np.array(filtered) <= 2], axis=1)
    assert actual == pytest.approx(expected)
    assert report["mr"] < report["raw"]["mr"]
    assert RelationScorer(embedding).has_fast_path == (name != "rotate")


def test_fast_path_is_skipped_if_it_disagrees_with_triple_scores(monkeypatch):
    _, holdout, embedding = create_untrained_model("complex", make_dense_triples())
    expected = relation_prediction.evaluate_relation_prediction(embedding, holdout)
    monkeypatch.setattr(embedding.model, "relation_query", lambda head, tail: head.entity)
    assert relation_prediction.evaluate_relation_prediction(embedding, holdout) == expected


def test_default_sample_applies_only_without_a_fast_path(monkeypatch):
    monkeypatch.setattr(relation_prediction, "PER_TRIPLE_SCORE_BUDGET", 60)
    monkeypatch.setattr(relation_prediction, "MIN_DEFAULT_SAMPLE_SIZE", 1)
    (_, holdout, fast), (*_, slow) = (
        create_untrained_model(name, make_dense_triples()) for name in ("transe", "rotate")
    )
    full, sampled = (
        relation_prediction.evaluate_relation_prediction(fast, holdout),
        relation_prediction.evaluate_relation_prediction(slow, holdout),
    )
    assert (full["sampled_from"], sampled["facts"], sampled["sampled_from"]) == (
        None,
        10,
        full["facts"],
    )
    assert "a sample of 10" in describe_relation_prediction(sampled)
    assert (
        relation_prediction.evaluate_relation_prediction(slow, holdout, sample_size=1000)["facts"]
        == full["facts"]
    )
