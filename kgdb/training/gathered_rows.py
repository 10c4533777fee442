"""Rows that are copied from the tables for one training step, and collect its gradients."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from kgdb.models.base import Rows
from kgdb.scoring.embedding import EmbeddingModel, TableKind
from kgdb.training.optimizers import RowOptimizer

# Row ids, with each row's regularization weight, or None for no regularization.
type RowRequest = tuple[Tensor, Tensor | None]


class GatheredRows:
    """Serves several requests with one gather, so that one sparse update can follow.

    Iterating yields the rows of each request, with shape (*ids.shape, *row_shape).
    """

    def __init__(
        self, embedding: EmbeddingModel, kind: TableKind, requests: Sequence[RowRequest]
    ) -> None:
        self._kind: TableKind = kind
        self._ids = _concatenate([ids.flatten() for ids, _ in requests])
        self._penalty_weights = _concatenate(
            [
                torch.zeros(ids.numel(), device=ids.device)
                if penalty_weights is None
                else penalty_weights.flatten()
                for ids, penalty_weights in requests
            ]
        )
        sizes = [ids.numel() for ids, _ in requests]
        # Each request's rows are an autograd leaf, so the backward pass does not split or reshape.
        self._rows_by_request = [Rows() for _ in requests]
        self._row_ndims = {}
        for name, rows in embedding.gather_rows(kind, self._ids).items():
            is_trainable, row_shape = embedding.table_specs[name].rate > 0, rows.shape[1:]
            self._row_ndims[name] = len(row_shape)
            pieces = rows.split_with_sizes(sizes)
            for request_rows, piece, (ids, _) in zip(
                self._rows_by_request, pieces, requests, strict=True
            ):
                request_rows[name] = (
                    piece.view(*ids.shape, *row_shape).detach().requires_grad_(is_trainable)
                )

    def __iter__(self) -> Iterator[Rows]:
        return iter(self._rows_by_request)

    def apply_gradients(self, optimizer: RowOptimizer) -> None:
        """Pass the rows' gradients to `optimizer`, omitting the tables that received none."""
        gradients = {
            name: _concatenate(
                [
                    _get_flat_gradient(request_rows[name], row_ndim)
                    for request_rows in self._rows_by_request
                ]
            )
            for name, row_ndim in self._row_ndims.items()
            if any(request_rows[name].grad is not None for request_rows in self._rows_by_request)
        }
        optimizer.apply_gradients(self._kind, self._ids, self._penalty_weights, gradients)


def _get_flat_gradient(rows: Tensor, row_ndim: int) -> Tensor:
    """Return the gradient of `rows` (zeros if none) with shape (n, *row_shape)."""
    gradient = torch.zeros_like(rows) if rows.grad is None else rows.grad
    return gradient.flatten(0, -row_ndim - 1)


def _concatenate(tensors: list[Tensor]) -> Tensor:
    return torch.cat(tensors) if len(tensors) > 1 else tensors[0].contiguous()
