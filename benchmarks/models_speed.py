"""Training and ranking speed against PyKEEN on FB15k-237, for every model that both have.

python benchmarks/models_speed.py PEERS_PYTHON [MODEL ...]

Both train with the margin loss, one negative per triple, SGD and the same batch and dimension.
Both encode R-GCN's graph at every step. ConvE has its paper's network, 1-N loss, Adam and batch.
"""

import sys

import numpy as np
from harness import EngineBenchmark, run_peer_benchmark

import kgdb

BATCH = 1024
BASE_SETTINGS = {
    "recipe": "tuned",
    "loss": "margin",
    "shared": False,
    "negatives": 1,
    "sampling": "unif",
    "filtered": False,
    "popular": 0,
    "reciprocal": False,
    "optimiser": "sgd",
    "lr": 1e-4,
    "batch": BATCH,
    "average": 0,
    "n3": 0,
    "l2": 0,
}
L1 = {"scoring_fct_norm": 1}
# kgdb's settings, then PyKEEN's name and options. PyKEEN counts complex numbers, not floats.
MODELS = {
    "transe": ({"dim": 200}, "transe", {"embedding_dim": 200, **L1}),
    "distmult": ({"dim": 200}, "distmult", {"embedding_dim": 200}),
    "complex": ({"dim": 200}, "complex", {"embedding_dim": 100}),
    "rotate": ({"dim": 200}, "rotate", {"embedding_dim": 100}),
    "um": ({"dim": 200}, "um", {"embedding_dim": 200, **L1}),
    "se": ({"dim": 100}, "se", {"embedding_dim": 100, **L1}),
    "transh": ({"dim": 200}, "transh", {"embedding_dim": 200, **L1}),
    "transr": ({"dim": 100}, "transr", {"embedding_dim": 100, "relation_dim": 100, **L1}),
    "transd": ({"dim": 200, "norm": 2, "squared": True}, "transd", {"embedding_dim": 200}),
    "transf": ({"dim": 200}, "transf", {"embedding_dim": 200}),
    "kg2e": ({"dim": 200}, "kg2e", {"embedding_dim": 200}),
    "rescal": ({"dim": 100, "duality": 0}, "rescal", {"embedding_dim": 100}),
    "hole": ({"dim": 200}, "hole", {"embedding_dim": 200}),
    "ntn": ({"dim": 50, "slices": 4}, "ntn", {"embedding_dim": 50, "num_slices": 4}),
    "mlp": ({"dim": 64, "hidden": 64}, "ermlp", {"embedding_dim": 64}),
    "conve": ({"dim": 200, "recipe": "paper", "batch": 128}, "conve", {"embedding_dim": 200}),
    "rgcn": (
        {"dim": 200, "encode_every": 1, "edge_dropout": 0.4, "hide_targets": False},
        "rgcn",
        {"embedding_dim": 200, "num_layers": 1, "decomposition_kwargs": {"num_bases": 2}},
    ),
}


def main(python, *names):
    graph, names = kgdb.load("fb15k-237"), names or MODELS
    batches = {name: MODELS[name][0].get("batch", BATCH) for name in names}
    peer_rates = run_peer_benchmark(
        python, "pykeen", graph, models={n: MODELS[n][1:] for n in names}, batches=batches
    )
    print("| Model | Dim | Triples/s | PyKEEN | Ratio | Queries/s | PyKEEN | Ratio |")
    print("|---" * 8 + "|")
    for name in names:
        settings = MODELS[name][0]
        engine = EngineBenchmark(
            graph, name, **(settings if "recipe" in settings else BASE_SETTINGS | settings)
        )
        kgdb_rates = {"train": engine.measure_training_rate()}
        query_count = 500 if engine.embedding.model.pairwise else None
        queries = np.random.default_rng(0).permutation(engine.queries)[:query_count]
        kgdb_rates["rank"] = engine.measure_ranking_rate(queries, repeats=1)
        cells = [
            f"{kgdb_rates[job]:,.0f} | {peer_rates[name][job]:,.0f} | "
            f"{kgdb_rates[job] / peer_rates[name][job]:.1f}x"
            for job in kgdb_rates
        ]
        print(f"| {name} | {MODELS[name][0]['dim']} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
