"""Estimates the memory that training needs, and rejects runs that cannot fit."""

from dataclasses import dataclass
from typing import Self

import psutil

from kgdb.errors import InputError
from kgdb.utils import cgroups, progress

# The interpreter, the libraries and their working buffers.
BASE_BYTES = 0.6e9
# Training holds the parameters, the optimizer state, the average, the best and one spare copy.
PARAMETER_COPIES = 5
# Measured on graphs shaped like FB1M, for an embedding with calibration. Rules add to it.
BYTES_PER_ENTITY, BYTES_PER_TRIPLE, RULE_BYTES_PER_TRIPLE = 200, 160, 100
MIN_REPORTED_BYTES = 4e9
MIN_SUGGESTED_DIM = 32


def get_memory_limit() -> float:
    """Return the bytes of memory of this machine, or the container's limit if that is lower."""
    names = ("memory.max", "memory.limit_in_bytes")
    paths = (group / name for group in cgroups.list_cgroup_directories("memory") for name in names)
    limits = [path.read_text(encoding="utf-8").strip() for path in paths if path.exists()]
    return min([int(psutil.virtual_memory().total), *map(int, filter(str.isdecimal, limits))])


@dataclass(frozen=True)
class MemoryEstimate:
    """Peak training memory, split into a fixed part and a part that scales with `dim`."""

    graph_bytes: float
    parameter_bytes: float

    @classmethod
    def from_counts(
        cls, entity_count: int, triple_count: int, float_count: int, *, mines_rules: bool
    ) -> Self:
        """Estimate the memory of one process whose model has `float_count` parameters.

        `mines_rules` adds the memory of rule mining, `RULE_BYTES_PER_TRIPLE` per triple.
        """
        bytes_per_triple = BYTES_PER_TRIPLE + RULE_BYTES_PER_TRIPLE * mines_rules
        graph_bytes = BASE_BYTES + BYTES_PER_ENTITY * entity_count + bytes_per_triple * triple_count
        return cls(graph_bytes, 4 * PARAMETER_COPIES * float_count)

    def check_fits(self, model_description: str, dim: int) -> None:
        """Raise `InputError`, suggesting a smaller `dim`, if the estimate exceeds the limit."""
        required, limit = self.graph_bytes + self.parameter_bytes, get_memory_limit()
        if required <= limit:
            if required > MIN_REPORTED_BYTES:
                progress.note(f"This needs about {required / 1e9:,.0f} GB of memory.")
            return
        # Linear scaling is conservative: per-relation matrices shrink quadratically.
        max_dim = int(dim * (limit - self.graph_bytes) / max(self.parameter_bytes, 1)) // 16 * 16
        remedy = f"--dim {max_dim} would fit, as would several machines under torchrun."
        if max_dim < MIN_SUGGESTED_DIM:
            remedy = "Use fewer triples, or several machines under torchrun."
        raise InputError(
            f"Training {model_description} at dim {dim} needs about {required / 1e9:,.1f} GB, and "
            f"this machine has {limit / 1e9:,.1f}. {remedy}"
        )
