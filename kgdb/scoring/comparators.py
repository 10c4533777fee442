"""Comparators: the functions that score query vectors against candidate vectors.

Every model trains and ranks through them. Each has a reference implementation in torch, and faster
ones that are selected by device and shape.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from kgdb.kernels.cpu.distances import (
    EXCESS,
    L1,
    MODULUS,
    SQRT_EPSILON,
    compute_distance_gradients,
    compute_negative_distances,
)
from kgdb.kernels.cpu.dot_products import compute_dot_products
from kgdb.kernels.cpu.log_sums import compute_log_sums
from kgdb.kernels.cpu.simd import LANES
from kgdb.models.base import Comparator
from kgdb.utils import device

# With fewer queries or candidates per group, elementwise operations are faster than a matrix
# product or a kernel.
MIN_KERNEL_ROWS = 4
# Below this many multiplications, oneDNN's setup costs more than it saves.
MIN_ONEDNN_MULTIPLICATIONS = 4_000_000
# For this few queries against a table this large, `compute_dot_products` beats MKL and oneDNN.
MAX_SCAN_QUERIES, MIN_SCAN_TABLE_FLOATS = 10, 2**18
# The maximum number of floats that the reference implementation may materialize at once.
MAX_REFERENCE_FLOATS = 2**26
DISTANCE_KINDS = {"l1": L1, "modulus": MODULUS, "excess": EXCESS}


@dataclass(frozen=True)
class PairwiseComparator:
    """Implements the models' comparator protocol with the fastest available backend.

    Attributes:
        bfloat16: Whether dot products may use bfloat16 on devices where that is faster.
    """

    bfloat16: bool = False

    def __call__(self, kind: Comparator, queries: Tensor, candidates: Tensor) -> Tensor:
        """Score every query against every candidate of its group.

        Args:
            kind: The comparator, as defined by `compare_reference`.
            queries: Shape (*groups, q, dim).
            candidates: Shape (*groups, c, dim), or with all group dimensions of size 1 for
                candidates that all groups share.

        Returns:
            Differentiable scores, shape (*groups, q, c). Higher is more plausible.
        """
        *groups, query_count, dim = queries.shape
        is_shared = candidates.shape[:-2].numel() == 1
        if not is_shared and min(query_count, candidates.shape[-2]) < MIN_KERNEL_ROWS:
            return compare_reference(kind, queries, candidates)
        if is_shared:
            queries, candidates = queries.reshape(1, -1, dim), candidates.reshape(1, -1, dim)
        else:
            queries, candidates = queries.flatten(0, -3), candidates.flatten(0, -3)
        return self._compare_all_pairs(kind, queries, candidates).view(*groups, query_count, -1)

    def _compare_all_pairs(self, kind: Comparator, queries: Tensor, candidates: Tensor) -> Tensor:
        """Score every query against every candidate of its group, with the fastest kernel.

        The shapes are (groups, n, dim) and (groups, m, dim), and the result is (groups, n, m).
        """
        if kind == "dot":
            if self.bfloat16 and device.has_fast_bfloat16(queries.device):
                return _compute_dot_scores(queries.bfloat16(), candidates.bfloat16()).float()
            return _compute_dot_scores(queries, candidates)
        if kind == "l2":
            return _apply_autograd_function(_EuclideanFunction, queries, candidates)
        if device.supports_triton_kernel(queries, TRITON_SELF_TESTS[kind]):
            return _apply_autograd_function(_TritonComparatorFunction, queries, candidates, kind)
        if kind == "log":
            if device.supports_cpu_kernels(queries) and not torch.is_grad_enabled():
                scores = queries.new_empty(*queries.shape[:2], candidates.shape[1])
                compute_log_sums(*(x.contiguous().numpy() for x in (queries, candidates, scores)))
                return scores
        elif device.supports_cpu_kernels(queries):
            return _apply_autograd_function(
                _CpuDistanceFunction, queries, candidates, DISTANCE_KINDS[kind]
            )
        if kind == "l1":
            return -torch.cdist(queries, candidates, p=1)
        chunks = candidates.split(max(1, MAX_REFERENCE_FLOATS // queries.numel()), -2)
        return torch.cat([compare_reference(kind, queries, chunk) for chunk in chunks], -1)


def compare_reference(kind: Comparator, queries: Tensor, candidates: Tensor) -> Tensor:
    """Compute a comparator from its definition, materializing every pair's coordinates.

    Args:
        kind: "dot", "log" (sum of log(q + c)), or a negated distance: "l1", "l2", "excess" (sum of
            relu(q - c)) or "modulus" (sum of the moduli of interleaved complex coordinates).
        queries: Shape (..., q, dim).
        candidates: Shape (..., c, dim).

    Returns:
        Scores, shape (..., q, c).
    """
    queries, candidates = queries.unsqueeze(-2), candidates.unsqueeze(-3)
    if kind == "dot":
        return (queries * candidates).sum(-1)
    if kind == "log":
        return (queries + candidates).log().sum(-1)
    difference = queries - candidates
    if kind == "l1":
        return -difference.abs().sum(-1)
    if kind == "excess":
        return -difference.relu().sum(-1)
    squares = difference * difference
    if kind == "l2":
        return -(squares.sum(-1) + SQRT_EPSILON).sqrt()
    real_squares, imaginary_squares = torch.unflatten(squares, -1, (-1, 2)).unbind(-1)
    return -(real_squares + imaginary_squares + SQRT_EPSILON).sqrt().sum(-1)


def _apply_autograd_function(function: Any, *arguments: Any) -> Tensor:
    result: Tensor = function.apply(*arguments)
    return result


def _compute_dot_scores(left: Tensor, right: Tensor) -> Tensor:
    """Return the differentiable batched product `left @ right.mT`."""
    return _apply_autograd_function(_DotProductFunction, left, right)


def _matmul_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.mT` for tensors of shape (groups, rows, dim)."""
    if len(left) > 1:
        return left @ right.mT
    is_scan = (
        left.shape[1] <= MAX_SCAN_QUERIES
        and right.numel() > MIN_SCAN_TABLE_FLOATS
        and right.is_contiguous()
    )
    if is_scan and device.supports_cpu_kernels(left):
        scores = left.new_empty(*left.shape[:2], right.shape[1])
        compute_dot_products(*(x.detach()[0].contiguous().numpy() for x in (left, right, scores)))
        return scores
    is_large = (
        left.numel() * right.shape[1] > MIN_ONEDNN_MULTIPLICATIONS
        and left.shape[1] >= MIN_KERNEL_ROWS
    )
    if is_large and device.supports_cpu_kernels(left) and torch.backends.mkldnn.is_available():
        # torch.mm uses MKL, which runs at half of oneDNN's speed on AMD processors.
        product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right[0], None, "none", [], "")
        return product
    return (left[0] @ right[0].T)[None]


class _DotProductFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _matmul_transposed(left, right)

    @staticmethod
    def backward(ctx: Any, score_gradients: Tensor) -> tuple[Tensor, Tensor]:
        return _compute_product_gradients(score_gradients, *ctx.saved_tensors)


def _compute_product_gradients(
    score_gradients: Tensor, left: Tensor, right: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `left` and `right`, given those of `left @ right.mT`."""
    left_gradient = _matmul_transposed(score_gradients, right.mT)
    # oneDNN reads its second matrix in either layout but copies its first, so pass the smaller one
    # first.
    if len(left) == 1 and left.shape[2] < score_gradients.shape[2]:
        return left_gradient, _matmul_transposed(left.mT, score_gradients.mT).mT
    return left_gradient, _matmul_transposed(score_gradients.mT, left.mT)


class _EuclideanFunction(torch.autograd.Function):
    """-sqrt(|q|^2 - 2 q.c + |c|^2), always in float32 because the terms nearly cancel."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, candidates: Tensor) -> Tensor:
        squares = _matmul_transposed(-2 * queries, candidates)
        squares += torch.linalg.vector_norm(queries, dim=-1).square().unsqueeze(-1)
        squares += torch.linalg.vector_norm(candidates, dim=-1).square().unsqueeze(-2)
        scores = squares.clamp_(min=1e-12).sqrt_().neg_()
        ctx.save_for_backward(queries, candidates, scores)
        return scores

    @staticmethod
    def backward(ctx: Any, score_gradients: Tensor) -> tuple[Tensor, Tensor]:
        queries, candidates, scores = ctx.saved_tensors
        score_gradients = score_gradients / scores
        query_gradient, candidate_gradient = _compute_product_gradients(
            score_gradients, queries, candidates
        )
        return (
            (queries * score_gradients.sum(-1).unsqueeze(-1)).sub_(query_gradient),
            (candidates * score_gradients.sum(-2).unsqueeze(-1)).sub_(candidate_gradient),
        )


class _CpuDistanceFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, candidates: Tensor, kind: int) -> Tensor:
        queries, candidates = queries.detach().contiguous(), candidates.detach().contiguous()
        ctx.save_for_backward(queries, candidates)
        ctx.kind = kind
        scores = queries.new_empty(*queries.shape[:2], candidates.shape[1])
        compute_negative_distances(queries.numpy(), candidates.numpy(), kind, scores.numpy())
        return scores

    @staticmethod
    def backward(ctx: Any, score_gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, candidates = ctx.saved_tensors
        dim = queries.shape[-1]
        if dim % LANES:
            queries, candidates = (pad(x, (0, -dim % LANES)) for x in (queries, candidates))
        query_gradient, candidate_gradient = torch.empty_like(queries), torch.empty_like(candidates)
        compute_distance_gradients(
            queries.numpy(),
            candidates.numpy(),
            score_gradients.contiguous().numpy(),
            ctx.kind,
            query_gradient.numpy(),
            candidate_gradient.numpy(),
        )
        return query_gradient[..., :dim], candidate_gradient[..., :dim], None


class _TritonComparatorFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, candidates: Tensor, kind: str) -> Tensor:
        from kgdb.kernels.triton.distances import compute_pairwise_scores

        ctx.save_for_backward(queries, candidates)
        ctx.kind = kind
        return compute_pairwise_scores(kind, queries, candidates)

    @staticmethod
    def backward(ctx: Any, score_gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        from kgdb.kernels.triton.distances import compute_gradients

        queries, candidates = ctx.saved_tensors
        return *compute_gradients(ctx.kind, queries, candidates, score_gradients), None


def _test_triton_kernel(kind: Comparator, target_device: torch.device) -> None:
    """Raise unless the Triton scores and gradients match the reference on `target_device`."""
    from kgdb.kernels.triton.distances import compute_gradients, compute_pairwise_scores

    operands = [device.make_test_input(1, count, 6).exp().requires_grad_() for count in (5, 19)]
    score_gradients = device.make_test_input(1, 5, 19)
    with torch.enable_grad():
        scores = compare_reference(kind, *operands)
    expected = [scores.detach(), *torch.autograd.grad(scores, operands, score_gradients)]
    queries, candidates, score_gradients = (
        x.detach().to(target_device) for x in (*operands, score_gradients)
    )
    actual = (
        compute_pairwise_scores(kind, queries, candidates),
        *compute_gradients(kind, queries, candidates, score_gradients),
    )
    torch.testing.assert_close([x.cpu() for x in actual], expected, atol=1e-4, rtol=1e-4)


TRITON_SELF_TESTS = {
    kind: partial(_test_triton_kernel, kind) for kind in ("l1", "modulus", "excess", "log")
}
