"""What `kgdb tune` gains over the defaults, on validation and on test.

python benchmarks/tuning.py [SOURCE [MODEL [TRIALS [EPOCHS]]]]

Trials stop on validation or after EPOCHS, and not by the clock, so the results repeat. The defaults
and the recipe are then trained with three seeds, of which the search has seen only the first.
"""

import sys
from statistics import mean
from time import process_time

import kgdb

SEEDS = (0, 1, 2)
# Never reached on a small graph.
TRIAL_TIMEOUT_SECONDS = 3600


def main(source="umls", model="complex", trials=30, epochs=None):
    graph, start_time = kgdb.load(source), process_time()
    fixed_settings = {"epochs": int(epochs)} if epochs else {}
    result = kgdb.tune(
        graph, model, trials=int(trials), **fixed_settings or {"trial_time": TRIAL_TIMEOUT_SECONDS}
    )
    pruned = result.trials["state"].eq("pruned").sum()
    print(
        f"{result.summary} Pruned: {pruned}. {process_time() - start_time:.0f} s of processor time."
    )
    print(result.recipe, flush=True)
    for name, recipe in {
        "defaults": {"model": model} | fixed_settings,
        "recipe": result.recipe,
    }.items():
        models = [kgdb.train(graph, **recipe | {"seed": seed}, calibrate=False) for seed in SEEDS]
        validation_mrr = [
            max(mrr for *_, mrr in predictor.trained_model.history.curve) for predictor in models
        ]
        test_mrr = [predictor.evaluate()["mrr"] for predictor in models]
        print(
            f"{name:9} validation MRR {mean(validation_mrr):.4f}, test MRR {mean(test_mrr):.4f} "
            f"({min(test_mrr):.4f} to {max(test_mrr):.4f})",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
