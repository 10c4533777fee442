"""Shared benchmark helpers: timing kgdb's engine, and running another library on the same data."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from time import monotonic, perf_counter

import numpy as np
import torch

from kgdb.graph import SPLITS
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import add_inverse_triples
from kgdb.scoring.ranking import compute_ranks
from kgdb.training.plan import TrainingPlan
from kgdb.training.trainer import Trainer

MAX_EPOCH_SECONDS = 6


def measure_seconds(function, repeats=1):
    """Return the shortest duration of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start_time = perf_counter()
        function()
        times.append(perf_counter() - start_time)
    return min(times)


def measure_matmul_flops():
    """Return the float32 FLOP/s of torch's two CPU libraries, on matrices that stay in cache."""
    left, right = torch.randn(1024, 200), torch.randn(512, 200)
    products = {
        "torch.mm": lambda: left @ right.T,
        "oneDNN": lambda: torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], ""),
    }
    return {
        name: 2 * 1024 * 200 * 512 / measure_seconds(product, 200)
        for name, product in products.items()
    }


def run_peer_benchmark(python, name, graph, splits=None, **arguments):
    """Run benchmark `name` of peers.py under `python`. `splits` replaces the graph's splits."""
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "graph.npz")
        sizes = [len(graph.entities), len(graph.relations)]
        np.savez(
            file, sizes=sizes, **splits or {split: graph.get_triples(split) for split in SPLITS}
        )
        command = [python, Path(__file__).with_name("peers.py"), name, file, json.dumps(arguments)]
        # BigGraph loads its own checkpoints in a way that newer versions of torch refuse.
        environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        process = subprocess.run(command, capture_output=True, text=True, env=environment)
    if process.returncode:
        raise SystemExit(f"{name} failed:\n{process.stderr[-3000:]}")
    return json.loads(process.stdout.splitlines()[-1])


class EngineBenchmark:
    """One model on one graph, without validation or calibration."""

    def __init__(self, graph, model, device="cpu", **settings):
        self.holdout = Holdout.from_graph(graph, 0, None)
        plan = TrainingPlan.from_user_settings(model, self.holdout, settings)
        self.embedding = plan.create_embedding(graph, torch.device(device))
        self.hyperparameters, self.trainer = (
            plan.hyperparameters,
            Trainer(self.embedding, plan.hyperparameters, 0),
        )
        self.queries = add_inverse_triples(graph.get_triples("test"), len(graph.relations))

    def measure_training_rate(self):
        """Return the higher rate of two epochs, each cut off after MAX_EPOCH_SECONDS."""
        triples, known, rates = (
            self.holdout.graph.get_triples("train"),
            self.holdout.train_index,
            [],
        )
        for _ in range(2):
            start_time = monotonic()
            history = self.trainer.train_epochs(
                triples, known, epochs=1, deadline=start_time + MAX_EPOCH_SECONDS
            )
            rates.append(history.epochs * len(triples) / (monotonic() - start_time))
        return max(rates)

    def measure_ranking_rate(self, queries=None, repeats=3):
        queries = self.queries if queries is None else queries
        known = self.holdout.full_index

        def rank_queries():
            self.embedding.refresh_entity_table()
            compute_ranks(self.embedding, queries, known)

        return len(queries) / measure_seconds(rank_queries, repeats)
