"""Training and ranking speed on FB15k-237, against the peers and the matrix-product limit.

python benchmarks/speed.py PEERS_PYTHON

PEERS_PYTHON is the interpreter of an environment made from benchmarks/peers.txt.
"""

import sys

import numpy as np
from harness import EngineBenchmark, measure_matmul_flops, run_peer_benchmark

import kgdb

DIM, NEGATIVES = 200, 512


def print_row(job, kgdb_rate, peer_rate, peer_name):
    print(
        f"{job:44}{kgdb_rate:>10,.0f}{peer_rate:>10,.0f}  {peer_name:16}"
        f"{kgdb_rate / peer_rate:>9.2f}x",
        flush=True,
    )


def main(python):
    graph, flops = kgdb.load("fb15k-237"), measure_matmul_flops()
    print(", ".join(f"{name} {rate / 1e9:.0f} GFLOP/s" for name, rate in flops.items()))
    print(f"{'':44}{'kgdb':>10}{'peer':>10}")
    # BigGraph's FB15k settings take 50 negatives from the batch. Taking more makes it faster.
    biggraph, tuned = (
        run_peer_benchmark(
            python, "biggraph", graph, dim=DIM, negatives=NEGATIVES, from_batch=count
        )
        for count in (50, NEGATIVES // 2)
    )
    for bfloat16 in (False, True):
        settings = {"dim": DIM, "negatives": NEGATIVES, "relation_loss": 0, "bfloat16": bfloat16}
        engine = EngineBenchmark(graph, "complex", **settings)
        job = f"ComplEx training, triples/s{'' if bfloat16 else ', float32 only'}"
        kgdb_rate = engine.measure_training_rate()
        print_row(job, kgdb_rate, biggraph["train"], "BigGraph")
        print_row(job, kgdb_rate, tuned["train"], "BigGraph, tuned")
    print_row(
        "ComplEx ranking, queries/s", engine.measure_ranking_rate(), biggraph["rank"], "BigGraph"
    )

    # Repeated queries are scored once, which would bias a comparison with the limit.
    _, first = np.unique(engine.queries[:, :2], axis=0, return_index=True)
    distinct_rate = engine.measure_ranking_rate(engine.queries[first])
    for name, rate in flops.items():
        limit = rate / (2 * DIM * len(graph.entities))
        print_row("ComplEx ranking, distinct queries/s", distinct_rate, limit, f"{name} limit")

    engine = EngineBenchmark(graph, "transe", dim=DIM)
    engine.measure_training_rate()
    kgdb_rate, options = (
        engine.measure_ranking_rate(),
        {"embedding_dim": DIM, "scoring_fct_norm": 1},
    )
    pykeen = run_peer_benchmark(python, "pykeen", graph, models={"transe": ["transe", options]})[
        "transe"
    ]
    print_row("TransE L1 ranking, queries/s", kgdb_rate, pykeen["rank"], "PyKEEN")
    print_row(
        "TransE L1 ranking, queries/s",
        kgdb_rate,
        run_peer_benchmark(python, "pyg", graph, dim=DIM)["rank"],
        "PyG",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
