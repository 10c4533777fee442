"""Joins a scorer with the graph's evidence: the expected count and the features of each link.

A link is described as if it alone were absent from the graph. A held-out fact then resembles a
missing one, and every other link has the same features during calibration and prediction.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.graph.triple_index import IdArray, add_inverse_triples
from kgdb.inference.calibration.answer_shares import AnswerShares, ScoredAnswers
from kgdb.inference.calibration.query_rates import predict_log_query_rates
from kgdb.inference.calibration.trees import BoostedTrees
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.inference.link_features import PADDING_SCORE, TopAnswers, find_top_answers
from kgdb.inference.structure.graph_evidence import EDGE_FEATURES, GraphEvidence, select_column
from kgdb.inference.structure.strata import MAX_ANSWER_COUNT

MIN_LOG_SHARE = -15.0
_INCREASING_SIDE_FEATURES = (
    "log_count",
    "log_share",
    "log_rate",
    "margin_to_last",
    "margin_to_best",
    "rule_confidence",
    "embedding_score",
)
# These must increase too, for the reason given in `query_rates`.
_STRATUM_COLUMNS = ("mean_fill", "min_lift")
_QUERY_COLUMNS = ("answer_count", "mean_answer_count", *_STRATUM_COLUMNS)
_SIDE_FEATURES = (*_INCREASING_SIDE_FEATURES, "degree", *_QUERY_COLUMNS)
# The first side is the query in which the link has the larger share. Saved trees need this order.
RATE_FEATURES = (
    "mean_log_count",
    "min_log_count",
    *(f"{side}.{name}" for side in ("first", "second") for name in _SIDE_FEATURES),
    *EDGE_FEATURES,
)
# A higher value of these never lowers a link's rate.
INCREASING_FEATURES = frozenset(
    name
    for name in RATE_FEATURES
    if name.endswith(
        (
            *_INCREASING_SIDE_FEATURES,
            *_STRATUM_COLUMNS,
            "implication",
            "allocation",
            "walks",
            "pagerank",
        )
    )
)


@dataclass(frozen=True)
class LinkEvidence:
    """The evidence for n links. An array of 2n rows has their tail, then their head queries.

    Attributes:
        links: Shape (n, 3).
        roles: 2n directed relations.
        top_answers: Of the distinct queries.
        answers: The link as an answer to each query.
        query_features: 2n rows of `QUERY_FEATURES`.
        log_rates: The log rate of each query.
        log_shares: The link's log share of each query's missing answers.
        features: The `RATE_FEATURES`, shape (n, features).
    """

    links: Triples
    roles: IdArray
    top_answers: TopAnswers
    answers: ScoredAnswers
    query_features: NDArray[np.float32]
    log_rates: NDArray[np.float64]
    log_shares: NDArray[np.float64]
    features: NDArray[np.float32]

    @property
    def has_edges(self) -> NDArray[np.bool_]:
        """Whether the anchor of each query has an observed edge."""
        return np.asarray(self.query_features[:, -1] > 0)

    def get_feature(self, name: str) -> NDArray[np.float32]:
        """Return one of the `RATE_FEATURES`, shape (n,)."""
        return self.features[:, RATE_FEATURES.index(name)]


@dataclass(frozen=True)
class EvidenceExtractor:
    """Computes `LinkEvidence`.

    Attributes:
        scorer: Scores the links and their competitors.
        graph: The evidence that needs no scorer.
        query_rates: The trees of `predict_log_query_rates`.
        shares: Converts scores to shares.
    """

    scorer: EnsembleScorer
    graph: GraphEvidence
    query_rates: BoostedTrees
    shares: AnswerShares

    def find_top_answers(self, keys: NDArray[np.int64]) -> tuple[TopAnswers, NDArray[np.float64]]:
        """Return the top unknown answers for sorted, distinct query keys, and their log shares."""
        known = self.graph.known_triples
        top_answers = find_top_answers(self.scorer, known, keys)
        anchors, roles = known.decode_queries(keys)
        features = self.graph.compute_query_features(anchors, roles, np.zeros(len(keys), np.bool_))
        log_shares = self.shares.compute_listed_log_shares(
            top_answers.scores, _estimate_answer_counts(features), self._classify(roles, features)
        )
        return top_answers, log_shares

    def compute_evidence(
        self, links: Triples, cached: TopAnswers | None = None, *, is_held_out: bool = False
    ) -> LinkEvidence:
        """Compute the evidence for links.

        Args:
            links: Canonical links, shape (n, 3).
            cached: Top answers that need not be computed again.
            is_held_out: Whether the links are known facts that the scorer was not trained on.
        """
        graph, scorer, known = self.graph, self.scorer, self.graph.known_triples
        anchors, relation_ids, answer_ids = add_inverse_triples(links, known.relation_count).T
        roles = graph.reverses.roles[relation_ids]
        keys, firsts, rows = np.unique(known.encode_queries(anchors, roles), True, True)
        top_answers = find_top_answers(scorer, known, keys, cached)
        features = graph.compute_query_features(
            anchors[firsts], roles[firsts], np.full(len(keys), is_held_out)
        )
        log_rates, features = (
            predict_log_query_rates(self.query_rates, features)[rows],
            features[rows],
        )
        answers = ScoredAnswers(
            scorer.score(anchors, roles, answer_ids),
            top_answers.scores[rows],
            (top_answers.answers[rows] == answer_ids[:, None]).any(1),
            _estimate_answer_counts(features),
            self._classify(roles, features),
        )
        log_shares = self.shares.compute_log_shares(answers)
        bounded_shares = np.maximum(log_shares, MIN_LOG_SHARE)
        best, last = np.maximum(answers.top_scores[:, [0, -1]], PADDING_SCORE).T
        columns = (
            log_rates + bounded_shares,
            bounded_shares,
            log_rates,
            answers.scores - last,
            np.minimum(answers.scores - best, 0),
            scorer.get_rule_confidences(anchors, roles, answer_ids),
            scorer.embedding.score(anchors, roles, answer_ids)
            if scorer.reranker
            else answers.scores,
            features[:, -1],
            *(select_column(features, name) for name in _QUERY_COLUMNS),
        )
        sides = np.column_stack(columns).reshape(2, len(links), len(columns))
        sides = np.where(sides[1, :, 1:2] > sides[0, :, 1:2], sides[::-1], sides)
        log_counts = sides[..., 0]
        rate_features = np.column_stack(
            [log_counts.mean(0), log_counts.min(0), *sides, graph.compute_edge_features(links)]
        )
        # Rounding removes the low bits, which depend on how the queries were batched.
        rate_features = rate_features.round(4).astype(np.float32)
        return LinkEvidence(
            links, roles, top_answers, answers, features, log_rates, log_shares, rate_features
        )

    def _classify(self, roles: IdArray, features: NDArray[np.float32]) -> IdArray:
        """Return the class of `AnswerShares`, from the result of `compute_query_features`."""
        return np.where(features[:, -1] == 0, 2, self.graph.is_functional[roles].astype(np.int64))


def _estimate_answer_counts(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the answer counts of rows of `QUERY_FEATURES`, without the cap of `answer_count`."""
    counts = select_column(features, "answer_count")
    return np.where(
        counts < MAX_ANSWER_COUNT, counts, np.exp(select_column(features, "log_prior_rate"))
    )
