import numpy as np
import pytest
import torch

from kgdb.scoring import comparators, rank_counts
from kgdb.scoring.comparators import PairwiseComparator, compare_reference
from kgdb.training import optimizers
from kgdb.utils import device

pytest.importorskip("triton")


@pytest.mark.parametrize("sizes", [(1, 66, 4, 2), (2, 5, 17, 34)])
@pytest.mark.parametrize("kind", comparators.TRITON_SELF_TESTS)
def test_triton_scores_and_gradients_match_reference(gpu, kind, sizes, monkeypatch):
    from kgdb.kernels.triton import distances

    monkeypatch.setattr(distances, "REDUCTION_CHUNK_SIZE", 40)
    groups, count, width, dim = sizes
    # Integers produce many differences of exactly zero, where the gradient must be zero.
    inputs = [
        device.make_test_input(groups, n, dim).mul(2).round().abs() + 1 for n in (count, width)
    ]
    weights, results = device.make_test_input(groups, width, count).mT, []
    for torch_device in (torch.device("cpu"), gpu):
        operands = [x.to(torch_device, copy=True).requires_grad_() for x in inputs]
        scores = (PairwiseComparator() if torch_device == gpu else compare_reference)(
            kind, *operands
        )
        gradients = torch.autograd.grad(scores, operands, weights.to(torch_device))
        results.append([x.detach().cpu() for x in (scores, *gradients)])
    assert device.supports_triton_kernel(scores, comparators.TRITON_SELF_TESTS[kind])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("state_count", "dim"), [(0, 1), (1, 130), (2, 7)])
def test_triton_row_updates_match_reference(gpu, state_count, dim):
    ids = torch.tensor([5, 0, *[2] * 10, 5, 3])
    inputs = [
        device.make_test_input(7, dim),
        device.make_test_input(7, state_count, dim).abs(),
        ids,
    ]
    inputs += [device.make_test_input(len(ids), dim), device.make_test_input(len(ids)).abs()]
    gpu_inputs, step_settings = [x.to(gpu) for x in inputs], (0.1, 0.03, 0.02, dim % 2 == 0)
    assert device.supports_triton_kernel(gpu_inputs[0], optimizers._test_triton_kernel)
    optimizers._update_rows_triton(*gpu_inputs, *step_settings)
    optimizers._update_rows_reference(*inputs, *step_settings)
    torch.testing.assert_close([x.cpu() for x in gpu_inputs], inputs, atol=1e-4, rtol=1e-4)


def test_triton_rank_counts_match_cpu_with_ties_infinities_and_nan(gpu):
    scores, known = device.make_test_input(3, 2100).round(), torch.arange(2100, dtype=torch.int32)
    scores[1, :9], scores[2, 2099] = -torch.inf, torch.nan
    queries = np.array([[0, 0, 1, 2], [7, 2099, 3, 0], [0, 9, 2, 0], [1500, 9, 30, 2100]])
    assert device.supports_triton_kernel(scores.to(gpu), rank_counts._test_triton_kernel)
    actual = rank_counts.compute_rank_counts(scores.to(gpu), *queries, known.to(gpu))
    np.testing.assert_array_equal(actual, rank_counts.compute_rank_counts(scores, *queries, known))


def test_kernel_is_disabled_after_failed_self_test(gpu, monkeypatch):
    def self_test(torch_device):
        raise RuntimeError("Failed to find C compiler.\nMore detail.")

    notes = []
    monkeypatch.setattr(device.progress, "note", notes.append)
    assert not any(
        device.supports_triton_kernel(torch.ones(1, device=gpu), self_test) for _ in range(2)
    )
    assert [note.split(": ")[-1] for note in notes] == ["Failed to find C compiler."]
