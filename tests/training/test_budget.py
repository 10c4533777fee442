from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb.errors import InputError
from kgdb.graph.size_thresholds import LARGE_GRAPH_TRIPLES
from kgdb.pipeline.training_inputs import parse_training_config
from kgdb.training import run_context
from kgdb.training.budget import allocate_budget
from kgdb.training.step import TrainingStep
from tests.toy_data import make_town_triples

ALL_STAGES = {"is_ensemble": True, "calibrates": True, "trains_on_held_out": True}


@given(st.floats(0.01, 1e5), st.integers(1, 10**7), st.booleans(), st.booleans(), st.booleans())
def test_allocation_sums_to_budget_and_skips_unused_stages(
    seconds, triple_count, is_ensemble, calibrates, trains_on_held_out
):
    allocation = allocate_budget(
        seconds,
        training_triple_count=triple_count,
        is_ensemble=is_ensemble,
        calibrates=calibrates,
        trains_on_held_out=trains_on_held_out,
    )
    total = allocation.scorer_seconds + allocation.calibration_seconds + allocation.held_out_seconds
    assert total == pytest.approx(seconds)
    assert (allocation.calibration_seconds > 0) == calibrates
    assert (allocation.held_out_seconds > 0) == trains_on_held_out
    assert (allocation.ensemble_seconds > 0) == is_ensemble
    assert allocation.ensemble_seconds < allocation.scorer_seconds


@pytest.mark.parametrize(
    ("triple_count", "held_out_seconds", "first_embedding_seconds", "trains_additional_models"),
    [(LARGE_GRAPH_TRIPLES, 12, 0.45 * 73, True), (LARGE_GRAPH_TRIPLES + 1, 4, 0.75 * 81, False)],
)
def test_large_graph_gives_more_time_to_first_embedding(
    triple_count, held_out_seconds, first_embedding_seconds, trains_additional_models
):
    allocation = allocate_budget(100, training_triple_count=triple_count, **ALL_STAGES)
    assert allocation.held_out_seconds == pytest.approx(held_out_seconds)
    first_seconds = allocation.scorer_seconds - allocation.ensemble_seconds
    assert first_seconds == pytest.approx(first_embedding_seconds)
    assert allocation.trains_additional_models == trains_additional_models


def test_default_pipeline_follows_time_budget(monkeypatch):
    """The budget clock advances by 1/8 s per training step, so no real timing is involved."""
    fake_time = SimpleNamespace(now=0.0, monotonic=lambda: fake_time.now)
    original_step = TrainingStep.step

    def step_and_advance_clock(stepper, batch):
        fake_time.now += 1 / 8
        return original_step(stepper, batch)

    monkeypatch.setattr(TrainingStep, "step", step_and_advance_clock)
    monkeypatch.setattr(run_context, "time", fake_time)
    monkeypatch.setattr("kgdb.rules.path_rules.monotonic", fake_time.monotonic)
    model = kgdb.train(make_town_triples(), time=20, dim=16, batch=128)

    allocation = allocate_budget(20, training_triple_count=1, **ALL_STAGES)
    history = model.trained_model.history
    assert history.stopped_by == "time"
    first_seconds = allocation.scorer_seconds - allocation.ensemble_seconds
    assert history.seconds == pytest.approx(first_seconds, abs=1 / 4)
    assert first_seconds + allocation.second_embedding_seconds < fake_time.now <= 20 + 1 / 4
    assert model.evaluate()["beats_popularity"]
    assert model.predict(head="000", relation="knows")["probability"].null_count() == 0


def test_parse_training_config_separates_keyword_groups():
    keywords = {"epochs": "3", "dim": 8, "relation": "knows", "device": "cpu", "format": "turtle"}
    config = parse_training_config("transe", keywords)
    assert (config.model, config.relation, config.device) == ("transe", "knows", "cpu")
    assert config.explicit_settings == {"epochs": 3, "dim": 8}
    assert config.overrides == {"dim": 8}
    assert config.source_options.format == "turtle"
    with pytest.raises(TypeError):
        config.overrides["dim"] = 16


def test_train_rejects_invalid_budget_before_reading_source():
    with pytest.raises(InputError, match="either time or epochs"):
        kgdb.train("no such file", time=1, epochs=1)
