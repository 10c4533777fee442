"""What checkpoints cost a run of ComplEx at 100 floats, and the run's peak memory.

python benchmarks/checkpoints.py FILE [SETTING=VALUE ...]

FILE comes from synthetic.py. Without settings it trains for one epoch, with validation, and then
trains on the held-out triples.
"""

import resource
import sys
import tempfile
from time import perf_counter

import kgdb
from kgdb.serialization.checkpoints import DirectoryCheckpointer
from kgdb.utils import progress


def print_note(event):
    if isinstance(event, progress.Note):
        print(f"{event.text} Peak so far: {get_peak_gigabytes():.2f} GB", flush=True)


def get_peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main(file, *settings):
    writes, write_snapshot = [], DirectoryCheckpointer._write_snapshot

    def write_and_time(self, snapshot):
        start_time, stage = perf_counter(), write_snapshot(self, snapshot)
        writes.append((perf_counter() - start_time, (self.directory / stage.file).stat().st_size))
        return stage

    DirectoryCheckpointer._write_snapshot = write_and_time
    overrides = dict(setting.split("=") for setting in settings) or {"epochs": 1}
    graph, start_time = kgdb.load(file), perf_counter()
    with tempfile.TemporaryDirectory() as directory, progress.use_listener(print_note):
        kgdb.train(graph, "complex", out=directory, **{"dim": 100, "calibrate": False} | overrides)
    seconds, write_seconds = perf_counter() - start_time, sum(duration for duration, _ in writes)
    largest = max((size for _, size in writes), default=0) / 1e9
    print(
        f"{len(writes)} files of up to {largest:.2f} GB took {write_seconds:.1f} of "
        f"{seconds:.0f} s: "
        f"{write_seconds / seconds:.1%} (target: 3% at most)"
    )
    print(
        f"Peak memory, with loading and saving: {get_peak_gigabytes():.2f} GB "
        "(target for one epoch: under 4)"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
