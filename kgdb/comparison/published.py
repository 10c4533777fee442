"""Benchmark results from papers and repositories, and the choice of one as a model's target."""

import csv
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kgdb.graph import Graph

# In order of preference. Results marked "doubtful" or "artefact" are never targets.
TRUST_LEVELS = ("reproduced", "paper")


@dataclass(frozen=True, kw_only=True)
class PublishedResult:
    """One row of published.tsv.

    Attributes:
        model: The kgdb model name.
        benchmark: The dataset, in lower case.
        metric: The metric, in lower case, such as "hits@10".
        value: The reported value.
        setting: The protocol, such as "raw" or "filtered".
        source: The paper or repository.
        trust: "reproduced", "paper", "doubtful" or "artefact".
    """

    model: str
    benchmark: str
    metric: str
    value: float
    setting: str
    source: str
    trust: str


@cache
def _load_results() -> list[PublishedResult]:
    """Parse the bundled published.tsv, with model, benchmark and metric in lower case."""
    with Path(__file__).with_suffix(".tsv").open(encoding="utf-8", newline="") as file:
        return [
            PublishedResult(
                model=re.sub(r"\W", "", row["model"]).lower(),
                benchmark=row["dataset"].lower(),
                metric=row["metric"].lower(),
                value=float(row["value"]),
                setting=row["setting"],
                source=row["source"],
                trust=row["trust"],
            )
            for row in csv.DictReader(file, delimiter="\t")
        ]


def get_comparable_results(model: str, benchmark: str, metric: str) -> list[PublishedResult]:
    """Return the trusted results under kgdb's protocols: filtered ranks, or released negatives."""
    protocol = "released" if metric == "accuracy" else "filtered"
    return [
        result
        for result in _load_results()
        if (result.model, result.benchmark, result.metric) == (model, benchmark, metric)
        and protocol in result.setting
        and result.trust in TRUST_LEVELS
    ]


def get_target_result(model: str, benchmark: str, metric: str) -> PublishedResult | None:
    """Return the best reproduced result, else the best one from a paper, else None."""
    sign = 1 if metric == "mr" else -1
    return min(
        get_comparable_results(model, benchmark, metric),
        key=lambda result: (TRUST_LEVELS.index(result.trust), sign * result.value),
        default=None,
    )


def identify_benchmark(graph: Graph) -> str | None:
    """Return the benchmark that `graph` was read from by a loader, or None.

    A matching graph name is not enough, and a copy in a database may have been modified.
    """
    is_known = any(result.benchmark == graph.origin for result in _load_results())
    return graph.origin if is_known and graph.database_statistics is None else None
