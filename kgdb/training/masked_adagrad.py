"""An optimizer for incremental updates, which changes selected rows and no others."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgdb.config import Hyperparameters
from kgdb.graph.triple_index import IdArray
from kgdb.scoring.embedding import EmbeddingModel, TableKind
from kgdb.training.optimizers import RowOptimizer, sum_row_gradients

# A row's first step, as a fraction of the standard deviation of its table's rows.
INITIAL_STEP_FRACTION = 0.5
SPREAD_SAMPLE_ROWS = 2000


class MaskedRowAdagrad(RowOptimizer):
    """Adagrad with one accumulator and one learning-rate scale per row.

    Step sizes come from the spread of each trained table. The hyperparameters' `lr` is not used,
    because it suits training from the initial values.
    """

    def __init__(
        self,
        embedding: EmbeddingModel,
        hyperparameters: Hyperparameters,
        learning_rate_scales: Mapping[TableKind, NDArray[np.float32]],
        dense_rows: Sequence[tuple[Tensor, IdArray]],
    ) -> None:
        """Measure the tables' spreads and start with empty accumulators.

        Args:
            embedding: The model to update in place.
            hyperparameters: Supplies the regularization coefficients `n3` and `l2`.
            learning_rate_scales: For each kind of table, one factor per row. Rows with 0 are left
                bit for bit as they are.
            dense_rows: Dense parameters of the model, each with the indices of its rows to train.
        """
        self._embedding, self._hyperparameters = embedding, hyperparameters
        self._learning_rate_scales = {
            kind: embedding.to_tensor(scales) for kind, scales in learning_rate_scales.items()
        }
        self._table_optimizers = {
            name: _RowAdagrad(embedding.tables[name], self._learning_rate_scales[kind])
            for kind in learning_rate_scales
            for name in embedding.get_table_names(kind)
            if embedding.table_specs[name].rate
        }
        self._dense_optimizers = [
            (
                parameter,
                embedding.to_tensor(rows),
                _RowAdagrad(parameter.detach(), parameter.new_ones(len(parameter))),
            )
            for parameter, rows in dense_rows
        ]
        # Multiplies all step sizes.
        self.lr_scale = 1.0

    def apply_gradients(
        self, kind: TableKind, ids: Tensor, penalty_weights: Tensor, gradients: dict[str, Tensor]
    ) -> None:
        trainable_indices = self._learning_rate_scales[kind][ids].nonzero()[:, 0]
        for name, gradient in gradients.items() if len(trainable_indices) else ():
            spec, table = self._embedding.table_specs[name], self._embedding.tables[name]
            penalties = (
                (self._hyperparameters.n3, self._hyperparameters.l2)
                if spec.penalised
                else (0.0, 0.0)
            )
            selected = (
                gradient.index_select(0, trainable_indices).flatten(1),
                penalty_weights[trainable_indices],
            )
            touched_ids, _, row_gradients = sum_row_gradients(
                table.flatten(1), ids[trainable_indices], *selected, *penalties, spec.complex
            )
            self._table_optimizers[name].step(touched_ids, row_gradients, self.lr_scale)
            if spec.constrain:
                table[touched_ids] = spec.constrain(table[touched_ids])

    def finish_step(self) -> None:
        for parameter, rows, adagrad in self._dense_optimizers:
            if parameter.grad is not None:
                adagrad.step(rows, parameter.grad[rows], self.lr_scale)
                parameter.grad = None


class _RowAdagrad:
    def __init__(self, table: Tensor, learning_rate_scales: Tensor) -> None:
        self._table = table.view(len(table), -1)
        self._squared_gradient_sums = torch.zeros_like(learning_rate_scales)
        sampled_rows = self._table[:: len(table) // SPREAD_SAMPLE_ROWS + 1]
        # The second term serves tables whose rows are all nearly equal.
        spread = (
            max(sampled_rows.var(0, correction=0).mean(), sampled_rows.square().mean() / 100) ** 0.5
        )
        self._step_sizes = INITIAL_STEP_FRACTION * spread * learning_rate_scales

    def step(self, rows: Tensor, row_gradients: Tensor, lr_scale: float) -> None:
        self._squared_gradient_sums[rows] += row_gradients.square().mean(1)
        step_sizes = (
            lr_scale * self._step_sizes[rows] / (self._squared_gradient_sums[rows].sqrt() + 1e-10)
        )
        self._table[rows] -= step_sizes[:, None] * row_gradients
