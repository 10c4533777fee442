from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import kgdb
from kgdb.errors import InputError
from kgdb.evaluation.extraction_candidates import build_candidates
from kgdb.evaluation.fact_extraction import (
    apply_platt_scaling,
    compute_average_precision,
    compute_precision_recall_curve,
)
from kgdb.formats.tabular.mentions import read_mentions
from kgdb.graph.holdout import Holdout
from tests.evaluation.helpers import make_holdout, make_noisy_mentions
from tests.toy_data import make_town_triples

HEADER = "head,relation,tail,score"


@pytest.fixture(scope="module")
def model():
    return kgdb.train(make_town_triples(360), "complex", epochs=20, dim=32, calibrate=False)


def test_precision_recall_curve_matches_hand_computed_points():
    curve = compute_precision_recall_curve(
        np.array([4.0, 3, 2, 2, 1]), np.array([1, 0, 1, 0, 1], bool)
    )
    assert curve.rows() == [(4, 1, 1 / 3), (2, 2 / 4, 2 / 3), (1, 3 / 5, 1)]
    assert compute_average_precision(curve) == pytest.approx(0.7)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans())))
def test_average_precision_is_the_mean_precision_at_each_positive(rows):
    scores, labels = map(np.array, zip(*rows, (2, True), strict=True))
    expected = np.mean([labels[scores >= score].mean() for score in scores[labels]])
    assert compute_average_precision(
        compute_precision_recall_curve(scores, labels)
    ) == pytest.approx(expected)


def test_platt_scaling_recovers_a_sigmoid_and_preserves_order():
    rng, points = np.random.default_rng(0), np.array([90.0, 100, 110])
    scores = rng.normal(100, 10, 5000)
    labels = rng.random(5000) < expit((scores - 105) / 5)
    assert apply_platt_scaling(points, scores, labels) == pytest.approx(
        expit([-3, -1, 1]), abs=0.03
    )
    assert (np.diff(apply_platt_scaling(points, scores, ~labels)) > 0).all()


def test_build_candidates_sums_labels_and_excludes_leaked_mentions():
    graph = make_holdout(train="a r b, c r d", valid="a r c, a s d", test="a r d, e r b").graph
    graph = replace(graph, entity_labels={"a": "Ann"})
    rows = ["a r d 1", "Ann r d 2", "a r c 1", "a s c 1", "a NA d 9", "b s a 1", "a s d 1"]
    table = pl.DataFrame([r.split() for r in [*rows, "e r b 1"]], HEADER.split(","), orient="row")
    candidates = build_candidates(read_mentions(table), Holdout(graph, graph, None), 0)
    assert candidates.rows.rows() == [
        ("a", "r", "c", 1, True, False),
        ("a", "r", "d", 3, True, True),
        ("a", "s", "c", 1, False, False),
        ("e", "r", "b", 1, True, True),
    ]
    assert candidates.is_scorable.tolist() == [True, True, False, False]
    assert candidates.excluded_counts == {"no_relation": 1, "trained_pair": 1, "other_split": 1}


def test_fusion_beats_a_noisy_text_score(model):
    table = make_noisy_mentions(model)
    report = model.evaluate_extraction(table, top=1)
    areas, scores = report["areas"], report["scores"]
    assert min(areas["weighted"], areas["bonus"]) > areas["text"] + 0.1
    assert report["truth"] == "graph"
    for method, expected in areas.items():
        assert compute_average_precision(report["curves"].filter(method=method)) == expected
    for head, relation, tail, text, bonus in scores[:40, [0, 1, 2, 3, 6]].iter_rows():
        classified = model.classify([(head, other, tail) for other in model.relations])
        assert bonus == text + (classified.sort("score")["relation"][-1] == relation)
    assert model.evaluate_extraction(table.reverse(), top=1)["scores"].equals(scores)


def test_test_labels_do_not_affect_fitted_values(model):
    table = make_noisy_mentions(model).with_columns(label=pl.col("score") > 0.5)
    is_test = pl.col("head").str.contains("[02468]$")
    table = table.with_columns(split=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("dev")))
    first = model.evaluate_extraction(table)
    second = model.evaluate_extraction(table.with_columns(label=pl.col("label") ^ is_test))
    assert (first["truth"], first["text_weight"], first["areas"]["text"]) == ("labels", 1, 1)
    assert first["scores"].drop("true").equals(second["scores"].drop("true"))
    assert second["areas"]["text"] < 0.9


def test_unknown_entities_keep_the_text_score(model):
    table = make_noisy_mentions(model)
    unknown_mentions = table[:60].with_columns(head=pl.format("new {}", pl.int_range(pl.len())))
    report = model.evaluate_extraction(pl.concat([table, unknown_mentions]))
    new = report["scores"].filter(pl.col("head").str.starts_with("new")).sort("text")
    assert len(new) == report["text_only_candidates"] > 0
    assert new["bonus"].equals(new["text"])
    assert new["weighted"].equals(new["embedding"])
    assert new["weighted"].is_sorted()


def test_evaluate_extraction_rejects_unusable_candidates(model):
    graph = model.trained_model.holdout.graph
    trained = graph.decode_triples(
        pl.DataFrame(graph.get_triples("train")[:9], HEADER.split(",")[:3])
    )
    with pytest.raises(InputError, match="9 were excluded because their entity pair"):
        model.evaluate_extraction(trained.with_columns(score=1))
    with pytest.raises(InputError, match="Too few candidates"):
        model.evaluate_extraction(trained.with_columns(score=1, relation=pl.lit("no_relation")))
    duplicates = trained[[0, 0]].with_columns(score=1, split=pl.Series(["dev", "test"]))
    with pytest.raises(InputError, match="both in the test split and outside"):
        model.evaluate_extraction(duplicates)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER},label\n007,r,b,0.5,1.0\nb,r,c,1.125,0.0\n",
        "Run 3\n\nLabel;Prob;Subject;Rel;Object\r\nTRUE;0,5;007;r;b\r\n-1;1,125;b;r;c\r\n",
        "text\thead\ttail\trelation\tscore\ttrue\nA, b.\t007\tb\tr\t5e-1\t1\n\tb\tc\tr\t1.125\t0",
    ],
)
def test_read_mentions_reads_files_and_frames_identically(text, tmp_path):
    (tmp_path / "mentions.csv").write_text(text)
    mentions = read_mentions(tmp_path / "mentions.csv")
    assert mentions.rows() == [("007", "r", "b", True, 0.5), ("b", "r", "c", False, 1.125)]
    for frame in (mentions, mentions.cast({"true": pl.Float64})):
        assert read_mentions(frame).equals(mentions)
        assert read_mentions(pd.DataFrame(frame.to_dicts())).equals(mentions)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,r,b,0.5", "no header"),
        ("head,relation,tail\na,r,b", "no column 'score'"),
        (HEADER, "no candidates"),
        (f"{HEADER},confidence\na,r,b,1,1", "'score' and 'confidence'"),
        (f"{HEADER}\na,r,b,1\na,r,c,nan", "line 3: the score must be"),
        (f'{HEADER}\na,r,b,"1,234"', "line 2: the score must be"),
        (f"{HEADER},label\na,r,b,1,maybe", "line 2: the truth column"),
    ],
)
def test_read_mentions_reports_the_location_of_an_error(text, message, tmp_path):
    (tmp_path / "mentions.csv").write_text(text)
    with pytest.raises(InputError, match=f"mentions.csv.*{message}"):
        read_mentions(tmp_path / "mentions.csv")
