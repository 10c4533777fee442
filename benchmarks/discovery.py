"""The precision and calibration of `discover`, beside simple baselines, on facts hidden from it.

python benchmarks/discovery.py [GRAPH ...] [--seeds 0 1 2] [--hidden 0.05 ...] [--budget 1]
python benchmarks/discovery.py --summarize RUNS.jsonl ... [--plot FILE.svg]

The graphs are in `discovery_graphs.py`. A fact that is stored in both directions counts once.
Links that are true but were never in the graph count as wrong.
"""

import argparse
import json
from dataclasses import replace
from itertools import product
from pathlib import Path
from time import perf_counter

import numpy as np
import polars as pl
from discovery_graphs import BUILDERS, DEFAULT_FRACTION

import kgdb
from kgdb.comparison.charts import write_reliability_plot
from kgdb.graph.core import TRIPLE_COLUMNS, isin_triples
from kgdb.graph.holdout import Holdout
from kgdb.inference.structure.baselines import BASELINES
from kgdb.training.budget import get_default_seconds

LINK_COUNTS = (100, 1000, 5000)
RANKED_FACT_COUNT = 500
# About a minute of work for a baseline in the largest graph.
MAX_BASELINE_COST = 1e10


def encode_links(model, frame):
    ids = model.graph.encode_triples(frame).select(TRIPLE_COLUMNS).to_numpy()
    return model.trained_model.holdout.reverse_partners.canonicalize_links(ids.astype(np.int32))


def label_links(model, links, hidden):
    return links.with_columns(true=isin_triples(encode_links(model, links), hidden))


def measure_baselines(model, hidden):
    """Return each baseline's precision among its best 1,000 links of all relations."""
    holdout, search = model.trained_model.holdout, model.link_scorer.shared.baselines
    counts = np.bincount(holdout.reverse_partners.canonicalize_links(holdout.known_triples)[:, 1])
    precisions = {}
    for baseline in BASELINES:
        found = (
            search.find_top_links(baseline, relation, 1000, MAX_BASELINE_COST * count / sum(counts))
            for relation, count in enumerate(counts)
            if count
        )
        links, scores = map(np.concatenate, zip(*found, strict=True))
        precisions[baseline] = isin_triples(links[np.argsort(-scores)[:1000]], hidden).sum() / 1000
    return precisions


def measure_answer_order(model, hidden_facts):
    """Return the MRR of the best ten tails of hidden facts, sorted by score and by probability."""
    facts = hidden_facts.sample(min(RANKED_FACT_COUNT, len(hidden_facts)), seed=0)
    queries, mrr = facts.select("head", "relation").to_dicts(), {}
    for name, probabilities in (("mrr_by_score", False), ("mrr_by_probability", True)):
        answers = model.predict_many(queries, 10, probabilities=probabilities)
        hits = answers.filter(answers["tail"] == facts["tail"][answers["query"]])
        mrr[name] = (1 / hits["rank"]).sum() / len(facts)
    return mrr


def summarize_links(links, prefix=""):
    return {
        f"{prefix}{name}@{count}": links[column].head(count).mean()
        for count in LINK_COUNTS
        for name, column in (("precision", "true"), ("stated", "probability"))
    }


def compute_reliability_bins(links):
    """Return the mean probability, the precision and the link count of ten equal-width bins."""
    bins = links.group_by((pl.col("probability") * 10).floor().alias("range"))
    rows = bins.agg(pl.col("probability").mean(), true_share=pl.col("true").mean(), links=pl.len())
    return rows.sort("range").filter(pl.col("links") >= 20).drop("range").to_dicts()


def run_case(name, seed, fraction, budget):
    case = BUILDERS[name](fraction, seed)
    seconds = budget * get_default_seconds(Holdout.from_graph(case.graph, seed, None))
    model = kgdb.train(case.graph, seed=seed, time=None if budget == 1 else seconds)
    hidden, calibrator = encode_links(model, case.hidden), model.trained_model.calibrator
    start_time = perf_counter()
    published = model.discover(chance=False)
    row = {"graph": name, "hidden": fraction, "budget": budget, "seed": seed}
    row |= {"seconds": perf_counter() - start_time, "published": len(published)}
    links = label_links(model, model.discover(max(LINK_COUNTS)), hidden)
    row |= summarize_links(links) | {"max_probability": links["probability"].max()}
    # `--missing` changes no other parameter that a probability depends on.
    missing = case.missing or len(case.hidden) / len(case.graph.triples)
    informed = replace(
        model.trained_model, calibrator=replace(calibrator, missing_fraction=missing)
    )
    informed = kgdb.Predictor(informed)
    informed_links = label_links(model, informed.discover(max(LINK_COUNTS)), hidden)
    row |= summarize_links(informed_links, "informed_")
    if (model.trained_model.holdout.reverse_partners.partners >= 0).any():
        both = pl.concat([links, label_links(model, model.discover(implied=True), hidden)])
        row |= summarize_links(both.sort("probability", descending=True), "with_implied_")
    if case.slots is not None:
        filled = label_links(model, published, hidden).join(
            case.slots, ["head", "relation"], "semi"
        )
        row["slots_filled"] = len(filled) / len(case.slots)
        row |= {
            "slots_precision": filled["true"].mean(),
            "slots_stated": filled["probability"].mean(),
        }
    known_facts = model.graph.decode_triples(model.graph.encode_triples(case.hidden))
    return row | {
        **measure_baselines(model, hidden),
        **measure_answer_order(model, known_facts),
        "assumed_missing": calibrator.missing_fraction,
        "chance_relations": len(calibrator.chance_relations),
        "baseline_relations": len(calibrator.methods) - len(calibrator.chance_relations),
        "reliability": compute_reliability_bins(informed_links),
    }


def print_summary(rows):
    runs = pl.DataFrame(rows, infer_schema_length=None).drop("reliability")
    means = runs.group_by("budget", "hidden", "graph", maintain_order=True).agg(
        pl.exclude("seed", "max_probability").mean(), pl.max("max_probability"), runs=pl.len()
    )
    for row in means.sort("budget", "hidden", maintain_order=True).iter_rows(named=True):

        def format_precisions(prefix, row=row):
            return " / ".join(
                f"{row[f'{prefix}precision@{count}']:.3f} ({row[f'{prefix}stated@{count}']:.3f})"
                for count in LINK_COUNTS
            )

        best = max(BASELINES, key=row.get)
        print(
            f"{row['graph']}, {row['hidden']:.0%} hidden, budget {row['budget']:.2g}, "
            f"{row['runs']} runs\n  best 100 / 1,000 / 5,000 (stated): {format_precisions('')}\n"
            f"  with --missing: {format_precisions('informed_')}\n"
            f"  best baseline at 1,000: {best}, {row[best]:.3f}; "
            f"{row['published']:.0f} published in {row['seconds']:.1f} s, "
            f"none above {row['max_probability']:.2f}; MRR of ten tails by score "
            f"{row['mrr_by_score']:.3f}, by probability {row['mrr_by_probability']:.3f}"
        )
        if row.get("with_implied_precision@100") is not None:
            print(f"  with the implied links: {format_precisions('with_implied_')}")
        if row.get("slots_filled") is not None:
            print(
                f"  {row['slots_filled']:.1%} of the empty slots filled: "
                f"{row['slots_precision']:.3f} ({row['slots_stated']:.3f})"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("graphs", nargs="*", default=list(BUILDERS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--hidden", type=float, nargs="+", default=[DEFAULT_FRACTION])
    parser.add_argument("--budget", type=float, default=1, help="a multiple of the default time")
    parser.add_argument("--out", type=Path, help="appends one JSON line for each run")
    parser.add_argument("--summarize", type=Path, nargs="+", help="files of --out; runs nothing")
    parser.add_argument("--plot", type=Path, help="the reliability with --missing, by graph")
    arguments = parser.parse_args()
    rows = [json.loads(line) for path in arguments.summarize or () for line in path.open()]
    cases = () if rows else product(arguments.seeds, arguments.hidden, arguments.graphs)
    for seed, fraction, name in cases:
        rows.append(run_case(name, seed, fraction, arguments.budget))
        if arguments.out:
            with arguments.out.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    print_summary(rows)
    if arguments.plot:
        curves = {row["graph"]: row["reliability"] for row in reversed(rows)}
        write_reliability_plot({name: curves[name] for name in arguments.graphs}, arguments.plot)
