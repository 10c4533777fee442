"""Time live completion against a `reduce` scan, and compare its results with Python's.

    python benchmarks/live_completion.py [--source SOURCE] [--epochs N] [MODEL_OR_FOLDER ...]

Each model is published to a fresh local server. Queries come from test triples, half for heads.
The scan is minimal: it receives its query vector as a parameter and filters no known triples.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from database import start_temporary_server
from harness import measure_seconds

import kgdb
from kgdb import db
from kgdb.db.cypher import get_named_query
from kgdb.pipeline.publishing import build_publication

K, QUERY_COUNT, WARMUP_COUNT, SCAN_COUNT = 10, 200, 20, 2
CHANGED_FRACTION = 0.05
SCORE_EXPRESSIONS = {
    "dot": "reduce(s = 0.0, i IN range(0, size(x) - 1) | s + $q[i] * x[i])",
    "l1": "-reduce(s = 0.0, i IN range(0, size(x) - 1) | s + abs($q[i] - x[i]))",
    "l2": "-reduce(s = 0.0, i IN range(0, size(x) - 1) | s + ($q[i] - x[i]) ^ 2)",
    "modulus": "-reduce(s = 0.0, i IN range(0, size(x) - 1, 2) | "
    "s + sqrt(($q[i] - x[i]) ^ 2 + ($q[i + 1] - x[i + 1]) ^ 2))",
}
SCAN = (
    "MATCH (e:Kgdb_embedding_m) WITH e, e.embedding_m AS x "
    "RETURN e.id, {} AS score ORDER BY score DESC LIMIT 10"
)


def iter_queries(model):
    graph, triples = model.graph, model.trained_model.holdout.graph.get_triples("test")
    for index, triple in enumerate(np.random.default_rng(0).permutation(triples)[:QUERY_COUNT]):
        side, anchor_column = ("tail", 0) if index % 2 else ("head", 2)
        known = graph.triples[
            (graph.triples[:, [anchor_column, 1]] == triple[[anchor_column, 1]]).all(axis=1),
            2 - anchor_column,
        ]
        yield graph.entities[triple[anchor_column]], graph.relations[triple[1]], side, known


def measure_model(database, model):
    graph, cypher = model.graph, get_named_query("live-completion")
    options = {"name": "m", "graph": graph.name, "metrics": {}, "links": None, "vectors": True}
    payload = build_publication(model.trained_model, **options)
    metrics = {"publish, s": measure_seconds(partial(db.publish, database, payload))}
    defaults = {p.name: p.default for p in cypher.parameters} | {"model": "m", "limit": K}
    queries, times, recalls, errors = list(iter_queries(model)), [], [], []
    for entity, relation, side, known in queries[:WARMUP_COUNT] + queries:
        parameters, rows = defaults | {"entity": entity, "relation": relation, "side": side}, []
        times.append(
            measure_seconds(lambda a=parameters, r=rows: r.extend(database.read(cypher.text, **a)))
        )
        score = model.score_tails if side == "tail" else model.score_heads
        exact = score([entity], [relation])[0]
        exact[known] = -np.inf
        returned_ids = graph.entity_names.resolve_names([row["id"] for row in rows])
        recalls.append(np.isin(np.argsort(-exact)[:K], returned_ids).mean())
        errors.append(np.abs(exact[returned_ids] - [row["score"] for row in rows]).max())
    scan = partial(
        database.read,
        SCAN.format(SCORE_EXPRESSIONS[payload.comparator]),
        q=payload.vectors[0].tolist(),
    )
    live_seconds, scan_seconds = np.mean(times[WARMUP_COUNT:]), measure_seconds(scan, SCAN_COUNT)
    metrics |= {
        "scan, ms": 1000 * scan_seconds,
        "live, ms": 1000 * live_seconds,
        "ratio": scan_seconds / live_seconds,
    }
    metrics |= {"recall": np.mean(recalls[WARMUP_COUNT:]), "largest error": max(errors)}

    view = db.PublishedGraph(database)
    lookups = [partial(view.taken, [query[:3]]) for query in queries]
    metrics["taken answers, ms"] = 1000 * np.median(
        [measure_seconds(lookup) for lookup in 5 * lookups]
    )
    table = payload.vectors.copy()
    table[:: round(1 / CHANGED_FRACTION)] *= 1.01
    metrics["again, s"] = measure_seconds(
        partial(db.publish, database, replace(payload, vectors=table))
    )
    db.unpublish(database, "m")
    return metrics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["complex", "distmult", "transe", "rotate"])
    parser.add_argument("--source", default="fb15k-237")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    graph = kgdb.load(options.source)
    with start_temporary_server() as address, db.Database(address) as database:
        db.load(database, graph)
        for name in options.models:
            train = partial(kgdb.train, graph, name, epochs=options.epochs, calibrate=False)
            model = kgdb.open(name) if Path(name).is_dir() else train()
            metrics = measure_model(database, model)
            summary = ", ".join(f"{key}: {value:.4g}" for key, value in metrics.items())
            print(f"{name}, {model.vectors.shape[1]} floats. {summary}", flush=True)


if __name__ == "__main__":
    main()
