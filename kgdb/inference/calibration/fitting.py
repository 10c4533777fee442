"""Fits a model's calibrator within its time allocation."""

import math
from dataclasses import replace
from time import monotonic

import numpy as np

from kgdb.config import RunSettings
from kgdb.graph import Triples
from kgdb.graph.core import isin_triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.size_thresholds import LARGE_GRAPH_ENTITIES
from kgdb.inference.calibration.answer_shares import AnswerShares, fit_answer_shares
from kgdb.inference.calibration.backtest import count_facts, run_backtest
from kgdb.inference.calibration.calibrator import Calibrator
from kgdb.inference.calibration.link_evidence import EvidenceExtractor
from kgdb.inference.calibration.link_rates import LinkRates, fit_link_rates
from kgdb.inference.calibration.missing_triples import (
    PRIOR_MISSING_FRACTION,
    compute_reliability_bins,
    estimate_missing_fractions,
    fit_slot_discounts,
)
from kgdb.inference.calibration.probabilities import convert_counts
from kgdb.inference.calibration.query_rates import fit_query_rates
from kgdb.inference.calibration.sampling import LinkSample, sample_links
from kgdb.inference.calibration.trees import assign_link_folds
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.inference.structure.graph_evidence import GraphEvidence
from kgdb.utils import progress

# The calibrator samples as many queries as cost this many scores, within these bounds.
MAX_SCORES, MIN_QUERIES, MAX_QUERIES = 1e9, 300, 16_000
# The number of queries that are timed to estimate the throughput.
TIMING_QUERIES = 128
# The cost of one sampled query: a fixed overhead, and a number of scans over all entities.
# On a large graph, the inverse queries of its answers rarely repeat, so it needs more scans.
OVERHEAD_SECONDS_PER_QUERY, SCANS_PER_QUERY, LARGE_GRAPH_SCANS_PER_QUERY = 2e-4, 3, 15
# Sampled even past the deadline, because the backtest needs them.
MIN_QUERY_FRACTION = 0.2
# With this many triples from the source's own validation split, no others are used.
MIN_SOURCE_VALIDATION_TRIPLES = 1000
MIN_HELD_OUT_COUNT = 30
# With fewer examples of either label, the rates stay the expected counts.
MIN_EXAMPLE_COUNT = 30


def fit_calibrator(
    scorer: EnsembleScorer, holdout: Holdout, triples: Triples, budget: RunSettings, seconds: float
) -> Calibrator:
    """Fit the probabilities of links, and backtest them.

    Args:
        scorer: The scorer to calibrate.
        holdout: The graph and its splits.
        triples: Held-out triples that no component of `scorer` was trained on, shape (n, 3). Each
            worker of a distributed run passes its shard.
        budget: Supplies `calibrate`, `seed` and `missing`.
        seconds: The time allocation. If it is infinite, the result does not depend on timing.

    Returns:
        The calibrator, without probabilities if there are too few held-out facts.
    """
    if not budget.calibrate:
        return Calibrator("There are no probabilities: calibrate was turned off.")
    with progress.task("Fitting probabilities"):
        deadline, graph = monotonic() + seconds, GraphEvidence(holdout, hides_held_out=True)
        held_out, reverse_count = _select_held_out_facts(graph, triples)
        if len(held_out) < MIN_HELD_OUT_COUNT:
            return Calibrator(
                f"There are no probabilities: fitting them takes {MIN_HELD_OUT_COUNT} held-out "
                f"facts, and there were {len(held_out):,}. More facts would help."
            )
        extractor = EvidenceExtractor(
            scorer.with_neighbor_index(holdout.known_index),
            graph,
            fit_query_rates(graph, budget.seed),
            AnswerShares(),
        )
        query_count = _choose_query_count(extractor, deadline - monotonic())
        rng = np.random.default_rng(budget.seed)
        positives = rng.permutation(held_out)[: query_count // 2]
        evidence = extractor.compute_evidence(positives, is_held_out=True)
        extractor = replace(extractor, shares=fit_answer_shares(evidence.answers))
        fact_counts = count_facts(graph)
        fact_count = fact_counts.sum() if holdout.relation is None else fact_counts[held_out[0, 1]]
        sample = sample_links(
            extractor,
            extractor.compute_evidence(positives, evidence.top_answers, is_held_out=True),
            len(held_out) / len(positives),
            len(held_out) / fact_count,
            query_count,
            rng,
        )
        calibrator = _fit_on_sample(extractor, held_out, sample, budget)
        if reverse_count is None:
            return calibrator
        one_way_count = (
            holdout.collectives.all_reduce_count(
                len(graph.known_triples.answers) - len(holdout.known_index.answers)
            )
            / 2
        )
        reverse_rate = (reverse_count + 0.5) / sample.held_out_fraction / (one_way_count + 1)
        return replace(calibrator, reverse_rate=reverse_rate)


def _select_held_out_facts(graph: GraphEvidence, triples: Triples) -> tuple[Triples, int | None]:
    """Return the distinct canonical facts among `triples` whose reverses were not trained on.

    The second value is the number of the others, if all are from the source's validation split.
    """
    holdout, group = graph.holdout, graph.holdout.collectives
    # A source's own validation split may differ from its training split in distribution, and
    # then represents the missing triples better.
    source_triples = triples[isin_triples(triples, holdout.source.get_triples("valid"))]
    has_enough = group.all_reduce_count(len(source_triples)) >= MIN_SOURCE_VALIDATION_TRIPLES
    triples = group.all_gather(source_triples if has_enough else triples)
    facts = np.unique(graph.reverses.canonicalize_links(triples), axis=0)
    is_observed = group.all_reduce_sum(graph.observed_triples.contains(*facts.T).astype(np.int32))
    return facts[is_observed == 0], int(np.count_nonzero(is_observed)) if has_enough else None


def _fit_on_sample(
    extractor: EvidenceExtractor, held_out: Triples, sample: LinkSample, budget: RunSettings
) -> Calibrator:
    """Fit the link rates and the missing fractions on `sample`, and backtest on `held_out`."""
    graph, link_rates = extractor.graph, LinkRates()
    if min(sample.labels.sum(), (~sample.labels).sum()) >= MIN_EXAMPLE_COUNT:
        link_rates = fit_link_rates(sample, budget.seed)
    log_rates = link_rates.predict_log_rates(sample.features, assign_link_folds(sample.links))
    methods, backtest = run_backtest(graph, held_out, sample, log_rates)
    fraction, limits = estimate_missing_fractions(sample, log_rates, graph.reverses, budget.missing)
    fractions = np.full(graph.known_triples.relation_count, fraction)
    fractions[list(limits)] = list(limits.values())
    fractions = fractions.clip(max=fraction)[sample.links[:, 1]]
    origin = "as you said"
    if budget.missing is None:
        is_prior = fraction == PRIOR_MISSING_FRACTION
        origin = "a cautious prior" if is_prior else "a cautious prior, lowered by its surest links"

    def key_by_name[T](values: dict[int, T]) -> dict[str, T]:
        names, partners = graph.holdout.source.relations, graph.reverses.partners
        return {
            names[index]: value
            for relation, value in values.items()
            for index in (relation, partners[relation])
            if index >= 0
        }

    return Calibrator(
        note=f"Probabilities assume that the graph lacks {100 * fraction:.1f} true facts for every "
        f"100 that it has ({origin}), and that those are like the ones held out.",
        has_probabilities=True,
        query_rates=extractor.query_rates,
        shares=extractor.shares,
        link_rates=link_rates,
        missing_fraction=fraction,
        missing_fractions=key_by_name(limits),
        slot_discounts=key_by_name(fit_slot_discounts(sample)),
        methods=key_by_name(methods),
        backtest=backtest,
        reliability=compute_reliability_bins(
            sample, convert_counts(fractions * np.exp(log_rates)), fractions
        ),
    )


def _choose_query_count(extractor: EvidenceExtractor, seconds: float) -> int:
    """Return how many queries can be sampled in `seconds`. Nothing is timed if that is infinite."""
    max_count = int(np.clip(MAX_SCORES / extractor.scorer.scan_cost, MIN_QUERIES, MAX_QUERIES))
    if math.isinf(seconds):
        return max_count
    min_count = max(MIN_QUERIES, round(MIN_QUERY_FRACTION * max_count))
    known, group = extractor.graph.known_triples, extractor.graph.holdout.collectives
    stride = group.all_reduce_count(len(known.distinct_queries)) // TIMING_QUERIES + 1
    anchors, directed_relation_ids, _ = group.all_gather(known.distinct_queries[::stride]).T
    start_time = monotonic()
    extractor.scorer.predict_top_k(anchors, directed_relation_ids, known, 1, None)
    scan_seconds = (monotonic() - start_time) / len(anchors)
    is_large = known.entity_count > LARGE_GRAPH_ENTITIES
    scan_count = LARGE_GRAPH_SCANS_PER_QUERY if is_large else SCANS_PER_QUERY
    count = seconds / (OVERHEAD_SECONDS_PER_QUERY + scan_count * scan_seconds)
    return int(np.clip(group.all_gather(np.array([count])).min(), min_count, max_count))
