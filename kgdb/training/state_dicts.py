"""Flat dictionaries of tensors by name, the form in which checkpoints store state."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer


def add_key_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` with `prefix/` prepended to every key."""
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def strip_key_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose keys start with `prefix/`, with that prefix removed."""
    key_prefix = f"{prefix}/"
    return {
        name[len(key_prefix) :]: tensor
        for name, tensor in tensors.items()
        if name.startswith(key_prefix)
    }


def flatten_optimizer_states(optimizers: Sequence[Optimizer]) -> dict[str, Tensor]:
    """Return the state of torch optimizers as tensors by name, without copying."""
    return {
        f"moments{index}/{parameter_index}/{name}": torch.as_tensor(value)
        for index, optimizer in enumerate(optimizers)
        for parameter_index, parameter_state in optimizer.state_dict()["state"].items()
        for name, value in parameter_state.items()
        if value is not None
    }


def load_optimizer_states(optimizers: Sequence[Optimizer], tensors: Mapping[str, Tensor]) -> None:
    """Load a result of `flatten_optimizer_states` into `optimizers`. Other keys are ignored."""
    for index, optimizer in enumerate(optimizers):
        state: dict[int, dict[str, Any]] = {}
        for key, tensor in strip_key_prefix(f"moments{index}", tensors).items():
            parameter_index, name = key.split("/")
            # SparseAdam stores its step count as a Python integer.
            value = tensor.clone() if tensor.is_floating_point() else int(tensor)
            state.setdefault(int(parameter_index), {})[name] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
