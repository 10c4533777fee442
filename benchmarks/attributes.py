"""SACN with and without attribute nodes, on CoDEx-S and its entities' types.

python benchmarks/attributes.py [SEEDS]
"""

import statistics
import sys

import kgdb

EPOCHS = 10

if __name__ == "__main__":
    graph, seeds = kgdb.load("codex-s"), range(int(sys.argv[1]) if sys.argv[1:] else 3)
    print("| Attribute nodes | MRR | Range over seeds | Seconds a run |\n|---|---|---|---|")
    for attribute_nodes in (False, True):
        settings = {"epochs": EPOCHS, "calibrate": False, "attribute_nodes": attribute_nodes}
        models = [kgdb.train(graph, "sacn", seed=seed, **settings) for seed in seeds]
        mrr_values = [model.evaluate()["mrr"] for model in models]
        seconds = statistics.mean(model.trained_model.history.seconds for model in models)
        print(
            f"| {'with' if attribute_nodes else 'without'} | {statistics.mean(mrr_values):.3f} "
            f"| {min(mrr_values):.3f} to {max(mrr_values):.3f} | {seconds:.0f} |",
            flush=True,
        )
