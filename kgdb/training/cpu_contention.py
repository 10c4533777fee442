"""Stops idle OpenMP threads from spin-waiting while other processes compete for the CPUs.

Spinning threads start an operation sooner on an idle machine, but on a busy one they delay the
thread that they wait for. GNU OpenMP has no call to change its wait policy, but it stops spinning
while it has more threads than processors. This module therefore starts extra threads that only
sleep. The number of working threads is unchanged, and so are the results.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic, process_time

import psutil
import torch

from kgdb.utils import threads

POLL_SECONDS = 0.25
# CPUs that other processes may use beyond the spare ones. It also absorbs the measurement error of
# a short polling interval.
TOLERATED_CPUS = 0.3


@contextmanager
def limit_spin_waiting() -> Iterator[None]:
    """Monitor CPU contention in a background thread for the duration of the context.

    It does nothing outside Linux, with one thread, or if `OMP_WAIT_POLICY` is set.
    """
    with ExitStack() as stack:
        is_policy_unset = not os.environ.get("OMP_WAIT_POLICY")
        if (
            sys.platform == "linux"
            and is_policy_unset
            and (thread_count := threads.get_thread_count()) > 1
        ):
            stack.enter_context(
                _run_in_thread(lambda stop_event: _monitor_contention(thread_count, stop_event))
            )
        yield


def _monitor_contention(thread_count: int, stop_event: threading.Event) -> None:
    """Poll CPU usage until `stop_event`, and hold idle OpenMP teams during contention.

    The CPUs are contended when other processes use more of them than `thread_count` leaves free.
    """
    cpus = os.sched_getaffinity(0)
    spare_cpus, is_contended = max(len(cpus) - thread_count, 0), False
    with ExitStack() as idle_teams:
        previous_time, previous_usage = monotonic(), _get_other_cpu_seconds(cpus)
        while not stop_event.wait(POLL_SECONDS):
            now, usage = monotonic(), _get_other_cpu_seconds(cpus)
            was_contended = is_contended
            other_cpus = (usage - previous_usage) / (now - previous_time)
            is_contended = other_cpus > spare_cpus + TOLERATED_CPUS
            previous_time, previous_usage = now, usage
            if not is_contended:
                idle_teams.close()
            elif not was_contended:
                for _ in range(spare_cpus // (thread_count - 1) + 1):
                    idle_teams.enter_context(_run_in_thread(_hold_idle_team))


def _get_other_cpu_seconds(cpus: set[int]) -> float:
    """Return the CPU time that other processes have used on `cpus`."""
    times = (
        cpu_times for cpu, cpu_times in enumerate(psutil.cpu_times(percpu=True)) if cpu in cpus
    )
    return float(
        sum(cpu_times.user + cpu_times.nice + cpu_times.system for cpu_times in times)
        - process_time()
    )


def _hold_idle_team(stop_event: threading.Event) -> None:
    """Start an OpenMP team with one parallel operation. It lives as long as this thread."""
    torch.ones(2**17, device="cpu")
    stop_event.wait()


@contextmanager
def _run_in_thread(target: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `target(stop_event)` in a thread during the block, then set the event and join it."""
    stop_event = threading.Event()
    thread = threading.Thread(target=target, args=[stop_event], daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
