"""The backtest and the caveats of a model of a random graph, in each interface."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest

import kgdb
from kgdb import db
from kgdb.errors import InputError
from kgdb.evaluation.summaries import describe_backtest
from kgdb.inference.calibration.backtest import RelationMethod
from kgdb.inference.link_scorer import CHANCE_CAVEAT
from kgdb.serialization.validation import parse_calibrator
from tests.cli.test_commands import run  # noqa: F401

# The fixture `run` is imported.
# ruff: noqa: F811


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    cells = np.random.default_rng(0).choice(50 * 3 * 50, 1500, replace=False)
    ids = zip(*np.unravel_index(cells, (50, 3, 50)), strict=True)
    triples = [(f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in ids]
    directory = tmp_path_factory.mktemp("models") / "noise"
    kgdb.train(triples, "distmult", epochs=3, dim=8).save(directory)
    return str(directory)


@pytest.fixture(scope="module")
def model(model_directory):
    return kgdb.open(model_directory)


def replace_calibrator(model, **fields):
    trained_model = model.trained_model
    calibrator = replace(trained_model.calibrator, **fields)
    return kgdb.Predictor(replace(trained_model, calibrator=calibrator))


def test_reports_include_the_backtest(model):
    backtest = model.backtest()
    assert backtest["chance_relations"] == ["r0", "r1", "r2"]
    assert model.evaluate()["backtest"] == backtest
    assert model.backtest(relation="r1")["by_relation"] == backtest["by_relation"][1:2]
    assert model.summary()["backtest"].keys() == backtest.keys() - {"by_relation"}
    assert replace_calibrator(model, backtest={}).summary()["backtest"] == {}


def test_summary_names_popularity_and_the_best_neighbourhood_baseline(model):
    names = "kgdb", "popularity", "common neighbours", "three-step walks"
    stored = {
        "held_out": 400,
        "precision@100": dict(zip(names, [0.9, 0.1, 0.6, 0.5], strict=True)),
        "precision@1000": dict(zip(names, [0.3, 0.05, 0.1, 0.2], strict=True)),
        "by_relation": {},
    }
    methods = {"r1": RelationMethod("popularity", 0)}
    text = describe_backtest(replace_calibrator(model, backtest=stored, methods=methods).backtest())
    assert "90% of the best 100 new links and 30% of the best 1,000" in text
    assert "(popularity 10% and 5%; three-step walks 50% and 20%)" in text
    assert "cannot exceed 40%" in text
    assert text.endswith("For 'r1', kgdb uses popularity, which beat the model.")

    stored |= {"held_out": 1000, "precision@100": {"kgdb": 1}, "precision@1000": {"kgdb": 1}}
    text = describe_backtest(replace_calibrator(model, backtest=stored, methods={}).backtest())
    assert not [word for word in ("popularity", "exceed", "updated", "chance") if word in text]


def test_backtest_is_dated_after_an_update(model):
    updated = kgdb.Predictor(model.trained_model)
    updated.update([("e1", "r0", "new")])
    assert "dates from training" in describe_backtest(updated.backtest())
    assert not model.backtest()["predates_update"]


@pytest.mark.parametrize(
    "fields",
    [
        {"held_out": "many"},
        {"precision@100": {"popularity": 0.1}},
        {"precision@1000": {"kgdb": float("nan")}},
        {"by_relation": []},
        {"by_relation": {"r0": {"method": "model"}}},
        {"by_relation": {"r0": {"held_out": 1, "model": None, "chance": 0, "method": "model"}}},
    ],
)
def test_malformed_backtest_is_refused(model, fields):
    stored = asdict(model.trained_model.calibrator)
    assert parse_calibrator(stored).backtest == stored["backtest"]
    with pytest.raises(ValueError, match="backtest"):
        parse_calibrator(stored | {"backtest": stored["backtest"] | fields})


def test_open_reports_a_malformed_backtest(model, tmp_path):
    replace_calibrator(model, backtest={"held_out": 1}).save(tmp_path / "model")
    with pytest.raises(InputError, match="is damaged"):
        kgdb.open(tmp_path / "model")


def test_commands_show_the_backtest_and_the_caveat(run, model_directory):
    assert "did no better than chance" in " ".join(run("evaluate", model_directory).split())
    query = "--head", "e1", "--relation", "r0"
    for command, *options in [
        ("predict", *query),
        ("discover", "-n", "3"),
        ("explain", "e1", "r0", "e2"),
    ]:
        assert CHANCE_CAVEAT in run(command, model_directory, *options)
        assert CHANCE_CAVEAT in json.dumps(run(command, model_directory, *options, "--json"))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_links_file_with_caveats_can_be_read_and_replaced(run, model_directory, suffix):
    path = f"links.{suffix}"
    for count in ("2", "3"):
        run("discover", model_directory, "-n", count, "--out", path)
    assert run("check", model_directory, path).count(CHANCE_CAVEAT) == 3


def test_publish_omits_chance_relations_unless_one_is_named(model, local_database):
    assert model.publish(name="m").links == 0
    assert model.publish(name="m", relation="r1", n=3).links == 3
    for link in db.query(local_database, "predicted-links"):
        assert link["evidence"].startswith(f"Caveat: {CHANCE_CAVEAT}.")
    [row] = db.query(
        local_database, "live-completion", {"entity": "e1", "relation": "r0", "limit": 1}
    )
    assert row["caveat"] == CHANCE_CAVEAT
