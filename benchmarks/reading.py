"""Times a file of triples to a Graph at two sizes, or saving and opening a model of FB1M's size.

    python benchmarks/reading.py files TENTH.tsv WHOLE.tsv     (from benchmarks/synthetic.py)
    python benchmarks/reading.py model

Each step has a separate process. Imports are not timed, and memory includes them.
"""

import multiprocessing
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

ENTITY_COUNT, RELATION_COUNT, TRIPLE_COUNT, DIM = 1_000_000, 25_000, 17_000_000, 100
# The polars allocator returns freed memory to the system within this time.
RELEASE_SECONDS = 1.5


def measure_call(title, function):
    before, start_time, cpu = (
        psutil.Process().memory_info().rss,
        time.monotonic(),
        time.process_time(),
    )
    result = function()
    seconds, cpu = time.monotonic() - start_time, time.process_time() - cpu
    time.sleep(RELEASE_SECONDS)
    after = psutil.Process().memory_info().rss
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    memory = f"{before / 1e9:.2f} GB before, {peak / 1e9:.2f} at most, {after / 1e9:.2f} after"
    print(f"{title}: {seconds:.2f} s ({cpu:.2f} of CPU); {memory}", flush=True)
    del result
    return seconds, cpu, peak


def measure_read(path):
    from kgdb.sources import load

    return measure_call(Path(path).name, lambda: load(path))


def measure_save(directory):
    import numpy as np
    import torch

    from kgdb.graph import Graph
    from kgdb.graph.holdout import Holdout
    from kgdb.inference.calibration.calibrator import Calibrator
    from kgdb.inference.ensemble_scorer import EnsembleScorer
    from kgdb.inference.trained_model import TrainedModel
    from kgdb.serialization import storage
    from kgdb.training.plan import TrainingPlan
    from kgdb.training.state import TrainingHistory

    triples = np.arange(TRIPLE_COUNT, dtype=np.int32).repeat(3).reshape(-1, 3)
    triples[:, 0] //= TRIPLE_COUNT // ENTITY_COUNT
    triples[:, 1:] %= np.array([RELATION_COUNT, ENTITY_COUNT], np.int32)
    entities, relations = (
        [f"/m/{i:07}" for i in range(count)] for count in (ENTITY_COUNT, RELATION_COUNT)
    )
    graph = Graph(name="large", entities=entities, relations=relations, triples=triples)
    plan = TrainingPlan.from_resolved_settings("complex", {"dim": DIM})
    # Separate evaluation and serving scorers, as for a generated split.
    scorers = [
        EnsembleScorer((plan.create_embedding(graph, torch.device("cpu")),)) for _ in range(2)
    ]
    model = TrainedModel(
        plans=(plan,),
        histories=(TrainingHistory(),),
        holdout=Holdout(graph, replace(graph, split=np.zeros(TRIPLE_COUNT, np.int8)), None),
        evaluation_scorer=scorers[0],
        serving_scorer=scorers[1],
        calibrator=Calibrator(""),
    )
    measure_call("Saving", lambda: storage.save_model(model, Path(directory)))


def measure_open(directory):
    from kgdb.api.predictor import open

    size = sum(path.stat().st_size for path in Path(directory).iterdir())
    measure_call(f"Opening {size / 1e9:.2f} GB", lambda: open(directory))


def run_in_child(function, argument):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, [argument])


def main():
    if sys.argv[1:2] == ["files"]:
        small_result, large_result = (run_in_child(measure_read, path) for path in sys.argv[2:])
        seconds, cpu, peak = (
            large / small for small, large in zip(small_result, large_result, strict=True)
        )
        print(f"{seconds:.1f}x the time, {cpu:.1f}x the CPU (target: 12x at most)")
        print(f"{peak:.1f}x the memory (target: 10x at most, and under 2 GB)")
    elif sys.argv[1:] == ["model"]:
        with TemporaryDirectory() as directory:
            run_in_child(measure_save, directory)
            run_in_child(measure_open, directory)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
