"""Error detection by `check`, with 1% of CoDEx-S replaced by type-correct false triples.

python benchmarks/checking.py
"""

from time import perf_counter

import numpy as np
import polars as pl
from scipy.stats import mannwhitneyu

import kgdb
from kgdb.evaluation.triple_classification import corrupt_triples
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.operations import get_named_triples
from kgdb.graph.triple_index import TripleIndex

if __name__ == "__main__":
    graph, rng = kgdb.load("codex-s"), np.random.default_rng(0)
    replaced, kept = np.split(rng.permutation(graph.triples), [len(graph.triples) // 100])
    true_index = TripleIndex(graph, graph.triples)
    false_triples = get_named_triples(
        graph, corrupt_triples(replaced, true_index, true_index, rng)
    ).unique()
    model, start_time = (
        kgdb.train(pl.concat([get_named_triples(graph, kept), false_triples])),
        perf_counter(),
    )
    checked = model.check(n=len(graph.triples)).join(
        false_triples.with_columns(false=True), TRIPLE_COLUMNS, "left", maintain_order="left"
    )
    is_false, suspicion = checked["false"].is_not_null(), checked["suspicion"]
    u_statistic = mannwhitneyu(suspicion.filter(is_false), suspicion.filter(~is_false)).statistic
    print(
        f"Checked {len(checked):,} triples in {perf_counter() - start_time:.0f} s. ROC AUC "
        f"{u_statistic / is_false.sum() / (~is_false).sum():.3f}; "
        f"{is_false[:100].sum()} of the first 100 "
        f"are among the {len(false_triples)} false ones."
    )
