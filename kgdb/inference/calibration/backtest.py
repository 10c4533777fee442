"""Measures how many held-out facts are among the best links, for a model and for the baselines."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.graph.core import isin_triples
from kgdb.graph.grouping import group_indices
from kgdb.graph.size_thresholds import LARGE_GRAPH_TRIPLES
from kgdb.inference.calibration.link_rates import MAX_SLOPE, MIN_SLOPE, fit_logistic_regression
from kgdb.inference.calibration.sampling import LinkSample
from kgdb.inference.structure.baselines import BASELINES, Baseline, BaselineSearch
from kgdb.inference.structure.graph_evidence import GraphEvidence

Method = Literal["chance"] | Baseline

LINK_COUNTS = (100, 1000)
# A relation with fewer held-out facts is not judged by itself.
MIN_HELD_OUT_COUNT = 10
# The baselines search at most this many relations, with about this many operations each in all.
MAX_BASELINE_RELATIONS, MAX_BASELINE_COST = 100, 3e8
LARGE_GRAPH_BASELINE_RELATIONS = 20
# A relation is compared with chance on these multiples of its number of held-out facts.
DEPTH_FACTORS = (1, 5, 25)
# The significance levels against chance: alone, and in a graph that beats chance as a whole.
STRICT_SIGNIFICANCE, LENIENT_SIGNIFICANCE = 0.001, 0.02
# A baseline replaces the model if it finds this many standard errors more.
BASELINE_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class RelationMethod:
    """What predicts a relation in the model's place.

    Attributes:
        method: A baseline, or "chance" if nothing does better.
        intercept: A link's log rate is `intercept + slope * log(score)`.
        slope: 0 for "chance".
    """

    method: Method
    intercept: float
    slope: float = 0.0


class RankedLinks(NamedTuple):
    """Weighted links in descending order of `scores`. `labels` is true for a held-out fact."""

    relations: NDArray[np.int32]
    scores: NDArray[np.float64]
    labels: NDArray[np.bool_]
    weights: NDArray[np.float64]

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        """Concatenate and sort `parts`, of which there is at least one."""
        merged = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return merged.take(np.argsort(-merged.scores, kind="stable"))

    def take(self, indices: NDArray[Any]) -> Self:
        """Return the rows that `indices` or a mask selects."""
        return type(self)(*(array[indices] for array in self))

    def sum_top(self, values: NDArray[Any], count: int) -> float:
        """Return the weighted sum of `values` over the best `count` links."""
        preceding = self.weights.cumsum() - self.weights
        return float(np.clip(count - preceding, 0, self.weights) @ values)

    def count_hits(self, count: int) -> float:
        """Return the estimated number of held-out facts among the best `count` links."""
        return self.sum_top(self.labels, count)


def run_backtest(
    graph: GraphEvidence, held_out: Triples, sample: LinkSample, log_rates: NDArray[np.float64]
) -> tuple[dict[int, RelationMethod], dict[str, Any]]:
    """Compare the model with the baselines and with chance, and choose a method for each relation.

    Args:
        graph: Hides the held-out facts.
        held_out: The distinct, canonical facts to find, shape (n, 3).
        sample: A sample of them and of the unknown links.
        log_rates: The model's cross-validated log rates of `sample`.

    Returns:
        The relations that the model does not predict, by id, and a report for the user.
    """
    model = RankedLinks.merge(
        [RankedLinks(sample.links[:, 1], log_rates, sample.labels, sample.weights)]
    )
    counts = np.bincount(held_out[:, 1], minlength=graph.known_triples.relation_count)
    chance_rates = 1 / count_links_per_fact(graph)
    chance_precisions = counts / np.maximum(count_facts(graph), 1) * chance_rates
    baselines, lists, methods = _search_baselines(graph, held_out, counts), {}, {}
    for relation, indices in group_indices(model.relations):
        lists[relation] = model.take(indices)
    rows: dict[int, dict[str, Any]] = {}
    for relation in np.flatnonzero(counts >= MIN_HELD_OUT_COUNT).tolist():
        count, own = int(counts[relation]), lists.setdefault(relation, model.take(counts[:0]))
        others = {
            name: ranked[relation] for name, ranked in baselines.items() if relation in ranked
        }
        # The baselines know nothing of which slots are empty, and do not share one among answers.
        is_functional = graph.is_functional.reshape(2, -1)[:, relation].any()
        if not is_functional and (best := _find_better_baseline(own, others, count)):
            methods[relation], lists[relation] = _calibrate_baseline(
                best, others[best], sample.held_out_fraction
            )
        rows[relation] = {
            "held_out": count,
            **{
                name: links.count_hits(count) / count
                for name, links in [("model", own), *others.items()]
            },
            "chance": float(chance_precisions[relation]),
        }
    final = RankedLinks.merge([model.take(counts[:0]), *lists.values()])
    has_signal = _compute_p_value(final, len(held_out), chance_precisions) < STRICT_SIGNIFICANCE
    significance = LENIENT_SIGNIFICANCE if has_signal else STRICT_SIGNIFICANCE
    for relation in _list_target_relations(graph):
        beats_chance = has_signal
        if relation in rows:
            p_value = _compute_p_value(lists[relation], int(counts[relation]), chance_precisions)
            beats_chance = p_value < significance
        if not beats_chance:
            methods[relation] = RelationMethod("chance", float(np.log(chance_rates[relation])))
    names, report = graph.holdout.source.relations, {"held_out": len(held_out)}
    overall = {"kgdb": final} | {
        name: RankedLinks.merge(list(ranked.values()))
        for name, ranked in baselines.items()
        if ranked
    }
    by_count = {
        f"precision@{count}": {
            name: links.count_hits(count) / count for name, links in overall.items()
        }
        for count in LINK_COUNTS
    }
    by_relation = {
        names[relation]: row
        | {"method": methods[relation].method if relation in methods else "model"}
        for relation, row in rows.items()
    }
    return methods, {**report, **by_count, "by_relation": by_relation}


def count_facts(graph: GraphEvidence) -> NDArray[np.float64]:
    """Return the known facts of each relation. One stored in both directions counts once."""
    relations = np.arange(graph.known_triples.relation_count)
    is_symmetric = graph.reverses.partners == relations
    is_canonical = (graph.reverses.partners < 0) | (graph.reverses.partners >= relations)
    return np.asarray(graph.triple_counts[relations] * is_canonical / (1 + is_symmetric))


def count_links_per_fact(graph: GraphEvidence) -> NDArray[np.float64]:
    """Return each relation's unknown links among its own heads and tails, per known fact."""
    head_counts, tail_counts = graph.anchor_counts.reshape(2, -1).astype(np.float64)
    triple_counts = np.maximum(graph.triple_counts[: len(head_counts)], 1)
    return np.asarray(np.maximum(head_counts * tail_counts / triple_counts - 1, 1))


def _list_target_relations(graph: GraphEvidence) -> list[int]:
    """Return the canonical ids of all relations, or that of the model's only relation."""
    relation, relation_count = graph.holdout.relation, graph.known_triples.relation_count
    relations = np.arange(relation_count) if relation is None else np.array([relation])
    partners = graph.reverses.partners[relations]
    return np.unique(np.where(partners >= 0, np.minimum(partners, relations), relations)).tolist()  # type: ignore[no-any-return]


def _search_baselines(
    graph: GraphEvidence, held_out: Triples, counts: NDArray[np.int64]
) -> dict[Baseline, dict[int, RankedLinks]]:
    """Return each baseline's best links by relation. `counts` has each one's held-out facts."""
    if graph.holdout.collectives.is_sharded:
        return {}
    is_large = graph.holdout.training_triple_count > LARGE_GRAPH_TRIPLES
    max_relation_count = LARGE_GRAPH_BASELINE_RELATIONS if is_large else MAX_BASELINE_RELATIONS
    relations = np.argsort(-counts, kind="stable")[
        : min(max_relation_count, np.count_nonzero(counts))
    ]
    search = BaselineSearch(graph)

    def rank_links(baseline: Baseline, relation: int) -> RankedLinks:
        depth = max(*LINK_COUNTS, DEPTH_FACTORS[1] * counts[relation])
        cost = MAX_BASELINE_COST * counts[relation] / len(held_out)
        links, scores = search.find_top_links(baseline, relation, 2 * depth, cost)
        labels = isin_triples(links, held_out)
        # The other held-out facts count as known, as they do for the model.
        is_kept = labels | ~graph.known_triples.contains(*links.T)
        ranked = RankedLinks(links[:, 1], scores.astype(np.float64), labels, np.ones(len(links)))
        return ranked.take(is_kept)

    return {
        baseline: {relation: rank_links(baseline, relation) for relation in relations.tolist()}
        for baseline in BASELINES
    }


def _find_better_baseline(
    model: RankedLinks, baselines: dict[Baseline, RankedLinks], held_out_count: int
) -> Baseline | None:
    """Return the baseline that beats `model` most clearly on one relation, if any does."""
    gains = {}
    for name, ranked in baselines.items():
        hits, model_hits = (
            np.array([links.count_hits(factor * held_out_count) for factor in DEPTH_FACTORS[:2]])
            for links in (ranked, model)
        )
        scores = (hits - model_hits) / np.sqrt(hits + model_hits + 1)
        if scores.max() > BASELINE_STANDARD_ERRORS and scores.min() >= 0:
            gains[name] = scores.sum()
    return max(gains, key=gains.__getitem__, default=None)


def _calibrate_baseline(
    baseline: Baseline, ranked: RankedLinks, held_out_fraction: float
) -> tuple[RelationMethod, RankedLinks]:
    """Fit a baseline's rates on its `ranked` links, and return them with log rates as scores."""
    log_scores = np.log(ranked.scores)
    inputs = np.column_stack([np.ones(len(log_scores)), log_scores - log_scores.mean()])
    level, slope = fit_logistic_regression(
        inputs,
        ranked.labels,
        ranked.weights,
        np.log(held_out_fraction),
        np.array([0.0, 1.0]),
        np.array([0.1, 1.0]),
        [(-np.inf, np.inf), (MIN_SLOPE, MAX_SLOPE)],
    ).tolist()
    method = RelationMethod(baseline, level - slope * float(log_scores.mean()), slope)
    return method, ranked._replace(scores=inputs @ [level, slope])


def _compute_p_value(
    ranked: RankedLinks, held_out_count: int, chance_precisions: NDArray[np.float64]
) -> float:
    """Return the probability that random links of the same relations find as many facts."""
    p_values = [1.0]
    for count in (factor * held_out_count for factor in DEPTH_FACTORS):
        # A sampled fact that stands for several is still one observation.
        scale = ranked.weights[ranked.labels].max(initial=1)
        expected = ranked.sum_top(chance_precisions[ranked.relations], count) / scale
        if hits := round(ranked.count_hits(count) / scale):
            p_values.append(len(DEPTH_FACTORS) * float(scipy.special.pdtrc(hits - 1, expected)))
    return min(p_values)
