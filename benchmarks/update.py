"""An update with 5% new nodes, compared with training on the whole graph.

python benchmarks/update.py [SOURCE] [--model NAME] [--time SECONDS] [--split valid] [--seed N]

The first model sees no triple of the new nodes. The update receives those triples with their
splits, so it trains on no test triple. Afterwards the new nodes are candidates in all queries.
"""

import argparse
from time import perf_counter

import numpy as np
import polars as pl

import kgdb
from kgdb.graph import SPLITS
from kgdb.graph.operations import get_named_triples
from kgdb.graph.triple_index import add_inverse_triples
from kgdb.scoring.ranking import compute_ranks

NEW_FRACTION = 0.05


def split_by_new_entities(graph, seed):
    """Return the triples among old entities, and those that contain a new entity."""
    count = round(NEW_FRACTION * len(graph.entities))
    new = np.random.default_rng(seed).choice(len(graph.entities), count, replace=False)
    triples = get_named_triples(graph).with_columns(split=pl.Series(SPLITS)[graph.split])
    is_new = np.isin(graph.triples[:, ::2], new).any(1)
    return triples.filter(~is_new), triples.filter(is_new)


def compute_mrr(model, triples, split):
    graph, triples = model.graph, triples.filter(split=split)
    heads, tails = (graph.entity_names.resolve_names(triples[end]) for end in ("head", "tail"))
    ids = np.column_stack([heads, graph.relation_names.resolve_names(triples["relation"]), tails])
    queries = add_inverse_triples(ids, len(graph.relations))
    _, ranks = compute_ranks(
        model.trained_model.evaluation_scorer, queries, model.trained_model.holdout.full_index
    )
    return (1 / ranks.realistic).mean()


def time_call(function, *arguments, **keywords):
    start_time = perf_counter()
    return function(*arguments, **keywords), perf_counter() - start_time


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("source", nargs="?", default="codex-s")
    parser.add_argument("--model")
    parser.add_argument("--time", type=float)
    parser.add_argument("--split", default="test")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    graph, split = kgdb.load(options.source), options.split
    old, new = split_by_new_entities(graph, options.seed)
    model = kgdb.train(kgdb.Graph.from_frame(old, name="old"), options.model, time=options.time)
    retrained_model, training_seconds = time_call(
        kgdb.train, graph, options.model, time=options.time
    )

    before = compute_mrr(model, old, split)
    report, update_seconds = time_call(model.update, kgdb.Graph.from_frame(new, name="new"))
    print(f"{report.new_entities} new nodes with {report.new_facts:,} triples")
    print(
        f"seconds: update {update_seconds:.2f}, training {training_seconds:.1f} "
        f"({update_seconds / training_seconds:.1%})"
    )
    updated, retrained = compute_mrr(model, new, split), compute_mrr(retrained_model, new, split)
    print(f"MRR on new nodes: {updated:.4f}, retrained {retrained:.4f} ({updated / retrained:.1%})")
    after, retrained = compute_mrr(model, old, split), compute_mrr(retrained_model, old, split)
    print(f"MRR on old nodes: {before:.4f} before, {after:.4f} after, retrained {retrained:.4f}")
    print(f"old vectors that changed: {report.moved_entities}")
