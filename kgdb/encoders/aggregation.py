"""Sparse weighted aggregation that does not materialize one message per edge."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def aggregate_weighted(
    x: Tensor, sources: Tensor, targets: Tensor, weights: Tensor, target_count: int
) -> Tensor:
    """Sum `weights[e] * x[sources[e]]` over the edges e of each target.

    Args:
        x: Node features, shape (node_count, dim).
        sources: Row indices into `x`, shape (edge_count,).
        targets: Output row indices, shape (edge_count,). Sorted indices avoid a sort.
        weights: Shape (edge_count,).
        target_count: The number of output rows.

    Returns:
        Shape (target_count, dim).
    """
    if not bool((targets[1:] >= targets[:-1]).all()):
        targets, order = targets.sort(stable=True)
        sources, weights = sources[order], weights[order]
    offsets = torch.searchsorted(targets.contiguous(), torch.arange(target_count, device=x.device))
    return embedding_bag(sources, x, offsets, mode="sum", per_sample_weights=weights.to(x.dtype))
