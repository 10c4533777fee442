"""How well a reviewed sample measures precision and recalibrates, with hidden facts as verdicts.

python benchmarks/reviews.py [GRAPH] [--hidden 0.2] [--time 20] [--samples 200]

One model is trained. Each seed draws a sample of its best 1,000 links and recalibrates it afresh.
"""

import argparse
from dataclasses import replace

import numpy as np
import polars as pl
from discovery_graphs import BUILDERS

import kgdb
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.inference.reviews.recalibration import apply_verdicts
from kgdb.inference.reviews.sampling import describe_list, draw_sample


def measure_samples(model, hidden, sample_count, size):
    """Return a row for each sample's estimate, with the `observed` precision of its links."""
    hidden, links = set(hidden.select(TRIPLE_COLUMNS).iter_rows()), model.discover(chance=False)
    labels = np.array([link in hidden for link in links.select(TRIPLE_COLUMNS).iter_rows()])
    links = links.with_columns(is_accepted=labels)
    calibrator, holdout, rows = model.trained_model.calibrator, model.trained_model.holdout, []
    sampled_list = describe_list(model.link_scorer, links)
    for seed in range(sample_count):
        record, sample = draw_sample(calibrator.reviews, sampled_list, links, size, seed)
        _, report = apply_verdicts(replace(calibrator, reviews=record), sample, holdout)
        rows += [vars(row) | {"observed": labels[: row.best].mean()} for row in report.estimates]
    return pl.DataFrame(rows)


def print_summary(estimates):
    observed = pl.col("observed")
    summary = estimates.group_by("best", maintain_order=True).agg(
        pl.col("observed", "stated", "recalibrated").mean(),
        error_before=(pl.col("stated") - observed).abs().mean(),
        error_after=(pl.col("recalibrated") - observed).abs().mean(),
        coverage=observed.is_between("low", "high").mean(),
        interval_width=(pl.col("high") - pl.col("low")).mean(),
    )
    for row in summary.iter_rows(named=True):
        print(f"best {row.pop('best'):4}:", ", ".join(f"{key} {row[key]:.3f}" for key in row))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("graph", nargs="?", default="openflights", choices=BUILDERS)
    parser.add_argument("--hidden", type=float, default=0.2)
    parser.add_argument("--time", type=float, default=20)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--size", type=int, default=50)
    arguments = parser.parse_args()
    case = BUILDERS[arguments.graph](arguments.hidden, 0)
    model = kgdb.train(case.graph, time=arguments.time)
    print_summary(measure_samples(model, case.hidden, arguments.samples, arguments.size))
