"""Test MRR of default settings within a time budget.

python benchmarks/quality.py [SOURCE:MODEL:SECONDS ...]

SECONDS are for two cores that multiply float32 matrices at 175 GFLOP/s, and are scaled to these.
"""

import sys
from time import perf_counter

from harness import measure_matmul_flops

import kgdb

DEFAULT_RUNS = [
    "fb15k-237:complex:60",
    "fb15k-237:complex:300",
    "fb15k-237:transe:60",
    "wn18rr:complex:60",
    "codex-s:complex:60",
]

if __name__ == "__main__":
    scale = 175e9 / measure_matmul_flops()["torch.mm"]
    for run in sys.argv[1:] or DEFAULT_RUNS:
        source, name, budget = run.split(":")
        graph, start_time = kgdb.load(source), perf_counter()
        model = kgdb.train(graph, name, time=round(scale * float(budget)))
        elapsed_seconds, report = perf_counter() - start_time, model.evaluate()
        print(
            f"{run:26} took {elapsed_seconds:4.0f} s, "
            f"{model.trained_model.history.epochs:5.1f} epochs at dim "
            f"{model.settings['dim']:4}: MRR {report['mrr']:.3f}, Hits@10 {report['hits@10']:.3f}",
            flush=True,
        )
