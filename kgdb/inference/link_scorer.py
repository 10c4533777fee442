"""Scores and probabilities of given links, and of the top answers to given queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.triple_index import IdArray, TripleIndex, add_inverse_triples, to_forward_triples
from kgdb.inference.calibration.link_evidence import EvidenceExtractor
from kgdb.inference.calibration.probabilities import ProbabilityEstimator
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.inference.link_features import TopAnswers
from kgdb.inference.structure.baselines import BaselineSearch
from kgdb.inference.structure.constraints import LinkConstraints
from kgdb.inference.structure.cooccurrence import RoleCooccurrence
from kgdb.inference.structure.graph_evidence import GraphEvidence
from kgdb.inference.trained_model import TrainedModel
from kgdb.kernels.cpu.distances import Float32Array

# Queries per batch. With a reranker, a batch's shortlists must fit in the scorer's cache.
EMBEDDING_BATCH_SIZE, RERANKER_BATCH_SIZE = 200_000, 15_000
# Calibrating one relation between two entities takes two scans. Above this total cost, the
# relations are preselected by score.
MAX_RELATION_SCORES = 200_000_000
# At least this many of a query's best answers by score are sorted by probability.
MIN_ANSWER_POOL = 10
# The columns that order and filter links, which users do not see.
INTERNAL_COLUMNS = ("priority", "is_violation", "fills_slot")
CHANCE_CAVEAT = "no better than chance in the backtest"


@dataclass(frozen=True)
class LinkScorer:
    """Returns frames of links: ids, `score`, `probability`, any `caveat`, and `INTERNAL_COLUMNS`.

    Attributes:
        model: The trained model.
        scorer: Its serving scorer, or a faster one for bulk queries.
        shared: The structures that both of those scorers use.
    """

    model: TrainedModel
    scorer: EnsembleScorer
    shared: "GraphStructures"

    @classmethod
    def from_model(cls, model: TrainedModel) -> Self:
        """Return a scorer whose structures are built on first use."""
        return cls(model, model.serving_scorer, GraphStructures(model))

    @property
    def all_triples(self) -> TripleIndex:
        """The triples of every split."""
        return self.model.holdout.full_index

    @property
    def excluded_triples(self) -> TripleIndex:
        """The triples of every split, and the false ones. They are never offered."""
        return self.model.holdout.excluded_index

    @cached_property
    def estimator(self) -> ProbabilityEstimator:
        """The source of probabilities."""
        calibrator, graph = self.model.calibrator, self.shared.evidence
        extractor = EvidenceExtractor(self.scorer, graph, calibrator.query_rates, calibrator.shares)
        return ProbabilityEstimator(extractor, calibrator, self.shared.constraints)

    def predict_answers(
        self,
        anchors: IdArray,
        directed_relation_ids: IdArray,
        k: int,
        excluded_answers: Sequence[IdArray],
        *,
        with_probabilities: bool,
    ) -> pl.DataFrame:
        """Return each query's top answers, with its index in a first column `query`.

        They are sorted by probability if they have one. Otherwise, and for a model of format 1 or
        2, they are sorted by score.

        Args:
            anchors: Entity ids, shape (queries,).
            directed_relation_ids: Shape (queries,).
            k: The maximum number of answers per query.
            excluded_answers: For each query, further entity ids to omit.
            with_probabilities: Whether to add the columns after `score`.
        """
        calibrator, excluded = self.model.calibrator, self.excluded_triples
        is_estimated = with_probabilities and calibrator.has_probabilities
        is_reordered = is_estimated and not calibrator.classifier
        pool_size = max(k, MIN_ANSWER_POOL) if is_reordered else k
        # A caller may list all known answers of a hub, which need no deeper search.
        excluded_answers = [
            ids[~excluded.contains(anchors[[row]], directed_relation_ids[[row]], ids)]
            if len(ids)
            else ids
            for row, ids in enumerate(excluded_answers)
        ]
        excluded_counts = np.array([len(ids) for ids in excluded_answers])
        depth = pool_size + min(int(excluded_counts.max(initial=0)), excluded.entity_count)
        ids, scores = self.find_candidates(anchors, directed_relation_ids, depth, is_reordered)
        is_valid = np.isfinite(scores)
        for row in np.flatnonzero(excluded_counts).tolist():
            is_valid[row] &= ~np.isin(ids[row], excluded_answers[row])
        rows, columns = np.nonzero(is_valid & (is_valid.cumsum(1) <= pool_size))
        triples = anchors[rows], directed_relation_ids[rows], ids[rows, columns]
        scores = self.scorer.score(*triples)
        links = to_forward_triples(np.column_stack(triples), self.all_triples.relation_count)
        extra = self._estimate_columns(links) if is_estimated else {}
        if with_probabilities and not is_estimated:
            extra = {"probability": np.full(len(links), np.nan)}
        order = np.lexsort((-scores, -(extra["priority"] if is_reordered else scores), rows))
        order = order[np.arange(len(rows)) - rows.searchsorted(rows) < k]
        extra = {name: values[order] for name, values in extra.items()}
        frame = self._build_frame(links[order], scores[order], extra)
        return frame.insert_column(0, pl.Series("query", rows[order]))

    def find_candidates(
        self, anchors: IdArray, directed_relation_ids: IdArray, k: int, uses_baselines: bool = True
    ) -> tuple[IdArray, Float32Array]:
        """Return each query's `k` best new answers, and scores that are -inf for padding.

        With `uses_baselines`, a relation that a baseline predicts gets that baseline's answers.
        """
        constraints = self.model.holdout.known_index.type_constraints
        answers, scores = self.scorer.predict_top_k(
            anchors, directed_relation_ids, self.excluded_triples, k, constraints
        )
        if uses_baselines and self.model.calibrator.methods:
            self.replace_with_baselines(anchors, directed_relation_ids, answers, scores)
        return answers, scores

    def replace_with_baselines(
        self,
        anchors: IdArray,
        relation_ids: IdArray,
        answers: IdArray,
        scores: NDArray[np.floating],
    ) -> None:
        """Overwrite the rows of the queries that a baseline answers. Its scores are log shares."""
        excluded, methods = self.excluded_triples, self.estimator.methods
        for relation_id in np.unique(relation_ids).tolist():
            entry = methods.get(relation_id % excluded.relation_count)
            if not entry or entry.method == "chance":
                continue
            rows = np.flatnonzero(relation_ids == relation_id)
            ids, values = self.shared.baselines.predict_top_k(
                entry.method, anchors[rows], relation_id, answers.shape[1]
            )
            values[excluded.contains(anchors[rows, None], relation_ids[rows, None], ids)] = 0
            # A query that the baseline does not reach keeps the model's answers.
            is_reached = values.any(1)
            rows, shares = rows[is_reached], values[is_reached]
            shares /= shares.sum(1, keepdims=True)
            answers[rows] = ids[is_reached]
            scores[rows] = np.log(shares, np.full(shares.shape, -np.inf), where=shares > 0)

    def predict_relations(self, head: int, tail: int, relations: IdArray, k: int) -> pl.DataFrame:
        """Return the `k` most probable new links from `head` to `tail` among `relations`."""
        links = np.column_stack(np.broadcast_arrays(head, relations, tail)).astype(np.int32)
        links = links[~self.excluded_triples.contains(*links.T) & self.has_allowed_types(links)]
        if len(links) > (limit := max(MAX_RELATION_SCORES // self.scorer.scan_cost, 4 * k)):
            scores = self.scorer.relation_scorer.score(*links.T)
            links = links[np.argsort(-scores, kind="stable")[:limit]]
        return sort_by_probability(self.score_links(links)).head(k)

    def score_links(self, links: Triples, cached: TopAnswers | None = None) -> pl.DataFrame:
        """Return one row for each of `links`, shape (n, 3), scored as answers to tail queries."""
        return pl.concat(
            self._build_frame(
                batch, self.scorer.score(*batch.T), self._estimate_columns(batch, cached)
            )
            for batch in np.array_split(links, len(links) // self.batch_size + 1)
        )

    @property
    def batch_size(self) -> int:
        """The number of queries or links to process at once."""
        return RERANKER_BATCH_SIZE if self.scorer.reranker else EMBEDDING_BATCH_SIZE

    def has_allowed_types(self, links: Triples) -> NDArray[np.bool_]:
        """Return, for each link, whether both of its entities satisfy the type constraints."""
        known = self.model.holdout.known_index
        if not known.type_constraints:
            return np.ones(len(links), np.bool_)
        _, relation_ids, answers = add_inverse_triples(links, known.relation_count).T
        is_allowed = known.type_constraints.is_allowed(relation_ids, answers)
        return np.asarray(is_allowed.reshape(2, -1).all(0))

    def _estimate_columns(
        self, links: Triples, cached: TopAnswers | None = None
    ) -> dict[str, NDArray[Any]]:
        """Return `probability`, which is NaN if the model has none, and the `INTERNAL_COLUMNS`."""
        estimates = self.estimator.estimate_probabilities(links, cached)
        has_probabilities = self.model.calibrator.has_probabilities
        return {
            "probability": estimates[0] if has_probabilities else np.full(len(links), np.nan),
            **dict(zip(INTERNAL_COLUMNS, estimates, strict=True)),
        }

    def _build_frame(
        self, links: Triples, scores: Float32Array, columns: dict[str, NDArray[Any]]
    ) -> pl.DataFrame:
        """Return a frame of the links' ids, `score`, the extra `columns`, and any `caveat`."""
        ids = dict(zip(TRIPLE_COLUMNS, links.T.astype(np.int32), strict=True))
        series = [pl.Series(name, values, nan_to_null=True) for name, values in columns.items()]
        if self.model.calibrator.chance_relations:
            is_marked = self.is_chance_relation[links[:, 1]]
            series.append(pl.Series("caveat", [None, CHANCE_CAVEAT])[is_marked.astype(np.int8)])
        return pl.DataFrame(
            [*map(pl.Series, ids, ids.values()), pl.Series("score", scores), *series]
        )

    @cached_property
    def is_chance_relation(self) -> NDArray[np.bool_]:
        """Whether each relation did no better than chance in the backtest."""
        names = set(self.model.calibrator.chance_relations)
        return np.array([name in names for name in self.model.holdout.source.relations])


@dataclass(frozen=True)
class GraphStructures:
    """What link scoring derives from `model`. Each is built on first use."""

    model: TrainedModel

    @cached_property
    def evidence(self) -> GraphEvidence:
        """The features of queries and links."""
        return GraphEvidence(self.model.holdout)

    @cached_property
    def bulk_scorer(self) -> EnsembleScorer:
        """The scorer for very many queries, with a nearest-neighbour index if that is faster."""
        return self.model.serving_scorer.with_neighbor_index(self.model.holdout.known_index)

    @cached_property
    def constraints(self) -> LinkConstraints:
        """The constraints that the graph obeys."""
        return LinkConstraints(self.evidence)

    @cached_property
    def baselines(self) -> BaselineSearch:
        """The answers of the baselines."""
        return BaselineSearch(self.evidence)

    @cached_property
    def roles(self) -> RoleCooccurrence:
        """Which relations an entity is likely to have."""
        return RoleCooccurrence(self.model.holdout.known_index)


def sort_by_probability(links: pl.DataFrame) -> pl.DataFrame:
    """Sort a `LinkScorer` frame, most probable first, breaking ties by score and then by id."""
    return links.sort(
        ["priority", "score", *TRIPLE_COLUMNS], descending=[True, True, False, False, False]
    )


def drop_internal_columns(links: pl.DataFrame) -> pl.DataFrame:
    """Return a `LinkScorer` frame without the `INTERNAL_COLUMNS`."""
    return pl.DataFrame([column for column in links if column.name not in INTERNAL_COLUMNS])
