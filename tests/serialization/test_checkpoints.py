import json
import math
import signal
import zlib
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors import SafetensorError

import kgdb
from kgdb.errors import InputError, TrainingError
from kgdb.graph.holdout import Holdout
from kgdb.models import MODELS
from kgdb.rules.path_rules import PathRuleMiner
from kgdb.serialization import checkpoints
from kgdb.training import run_context, trainer
from kgdb.training.plan import TrainingPlan
from kgdb.training.step import TrainingStep
from kgdb.utils import progress
from tests.parallel import mark_thorough
from tests.toy_data import SIMILAR_MODELS, get_required_settings, make_town_triples

GRAPH = kgdb.load(make_town_triples(36))
FAST_SETTINGS = {"epochs": 3, "dim": 12, "batch": 64, "calibrate": False}


class SimulatedKill(BaseException):
    """Nothing in kgdb catches it, so the directory is left as after SIGKILL."""


def simulate_kill():
    raise SimulatedKill


def send_sigint():
    signal.raise_signal(signal.SIGINT)


@contextmanager
def inject_fault(step_index=math.inf, fault=simulate_kill, *, checkpointed_steps=3):
    """Call `fault` before step `step_index`, checkpointing the steps just before. Yields a log."""
    steps, step, pending_faults = [], TrainingStep.step, [fault]

    def count_step(self, batch):
        if len(steps) == step_index and pending_faults:
            pending_faults.pop()()
        steps.append(None)
        return step(self, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainingStep, "step", count_step)
        patch.setattr(
            checkpoints.DirectoryCheckpointer,
            "is_write_due",
            lambda *_: len(steps) > step_index - checkpointed_steps,
        )
        yield steps


def get_parameters(model):
    scorers = model.trained_model.evaluation_scorer, model.trained_model.serving_scorer
    return [[embedding.state_dict() for embedding in scorer.embeddings] for scorer in scorers]


def get_untimed_curves(model):
    return [
        (history.best_epoch, [(epoch, metric) for epoch, _, metric in history.curve])
        for history in model.trained_model.histories
    ]


def assert_models_equal(actual, expected):
    torch.testing.assert_close(get_parameters(actual), get_parameters(expected), atol=0, rtol=0)
    assert get_untimed_curves(actual) == get_untimed_curves(expected)


def train_resumed_and_uninterrupted(directory, model, kill_fractions, **settings):
    with inject_fault() as steps:
        uninterrupted = kgdb.train(GRAPH, model, **settings)
    killed_step_count = 0
    for fraction in kill_fractions:
        with (
            inject_fault(int(fraction * len(steps))) as partial_steps,
            pytest.raises(SimulatedKill),
        ):
            kgdb.train(GRAPH, model, out=directory, resume=True, **settings)
        killed_step_count += len(partial_steps)
    with inject_fault() as remaining_steps:
        resumed = kgdb.train(GRAPH, model, out=directory, resume=True, **settings)
    assert len(remaining_steps) < len(steps)
    assert killed_step_count + len(remaining_steps) <= len(steps) + 2 * len(kill_fractions)
    assert not (directory / ".checkpoint").exists()
    return resumed, uninterrupted


@pytest.mark.parametrize(
    "name",
    [
        mark_thorough(name) if name in SIMILAR_MODELS else name
        for name in sorted(set(MODELS) - {"rules", "inverse"})
    ],
)
def test_resume_is_bit_exact_for_every_model(name, tmp_path):
    plan = TrainingPlan.from_user_settings(
        name, Holdout.from_graph(GRAPH, 0, None), FAST_SETTINGS | get_required_settings(name)
    )
    overrides = {
        key: 1 for key in ("transe_start", "product_start") if getattr(plan.hyperparameters, key)
    }
    overrides |= {"encode_every": 2} if plan.model.needs_encoder != "none" else {}
    overrides |= {"settle": 1} if name == "transg" else {}
    assert_models_equal(
        *train_resumed_and_uninterrupted(
            tmp_path, name, [0.45], **FAST_SETTINGS | get_required_settings(name) | overrides
        )
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"optimiser": "adam", "dropout": 0.2, "average": 0.5, "relation_loss": 0.3},
        {"average": 0, "shared": False, "negatives": 4, "sampling": "bern", "transe_start": 3},
        {"encoder": "wgcn", "encode_every": 1, "optimiser": "adam", "edge_dropout": 0.2},
        {"encoder": "rgcn", "encode_every": 1, "encoder_batch_norm": True, "neighbours": 2},
    ],
    ids=str,
)
def test_resume_is_bit_exact_after_kills_in_every_stage_and_sub_epoch(
    settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(trainer, "SUB_EPOCH_QUERIES", 50)
    resumed, uninterrupted = train_resumed_and_uninterrupted(
        tmp_path, "distmult", [0.18] * 5, **FAST_SETTINGS | settings
    )
    assert_models_equal(resumed, uninterrupted)
    assert 0 < resumed.trained_model.history.curve[0][0] < 1


def test_default_pipeline_resumes_in_every_stage(tmp_path):
    settings = {"epochs": 2, "dim": 16}
    resumed, uninterrupted = train_resumed_and_uninterrupted(tmp_path, None, [0.3] * 3, **settings)
    assert_models_equal(resumed, uninterrupted)
    assert resumed.discover(20).equals(uninterrupted.discover(20))


def create_checkpoint(directory, step=8, **settings):
    with inject_fault(step), pytest.raises(SimulatedKill):
        kgdb.train(GRAPH, "complex", out=directory, **FAST_SETTINGS | settings)
    return directory / ".checkpoint"


def test_checkpoint_is_private_pickle_free_and_preserves_previous_model(tmp_path):
    earlier = kgdb.train(GRAPH, "transe", out=tmp_path, **FAST_SETTINGS)
    directory = create_checkpoint(tmp_path)
    assert_models_equal(kgdb.open(tmp_path), earlier)
    assert sorted(path.suffix for path in directory.iterdir()) == ["", ".json", ".safetensors"]
    assert {path.stat().st_mode & 0o077 for path in (directory, *directory.iterdir())} == {0}


def test_short_run_writes_no_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(
        checkpoints.DirectoryCheckpointer, "_write_snapshot", lambda *_: simulate_kill()
    )
    monkeypatch.setattr(checkpoints, "monotonic", lambda: 0.0)
    kgdb.train(GRAPH, "complex", out=tmp_path, **FAST_SETTINGS)
    assert not (tmp_path / ".checkpoint").exists()


def test_checkpoint_interval_grows_with_size(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "monotonic", lambda: 0.0)
    checkpoint = checkpoints.DirectoryCheckpointer(tmp_path, dict)
    monkeypatch.setattr(checkpoints, "monotonic", lambda: 60.0)
    assert [checkpoint.is_write_due(size) for size in (10**6, 2 * 10**9)] == [True, False]


def test_resume_counts_elapsed_time_against_budget(tmp_path, monkeypatch):
    """The fake clock advances by one second per step."""
    step_logs = []

    def train(step_index=math.inf):
        with inject_fault(step_index) as steps, suppress(SimulatedKill):
            step_logs.append(steps)
            return kgdb.train(GRAPH, "transh", out=tmp_path, resume=True, **settings)

    fake_time = SimpleNamespace(monotonic=lambda: sum(map(len, step_logs)))
    monkeypatch.setattr(run_context, "time", fake_time)
    settings = FAST_SETTINGS | {"epochs": None, "time": 50, "transe_start": 2}
    uninterrupted, _, _, resumed = train(), train(25), train(20), train()
    assert len(step_logs[0]) == sum(map(len, step_logs[1:])) == 50
    assert_models_equal(resumed, uninterrupted)


@pytest.mark.parametrize(
    ("source", "model", "overrides", "message"),
    [
        (make_town_triples(48), "complex", {}, "other triples"),
        (GRAPH, None, {}, "model complex, not the default pipeline"),
        (GRAPH, "complex", {"lr": 0.5}, "lr .*, not 0.5"),
        (GRAPH, "complex", {"seed": 1}, "seed 0, not 1"),
        (GRAPH, "complex", {"relation": "knows"}, "relation none, not knows"),
    ],
)
def test_resume_rejects_checkpoint_of_different_run(source, model, overrides, message, tmp_path):
    index = create_checkpoint(tmp_path) / checkpoints.INDEX_FILE
    with pytest.raises(InputError, match=message):
        kgdb.train(source, model, out=tmp_path, resume=True, **FAST_SETTINGS | overrides)
    assert index.exists()


def test_train_without_resume_discards_only_short_checkpoints(tmp_path, monkeypatch):
    create_checkpoint(tmp_path)
    notes = []
    with progress.use_listener(notes.append):
        create_checkpoint(tmp_path, lr=0.5)
    assert "Starting over" in notes[0].text
    monkeypatch.setattr(checkpoints, "AUTO_RESUME_SECONDS", 0)
    with pytest.raises(InputError, match=r"unfinished training with lr 0\.5"):
        kgdb.train(GRAPH, "complex", out=tmp_path, **FAST_SETTINGS)
    with progress.use_listener(notes.append):
        kgdb.train(GRAPH, "complex", out=tmp_path, lr=0.5, **FAST_SETTINGS)
    assert any("Resuming" in getattr(note, "text", "") for note in notes)


def test_resume_rejects_checkpoint_of_format_1(tmp_path):
    path = create_checkpoint(tmp_path) / checkpoints.INDEX_FILE
    current = json.loads(path.read_bytes())
    (entry,) = current["stages"].values()
    entry["notes"] = entry.pop("metadata")
    document = {"identity": current["identity"], "stages": {"Training #1": entry}}
    checksum = zlib.crc32(json.dumps(document).encode())
    path.write_bytes(json.dumps(document | {"checksum": checksum}).encode())
    with pytest.raises(InputError, match=r"checkpoint format 1.*version that started it"):
        kgdb.train(GRAPH, "complex", out=tmp_path, resume=True, **FAST_SETTINGS)
    assert path.exists()


def test_default_pipeline_checkpoints_each_stage_under_a_unique_name(tmp_path, monkeypatch):
    stages = []
    monkeypatch.setattr(
        checkpoints.DirectoryCheckpointer, "load_stage", lambda _, stage: stages.append(stage)
    )
    kgdb.train(GRAPH, out=tmp_path, **FAST_SETTINGS | {"epochs": 1})
    assert stages[:3] == ["embedding-0/train", "embedding-1/train", "rules"]
    assert {"fold-1/embedding-1/train", "fold-1/rules", "embedding-0/held-out"} <= set(stages)
    assert len(set(stages)) == len(stages)


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_resume_rejects_damaged_checkpoint(pattern, tmp_path):
    path = next(create_checkpoint(tmp_path).glob(pattern))
    original, rng = path.read_bytes(), np.random.default_rng(0)
    for offset in rng.integers(len(original), size=4):
        for content in (original[:offset], original[:offset] + b"#" + original[offset + 1 :]):
            path.write_bytes(content)
            with pytest.raises(InputError, match="damaged"):
                kgdb.train(GRAPH, "complex", out=tmp_path, resume=True, **FAST_SETTINGS)


def test_concurrent_run_into_same_directory_is_rejected(tmp_path):
    def start_second_run():
        with pytest.raises(InputError, match="Another run"):
            kgdb.train(GRAPH, "transe", out=tmp_path, **FAST_SETTINGS)

    with inject_fault(8, start_second_run):
        first = kgdb.train(GRAPH, "complex", out=tmp_path, **FAST_SETTINGS)
    assert_models_equal(kgdb.open(tmp_path), first)


def test_full_disk_preserves_run_and_previous_checkpoint(tmp_path, monkeypatch):
    def fail_with_full_disk(tensors, path, save=safetensors.torch.save_file):
        if path.parent != directory:
            return save(tensors, path)
        path.write_bytes(b"half")
        raise SafetensorError("No space left on device")

    directory = create_checkpoint(tmp_path)
    before = sorted(directory.iterdir())
    monkeypatch.setattr(safetensors.torch, "save_file", fail_with_full_disk)
    assert sorted(create_checkpoint(tmp_path, resume=True).iterdir()) == before
    with inject_fault(0, lambda: None):
        model = kgdb.train(GRAPH, "complex", out=tmp_path, resume=True, **FAST_SETTINGS)
    assert_models_equal(model, kgdb.train(GRAPH, "complex", **FAST_SETTINGS))


@pytest.mark.parametrize(
    "method", ["_propose_index", "_commit_index", "_delete_unreferenced_files"]
)
def test_kill_during_checkpoint_write_leaves_valid_checkpoint(method, tmp_path, monkeypatch):
    create_checkpoint(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.DirectoryCheckpointer, method, lambda *_: simulate_kill())
        create_checkpoint(tmp_path, resume=True)
    with inject_fault() as remaining_steps:
        model = kgdb.train(GRAPH, "complex", out=tmp_path, resume=True, **FAST_SETTINGS)
    with inject_fault() as steps:
        assert_models_equal(model, kgdb.train(GRAPH, "complex", **FAST_SETTINGS))
    assert len(remaining_steps) <= len(steps) - 8


def test_diverged_run_leaves_no_files(tmp_path):
    with inject_fault(0, lambda: None), pytest.raises(TrainingError):
        kgdb.train(GRAPH, "complex", out=tmp_path / "a/b", epochs=20, optimiser="sgd", lr=1e6)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", [None, "transr"])
def test_interrupt_in_any_stage_saves_usable_model_and_resumes_exactly(model, tmp_path):
    settings = FAST_SETTINGS | {"epochs": 2} | ({"transe_start": 2} if model else {})
    with inject_fault() as steps:
        uninterrupted = kgdb.train(GRAPH, model, **settings)
    for step_index in [len(steps) // 5] * 4:
        with (
            inject_fault(step_index, send_sigint, checkpointed_steps=-9) as partial_steps,
            pytest.raises(kgdb.Interrupted) as raised,
        ):
            kgdb.train(GRAPH, model, out=tmp_path, resume=True, **settings)
        assert len(partial_steps) <= step_index + 2
        saved = kgdb.open(tmp_path)
        assert_models_equal(saved, raised.value.model)
        assert saved.trained_model.history.stopped_by == "interrupt"
        assert len(saved.predict(head="001", relation="knows", k=3)) == 3
    with inject_fault() as remaining_steps:
        assert_models_equal(
            kgdb.train(GRAPH, model, out=tmp_path, resume=True, **settings), uninterrupted
        )
    assert len(remaining_steps) < len(steps) // 4
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_interrupt_during_rule_mining_keeps_embedding(tmp_path, monkeypatch):
    monkeypatch.setattr(PathRuleMiner, "mine", lambda *_: send_sigint())
    with pytest.raises(kgdb.Interrupted, match="--resume"):
        kgdb.train(GRAPH, out=tmp_path, **FAST_SETTINGS)
    assert kgdb.open(tmp_path).parts == ["complex"]
    assert len(list(tmp_path.glob(".checkpoint/*.safetensors"))) == 2


def test_interrupt_does_not_replace_finished_model(tmp_path):
    finished = kgdb.train(GRAPH, "transe", out=tmp_path, **FAST_SETTINGS)
    with inject_fault(8, send_sigint), pytest.raises(kgdb.Interrupted) as raised:
        kgdb.train(GRAPH, "complex", out=tmp_path, **FAST_SETTINGS)
    assert_models_equal(kgdb.open(tmp_path), finished)
    assert_models_equal(kgdb.open(raised.value.folder), raised.value.model)


def test_second_interrupt_aborts_without_saving(tmp_path):
    with (
        inject_fault(8, lambda: (send_sigint(), send_sigint())),
        pytest.raises(KeyboardInterrupt) as raised,
    ):
        kgdb.train(GRAPH, "complex", out=tmp_path, **FAST_SETTINGS)
    assert raised.type is KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == [".checkpoint"]


@pytest.mark.parametrize(
    "run_loop",
    [
        lambda out: kgdb.compare(GRAPH, ["complex", "transe"], out=out, epochs=3, batch=64),
        lambda out: kgdb.tune(GRAPH, "complex", trials=3, out=out / "recipe.toml", **FAST_SETTINGS),
    ],
)
def test_interrupt_stops_compare_and_tune(run_loop, tmp_path):
    with inject_fault(5, send_sigint) as steps, pytest.raises(KeyboardInterrupt):
        run_loop(tmp_path)
    assert len(steps) <= 6
