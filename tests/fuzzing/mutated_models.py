"""Saved models and comparison runs with valid checksums and mutated contents."""

import json
import random
import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import safetensors.numpy

import kgdb
from kgdb.serialization import model_directories
from tests.fuzzing.mutated_sources import mutate_bytes
from tests.toy_data import make_town_triples, read_saved_files

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored" / "format-1"
JSON_VALUES = [None, True, -1, 0, 1, 3, 16384, 2**31, 10**30, 0.5, 1e308, float("nan")]
JSON_VALUES += ["", "x", "../../x", "rescal", "\ud800", [], [0], [[]], ["x"], {}, {"x": 1}]


def _mutate_json(value, rng):
    """Replace or delete one random element of the JSON `value`."""
    if isinstance(value, str) and value.startswith("tree") and rng.random() < 0.9:
        lines = value.split("\n")
        index = rng.randrange(min(len(lines), 60))
        numbers = rng.choice(["0", "1", "-1", "27", "99", "-99", "9999999999", "nan", ""])
        replaced = re.sub(r"(?<==)[^ ]*", numbers, lines[index], count=1)
        lines[index] = rng.choice(
            [replaced, replaced, mutate_bytes(lines[index].encode(), rng).decode("latin-1")]
        )
        return "\n".join(lines)
    if not (isinstance(value, list | dict) and value) or rng.random() < 0.1:
        return rng.choice(JSON_VALUES)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = _mutate_json(value[key], rng)
    return value


def _mutate_array(array, rng):
    array = np.atleast_1d(array)
    modified = array.copy()
    numbers = [np.nan, np.inf, 6e4, -1] if array.dtype.kind == "f" else [-2, -1, 3, 100, 127]
    if array.size:
        modified.flat[rng.randrange(array.size)] = rng.choice(numbers)
    variants = [array[:0], array[:1], array[1:], array[::-1], array.T, array.ravel(), array * 0]
    variants += [array.astype(np.int64), array.astype(np.float64), np.concatenate([array, array])]
    return np.ascontiguousarray(modified if rng.random() < 0.5 else rng.choice(variants))


def write_mutated_model(manifest, files, rng, directory):
    manifest, files = {key: manifest[key] for key in manifest if key != "files"}, dict(files)
    name = rng.choice([*files, "manifest", "manifest"])
    if name == "manifest":
        while not isinstance((changed := _mutate_json(manifest, rng)), dict):
            pass
        manifest = changed
    elif (draw := rng.random()) < 0.05:
        del files[name]
    elif draw < 0.15:
        files[name] = mutate_bytes(files[name][:2000], rng) + files[name][2000:]
    elif name.endswith(".json"):
        files[name] = json.dumps(_mutate_json(json.loads(files[name]), rng)).encode()
    else:
        arrays = safetensors.numpy.load(files[name])
        key = rng.choice(sorted(arrays))
        files[name] = safetensors.numpy.save(arrays | {key: _mutate_array(arrays[key], rng)})
    model_directories.write_model_files(directory, manifest, files)


@cache
def _get_valid_model_files(model):
    if model == "format 1":
        return read_saved_files(FORMAT_1_DIRECTORY)
    graph = kgdb.load(make_town_triples(), attributes=[("001", "age", "4"), ("002", "age", "4")])
    with TemporaryDirectory() as directory:
        kgdb.train(graph, None if model == "pipeline" else model, epochs=2, dim=16).save(directory)
        return read_saved_files(Path(directory))


def open_mutated_model(model, seed, directory):
    """Open and query `model` after mutating it with `seed`. A `seed` of None leaves it valid."""
    if seed is None:
        model_directories.write_model_files(directory, *_get_valid_model_files(model))
    else:
        write_mutated_model(
            *_get_valid_model_files(model), random.Random(f"{model} {seed}"), directory
        )
    predictor = kgdb.open(directory)
    head, relation = predictor.entities[1], predictor.relations[1]
    predictor.predict(head=head, relation=relation, k=3)
    return predictor.evaluate(sample=5)


def _run_comparison(directory):
    return kgdb.compare(make_town_triples(), "distmult", out=directory, epochs=1, dim=4)


@cache
def _get_valid_run_files():
    with TemporaryDirectory() as directory:
        _run_comparison(directory)
        [run] = Path(directory, "runs").iterdir()
        return run.name, read_saved_files(run)


def resume_mutated_comparison(_, seed, directory):
    """Resume a comparison whose finished run was mutated with `seed`."""
    name, run = _get_valid_run_files()
    write_mutated_model(*run, random.Random(seed), directory / "runs" / name)
    return _run_comparison(directory)
