"""Thread counts and OpenMP's wait policy.

Torch's thread count is authoritative. The kernels follow it, and on Linux LightGBM shares its pool.
"""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from kgdb.utils import cgroups

# By default an idle OpenMP thread spins 300,000 times (milliseconds), on a core that a working
# thread may need. This count still covers the gaps between the operations of a training step.
OPENMP_SPIN_COUNT = 10_000


def get_thread_count() -> int:
    """Return the thread count to pass to a library, without importing torch."""
    if "torch" not in sys.modules:
        return _get_requested_count() or get_available_cpu_count()
    return int(_import_torch_with_limit().get_num_threads())


@cache
def get_available_cpu_count() -> int:
    """Return the number of CPUs that this process may use, within its container's quota."""
    return min(_get_cpu_count(), read_cpu_quota(Path("/")) or sys.maxsize)


def read_cpu_quota(root: Path) -> int | None:
    """Return the smallest CPU quota of this process's cgroups in the file system at `root`."""
    return min(
        filter(None, map(_read_cgroup_limit, cgroups.list_cgroup_directories("cpu", root))),
        default=None,
    )


def configure_process() -> None:
    """Set the thread variables that the user has not set. Call it before importing a library."""
    os.environ.update(_get_spin_environment())
    if (thread_count := _get_requested_count() or get_available_cpu_count()) < _get_cpu_count():
        for name in ("OMP_NUM_THREADS", "POLARS_MAX_THREADS"):
            os.environ.setdefault(name, str(thread_count))


def disable_spin_waiting() -> None:
    """Make idle OpenMP threads sleep at once, overriding `configure_process`."""
    if os.environ.get("GOMP_SPINCOUNT") == str(OPENMP_SPIN_COUNT):
        del os.environ["GOMP_SPINCOUNT"]
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@contextmanager
def set_openmp_environment() -> Iterator[None]:
    """Set the spin count during an import. OpenMP reads it once, so it is removed afterwards."""
    os.environ.update(added := _get_spin_environment())
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@cache
def _import_torch_with_limit() -> ModuleType:
    """Apply the cgroup quota, which torch ignores, once: a later `set_num_threads` prevails."""
    import torch

    if not _get_requested_count() and torch.get_num_threads() > get_available_cpu_count():
        torch.set_num_threads(get_available_cpu_count())
    return torch


def _get_spin_environment() -> dict[str, str]:
    """Return the OpenMP spin count variable to set, or nothing if the user set a policy."""
    is_user_set = os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"}
    return {} if is_user_set else {"GOMP_SPINCOUNT": str(OPENMP_SPIN_COUNT)}


def _get_requested_count() -> int | None:
    """Return the outermost thread count in `OMP_NUM_THREADS`, or None if unset or invalid."""
    # A list gives a number for each level of nesting.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else None


def _get_cpu_count() -> int:
    """Return the number of CPUs that this process may run on, ignoring cgroup quotas."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _read_cgroup_limit(group: Path) -> int | None:
    """Return the CPU quota of the cgroup directory `group`, rounded up, or None if unlimited."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError):
            time, period = " ".join((group / name).read_text("utf-8") for name in files).split()
            return math.ceil(int(time) / int(period)) if time.isdecimal() else None
    return None
