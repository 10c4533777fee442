"""Samples calibration examples: held-out facts, and the unknown links that compete with them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.graph.triple_index import to_forward_triples
from kgdb.inference.calibration.link_evidence import EvidenceExtractor, LinkEvidence
from kgdb.inference.calibration.query_rates import (
    predict_log_query_rates,
    sample_entities,
)
from kgdb.inference.structure.graph_evidence import select_column
from kgdb.training.negative_sampling import compute_inclusion_probabilities

# A query without answers is considered if this fraction of its anchor's strata has one.
MIN_FILL = 0.02
# An answer with this expected count is always sampled, and others in proportion.
ALWAYS_SAMPLED_COUNT, MIN_SAMPLING_PROBABILITY = 1.0, 0.02
# Links below this quantile of the held-out facts' expected counts are omitted, of both labels.
MIN_COUNT_QUANTILE = 0.03


@dataclass(frozen=True)
class LinkSample:
    """Weighted links, one per row of each array.

    Attributes:
        links: Canonical links, shape (n, 3).
        features: Their `RATE_FEATURES`.
        labels: True for a held-out fact, and false for an unknown link.
        weights: Inverse sampling probabilities.
        slot_shares: The link's share of a mandatory slot whose anchor has edges, or else 0.
        held_out_fraction: The held-out facts per known fact.
    """

    links: Triples
    features: NDArray[np.float32]
    labels: NDArray[np.bool_]
    weights: NDArray[np.float64]
    slot_shares: NDArray[np.float64]
    held_out_fraction: float


def sample_links(
    extractor: EvidenceExtractor,
    positives: LinkEvidence,
    positive_weight: float,
    held_out_fraction: float,
    query_count: int,
    rng: np.random.Generator,
) -> LinkSample:
    """Sample queries in proportion to their rates, and their answers to their expected counts.

    Args:
        extractor: Its graph hides the held-out facts.
        positives: A uniform sample of the held-out facts. Unretrieved ones are omitted.
        positive_weight: Their inverse sampling probability.
        held_out_fraction: The held-out facts per known fact.
        query_count: The expected number of queries.
        rng: The source of randomness, in the same state on every worker.
    """
    graph, known = extractor.graph, extractor.graph.known_triples
    keys, rates, entity_probability = _list_queries(extractor, rng)
    inclusion = compute_inclusion_probabilities(rates, min(query_count, len(rates)))
    rate_scale = (inclusion / rates).max(initial=0)
    is_sampled = rng.random(len(keys)) < inclusion
    top_answers, log_shares = extractor.find_top_answers(keys[is_sampled])
    probabilities = _get_answer_probabilities(rates[is_sampled, None] * np.exp(log_shares))
    rows, columns = np.nonzero(
        (rng.random(log_shares.shape) < probabilities) & (log_shares > -np.inf)
    )
    directed_triples = np.column_stack(
        [*known.decode_queries(top_answers.keys[rows]), top_answers.answers[rows, columns]]
    )
    links = to_forward_triples(directed_triples, known.relation_count)
    unknowns = extractor.compute_evidence(
        np.unique(graph.reverses.canonicalize_links(links), axis=0), top_answers
    )
    # Either of a link's queries may have supplied it.
    query_rates = np.exp(unknowns.log_rates)
    side_probabilities = (
        (unknowns.answers.is_listed & _is_eligible(unknowns.query_features))
        * entity_probability
        * np.minimum(rate_scale * query_rates, 1)
        * _get_answer_probabilities(query_rates * np.exp(unknowns.log_shares))
    )
    inclusion = 1 - (1 - side_probabilities.reshape(2, -1)).prod(0)
    is_retrieved = positives.answers.is_retrieved & _is_eligible(positives.query_features)
    is_retrieved = is_retrieved.reshape(2, -1).any(0)
    counts = np.concatenate([part.get_feature("mean_log_count") for part in (positives, unknowns)])
    is_kept = np.r_[is_retrieved, inclusion > 0]
    labels = np.arange(len(is_kept)) < len(is_retrieved)
    if is_retrieved.any():
        is_kept &= counts >= np.quantile(counts[labels & is_kept], MIN_COUNT_QUANTILE)
    return LinkSample(
        np.concatenate([positives.links, unknowns.links])[is_kept],
        np.concatenate([positives.features, unknowns.features])[is_kept],
        labels[is_kept],
        1 / np.r_[np.full(len(is_retrieved), 1 / positive_weight), inclusion][is_kept],
        np.concatenate([_get_slot_shares(extractor, part) for part in (positives, unknowns)])[
            is_kept
        ],
        held_out_fraction,
    )


def _list_queries(
    extractor: EvidenceExtractor, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.float64], float]:
    """Return the sorted keys and the rates of the eligible queries of a sample of the entities.

    The third value is the inclusion probability of an entity.
    """
    graph, holdout = extractor.graph, extractor.graph.holdout
    relation_ids = graph.known_triples.get_directed_relation_ids(holdout.relation)
    target_roles = np.unique(graph.reverses.roles[relation_ids])
    entities, entity_probability = sample_entities(
        graph, int(graph.triple_counts[target_roles].sum()), rng
    )
    key_blocks, rate_blocks = [], []
    for anchors, roles, fills in graph.strata.iter_queries(entities, target_roles):
        is_candidate = fills >= MIN_FILL
        anchors, roles = anchors[is_candidate], roles[is_candidate]
        features = graph.compute_local_query_features(anchors, roles)
        is_eligible = _is_eligible(features)
        key_blocks.append(graph.known_triples.encode_queries(anchors, roles)[is_eligible])
        rate_blocks.append(predict_log_query_rates(extractor.query_rates, features[is_eligible]))
    keys, log_rates = (
        holdout.collectives.all_gather(np.concatenate(blocks))
        for blocks in (key_blocks, rate_blocks)
    )
    order = np.argsort(keys)
    return keys[order].astype(np.int64), np.exp(log_rates[order]), entity_probability


def _get_slot_shares(extractor: EvidenceExtractor, evidence: LinkEvidence) -> NDArray[np.float64]:
    is_slot = extractor.graph.is_mandatory_slot(evidence.roles, evidence.query_features)
    shares = np.exp(evidence.log_shares) * (is_slot & evidence.has_edges)
    return np.asarray(shares.reshape(2, -1).max(0))


def _is_eligible(query_features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return whether each query has an answer, or is common enough among its anchor's strata."""
    has_answers = select_column(query_features, "answer_count") > 0
    return np.asarray(has_answers | (select_column(query_features, "mean_fill") >= MIN_FILL))


def _get_answer_probabilities(expected_counts: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.clip(expected_counts / ALWAYS_SAMPLED_COUNT, MIN_SAMPLING_PROBABILITY, 1)
