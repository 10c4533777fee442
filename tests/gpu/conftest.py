"""GPU fixtures. Tests skip without a GPU; tests/utils/test_device.py runs them on a simulator."""

import os

import pytest
import torch

from kgdb.utils import device

IS_SIMULATED = os.environ.get("TRITON_INTERPRET") == "1"


@pytest.fixture(scope="session")
def gpu():
    if IS_SIMULATED:
        from tests.gpu import simulator

        return simulator.install()
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda", 0)


@pytest.fixture
def model_device(gpu, monkeypatch):
    """Return the GPU, or the simulator without Triton, whose interpreter is too slow for models."""
    if IS_SIMULATED:
        monkeypatch.setattr(device, "supports_triton_kernel", lambda tensor, self_test: False)
    return gpu
