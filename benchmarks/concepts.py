"""TransC against TransE on KACC-S: accuracy on instanceOf and subClassOf, stated and implied.

python benchmarks/concepts.py [--seconds 30] [--validation] [MODEL[,SETTING=VALUE...] ...]

Both get the same split and budget, and thresholds from the stated validation triples. Each
positive has one type-constrained negative that the hierarchy does not imply.
`--validation` is for choosing settings: it uses the validation triples and those that two training
edges imply and that no hop file has.
"""

import argparse

import numpy as np
import polars as pl

import kgdb
from kgdb.evaluation.triple_classification import corrupt_triples
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.holdout import Holdout
from kgdb.graph.operations import get_named_triples
from kgdb.graph.triple_index import TripleIndex
from kgdb.sources import extra_triples

SOURCE = "kacc-s"
RELATIONS = {"instanceOf": "P31", "subClassOf": "P279"}


def encode_triples(graph, triples):
    names = graph.entity_names, graph.relation_names, graph.entity_names
    ids = [
        name_index.resolve_names(triples[column])
        for name_index, column in zip(names, TRIPLE_COLUMNS, strict=True)
    ]
    return np.column_stack(ids).astype(np.int32)


def find_implied_triples(holdout, excluded):
    train_triples = get_named_triples(holdout.graph, holdout.graph.get_triples("train"))
    subclass_edges = train_triples.filter(relation=RELATIONS["subClassOf"]).select(
        middle="head", tail="tail"
    )
    chains = (
        train_triples.rename({"tail": "middle"})
        .join(subclass_edges, "middle")
        .select(TRIPLE_COLUMNS)
        .unique()
    )
    return chains.join(excluded, TRIPLE_COLUMNS, "anti").sort(TRIPLE_COLUMNS)


def iter_examples(graph, validation):
    """Yield a title, positives and equally many negatives for each relation and origin."""
    holdout, hierarchy = Holdout.from_graph(graph, 0, None), kgdb.hierarchy(graph)
    hops = pl.concat(extra_triples(SOURCE).values()).unique().sort(TRIPLE_COLUMNS)
    closures = zip(
        (hierarchy.instance_closure(), hierarchy.subclass_closure()),
        RELATIONS.values(),
        strict=True,
    )
    closure_triples = [
        pairs.with_columns(relation=pl.lit(name)).select(TRIPLE_COLUMNS) for pairs, name in closures
    ]
    true_index = TripleIndex(
        graph,
        encode_triples(
            graph, pl.concat([get_named_triples(graph), hops, *closure_triples]).unique()
        ),
    )
    if validation:
        hops = find_implied_triples(holdout, pl.concat([hops, get_named_triples(graph)]))
    stated = get_named_triples(graph, holdout.graph.get_triples("valid" if validation else "test"))
    for origin, triples in (("held out", stated), ("implied", hops)):
        for kind, relation in RELATIONS.items():
            positives = encode_triples(graph, triples.filter(relation=relation))
            negatives = corrupt_triples(
                positives, holdout.train_index, true_index, np.random.default_rng(0)
            )
            yield (
                f"{kind}, {origin}",
                (get_named_triples(graph, positives), get_named_triples(graph, negatives)),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=["transc", "transe"])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--validation", action="store_true")
    options, graph = parser.parse_args(), kgdb.load(SOURCE)
    example_sets = dict(iter_examples(graph, options.validation))
    headings = [f"{kind} ({len(positives):,})" for kind, (positives, _) in example_sets.items()]
    print(f"| Model | Seconds | {' | '.join(headings)} |\n{'|---' * (len(example_sets) + 2)}|")
    for description in options.models:
        name, *changes = description.split(",")
        settings = {"time": options.seconds, "goal": "classification", "calibrate": False}
        model = kgdb.train(graph, name, **settings | dict(c.split("=") for c in changes))
        accuracies = [
            pl.concat(
                [model.classify(positives)["verdict"], ~model.classify(negatives)["verdict"]]
            ).mean()
            for positives, negatives in example_sets.values()
        ]
        cells = " | ".join(f"{accuracy:.3f}" for accuracy in accuracies)
        print(
            f"| {description} | {model.trained_model.history.seconds:.0f} | {cells} |", flush=True
        )


if __name__ == "__main__":
    main()
