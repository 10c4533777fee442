"""Sparse optimizers: a step reads and writes only the table rows that its batch used."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor

from kgdb.config import Hyperparameters
from kgdb.kernels.cpu.updates import ADAM_BETA1, ADAM_BETA2, EPSILON, group_by_id, update_rows
from kgdb.scoring.embedding import EmbeddingModel, TableKind
from kgdb.training.state_dicts import flatten_optimizer_states, load_optimizer_states
from kgdb.utils import device

STATE_ROW_COUNTS = {"sgd": 0, "adagrad": 1, "adam": 2}


class RowOptimizer(Protocol):
    """Applies the gradients of a training step to a model's parameters."""

    def apply_gradients(
        self, kind: TableKind, ids: Tensor, penalty_weights: Tensor, gradients: dict[str, Tensor]
    ) -> None:
        """Update rows of the entity tables or of the relation tables.

        Args:
            kind: Which tables to update.
            ids: Row indices, shape (n,). Gradients of repeated ids are summed.
            penalty_weights: The regularization weight of each entry of `ids`, shape (n,).
            gradients: For each table name, shape (n, *row_shape). They may be overwritten.
        """

    def finish_step(self) -> None:
        """Update the dense parameters. Called once at the end of each training step."""


class SparseOptimizer(RowOptimizer):
    """SGD, Adagrad or Adam on table rows, with N3 and L2 penalties. Dense parameters use Adam."""

    def __init__(self, embedding: EmbeddingModel, hyperparameters: Hyperparameters) -> None:
        self._embedding, self._hyperparameters = embedding, hyperparameters
        # Exact encoder training reads the entity table's gradient from the rows' displacement, so
        # that table takes unconstrained SGD steps with a learning rate of 1.
        is_exact = embedding.encoder and embedding.encoder.encoding.is_exact
        self._unit_sgd_table = "entity" if is_exact else None
        self._state: dict[str, Tensor] = {}
        for name, table in embedding.tables.items():
            if embedding.table_specs[name].rate:
                optimizer = "sgd" if name == self._unit_sgd_table else hyperparameters.optimiser
                shape = len(table), STATE_ROW_COUNTS[optimizer], table[0].numel()
                self._state[name] = device.allocate_zeros(shape, table.device)
        dense_parameters = list(embedding.model.parameters())
        self._dense_optimizer = (
            torch.optim.Adam(dense_parameters, hyperparameters.network_lr, fused=True)
            if dense_parameters
            else None
        )
        self._step_number = 1

    def apply_gradients(
        self, kind: TableKind, ids: Tensor, penalty_weights: Tensor, gradients: dict[str, Tensor]
    ) -> None:
        runs = group_by_id(ids.numpy()) if device.supports_cpu_kernels(penalty_weights) else None
        for name, gradient in gradients.items():
            spec, table = self._embedding.table_specs[name], self._embedding.tables[name]
            flat, gradient = table.view(len(table), -1), gradient.reshape(len(ids), -1)
            n3, l2 = (
                (self._hyperparameters.n3, self._hyperparameters.l2)
                if spec.penalised
                else (0.0, 0.0)
            )
            lr_scale = spec.rate * (
                self._hyperparameters.relation_rate if kind == "relation" else 1
            )
            lr = 1.0 if name == self._unit_sgd_table else self._get_learning_rate() * lr_scale
            step_options = lr, n3, l2, spec.complex
            state = self._state[name]
            if runs:
                arrays = flat.numpy(), state.numpy(), *runs, gradient.contiguous().numpy()
                update_rows(*arrays, penalty_weights.numpy(), *step_options)
            elif device.supports_triton_kernel(table, _test_triton_kernel):
                _update_rows_triton(flat, state, ids, gradient, penalty_weights, *step_options)
            else:
                _update_rows_reference(flat, state, ids, gradient, penalty_weights, *step_options)
            if spec.constrain and name != self._unit_sgd_table:
                # Repeated ids write identical rows, so they are deduplicated only on the CPU.
                touched_ids = torch.from_numpy(runs[0]) if runs else ids
                table.index_copy_(
                    0, touched_ids, spec.constrain(table.index_select(0, touched_ids))
                )

    def finish_step(self) -> None:
        self._step_number += 1
        if self._dense_optimizer:
            self._dense_optimizer.step()
            self._dense_optimizer.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        """Return all state that an exact resume needs, without copying."""
        dense_state = flatten_optimizer_states(
            [self._dense_optimizer] if self._dense_optimizer else []
        )
        return self._state | dense_state | {"steps/taken": torch.tensor(self._step_number)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Copy the state from a result of `state_dict`."""
        for name, tensor in self._state.items():
            tensor.copy_(state[name])
        load_optimizer_states([self._dense_optimizer] if self._dense_optimizer else [], state)
        self._step_number = int(state["steps/taken"])

    def _get_learning_rate(self) -> float:
        """Return the learning rate, including Adam's bias correction."""
        lr = self._hyperparameters.lr
        if self._hyperparameters.optimiser == "adam":
            lr *= math.sqrt(1 - ADAM_BETA2**self._step_number) / (1 - ADAM_BETA1**self._step_number)
        return lr


def sum_row_gradients(
    table: Tensor,
    ids: Tensor,
    gradients: Tensor,
    penalty_weights: Tensor,
    n3: float,
    l2: float,
    is_complex: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Sum the gradients of repeated ids and add the regularization gradient.

    Args:
        table: Shape (rows, width).
        ids: Row indices, shape (n,).
        gradients: Shape (n, width).
        penalty_weights: The regularization weight of each entry of `ids`, shape (n,).
        n3: N3 regularization coefficient.
        l2: L2 regularization coefficient.
        is_complex: Whether rows hold interleaved real and imaginary parts.

    Returns:
        The distinct ids, their rows, and their total gradients.
    """
    touched_ids, indices = torch.unique(ids, return_inverse=True)
    rows = table[touched_ids]
    totals = _sum_by_index(indices, gradients, len(rows))
    summed_weights = _sum_by_index(indices, penalty_weights, len(rows))
    return (
        touched_ids,
        rows,
        totals + summed_weights[:, None] * _compute_penalty_gradient(rows, n3, l2, is_complex),
    )


def _sum_by_index(indices: Tensor, values: Tensor, count: int) -> Tensor:
    """Return `count` rows, of which row i is the sum of the `values` whose index is i."""
    # Unlike index_add_, index_put_ is deterministic on CUDA.
    return values.new_zeros(count, *values.shape[1:]).index_put_(
        (indices,), values, accumulate=True
    )


def _compute_penalty_gradient(rows: Tensor, n3: float, l2: float, is_complex: bool) -> Tensor:
    """Return the gradient of the N3 and L2 penalties of `rows`, shape (n, width).

    With `is_complex`, adjacent columns are the real and imaginary parts of one component.
    """
    components = rows.view(len(rows), -1, 2 if is_complex else 1)
    moduli = components.square().sum(2, keepdim=True).sqrt()
    return ((3 * n3 * moduli + 2 * l2) * components).flatten(1)


def _update_rows_reference(
    table: Tensor,
    state: Tensor,
    ids: Tensor,
    gradients: Tensor,
    penalty_weights: Tensor,
    lr: float,
    n3: float,
    l2: float,
    is_complex: bool,
) -> None:
    """Implement the kernel `update_rows` in torch operations.

    Deduplicating `ids` would synchronize with the host, so every copy of an id writes the same row.

    `is_complex` makes the N3 penalty treat adjacent columns as one complex component.
    """
    indices, rows = torch.searchsorted(ids.sort().values, ids), table[ids]
    step, summed_weights = (
        _sum_by_index(indices, values, len(ids))[indices] for values in (gradients, penalty_weights)
    )
    step += summed_weights[:, None] * _compute_penalty_gradient(rows, n3, l2, is_complex)
    row_state = state[ids]
    if state.shape[1] == 1:
        step = step / (row_state[:, 0].add_(step.square()).sqrt() + EPSILON)
    elif state.shape[1] == 2:
        squares = row_state[:, 0].lerp_(step.square(), 1 - ADAM_BETA2)
        step = row_state[:, 1].lerp_(step, 1 - ADAM_BETA1) / (squares.sqrt() + EPSILON)
    table[ids], state[ids] = rows - lr * step, row_state


def _update_rows_triton(*arguments: Any) -> None:
    from kgdb.kernels.triton import updates

    updates.update_rows(*arguments)


def _test_triton_kernel(target_device: torch.device) -> None:
    """Raise unless the Triton update matches the reference on `target_device`."""
    ids = torch.tensor([3, 0, *[1] * 9, 3])
    cpu_inputs = [device.make_test_input(4, 6), device.make_test_input(4, 1, 6).abs(), ids]
    cpu_inputs += [device.make_test_input(len(ids), 6), device.make_test_input(len(ids)).abs()]
    device_inputs = [x.to(target_device) for x in cpu_inputs]
    _update_rows_triton(*device_inputs, 0.1, 0.2, 0.3, True)
    table, state, _, gradients, penalty_weights = cpu_inputs
    _update_rows_reference(table, state, ids, gradients, penalty_weights, 0.1, 0.2, 0.3, True)
    torch.testing.assert_close([x.cpu() for x in device_inputs], cpu_inputs, atol=1e-4, rtol=1e-4)
