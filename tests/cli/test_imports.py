"""Commands import only what they need, since imports dominate their start-up time."""

import os
import subprocess
import sys

import pytest

import kgdb
from tests.toy_data import make_town_triples

TRAINING_MODULES = {"torch", "numba", "lightgbm", "faiss", "optuna", "torch_geometric"}
OTHER_HEAVY_MODULES = {
    "fastapi",
    "matplotlib",
    "networkx",
    "rdflib",
    "scipy.optimize",
    "scipy.stats",
    "sympy",
}
DATABASE_MODULES = {"neo4j", "jgo"}


def list_imported_modules(home, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "kgdb", *arguments]
    environment = os.environ | {"KGDB_HOME": str(home)}
    log = subprocess.run(
        command, capture_output=True, text=True, check=True, env=environment
    ).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    return imported


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        ("--help", {"numpy", "polars"}),
        ("train --help", {"numpy", "polars"}),
        ("db status", {"numpy", "polars"}),
        ("query", {"numpy", "polars"}),
        ("stats world", set()),
    ],
)
def test_light_commands_start_neither_torch_nor_neo4j(tmp_path, arguments, absent):
    assert not list_imported_modules(tmp_path, *arguments.split()) & (
        TRAINING_MODULES | OTHER_HEAVY_MODULES | DATABASE_MODULES | absent
    )
    assert not list(tmp_path.rglob("neo4j.conf"))


def test_predict_imports_only_inference_modules(tmp_path):
    kgdb.train(make_town_triples(60), epochs=1, dim=16).save(tmp_path / "m")
    imported = list_imported_modules(
        tmp_path, "predict", tmp_path / "m", "--head=001", "--relation=knows"
    )
    assert not imported & (
        OTHER_HEAVY_MODULES | DATABASE_MODULES | {"faiss", "optuna", "torch_geometric"}
    )


def test_backward_pass_imports_nothing_after_warm_up():
    script = """
import sys, torch
from kgdb.kernels.warmup import warm_up_kernels
warm_up_kernels(torch.device("meta"))
before = set(sys.modules)
torch.autograd.backward([torch.ones(2, requires_grad=True).exp()], [torch.ones(2)])
assert set(sys.modules) == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_exit_is_silent_with_triton_loaded():
    pytest.importorskip("triton")
    script = "from kgdb.utils import lazy_imports as lazy\nlazy.claim_process()\n"
    script += "lazy.import_without_gc('kgdb.kernels.triton.selection')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
