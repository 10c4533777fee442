import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kgdb.scoring.comparators import PairwiseComparator, compare_reference
from kgdb.utils import device

COMPARATOR_KINDS = ["dot", "l1", "l2", "modulus", "excess"]


def compute_with_gradients(compare, kind, queries, candidates, weights):
    inputs = [x.clone().requires_grad_() for x in (queries, candidates)]
    scores = compare(kind, *inputs)
    return [scores.detach(), *torch.autograd.grad(scores, inputs, weights)]


@pytest.mark.parametrize("kind", COMPARATOR_KINDS)
@pytest.mark.parametrize("use_kernels", [True, False])
@given(
    groups=st.integers(1, 3),
    shared=st.booleans(),
    sizes=st.tuples(st.integers(1, 11), st.integers(1, 40), st.integers(1, 25)),
)
def test_comparator_scores_and_gradients_match_reference(kind, use_kernels, groups, shared, sizes):
    torch.manual_seed(0)
    query_count, candidate_count, complex_dim = sizes
    queries = torch.randn(groups, query_count, 2 * complex_dim)
    candidates = torch.randn(1 if shared else groups, candidate_count, 2 * complex_dim)
    weights = (torch.rand(groups, query_count, candidate_count) + 0.1) * torch.randn(
        groups, query_count, candidate_count
    ).sign()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "supports_cpu_kernels", lambda tensor: use_kernels)
        actual = compute_with_gradients(PairwiseComparator(), kind, queries, candidates, weights)
    expected = compute_with_gradients(compare_reference, kind, queries, candidates, weights)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["dot", "l2"])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_comparator_matches_reference_on_large_products(kind, bfloat16):
    torch.manual_seed(0)
    inputs = torch.randn(1, 300, 64), torch.randn(1, 250, 64), torch.randn(1, 300, 250)
    actual = compute_with_gradients(PairwiseComparator(bfloat16), kind, *inputs)
    for actual_part, expected_part in zip(
        actual, compute_with_gradients(compare_reference, kind, *inputs), strict=True
    ):
        assert (actual_part - expected_part).norm() / expected_part.norm() < (
            1e-2 if bfloat16 else 1e-5
        )


def test_comparator_matches_hand_computed_values():
    query, candidate = torch.tensor([[[1.0, 2, 3, 4]]]), torch.tensor([[[4.0, 6, 3, 16]]])
    actual = [PairwiseComparator()(kind, query, candidate).item() for kind in COMPARATOR_KINDS]
    assert actual == pytest.approx([89, -19, -13, -17, 0])


@pytest.mark.parametrize("kind", COMPARATOR_KINDS[1:])
def test_distance_gradient_is_zero_at_zero_distance(kind):
    vectors = torch.ones(1, 5, 16)
    _, *gradients = compute_with_gradients(
        PairwiseComparator(), kind, vectors, vectors, torch.ones(1, 5, 5)
    )
    assert all(gradient.abs().max() < 1e-3 for gradient in gradients)


@given(st.tuples(st.integers(4, 9), st.integers(4, 80), st.integers(1, 70)), st.integers(-30, 30))
def test_log_comparator_matches_reference_at_any_magnitude(sizes, exponent):
    torch.manual_seed(0)
    query_count, candidate_count, dim = sizes
    inputs = [
        (torch.rand(2, rows, dim) + 0.01) * 10.0**exponent
        for rows in (query_count, candidate_count)
    ]
    with torch.no_grad():
        actual = PairwiseComparator()("log", *inputs)
    torch.testing.assert_close(actual, compare_reference("log", *inputs), atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("kind", ["dot", "l2"])
@pytest.mark.parametrize("query_count", [1, 10, 11])
def test_comparator_matches_reference_for_few_queries_on_large_table(kind, query_count):
    rng = torch.Generator().manual_seed(query_count)
    queries, table = (torch.randn(1, rows, 37, generator=rng) for rows in (query_count, 8001))
    expected = compare_reference(kind, queries, table)
    torch.testing.assert_close(
        PairwiseComparator()(kind, queries, table), expected, atol=1e-4, rtol=1e-4
    )
