"""A seeded sample of benchmarks/fuzz.py and benchmarks/limits.py."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import kgdb
from kgdb.errors import InputError, KgdbError
from kgdb.formats import nesting
from kgdb.serialization import model_directories
from tests.fuzzing import mutated_models, mutated_sources, oversized
from tests.toy_data import read_saved_files

SLOW_CASES = {"many-cells.parquet", "bomb.nt.gz", "bomb.nq.xz", "bomb.ttl.bz2", "long-text.parquet"}


def find_rejected_seeds(run_case, kind, seeds, directory):
    """Return the seeds for which `run_case` raises `KgdbError`. Other exceptions propagate."""
    rejected_seeds = []
    for seed in seeds:
        (case_directory := directory / str(seed)).mkdir()
        try:
            run_case(kind, seed, case_directory)
        except KgdbError:
            rejected_seeds.append(seed)
    return rejected_seeds


@pytest.mark.parametrize("kind", mutated_sources.SOURCES)
def test_mutated_source_loads_or_raises_kgdb_error(kind, tmp_path):
    assert None not in find_rejected_seeds(
        mutated_sources.load_mutated_source, kind, [None, *range(12)], tmp_path
    )


def test_mutated_model_predicts_or_raises_kgdb_error(tmp_path):
    rejected_seeds = find_rejected_seeds(
        mutated_models.open_mutated_model, "format 1", [None, *range(25)], tmp_path
    )
    assert rejected_seeds
    assert None not in rejected_seeds


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("left_child=1 -1", "left_child=0 -1"),
        ("left_child=1 -1", "left_child=1 -99"),
        ("split_feature=2 ", "split_feature=28 "),
        ("decision_type=2 ", "decision_type=1 "),
        ("num_leaves=10", "num_leaves=11"),
        ("max_feature_idx=27", "max_feature_idx=26"),
        ("end of trees", ""),
    ],
)
def test_open_rejects_cyclic_and_out_of_bounds_trees(old, new, tmp_path):
    manifest, files = read_saved_files(mutated_models.FORMAT_1_DIRECTORY)
    assert old.encode() in files["calibrator.json"]
    files["calibrator.json"] = files["calibrator.json"].replace(old.encode(), new.encode(), 1)
    model_directories.write_model_files(tmp_path, manifest, files)
    with pytest.raises(InputError, match="do not fit together"):
        kgdb.open(tmp_path)


def test_open_rejects_oversized_settings_before_allocating(tmp_path):
    manifest, files = read_saved_files(mutated_models.FORMAT_1_DIRECTORY)
    model_directories.write_model_files(
        tmp_path, manifest | {"model": "rescal", "settings": {"dim": 16384}}, files
    )
    with pytest.raises(InputError, match="do not fit together") as error:
        kgdb.open(tmp_path)
    assert "larger than their file" in str(error.value.__cause__)


def test_model_reader_rejects_fifos_and_path_traversal(tmp_path):
    model_directories.write_model_files(model := tmp_path / "model", {}, {"a.json": b"1"})
    [file] = model.glob("a-*")
    manifest = json.loads((model / model_directories.MANIFEST_NAME).read_bytes())
    file.rename(tmp_path / file.name)
    os.mkfifo(file)
    with pytest.raises(InputError, match="no ordinary file"):
        read_saved_files(model)
    file.unlink()
    outside = {"format": 2, "files": {"../a.json": manifest["files"]["a.json"]}}
    signed = outside | {"checksum": model_directories._compute_manifest_checksum(outside)}
    (model / model_directories.MANIFEST_NAME).write_text(json.dumps(signed))
    with pytest.raises(InputError, match="is missing"):
        read_saved_files(model)


def test_model_reader_retries_after_concurrent_write(tmp_path):
    model_directories.write_model_files(tmp_path, {"is_old": True}, {"a.json": b"1"})

    def build(manifest, files):
        if manifest["is_old"]:
            model_directories.write_model_files(tmp_path, {"is_old": False}, {"a.json": b"2"})
        return files["a.json"].read_bytes()

    assert model_directories.read_model_files(tmp_path, build) == b"2"


@pytest.mark.parametrize("size", [1, 2, 3, 7, 10_000])
def test_json_depth_spans_blocks_and_ignores_strings(size, monkeypatch):
    monkeypatch.setattr(nesting, "MAX_DEPTH", 5)
    rng, value = random.Random(size), 1
    for depth in range(1, 7):
        value = {"".join(rng.choices('[]{}"\\', k=12)): value}
        text = json.dumps(value).encode()
        blocks = nesting.limit_json_depth(
            (text[i : i + size] for i in range(0, len(text), size)), "it"
        )
        if depth <= 5:
            assert b"".join(blocks) == text
    with pytest.raises(InputError, match="more than 5 levels"):
        list(blocks)


def test_oversized_inputs_are_rejected_within_resource_limits(tmp_path):
    names = [name for name in oversized.CASES if name not in SLOW_CASES]
    oversized.write(tmp_path, names)
    command = [sys.executable, "-m", oversized.__name__, tmp_path, *names]
    child = subprocess.run(command, capture_output=True, check=True, cwd=Path(__file__).parents[2])
    for name, line in zip(names, child.stdout.splitlines(), strict=True):
        error, expected = json.loads(line)["refusal"], oversized.CASES[name][1]
        assert error is None if expected is None else expected in error, name
