"""The probability that an unknown link is a missing fact, coherent across the links of a graph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.graph.triple_index import IdArray
from kgdb.inference.calibration.backtest import RelationMethod
from kgdb.inference.calibration.calibrator import Calibrator
from kgdb.inference.calibration.link_evidence import EvidenceExtractor, LinkEvidence
from kgdb.inference.calibration.missing_triples import compute_pair_factors
from kgdb.inference.calibration.review_record import ReviewAdjustment
from kgdb.inference.link_features import LinkFeatureExtractor, TopAnswers
from kgdb.inference.structure.constraints import LinkConstraints
from kgdb.inference.structure.graph_evidence import MIN_MANDATORY_FILL, is_role_excluded

MAX_PROBABILITY = 0.99
# The prior probability that an empty mandatory slot has a true answer.
MANDATORY_SLOT_PROBABILITY = 0.95
# What all other answers to a functional query may share once it has one.
SECOND_ANSWER_PROBABILITY = 0.1
# The prior probability that a fact of a nearly symmetric relation lacks its reverse by mistake.
REVERSE_PROBABILITY = 0.5
# Scales the probability of a link that breaks a constraint.
VIOLATION_FACTOR = 0.01
MIN_PROBABILITY = 1e-30
_BASELINE_FEATURES = {
    "common neighbours": "graph.resource_allocation",
    "three-step walks": "relation.three_step_walks",
}
# The score of a link that a baseline does not reach.
MIN_BASELINE_SCORE = 1e-4


def convert_counts(expected_counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert expected counts to probabilities, with a soft cap that preserves their order."""
    counts = np.minimum(expected_counts, 1e6)
    return np.asarray(MAX_PROBABILITY * counts / (1 + counts**4) ** 0.25)


def convert_to_log_counts(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the logarithm of the inverse of `convert_counts`."""
    ratios = (probabilities / MAX_PROBABILITY).clip(MIN_PROBABILITY, 1 - 1e-15)
    return np.asarray(np.log(ratios) - np.log1p(-(ratios**4)) / 4)


def adjust_probabilities(
    probabilities: NDArray[np.float64],
    caps: NDArray[np.float64],
    fills_slot: NDArray[np.bool_],
    adjustment: ReviewAdjustment,
) -> NDArray[np.float64]:
    """Apply the `adjustment` from reviews, within the `caps` that keep probabilities coherent."""
    if adjustment == ReviewAdjustment():
        return probabilities
    log_counts = adjustment.adjust_log_counts(convert_to_log_counts(probabilities), fills_slot)
    return np.minimum(convert_counts(np.exp(log_counts)), caps)


@dataclass(frozen=True)
class ProbabilityEstimator:
    """Applies a `Calibrator`.

    Attributes:
        extractor: Computes the evidence, and holds the scorer.
        calibrator: The fitted parameters.
        constraints: What the known triples obey.
    """

    extractor: EvidenceExtractor
    calibrator: Calibrator
    constraints: LinkConstraints

    @cached_property
    def methods(self) -> dict[int, RelationMethod]:
        """`calibrator.methods` by relation id."""
        names, methods = self.extractor.graph.holdout.source.relations, self.calibrator.methods
        return {index: methods[name] for index, name in enumerate(names) if name in methods}

    @cached_property
    def missing_fractions(self) -> NDArray[np.float64]:
        """For each relation, the facts that are missing in every direction per known fact."""
        graph, calibrator = self.extractor.graph, self.calibrator
        default, names = calibrator.missing_fraction, graph.holdout.source.relations
        fractions = np.array([calibrator.missing_fractions.get(name, default) for name in names])
        limits = default * compute_pair_factors(graph.reverses, default)
        return np.asarray(np.minimum(fractions, limits))

    @cached_property
    def _slot_discounts(self) -> NDArray[np.float64]:
        """`calibrator.slot_discounts` for every relation, shape (relations, 2)."""
        names, discounts = (
            self.extractor.graph.holdout.source.relations,
            self.calibrator.slot_discounts,
        )
        return np.array([discounts.get(name, (0, 1)) for name in names])

    def estimate_probabilities(
        self, links: Triples, cached: TopAnswers | None = None
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_]]:
        """Estimate the probabilities of `links`, shape (n, 3). `cached` saves queries.

        Returns:
            The probabilities; whether each link breaks a constraint; and whether it fills a
            mandatory slot.
        """
        graph, calibrator = self.extractor.graph, self.calibrator
        evidence = self.extractor.compute_evidence(graph.reverses.canonicalize_links(links), cached)
        relations = evidence.links[:, 1]
        log_rates = calibrator.link_rates.predict_log_rates(evidence.features)
        is_mandatory = graph.is_mandatory_slot(evidence.roles, evidence.query_features)
        if calibrator.reverse_rate is not None:
            is_mandatory &= ~evidence.has_edges
        for relation in self.methods.keys() & set(relations.tolist()):
            mask = relations == relation
            log_rates[mask] = self._predict_with_method(self.methods[relation], evidence)[mask]
            is_mandatory[np.tile(mask, 2)] = False
        probabilities = convert_counts(self.missing_fractions[relations] * np.exp(log_rates))
        shares = self._compute_exclusive_shares(evidence)
        thresholds, factors = self._slot_discounts[np.tile(relations, 2)].T
        factors = np.where(evidence.has_edges & (shares < thresholds), factors, 1)
        slot_shares = (factors * shares * is_mandatory).reshape(2, -1).max(0)
        probabilities = np.maximum(probabilities, MANDATORY_SLOT_PROBABILITY * slot_shares)
        is_violation = is_role_excluded(evidence.query_features).reshape(2, -1).any(0)
        is_violation |= self.constraints.is_violated(evidence.links)
        probabilities = np.where(is_violation, VIOLATION_FACTOR * probabilities, probabilities)
        caps = MAX_PROBABILITY * shares.reshape(2, -1).min(0)
        probabilities = np.minimum(probabilities, caps)
        is_reverse = graph.known_triples.contains(*links.T)
        if calibrator.classifier:
            probabilities, caps = self._predict_with_classifier(links), np.ones(len(links))
        probabilities = adjust_probabilities(
            probabilities, caps, is_mandatory.reshape(2, -1).any(0), calibrator.reviews.adjustment
        )
        if is_reverse.any() and not calibrator.classifier:
            probabilities[is_reverse] = self._estimate_reverse_probabilities(links[is_reverse])
        return (
            probabilities.clip(MIN_PROBABILITY),
            is_violation & ~is_reverse,
            is_mandatory.reshape(2, -1).any(0),
        )

    def _predict_with_method(
        self, entry: RelationMethod, evidence: LinkEvidence
    ) -> NDArray[np.float64]:
        """Return the log rates that `entry` gives to all links of `evidence`."""
        if entry.method in _BASELINE_FEATURES:
            scores = evidence.get_feature(_BASELINE_FEATURES[entry.method])
        else:
            scores = (evidence.answers.answer_counts + 1).reshape(2, -1).prod(0)
        scores = np.maximum(scores, MIN_BASELINE_SCORE).astype(np.float64)
        return np.asarray(entry.intercept + entry.slope * np.log(scores))

    def _compute_exclusive_shares(self, evidence: LinkEvidence) -> NDArray[np.float64]:
        """Return each link's bound in each query: its share if that is functional, or else 1."""
        graph, answers = self.extractor.graph, evidence.answers
        # An unlisted answer scores below all listed ones, and may be any entity.
        shares = np.exp(evidence.log_shares) / np.where(
            answers.is_listed, 1, graph.known_triples.entity_count * (1 + 1 / (1 - MAX_PROBABILITY))
        )
        shares *= np.where(answers.answer_counts > 0, SECOND_ANSWER_PROBABILITY, 1)
        return np.where(graph.is_functional[evidence.roles], shares, 1)

    def _estimate_reverse_probabilities(self, links: Triples) -> NDArray[np.float64]:
        """Return the probabilities of `links` whose reverses are known.

        Unless it was measured, their rate is the odds that a fact's reverse is stored, and they
        are no more probably gaps than exceptions.
        """
        graph, (heads, relations, tails) = self.extractor.graph, links.T
        overlaps = graph.reverses.overlaps[relations].clip(max=MAX_PROBABILITY)
        fraction, measured_rate = self.calibrator.missing_fraction, self.calibrator.reverse_rate
        if measured_rate is None:
            probabilities = np.where(
                overlaps >= MIN_MANDATORY_FILL,
                REVERSE_PROBABILITY,
                np.minimum(REVERSE_PROBABILITY, fraction * overlaps / (1 - overlaps)),
            )
        else:
            probabilities = np.minimum(overlaps, convert_counts(np.array(fraction * measured_rate)))
        inverses: IdArray = relations + graph.known_triples.relation_count
        for anchors, relation_ids in ((heads, relations), (tails, inverses)):
            counts = np.maximum(graph.known_triples.count_answers(anchors, relation_ids), 1)
            limits = (1 - SECOND_ANSWER_PROBABILITY) / counts
            probabilities = np.minimum(
                probabilities, np.where(graph.is_functional[relation_ids], limits, 1)
            )
        return np.asarray(probabilities)

    def _predict_with_classifier(self, links: Triples) -> NDArray[np.float64]:
        """Return the probabilities that a model of format 1 or 2 was saved with."""
        classifier = self.calibrator.classifier
        assert classifier
        log_odds = classifier.predict_log_odds(
            links, self._classifier_features.compute_features(links)
        )
        return convert_counts(classifier.missing_ratio * np.exp(log_odds))

    @cached_property
    def _classifier_features(self) -> LinkFeatureExtractor:
        holdout = self.extractor.graph.holdout
        return LinkFeatureExtractor(self.extractor.scorer, holdout.known_index, holdout.train_index)
