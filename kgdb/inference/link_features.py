"""The inputs of a `LinkClassifier`, and the top answers that a link is compared with.

A link is described as if it alone were absent from the graph.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.graph.triple_index import IdArray, TripleIndex, add_inverse_triples
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.inference.structure.cooccurrence import PAIR_FEATURES, PairCooccurrence, RoleCooccurrence

# A link is compared with this many of the top unknown answers to each of its two queries.
TOP_ANSWER_COUNT = 32
# Larger counts would identify a query, and so reveal that an answer was subtracted.
MAX_ANSWER_COUNT = 4
# Replaces the -inf of padding.
PADDING_SCORE = -1e4

_SCORE_FEATURES = ("log_softmax", "margin_to_last", "margin_to_best", "score")
_QUERY_STATISTICS = (
    "training_answer_count",
    "anchor_degree",
    "mean_answer_count",
    "mean_role_affinity",
    "min_role_affinity",
    "max_role_affinity",
)


def _name_both_queries(*names: str) -> tuple[str, ...]:
    """Return each feature name twice, prefixed with `tail_query.` and `head_query.`."""
    return tuple(f"{side}_query.{name}" for name in names for side in ("tail", "head"))


# Saved classifiers depend on this order.
LINK_FEATURES = (
    *_name_both_queries(*_SCORE_FEATURES),
    *PAIR_FEATURES,
    *_name_both_queries("best_negative_log_softmax", "other_answer_count", *_QUERY_STATISTICS),
)
# A higher value of these never lowers a link's probability.
MONOTONIC_FEATURES = frozenset({*_name_both_queries(*_SCORE_FEATURES), "max_implication"})


@dataclass(frozen=True)
class TopAnswers:
    """The top unknown answers of some queries.

    Attributes:
        keys: Sorted query keys, shape (queries,).
        answers: Entity ids, shape (queries, k).
        scores: Descending, with -inf for padding, shape (queries, k).
    """

    keys: NDArray[np.int64]
    answers: NDArray[np.int32]
    scores: NDArray[np.float32]

    @cached_property
    def score_statistics(self) -> NDArray[np.float32]:
        """Each query's best score, last score and logsumexp, shape (queries, 3)."""
        best, last = np.maximum(self.scores[:, [0, -1]], PADDING_SCORE).T
        total = np.exp(self.scores - best[:, None]).sum(1).clip(min=1)
        return np.column_stack([best, last, best + np.log(total)])


def find_top_answers(
    scorer: EnsembleScorer,
    known_triples: TripleIndex,
    keys: NDArray[np.int64],
    cached: TopAnswers | None = None,
) -> TopAnswers:
    """Return the top unknown answers for sorted, distinct query `keys`, reusing those `cached`."""
    if cached is None or not len(cached.keys):
        queries, constraints = known_triples.decode_queries(keys), known_triples.type_constraints
        return TopAnswers(
            keys, *scorer.predict_top_k(*queries, known_triples, TOP_ANSWER_COUNT, constraints)
        )
    rows = np.searchsorted(cached.keys[:-1], keys)
    answers, scores = cached.answers[rows], cached.scores[rows]
    is_miss = cached.keys[rows] != keys
    computed = find_top_answers(scorer, known_triples, keys[is_miss])
    answers[is_miss], scores[is_miss] = computed.answers, computed.scores
    return TopAnswers(keys, answers, scores)


class LinkFeatureExtractor:
    """Computes the `LINK_FEATURES` of links.

    Args:
        scorer: Scores the links and their competitors.
        known_triples: The triples that are not offered as answers.
        training_triples: The subset of `known_triples` that contains no calibration example.
            Statistics are computed on it.
    """

    def __init__(
        self, scorer: EnsembleScorer, known_triples: TripleIndex, training_triples: TripleIndex
    ) -> None:
        self.scorer, self.known_triples = scorer, known_triples
        self._training_triples, self._roles = training_triples, RoleCooccurrence(training_triples)
        self._pairs = PairCooccurrence(known_triples, training_triples)

    def compute_features(self, links: Triples) -> NDArray[np.float32]:
        """Return the `LINK_FEATURES` of `links`, shape (n, 3)."""
        known = self.known_triples
        anchors, relation_ids, answers = add_inverse_triples(links, known.relation_count).T
        keys, rows = np.unique(known.encode_queries(anchors, relation_ids), return_inverse=True)
        top_answers, queries = (
            find_top_answers(self.scorer, known, keys),
            known.decode_queries(keys),
        )
        scores = self.scorer.score(anchors, relation_ids, answers)
        is_known = np.tile(known.contains(*links.T), 2)
        is_listed = (top_answers.answers[rows] == answers[:, None]).any(1) & ~is_known
        best, last, logsumexp = top_answers.score_statistics[rows].T
        best = np.maximum(best, scores)
        logsumexp = np.where(is_listed, logsumexp, np.logaddexp(logsumexp, scores))
        answer_counts = known.count_answers(*queries)[rows] - is_known
        query_features = {
            "log_softmax": scores - logsumexp,
            "margin_to_last": scores - last,
            "margin_to_best": scores - best,
            "score": scores,
            "best_negative_log_softmax": logsumexp - best,
            "other_answer_count": np.minimum(answer_counts, MAX_ANSWER_COUNT),
        }
        statistics = self._compute_query_statistics(*queries)[rows].T
        query_features |= zip(_QUERY_STATISTICS, statistics, strict=True)
        pair_features = self._pairs.compute_features(links).T
        columns = dict(zip(PAIR_FEATURES, pair_features, strict=True))
        for name, values in query_features.items():
            columns |= zip(_name_both_queries(name), np.split(values, 2), strict=True)
        features = np.stack([columns[name] for name in LINK_FEATURES], 1, dtype=np.float32)
        # Rounding removes the low bits, which depend on how the queries were batched.
        return features.round(3)

    def _compute_query_statistics(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> NDArray[np.float64]:
        """Return the `_QUERY_STATISTICS`, shape (queries, 6)."""
        training_triples = self._training_triples
        return np.column_stack(
            [
                training_triples.count_answers(anchors, directed_relation_ids),
                training_triples.degrees[anchors],
                training_triples.answers_per_query[directed_relation_ids],
                self._roles.compute_affinities(anchors, directed_relation_ids),
            ]
        )
