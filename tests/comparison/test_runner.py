import json
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import kgdb
from kgdb import cli, models
from kgdb.comparison import published, report, runs
from kgdb.comparison.offsets import RelationOffsets
from kgdb.errors import InputError, TrainingError
from kgdb.graph.holdout import Holdout
from tests.toy_data import make_town_triples

FAST_SETTINGS = {"epochs": 2, "dim": 8}
TRIPLES = make_town_triples(60)


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Call `kgdb.compare` without rendering the report, which test_report.py covers."""
    monkeypatch.setattr(report, "write_report", lambda *_: None)
    return lambda names, source=TRIPLES, **settings: kgdb.compare(
        source, names, **{"out": tmp_path} | FAST_SETTINGS | settings
    )


def test_compare_matches_the_metrics_of_train(compare):
    comparison = compare(["transe", "DistMult", "transe"], seed=3)
    expected = kgdb.train(TRIPLES, "transe", seed=3, calibrate=False, **FAST_SETTINGS).evaluate()
    written = pl.read_csv(comparison.csv)
    assert sorted(written["model"]) == ["distmult", "transe"]
    assert written["mrr"].is_sorted(descending=True)
    assert written.filter(model="transe")["mrr"].item() == pytest.approx(expected["mrr"])


def test_compare_resumes_after_an_interrupt(compare, trained_models, faulty_model):
    faulty_model.fault = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        compare(["transe", "faulty"])
    faulty_model.fault = None
    resumed = compare(["transe", "faulty"])
    assert compare(["faulty", "transe"], plot_relation="lives_in").table.equals(resumed.table)
    assert trained_models == ["transe", "faulty", "faulty"]


@pytest.mark.parametrize(
    "change",
    [
        {
            "source": [
                ("000", "lives_in", "town1") if f[:2] == ("000", "lives_in") else f for f in TRIPLES
            ]
        },
        {"epochs": 3},
        {"seed": 1},
        {"lr": 0.01},
        {"relation": "lives_in"},
    ],
)
def test_compare_retrains_if_an_input_changes(compare, trained_models, change):
    for settings in ({}, change, {}):
        compare("distmult", **settings)
    assert trained_models == ["distmult"] * 2


def test_compare_retrains_a_corrupt_run(compare, trained_models, tmp_path):
    first = compare("distmult")
    for file in tmp_path.glob("runs/*/*-*"):
        file.unlink()
    assert compare("distmult").table["mrr"].equals(first.table["mrr"])
    assert len(trained_models) == 2


def test_compare_reports_and_retries_a_failed_model(compare, trained_models, faulty_model):
    comparison = compare(["faulty", "distmult"])
    assert comparison.table.select("model", "error").rows() == [
        ("distmult", None),
        ("faulty", "RuntimeError: out of <b>luck</b>"),
    ]
    with pytest.raises(TrainingError, match="faulty: RuntimeError"):
        compare("faulty")
    assert trained_models == ["faulty", "distmult", "faulty"]


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        (["transe", "distmult"], {"norm": 2}, "distmult has no setting 'norm'"),
        (["transe", "complex"], {"dim": 7}, "Cannot compare complex"),
        (["transe", "rotate"], {"relation_loss": 1}, "Cannot compare rotate"),
        (["transe", "distmul"], {}, "Did you mean 'distmult'"),
        (["transe"], {"plot_relation": "livesin"}, "lives_in"),
        (["transe"], {"out": __file__}, "writable directory"),
        ([], {}, "empty"),
    ],
)
def test_compare_rejects_invalid_input_before_training(
    compare, trained_models, names, settings, message
):
    with pytest.raises(InputError, match=message):
        compare(names, **settings)
    assert not trained_models


def test_compare_samples_test_triples_only_for_pairwise_models(compare, monkeypatch):
    monkeypatch.setattr(models.get_model_class("distmult"), "pairwise", True)
    monkeypatch.setattr(runs, "MAX_PAIRWISE_SCORES", 0)
    monkeypatch.setattr(runs, "MIN_RANKED_TRIPLES", 5)
    comparison = compare(["distmult", "transe"])
    assert {run.model: run.sample_size for run in comparison.runs} == {
        "distmult": 5,
        "transe": None,
    }
    assert comparison.table.filter(model="distmult")["sampled_from"].item() > 5


def test_compare_reports_accuracy_if_the_source_has_negatives(compare):
    graph = Holdout.from_graph(kgdb.load(TRIPLES), 0, None).graph
    reversed_triples = {
        split: graph.get_triples(split)[:, ::-1].copy() for split in ("valid", "test")
    }
    assert "accuracy" not in compare("distmult", graph).table.columns
    graph = replace(graph, negatives=reversed_triples)
    expected = kgdb.train(
        graph, "distmult", calibrate=False, **FAST_SETTINGS
    ).evaluate_classification()
    assert expected["negatives"] == "source"
    assert compare("distmult", graph).table["accuracy"].item() == expected["accuracy"]


def test_compare_shows_published_results_only_for_the_loaded_benchmark(compare):
    same_name_graph = kgdb.load(TRIPLES, graph="wn18")
    benchmark = replace(same_name_graph, origin="wn18")
    assert compare("transe", benchmark).table["published_hits@10"][0] == 0.924
    assert "published_hits@10" not in compare("transe", same_name_graph).table.columns
    assert "published_hits@10" not in compare("transe", benchmark, relation="knows").table.columns


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (("transd", "wn18", "hits@10"), 0.919),  # Reproduced, though the paper has 0.925.
        (("ctransr", "fb15k", "hits@10"), 0.702),
        (("ctransr", "fb15k", "mr"), 75),
        (("complex", "fb15k", "hits@10"), 0.893),  # Not ComplEx-N3's.
        (("transh", "wn11", "accuracy"), 0.788),
        (("transg", "fb15k", "hits@10"), None),  # Doubtful.
        (("convkb", "fb15k-237", "mrr"), 0.302),  # Not the artefact of optimistic ties.
        (("transd", "fb15k", "accuracy"), None),  # Each paper drew its own negatives.
    ],
)
def test_get_target_result_prefers_reproduced_and_skips_untrusted(key, expected):
    result = published.get_target_result(*key)
    assert (result and result.value) == expected


def test_offset_projection_preserves_planar_geometry():
    holdout = Holdout.from_graph(kgdb.load(TRIPLES), 0, None)
    offsets, rng = RelationOffsets.from_holdout(holdout, "lives_in", 0), np.random.default_rng(0)
    plane = rng.normal(size=(len(holdout.graph.entities), 2))
    projection = offsets.compute_projection(plane @ np.linalg.qr(rng.normal(size=(9, 2)))[0].T)
    planar_offsets = plane[offsets.triples[:, 2]] - plane[offsets.triples[:, 0]]
    planar_offsets -= planar_offsets.mean(0)
    assert projection.explained_variance_ratio == pytest.approx(1)
    np.testing.assert_allclose(
        projection.points @ projection.points.T, planar_offsets @ planar_offsets.T, atol=1e-3
    )
    assert all((head, "lives_in", tail) in TRIPLES for head, tail in projection.labels.values())


def test_compare_command_prints_results_and_reuses_runs(
    monkeypatch, tmp_path, capsys, trained_models, faulty_model
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "towns.csv").write_text("".join(f"{','.join(triple)}\n" for triple in TRIPLES))
    command_line = "kgdb compare towns.csv --model transe --model faulty --epochs 2 --dim 8"

    def run(*extra_arguments):
        monkeypatch.setattr(sys, "argv", [*command_line.split(), *extra_arguments])
        with pytest.raises(SystemExit, match="0"):
            cli.main()
        return capsys.readouterr().out

    assert "faulty failed" in run()
    document = json.loads(run("--json"))
    assert [(row["model"], row["dim"]) for row in document["rows"]] == [
        ("transe", 8),
        ("faulty", None),
    ]
    assert (tmp_path / "towns-comparison/comparison.html").samefile(document["report"])
    assert trained_models.count("transe") == 1
