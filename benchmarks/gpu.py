"""The speed and quality targets for an H100 on FB15k-237. They have not been measured on one.

python benchmarks/gpu.py PEERS_PYTHON [DEVICE] [GRAPH] [SECONDS]

With - for PEERS_PYTHON, PyKEEN is left out. `gpu.py - cpu umls 3` checks the script without a GPU.
"""

import sys

import torch
from harness import EngineBenchmark, measure_seconds, run_peer_benchmark
from models_speed import BASE_SETTINGS, BATCH, MODELS

import kgdb

# AmpliGraph's k counts complex numbers. Each triple has its own negatives, at either end.
EPOCHS = {"transe": (100, 0.045), "complex": (200, 0.09)}
NEGATIVES, BATCHES = 10, 10


def measure_epoch_seconds(graph, name, dim, device):
    """Return the best of five epochs, including sampler setup and the final loss transfer."""
    settings = {"dim": dim, "negatives": NEGATIVES, "optimiser": "adam", "loss": "softmax"}
    triples = graph.get_triples("train")
    engine = EngineBenchmark(
        graph, name, device, **BASE_SETTINGS | settings | {"batch": len(triples) // BATCHES}
    )
    return measure_seconds(
        lambda: engine.trainer.train_epochs(triples, engine.holdout.train_index, epochs=1), 5
    )


def main(python, device="cuda", source="fb15k-237", budget=60):
    graph = kgdb.load(source)
    print(graph.name, "on", "the CPU" if device == "cpu" else torch.cuda.get_device_name(device))
    for name, (dim, target) in EPOCHS.items():
        elapsed_seconds = measure_epoch_seconds(graph, name, dim, device)
        print(f"{name}, an epoch: {elapsed_seconds:.3f} s (target: {target})", flush=True)
    for name in EPOCHS if python != "-" else ():
        peer_arguments = {
            "models": {name: MODELS[name][1:]},
            "batches": {name: BATCH},
            "device": device,
        }
        peer_rates = run_peer_benchmark(python, "pykeen", graph, **peer_arguments)[name]
        engine = EngineBenchmark(graph, name, device, **BASE_SETTINGS | MODELS[name][0])
        kgdb_rates = {
            "train": engine.measure_training_rate(),
            "rank": engine.measure_ranking_rate(),
        }
        for job, target in (("train", 5), ("rank", 10)):
            rates = f"{kgdb_rates[job]:,.0f} a second, PyKEEN {peer_rates[job]:,.0f}"
            print(
                f"{name}, {job}: {rates}, "
                f"{kgdb_rates[job] / peer_rates[job]:.1f}x (target: {target})"
            )
    # The default dimension suits a laptop. This one is an untuned estimate for a GPU.
    wide_settings = {"dim": 2000, "negatives": 0, "relation_loss": 2.0}
    model = kgdb.train(
        graph, "complex", time=float(budget), device=device, calibrate=False, **wide_settings
    )
    print(f"complex, test MRR after {budget} s: {model.evaluate()['mrr']:.3f} (target: .37)")


if __name__ == "__main__":
    main(*sys.argv[1:])
