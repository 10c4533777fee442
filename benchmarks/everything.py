"""Times every feature through every interface, and lists the worst gaps first.

    python benchmarks/everything.py [--graphs tiny large] [--interfaces python cli cypher http]
        [--features REGEX] [--scale 0.01] [--peers PEERS_PYTHON] [--keep DIRECTORY] [--json FILE]

The graphs are synthetic, from a seed that nothing was tuned on. Cold is the first call: of a model
just opened, a new process, or a server that has not had the question. Warm is the median of later
calls, with other entities where a feature takes any. A gap is the time over that of a target, a
peer or a limit. All runs on loopback, under a separate KGDB_HOME.
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from time import perf_counter

import features
from features import INTERFACES, Workload, time_call

from kgdb import KgdbError, db

TINY_SCALE = 0.0005
# Warm calls repeat for WARM_SECONDS, unless the cold call takes SLOW_SECONDS or longer.
WARM_SECONDS, MAX_CALLS, SLOW_SECONDS = 0.4, 50, 2.0
# Lower bound on a baseline, because shorter durations are imperceptible.
MIN_BASELINE_SECONDS = 0.01
MAX_LISTED_GAPS = 12


@dataclass
class Result:
    graph: str
    interface: str
    feature: str
    cold: float | None = None
    warm: float | None = None
    baseline: str = ""
    baseline_seconds: float | None = None
    error: str = ""

    @property
    def is_target(self):
        return self.baseline.startswith("target")

    @property
    def gap(self):
        if self.baseline_seconds is not None:
            return (self.warm or self.cold) / max(self.baseline_seconds, MIN_BASELINE_SECONDS)
        return None

    def to_json(self):
        keys = {"baseline": "beside", "baseline_seconds": "theirs"}
        row = {keys.get(name, name): value for name, value in asdict(self).items()}
        return row | {"gap": self.gap}

    def __str__(self):
        name = f"{self.graph:6}{self.interface:7}{self.feature:26}"
        if self.error:
            return f"{name}FAILED: {self.error}"
        times = "".join(
            f"{format_seconds(seconds):>10}"
            for seconds in (self.cold, self.warm, self.baseline_seconds)
        )
        return f"{name}{times}{f'{self.gap:.1f}x' if self.gap else '':>8}  {self.baseline}".rstrip()


HEADING = f"{'':39}{'cold':>10}{'warm':>10}{'baseline':>10}{'gap':>8}"


def format_seconds(seconds):
    if seconds is None:
        return ""
    return f"{1000 * seconds:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def measure_feature(feature, result):
    argument = feature.setup()
    result.cold, warm_times = time_call(feature.function, argument), []
    while feature.repeats and result.cold < SLOW_SECONDS and sum(warm_times) < WARM_SECONDS:
        warm_times.append(time_call(feature.function, argument))
        if len(warm_times) == MAX_CALLS:
            break
    result.warm = statistics.median(warm_times) if warm_times else None
    if feature.baseline:
        result.baseline, result.baseline_seconds = feature.baseline()


def iter_results(workload, interfaces, pattern):
    for interface in interfaces:
        for feature in INTERFACES[interface](workload):
            if re.search(pattern, feature.name):
                result = Result(workload.name, interface, feature.name)
                try:
                    measure_feature(feature, result)
                except (KgdbError, RuntimeError) as error:
                    result.error = str(error).strip().splitlines()[-1]
                yield result


def select_largest_gaps(results):
    """Return the largest gaps, with missed targets first."""
    gaps = [row for row in results if row.gap and row.gap > 1]
    return sorted(gaps, key=lambda row: (not row.is_target, -row.gap))[:MAX_LISTED_GAPS]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--graphs", nargs="+", choices=["tiny", "large"], default=["tiny", "large"])
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--features", default="", metavar="REGEX")
    parser.add_argument("--scale", type=float, default=0.01, help="of the large graph; 1 is FB1M")
    parser.add_argument("--seconds", type=float, default=15, help="to train on the large graph")
    parser.add_argument("--peers", metavar="PEERS_PYTHON", help="as for speed.py")
    parser.add_argument("--keep", type=Path, help="reuses the graphs, models and database there")
    parser.add_argument("--cpu", action="store_true", help="processor time, on a busy machine")
    parser.add_argument("--json", type=Path, help="gets every row")
    options, results, start_time = parser.parse_args(), [], perf_counter()
    if options.cpu:
        features.clock = features.get_cpu_seconds
    sizes = {"tiny": (TINY_SCALE, 4), "large": (options.scale, options.seconds)}
    with ExitStack() as stack:
        directory = (
            options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ).absolute()
        os.environ["KGDB_HOME"] = str(directory / "home")
        for name in [name for name in os.environ if name.startswith(("NEO4J_", "KGDB_TOKEN"))]:
            del os.environ[name]
        stack.callback(db.LocalServer().stop)
        print(HEADING)
        for name in options.graphs:
            with Workload(name, *sizes[name], directory, options.peers) as workload:
                for result in iter_results(workload, options.interfaces, options.features):
                    print(result, flush=True)
                    results.append(result)
    print(
        "\nThe worst gaps, missed targets first:", HEADING, *select_largest_gaps(results), sep="\n"
    )
    print(f"\n{len(results)} rows in {perf_counter() - start_time:.0f} s.")
    if options.json:
        options.json.write_text(json.dumps([row.to_json() for row in results]))
    sys.exit(any(row.error for row in results))


if __name__ == "__main__":
    main()
