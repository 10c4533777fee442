import json
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy as safetensors
from polars.testing import assert_frame_equal

import kgdb
from kgdb.errors import InputError
from kgdb.serialization import model_directories
from tests.toy_data import make_town_triples, read_saved_files

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def model():
    return kgdb.train(make_town_triples(), "complex", epochs=3, dim=8)


@pytest.fixture(scope="module")
def other_model():
    return kgdb.train(make_town_triples(60), "complex", epochs=1, dim=8)


@pytest.fixture
def model_directory(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def test_saved_model_is_relocatable_and_private(model, model_directory, tmp_path):
    moved = shutil.move(model_directory, tmp_path / "elsewhere")
    assert np.array_equal(kgdb.open(moved).vectors, model.vectors)
    assert not any(path.stat().st_mode & 0o077 for path in [moved, *moved.iterdir()])


@pytest.mark.parametrize("pattern", ["manifest*", "names*", "facts*", "served*", "calibrator*"])
@pytest.mark.parametrize(
    "corrupt", [lambda b: b[: len(b) // 2], lambda b: b.replace(b"1", b"3", 5)]
)
def test_open_names_corrupted_file(model_directory, pattern, corrupt):
    [file] = model_directory.glob(pattern)
    file.write_bytes(corrupt(file.read_bytes()) + b" ")
    with pytest.raises(InputError, match=rf"damaged: {file.name}|Upgrade"):
        kgdb.open(model_directory)


def test_attributes_are_saved_and_do_not_affect_training(model, tmp_path):
    graph = kgdb.load(make_town_triples())
    graph = kgdb.load(graph, attributes=[(graph.entities[-1], "code", ["007", "é"])])
    kgdb.train(graph, "complex", epochs=3, dim=8).save(tmp_path)
    opened = kgdb.open(tmp_path)
    assert opened.graph.attributes.equals(graph.attributes)
    assert np.array_equal(opened.vectors, model.vectors)


@pytest.mark.parametrize("name", ["format-1", "release-0.1.0", "format-2", "format-3"])
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_stored_model_reproduces_recorded_results(name, is_saved_again, tmp_path):
    opened = kgdb.open(STORED_DIRECTORY / name)
    recorded = json.loads((STORED_DIRECTORY / f"{name}.json").read_text())
    if is_saved_again:
        opened.save(tmp_path)
        opened = kgdb.open(tmp_path)
    assert opened.evaluate()["mrr"] == pytest.approx(recorded["mrr"], abs=1e-3)
    links = opened.predict(head="007", relation="knows", k=3)
    assert_frame_equal(links, pl.DataFrame(recorded["links"], links.schema), rel_tol=1e-3)
    assert opened.explain("007", "knows", links["tail"][0]).reasons


def test_stored_digests_identify_removed_triples():
    model = kgdb.open(STORED_DIRECTORY / "format-2-digests")
    [change] = model.trained_model.changes
    triples = make_town_triples(36)
    frame = pl.DataFrame(triples, ["head", "relation", "tail"], orient="row")
    assert change.forgotten.contains(frame).to_list() == ["002" in triple for triple in triples]
    assert "002" not in model.entities


def test_open_rejects_attribute_of_unknown_entity(model_directory):
    manifest, files = read_saved_files(model_directory)
    files["attributes.json"] = b'{"entity": [99999], "name": ["a"], "value": ["b"]}'
    model_directories.write_model_files(model_directory, manifest, files)
    with pytest.raises(InputError, match="do not fit together"):
        kgdb.open(model_directory)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_open_rejects_non_finite_weight(model_directory, value):
    manifest, files = read_saved_files(model_directory)
    tables = safetensors.load(bytes(files["served.safetensors"]))
    tables["entity"][3, 1] = value
    model_directories.write_model_files(
        model_directory, manifest, files | {"served.safetensors": safetensors.save(tables)}
    )
    with pytest.raises(InputError, match="do not fit together"):
        kgdb.open(model_directory)


def test_open_names_missing_file(model_directory):
    [file] = model_directory.glob("measured*")
    file.unlink()
    with pytest.raises(InputError, match=f"{file.name} is missing"):
        kgdb.open(model_directory)


def test_open_requests_upgrade_for_newer_format(model_directory):
    (model_directory / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade kgdb"):
        kgdb.open(model_directory)


@pytest.mark.parametrize("failing_write", range(6))
def test_failed_save_preserves_old_model(
    model, other_model, model_directory, failing_write, monkeypatch
):
    writes = iter(range(9))

    def fsync(descriptor):
        if next(writes) == failing_write:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(InputError, match="No space"):
            other_model.save(model_directory)
    assert np.array_equal(kgdb.open(model_directory).vectors, model.vectors)
    (model_directory / "notes.txt").write_text("mine")
    other_model.save(model_directory)
    assert np.array_equal(kgdb.open(model_directory).vectors, other_model.vectors)
    assert len(list(model_directory.glob("[!.]*"))) == 7


@pytest.mark.parametrize("file", ["thesis.tex", "manifest.json"])
def test_save_rejects_directory_with_foreign_files(model, tmp_path, file):
    (tmp_path / file).write_text("{}")
    with pytest.raises(InputError, match="no saved model"):
        model.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [file]


@pytest.mark.parametrize("name", ["..", "../up", "a/b", "."])
def test_model_name_cannot_escape_models_directory(name):
    assert (
        model_directories.get_named_model_directory(name).resolve().parent
        == model_directories.get_named_model_directory("x").resolve().parent
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dimm": 8}, "Did you mean 'dim'"),
        ({"dim": 7}, "make dim even"),
        ({"lr": "fast"}, "lr cannot be 'fast'"),
        ({"time": 5, "epochs": 5}, "either time or epochs"),
        ({"norm": 2}, "complex has no setting 'norm'"),
        ({"model": "rotate", "relation_loss": 1}, "relation_loss"),
        ({"device": "tpu"}, "no device 'tpu'"),
    ],
)
def test_train_rejects_invalid_settings(settings, message):
    with pytest.raises(InputError, match=message):
        kgdb.train(make_town_triples(), **settings)
