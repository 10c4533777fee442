"""Inject faults: kill commands and the local Neo4j, fill disks, and run commands concurrently.

    python benchmarks/kills.py [--kills 20] [--others 2] [--seed 0] [--jobs ...] [--small-disk DIR]

After each round the user's data and the last good model must be intact, and a rerun must
produce the state of a run without faults. A file size limit simulates a full disk. `--small-disk`
names an empty file system of a few megabytes, such as a tmpfs, which is actually filled as well.
"""

import argparse
import os
import sys
import tempfile
import traceback
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).parents[1]))
# The fork server imports `tests` through PYTHONPATH.
os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)

from kgdb import db
from tests.reliability import trials
from tests.reliability.jobs import JOBS, DatabaseJob, DirectoryJob, JobFixtures


def iter_trials(job, options):
    """Yield each trial that applies to `job`, with its number of rounds."""
    yield trials.kill_command, options.kills
    yield trials.run_concurrently, options.others
    if isinstance(job, DatabaseJob):
        yield trials.kill_server, options.others
        yield trials.fill_server_disk, options.others
    else:
        yield trials.fill_disk, options.others
        if options.small_disk:
            yield trials.fill_real_disk, options.others


def run_trials(name, job, trial, round_count, seed):
    """Run `trial` for `round_count` rounds, print a summary and return the number of failures."""
    stopped_count, failure_count, errors = 0, 0, set()
    for round_index in range(round_count):
        try:
            result = trial(job, Random(f"{name} {trial.__name__} {seed} {round_index}"))
            stopped_count += result.exit_code != 0
            errors |= {line for line in result.output.splitlines() if line.startswith("Error: ")}
        except Exception:
            traceback.print_exc()
            failure_count += 1
    print(
        f"{name:<16}{trial.__name__:<20}{round_count:>7}{stopped_count:>10}{failure_count:>7}{0:>7}",
        flush=True,
    )
    for error in sorted(errors):
        print(f"    {error}")
    return failure_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"--kills": 20, "--others": 2, "--seed": 0}.items():
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--small-disk", type=Path)
    options = parser.parse_args()
    DirectoryJob.output_parent, failure_count = options.small_disk, 0
    for name in [name for name in os.environ if name.startswith("NEO4J_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as home:
        os.environ["KGDB_HOME"] = home
        fixtures = JobFixtures(Path(home))
        print(f"{'command':<16}{'trial':<20}{'rounds':>7}{'stopped':>10}{'failed':>7}{'target':>7}")
        try:
            for name in options.jobs:
                job = JOBS[name](fixtures)
                for trial, round_count in iter_trials(job, options):
                    failure_count += run_trials(name, job, trial, round_count, options.seed)
        finally:
            db.LocalServer().stop()
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main()
