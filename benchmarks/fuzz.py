"""Fuzz sources and saved models by seed. Each must load or raise a KgdbError.

    python benchmarks/fuzz.py --cases 2000 [--first SEED] [KIND...]

Each kind runs in a separate process, so that a crash or a hang is reported with its seed.
"""

import argparse
import faulthandler
import multiprocessing
import sys
import traceback
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1]))

from kgdb.errors import KgdbError
from tests.fuzzing import mutated_sources

TIMEOUT_SECONDS = 300
MODELS = ("format 1", "pipeline", "interacte", "ctransr", "comparison")


def get_fuzz_target(kind: str):
    if kind in mutated_sources.SOURCES:
        return partial(mutated_sources.load_mutated_source, kind)
    from tests.fuzzing import mutated_models

    return partial(
        mutated_models.resume_mutated_comparison
        if kind == "comparison"
        else mutated_models.open_mutated_model,
        kind,
    )


def fuzz_seeds(kind: str, seeds: range, current_seed) -> None:
    """Run `seeds`, tracking them in `current_seed`, which ends as -1 minus the fault count."""
    fuzz_target, outcomes, seen = get_fuzz_target(kind), Counter(), set()
    for seed in seeds:
        current_seed.value = seed
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        with TemporaryDirectory() as directory:
            try:
                fuzz_target(seed, Path(directory))
                outcomes["read"] += 1
            except KgdbError:
                outcomes["refused"] += 1
            except BaseException as error:
                outcomes["faults"] += 1
                frames = traceback.extract_tb(error.__traceback__)
                kgdb_frames = [frame for frame in frames if "kgdb" in frame.filename] or frames
                if (
                    location := f"{Path(kgdb_frames[-1].filename).name}:{kgdb_frames[-1].lineno}"
                ) not in seen:
                    seen.add(location)
                    print(f"  {kind}, seed {seed}, {location}: {error!r:.200}", flush=True)
    counts = ", ".join(f"{outcomes[key]:,} {key}" for key in ("read", "refused", "faults"))
    print(f"{kind}: {counts} (target: 0 faults)", flush=True)
    current_seed.value = -1 - outcomes["faults"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=[*mutated_sources.SOURCES, *MODELS])
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    context, has_failed = multiprocessing.get_context("spawn"), False
    for kind in options.kinds:
        seeds, current_seed = (
            range(options.first, options.first + options.cases),
            context.Value("q", 0),
        )
        while seeds:
            process = context.Process(target=fuzz_seeds, args=(kind, seeds, current_seed))
            process.start()
            process.join()
            has_failed |= current_seed.value != -1
            if current_seed.value < 0:
                break
            print(f"  {kind}, seed {current_seed.value}: ended with {process.exitcode}", flush=True)
            seeds = range(max(current_seed.value, seeds.start) + 1, seeds.stop)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
