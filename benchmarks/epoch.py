"""One epoch of ComplEx at 100 floats on a large graph, against PyTorch-BigGraph.

python benchmarks/epoch.py PEERS_PYTHON FILE

FILE comes from synthetic.py. With - for PEERS_PYTHON, BigGraph is left out. kgdb makes a whole
epoch, its sampler's set-up included. BigGraph is timed on a sample of the edges over the whole
tables, without its I/O. Both compare each side of a triple with 512 negatives, half by frequency.
"""

import resource
import sys
from time import perf_counter

import numpy as np
from harness import EngineBenchmark, run_peer_benchmark
from harness import measure_seconds as time_call

import kgdb
from kgdb.kernels.warmup import compile_kernels
from kgdb.training.trainer import Trainer

DIM, NEGATIVES, SAMPLE_SIZE = 100, 512, 1_500_000
# BigGraph's batches in triples, each with the edges that it is timed on. It updates every relation
# at each step, so where there are many it is fastest with batches far larger than its usual 1,000.
BIGGRAPH_BATCHES = {1024: 100_000, 10_240: 400_000}


def main(python, file):
    compile_kernels()
    graph = kgdb.load(file)
    engine = EngineBenchmark(graph, "complex", dim=DIM, negatives=NEGATIVES, popular=0.5, epochs=1)
    triples, start_time = engine.holdout.graph.get_triples("train"), perf_counter()
    engine.trainer.train_epochs(triples, engine.holdout.train_index, epochs=1)
    seconds = perf_counter() - start_time
    kgdb_rate, peak = (
        len(triples) / seconds,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    )
    print(f"{len(graph.entities):,} entities, {len(triples):,} training triples")
    print(
        f"kgdb: {seconds:.1f} s, {kgdb_rate:,.0f} triples/s, "
        f"{engine.hyperparameters.batch:,} queries per step"
    )
    print(f"Peak memory, with loading: {peak * 1.024:.2f} GB (target: under 4)", flush=True)
    for batch, count in BIGGRAPH_BATCHES.items() if python != "-" else ():
        sample = triples[np.random.default_rng(0).integers(len(triples), size=count)]
        splits = {"warmup": sample[: count // 4], "train": sample}
        settings = {"dim": DIM, "negatives": NEGATIVES, "from_batch": NEGATIVES // 2}
        biggraph_rate = run_peer_benchmark(
            python, "biggraph_sample", graph, splits, batch=batch, **settings
        )["train"]
        same_batch_rate = measure_rate(engine, triples, 2 * batch)
        print(
            f"BigGraph, {batch:,} triples a step, on {count:,} edges: "
            f"{biggraph_rate:,.0f} triples/s. "
            f"Ratio {kgdb_rate / biggraph_rate:.2f}, or "
            f"{same_batch_rate / biggraph_rate:.2f} at the same batch (target: 3)"
        )


def measure_rate(engine, triples, batch):
    """Return triples per second as for BigGraph: on a sample, over the whole tables."""
    trainer = Trainer(
        engine.embedding, engine.hyperparameters.model_copy(update={"batch": batch}), 0
    )
    sample = triples[np.random.default_rng(0).integers(len(triples), size=SAMPLE_SIZE)]
    trainer.train_epochs(sample[: SAMPLE_SIZE // 4], engine.holdout.train_index, epochs=1)
    return SAMPLE_SIZE / time_call(
        lambda: trainer.train_epochs(sample, engine.holdout.train_index, epochs=1)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
