"""Bulk query throughput of a saved model, and its memory over 100,000 distinct queries.

python benchmarks/bulk.py MODEL
"""

import sys
from time import perf_counter

import numpy as np
import psutil

import kgdb

QUERY_COUNT, BATCH_SIZE, PREDICTION_COUNT = 100_000, 2000, 20_000

if __name__ == "__main__":
    model = kgdb.open(sys.argv[1])
    names, relations, relation_count = model.entities, model.relations, len(model.relations)
    queries = np.random.default_rng(0).permutation(
        model.trained_model.holdout.known_index.distinct_queries
    )[:QUERY_COUNT]
    model.score_tails(names[:1], relations[:1])
    start_time, memory = perf_counter(), []
    for batch in np.array_split(queries, len(queries) // BATCH_SIZE + 1):
        for side, score in enumerate((model.score_tails, model.score_heads)):
            side_queries = batch[batch[:, 1] // relation_count == side]
            score(
                [names[id] for id in side_queries[:, 0]],
                [relations[id % relation_count] for id in side_queries[:, 1]],
            )
        memory.append(psutil.Process().memory_info().rss / 1e9)
    print(f"Scores of every entity: {len(queries) / (perf_counter() - start_time):,.0f} queries/s")
    print(f"GB after each fifth: {np.round(memory[len(memory) // 5 - 1 :: len(memory) // 5], 2)}")

    model = kgdb.open(sys.argv[1])
    requests = [
        {
            "tail" if directed_relation_id >= relation_count else "head": names[id],
            "relation": relations[directed_relation_id % relation_count],
        }
        for id, directed_relation_id, _ in queries[:PREDICTION_COUNT].tolist()
    ]
    model.predict_many(requests[:1])
    start_time = perf_counter()
    model.predict_many(requests)
    print(
        f"Top 10 with probabilities: {len(requests) / (perf_counter() - start_time):,.0f} queries/s"
    )
