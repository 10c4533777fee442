"""Fault scenarios. Each asserts that the state stays consistent and that a rerun completes.

A trial takes a job and a seeded `random.Random`, and returns the faulted command's result.
"""

import signal
import time
from shutil import disk_usage

from kgdb import db

from .commands import Command, InjectedFault, limit_file_size

# Approximate duration of a small write, so that some kills interrupt a transaction.
WRITE_SECONDS = 0.01
SMALL_DISK_BYTES = 64 * 2**20


def kill_command(job, rng):
    """Kill the command, with equal probability after a random effect or at a random time."""
    while True:
        if rng.random() < 0.5:
            fault = InjectedFault(effect_index=rng.randint(1, job.baseline.effect_count))
        else:
            fault = InjectedFault(seconds=rng.uniform(0, job.baseline.seconds))
        result = _run_with_fault(job, fault)
        if result.exit_code == -signal.SIGKILL:
            return _assert_recovery(job, result)
        job.assert_completed(result)
        # The command exited before the fault, so use this faster run as the baseline.
        job.baseline = result


def kill_server(job, rng):
    result = _run_with_fault(
        job, _create_server_fault(job, rng, seconds=rng.uniform(0, WRITE_SECONDS))
    )
    return _assert_recovery(job, result)


def fill_server_disk(job, rng):
    fault = _create_server_fault(job, rng, max_file_bytes=1)
    result = _run_with_fault(job, fault)
    limit_file_size(fault.pid)
    return _assert_recovery(job, result)


def fill_disk(job, rng):
    """Limit the command's file size to less than the largest file that it saves."""
    job.reset()
    max_size = max(path.stat().st_size for path in job.directory.iterdir())
    result = _run_with_fault(job, InjectedFault(max_file_bytes=rng.randrange(max_size)))
    return _assert_recovery(job, result)


def fill_real_disk(job, rng):
    """Fill the small file system of the job's directory until the model no longer fits."""
    job.reset()
    size, free = (
        sum(p.stat().st_size for p in job.directory.iterdir()),
        disk_usage(job.directory).free,
    )
    assert free <= SMALL_DISK_BYTES, f"{job.directory} is on a disk too large to be filled."
    filler = job.directory.with_name("filler")
    filler.write_bytes(bytes(free - rng.randrange(size)))
    result = Command(job.arguments).wait()
    filler.unlink()
    return _assert_recovery(job, result)


def run_concurrently(job, rng):
    job.reset()
    first = Command(job.arguments)
    time.sleep(rng.uniform(0, job.baseline.seconds / 4))
    second = Command(job.arguments)
    results = sorted([first.wait(), second.wait()], key=lambda result: abs(result.exit_code))
    job.assert_completed(*results)
    return results[-1]


def _create_server_fault(job, rng, **fault_options):
    """Return a fault for the server in the middle third of the command, where it writes."""
    job.reset()
    effect_index = rng.randint(job.baseline.effect_count // 3, 2 * job.baseline.effect_count // 3)
    return InjectedFault(
        effect_index=effect_index, pid=db.LocalServer().get_status()["pid"], **fault_options
    )


def _run_with_fault(job, fault):
    job.reset()
    return Command(job.arguments, fault).wait()


def _assert_recovery(job, result):
    assert "Traceback" not in result.output, result.output
    assert result.exit_code <= 0 or "Error: " in result.output, result.output
    job.assert_consistent()
    job.assert_completed(Command(job.arguments).wait())
    return result
