"""Tests of the GPU code path that need no GPU."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")


@pytest.mark.thorough
def test_gpu_tests_pass_on_simulator():
    command = [sys.executable, "-m", "pytest", "-x", Path(__file__).parents[1] / "gpu"]
    # The rest take minutes here. docs/gpu.md has the command that runs them too.
    command += ["-k", "not public_api and not (same_ranks and not transe)"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout[-4000:]
    assert "skipped" not in process.stdout


def test_triton_kernels_compile_for_h100(monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget

    from kgdb.kernels.triton import distances, selection, updates
    from kgdb.scoring.comparators import TRITON_SELF_TESTS

    driver = SimpleNamespace(
        get_current_device=lambda: "h100",
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    compiled, run = [], triton.JITFunction.run

    def compile_only(kernel, *arguments, **options):
        compiled.append(run(kernel, *arguments, **options | {"warmup": True}))

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    rows, ids = torch.ones(1, 5, 100), torch.arange(5)
    for kind in TRITON_SELF_TESTS:
        distances.compute_gradients(
            kind, rows, rows, distances.compute_pairwise_scores(kind, rows, rows)
        )
    for state_count in range(3):
        state = torch.ones(5, state_count, 100)
        updates.update_rows(rows[0], state, ids, rows[0], torch.ones(5), 1, 0, 0, state_count == 1)
    selection.count_higher_and_tied(rows[0], ids[None, :4], ids.int())
    assert [bool(kernel.asm["cubin"]) for kernel in compiled] == [True] * 16
