"""Peak memory of a process that ranks 200,000 entities, for each model at its default settings.

python benchmarks/ranking_memory.py [MODEL ...]
"""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

from kgdb.graph import Graph
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import add_inverse_triples
from kgdb.models import MODELS
from kgdb.scoring.ranking import compute_ranks
from kgdb.training.plan import TrainingPlan

ENTITY_COUNT, RELATION_COUNT, TRIPLE_COUNT, RANKED_COUNT = 200_000, 2, 600_000, 80


def measure_peak_megabytes(name):
    triples = np.random.default_rng(0).integers(
        [ENTITY_COUNT, RELATION_COUNT, ENTITY_COUNT], size=(TRIPLE_COUNT, 3)
    )
    graph = Graph(
        name="random",
        entities=[str(index) for index in range(ENTITY_COUNT)],
        relations=[str(index) for index in range(RELATION_COUNT)],
        triples=np.unique(triples, axis=0).astype(np.int32),
    )
    holdout = Holdout.from_graph(graph, 0, None)
    plan = TrainingPlan.from_user_settings(name, holdout, {})
    embedding = plan.create_embedding(graph, torch.device("cpu"))
    embedding.set_known_triples(holdout.train_index)
    if embedding.encoder:
        embedding.encoder.set_known_triples(holdout.train_index)
        embedding.refresh_entity_table()
    compute_ranks(
        embedding,
        add_inverse_triples(holdout.get_held_out_triples("test")[:RANKED_COUNT], RELATION_COUNT),
        holdout.full_index,
    )
    return plan.hyperparameters.dim, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    names, context = sys.argv[1:] or MODELS, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name, (dim, peak) in zip(names, pool.map(measure_peak_megabytes, names), strict=True):
            print(f"{name:12} dim {dim:4} {peak:6,.0f} MB", flush=True)
