import json
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import optuna
import pytest

import kgdb
from kgdb.errors import InputError
from kgdb.graph.core import isin_triples
from kgdb.graph.holdout import Holdout
from kgdb.models import MODELS
from kgdb.training import run_context
from kgdb.training.plan import TrainingPlan
from kgdb.tuning import search, studies
from kgdb.tuning.spaces import build_search_space, suggest_parameters
from tests.toy_data import get_required_settings, make_town_triples

HOLDOUT = Holdout.from_graph(kgdb.load(make_town_triples(48)), 0, None)
GRAPH = HOLDOUT.graph
FAST_SETTINGS = {"epochs": 3, "dim": 8, "batch": 256}


def get_best_metric(model):
    return model.trained_model.history.best_metric


def test_recipe_reproduces_best_metric_and_defaults_run_first(tmp_path):
    out = tmp_path / "recipe.toml"
    result = kgdb.tune(
        GRAPH, "complex", trials=12, out=out, **FAST_SETTINGS | {"epochs": 9, "seed": 1}
    )
    assert tomllib.loads(out.read_text()) == result.recipe
    assert result.figure == get_best_metric(kgdb.train(GRAPH, recipe=out, calibrate=False))
    default_model = kgdb.train(
        GRAPH, "complex", calibrate=False, **FAST_SETTINGS | {"epochs": 9, "seed": 1}
    )
    assert (
        result.trials["figure"][0]
        == result.default_figure
        == get_best_metric(default_model)
        < result.figure
    )
    assert "pruned" in result.trials["state"]
    assert result.recipe["dim"] == 8
    assert "dim" not in result.trials.columns
    assert result.study.stat().st_mode & 0o077 == 0


def test_recipe_keeps_defaults_when_no_trial_is_better(monkeypatch):
    monkeypatch.setattr(search, "suggest_parameters", lambda space, trial: {"lr": 1e30, "n3": 1e30})
    result = kgdb.tune(GRAPH, "complex", trials=3, relation="lives_in", **FAST_SETTINGS)
    assert result.trials["state"].to_list() == ["complete", "fail", "fail"]
    assert result.recipe == {"model": "complex", "relation": "lives_in", "seed": 0, **FAST_SETTINGS}


@pytest.mark.parametrize("model", [None, "transe"])
def test_test_split_does_not_affect_search(model):
    rng, is_test = np.random.default_rng(0), GRAPH.split == 2
    random_triples = np.unique(rng.integers([40, 4, 40], size=(300, 3)), axis=0).astype(np.int32)
    random_triples = random_triples[~isin_triples(random_triples, GRAPH.triples)]
    changed = replace(
        GRAPH,
        triples=np.concatenate([GRAPH.triples[~is_test], random_triples]),
        split=np.concatenate([GRAPH.split[~is_test], np.full(len(random_triples), 2, np.int8)]),
    )
    first, second = (
        kgdb.tune(graph, model, trials=3, **FAST_SETTINGS) for graph in (GRAPH, changed)
    )
    assert first.trials.equals(second.trials)
    assert first.recipe == second.recipe


def test_search_resumes_exactly_and_rejects_different_study(tmp_path):
    out = tmp_path / "recipe.toml"
    kgdb.tune(GRAPH, "complex", trials=3, out=out, **FAST_SETTINGS)
    resumed = kgdb.tune(GRAPH, "complex", trials=7, out=out, **FAST_SETTINGS)
    assert resumed.trials.equals(kgdb.tune(GRAPH, "complex", trials=7, **FAST_SETTINGS).trials)
    before = out.read_bytes()
    for graph, model, overrides, message in [
        (make_town_triples(36), "complex", {}, "other triples"),
        (GRAPH, "transe", {}, "model complex, not transe"),
        (GRAPH, "complex", {"relation": "knows"}, "relation none, not knows"),
        (GRAPH, "complex", {"n3": 0.5}, "n3 .*, not 0.5"),
    ]:
        with pytest.raises(InputError, match=message):
            kgdb.tune(graph, model, trials=8, out=out, **FAST_SETTINGS | overrides)
    assert out.read_bytes() == before


KILLED_WORKER_SCRIPT = """
import filelock, json, os, sys
lock = filelock.FileLock(sys.argv[1] + ".lock")
lock.acquire()
record = {"op_code": 4, "worker_id": "dead", "study_id": 0, "datetime_start": "2020-01-01T00:00:00"}
with open(sys.argv[1], "a") as journal:
    journal.write(json.dumps(record) + '\\n{"op_code":5,"wor')
os._exit(1)
"""


def test_workers_share_study_after_one_is_killed_while_writing(tmp_path):
    def run_worker(trials):
        return kgdb.tune(
            GRAPH, "complex", trials=trials, out=tmp_path / "recipe.toml", **FAST_SETTINGS
        )

    journal = run_worker(1).study
    subprocess.run([sys.executable, "-c", KILLED_WORKER_SCRIPT, journal], check=False)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_worker, [6, 6]))
    result = run_worker(6)
    assert len(result.trials) == result.trials["lr"].n_unique() in (6, 7)
    assert 1 not in result.trials["trial"]
    assert all(map(json.loads, journal.read_text().splitlines()))
    assert result.figure == result.trials["figure"].max()


def test_time_limit_stops_search_and_discards_truncated_trial(monkeypatch):
    ticks = count()
    monkeypatch.setattr(run_context, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    result = kgdb.tune(GRAPH, "complex", time=100, **FAST_SETTINGS)
    assert 100 < next(ticks) < 120
    assert result.trials["state"].unique().to_list() == ["complete"]
    short = kgdb.tune(GRAPH, "complex", time=3, **FAST_SETTINGS)
    assert (short.figure, len(short.trials)) == (None, 0)
    assert "No trial finished" in short.summary


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"rules", "inverse"}))
def test_search_space_contains_defaults_and_only_valid_settings(name):
    plan = TrainingPlan.from_user_settings(name, HOLDOUT, get_required_settings(name))
    space = build_search_space(plan, ())
    defaults = {key: plan.settings[key] for key in space}
    assert optuna.trial.create_trial(value=0, params=defaults, distributions=space).params
    with studies.open_study(None, {}, None) as shared:
        shared.study.sampler = optuna.samplers.RandomSampler(0)
        parameters = suggest_parameters(space, shared.study.ask())
    assert (
        TrainingPlan.from_user_settings(
            name, HOLDOUT, get_required_settings(name) | parameters
        ).settings.items()
        >= parameters.items()
    )


def test_tune_never_overwrites_unrelated_files(tmp_path):
    user_file = tmp_path / "loader.toml"
    user_file.write_text("name = 'mine'")
    with pytest.raises(InputError, match="no recipe"):
        kgdb.tune(GRAPH, out=user_file)
    with pytest.raises(InputError, match="not a study"):
        kgdb.tune(GRAPH, study=user_file)
    with pytest.raises(InputError, match="nothing to tune"):
        kgdb.tune(GRAPH, "rules")
    assert user_file.read_text() == "name = 'mine'"


def test_keywords_override_recipe_file(tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('model = "transe"\nrelation = "knows"\ntime = 99\ndim = 8\nnorm = 2')
    model = kgdb.train(GRAPH, recipe=str(recipe), epochs=1, norm=1, calibrate=False)
    assert model.parts == ["transe"]
    assert [model.settings[key] for key in ("time", "dim", "norm")] == [None, 8, 1]
    assert model.evaluate()["relation"] == "knows"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"lr = ", "must be TOML"),
        (b"\xff\xfe", "must be TOML"),
        (b"lr = " + b"[" * 5000, "must be TOML"),
        (b"model = 3", "name in quotes"),
        (b"recipe = 'recipe.toml'", "tuned or paper"),
        (b"out = 'elsewhere'", "'out', which is no setting"),
        (b"query = 'MATCH (n) DELETE n'", "'query', which is no setting"),
        (b"lr = -1", "lr cannot be"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_invalid_recipe_file_raises_input_error(text, message, tmp_path):
    (tmp_path / "recipe.toml").write_bytes(text)
    with pytest.raises(InputError, match=message):
        kgdb.train(GRAPH, recipe=tmp_path / "recipe.toml")
