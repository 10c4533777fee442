"""Device selection, and the kernels and number formats that a device supports."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from kgdb.errors import InputError
from kgdb.utils import progress


def resolve_device(name: str | None) -> torch.device:
    """Return the device `name`. None selects CUDA if it is available, and otherwise the CPU."""
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name not in available and f"{name}:0" not in available:
        raise InputError(f"There is no device {name!r} here. Use {' or '.join(available)}.")
    return torch.device(name)


def allocate_zeros(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Allocate float32 zeros for random access. Unlike torch, numpy requests huge pages."""
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, np.float32))
    return torch.zeros(shape, device=device)


def supports_cpu_kernels(tensor: Tensor) -> bool:
    """Return whether the numba kernels apply to `tensor`. If not, reference torch code runs."""
    return tensor.is_cpu and tensor.dtype == torch.float32


def supports_triton_kernel(tensor: Tensor, self_test: Callable[[torch.device], None]) -> bool:
    """Return whether a Triton kernel applies. `self_test` raises if it differs from torch."""
    return (
        not tensor.is_cpu
        and tensor.dtype == torch.float32
        and _passes_self_test(self_test, tensor.device)
    )


def make_test_input(*shape: int) -> Tensor:
    """Return reproducible normal values, without advancing torch's generator."""
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape, np.float32))


@cache
def _passes_self_test(self_test: Callable[[torch.device], None], device: torch.device) -> bool:
    """Return whether Triton is installed and `self_test` succeeds on `device`. Cached."""
    if not find_spec("triton"):
        return False
    try:
        self_test(device)
    # Triton also needs a C compiler, Python's headers and a recent GPU, and fails in many ways.
    except Exception as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        progress.note(f"A Triton kernel fails on {device}, so a slower form runs: {reason}")
        return False
    return True


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes bfloat16 matrix products in hardware."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
