"""Seeded random numbers, generated on the device that uses them."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor


class DeviceRandomGenerator:
    """A seeded generator of tensors. On the CPU it uses NumPy, which is faster than torch.

    Attributes:
        numpy_generator: The host's generator, which also seeds the one on an accelerator.
    """

    def __init__(self, target_device: torch.device, *seeds: int) -> None:
        self._device = target_device
        self.numpy_generator = np.random.default_rng(seeds)

    def uniform(self, count: int) -> Tensor:
        """Return `count` float64 values in [0, 1)."""
        if self._device.type == "cpu":
            return torch.from_numpy(self.numpy_generator.random(count))
        return torch.rand(
            count, generator=self._torch_generator, dtype=torch.float64, device=self._device
        )

    def integers(self, stop: int, count: int) -> Tensor:
        """Return `count` integers in [0, stop)."""
        if self._device.type == "cpu":
            return torch.from_numpy(self.numpy_generator.integers(stop, size=count))
        return torch.randint(stop, (count,), generator=self._torch_generator, device=self._device)

    def shuffle(self, values: Tensor) -> Tensor:
        """Return a one-dimensional tensor in random order. On the CPU this is done in place."""
        if self._device.type == "cpu":
            self.numpy_generator.shuffle(values.numpy())
            return values
        return values[
            torch.randperm(len(values), generator=self._torch_generator, device=self._device)
        ]

    def permutation(self, count: int) -> Tensor:
        """Return a random permutation of range(count)."""
        return self.shuffle(torch.arange(count, device=self._device))

    @cached_property
    def _torch_generator(self) -> torch.Generator:
        return torch.Generator(self._device).manual_seed(int(self.numpy_generator.integers(2**63)))
