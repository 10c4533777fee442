"""Relation prediction: ranks the relation of each test triple among all relations."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from kgdb.evaluation.evaluation_set import EvaluationSet
from kgdb.evaluation.metrics import (
    FloatArray,
    MetricReport,
    compute_confidence_interval,
    compute_rank_metrics,
)
from kgdb.evaluation.scorers import compute_triple_scores, require_finite_scores
from kgdb.graph.entity_pairs import encode_entity_pairs
from kgdb.graph.grouping import group_indices
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import IdArray, expand_ranges
from kgdb.scoring.comparators import PairwiseComparator
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.scoring.ranking import TripleScorer
from kgdb.utils import progress

MAX_SCORES_PER_BATCH = 1_000_000
# The entity pairs on which the fast path must reproduce the per-triple scores.
PROBE_PAIRS = np.array([[0, 1], [1, 0]])


class RelationScorer:
    """Scores all relations for (head, tail) pairs.

    Attributes:
        scores_all_entities: Whether scoring one triple costs a pass over all entities.
        has_fast_path: Whether the model's `relation_query` scores all relations in one comparison.
    """

    def __init__(self, scorer: TripleScorer) -> None:
        self._scorer = scorer
        self.scores_all_entities = not isinstance(scorer, EmbeddingModel) or scorer.model.rescores
        # A model that overrides its parent's score still inherits the parent's `relation_query`.
        scores = None if self.scores_all_entities else self._score_by_query(PROBE_PAIRS)
        self.has_fast_path = scores is not None and np.allclose(
            scores, self._score_by_triple(PROBE_PAIRS), rtol=1e-3, atol=1e-4
        )

    def iter_scores(self, pairs: IdArray) -> Iterator[tuple[IdArray, FloatArray]]:
        """Score entity pairs in batches.

        Args:
            pairs: Rows (head, tail), shape (n, 2).

        Yields:
            The row indices of a batch, and its scores of shape (batch, num_relations).

        Raises:
            TrainingError: If a score is not finite.
        """
        batch_size = max(1, MAX_SCORES_PER_BATCH // self._scorer.relation_count)
        with progress.task("Scoring relations", len(pairs)) as task:
            for start in range(0, len(pairs), batch_size):
                batch = np.arange(start, min(start + batch_size, len(pairs)))
                scores = self._score_by_query(pairs[batch]) if self.has_fast_path else None
                if scores is None:
                    yield batch, self._score_by_triple(pairs[batch])
                else:
                    yield batch, require_finite_scores(scores)
                task.advance(len(batch))

    @torch.no_grad()
    def _score_by_query(self, pairs: IdArray) -> FloatArray | None:
        """Compare `relation_query` with the relation table, or return None if it is undefined."""
        embedding = self._scorer
        assert isinstance(embedding, EmbeddingModel)
        model = embedding.model
        head, tail = (embedding.gather_rows("entity", ids[None]) for ids in pairs.T)
        orientations = [(head, tail), (tail, head)] if embedding.reciprocal else [(head, tail)]
        scores = []
        for index, entities in enumerate(orientations):
            if (query := model.relation_query(*entities)) is None:
                return None
            table = embedding.tables["relation"].chunk(len(orientations))[index]
            scores.append(PairwiseComparator()(model.comparator, query, table[None])[0])
        return torch.stack(scores).mean(0).cpu().numpy()

    def _score_by_triple(self, pairs: IdArray) -> FloatArray:
        """Score each (head, tail) pair with every relation. Returns shape (pairs, relations)."""
        relations = np.arange(self._scorer.relation_count)
        triples = np.stack(np.broadcast_arrays(pairs[:, :1], relations, pairs[:, 1:]), axis=-1)
        scores = compute_triple_scores(self._scorer, triples.reshape(-1, 3).astype(np.int32))
        return scores.reshape(len(pairs), -1)


def compute_realistic_ranks(scores: FloatArray, targets: IdArray) -> FloatArray:
    """Rank one target in each row: the mean of its optimistic and pessimistic rank.

    Args:
        scores: Shape (n, num_candidates); higher is better.
        targets: The column of each row's target, shape (n,).
    """
    target_scores = np.take_along_axis(scores, targets[:, None], axis=1)
    return np.asarray((scores > target_scores).sum(1) + ((scores == target_scores).sum(1) + 1) / 2)


# The default sample computes at most this many scores, with and without the fast path.
FAST_PATH_SCORE_BUDGET, PER_TRIPLE_SCORE_BUDGET = 1_000_000_000, 2_000_000
MIN_DEFAULT_SAMPLE_SIZE = 30
# For a model that scores all entities per triple, this many entity scores cost one triple score.
ENTITY_SCORES_PER_TRIPLE = 1000


def evaluate_relation_prediction(
    scorer: TripleScorer,
    holdout: Holdout,
    relation: int | None = None,
    hits: Sequence[int] = (),
    sample_size: int | None = None,
    seed: int = 0,
) -> MetricReport:
    """Rank the relation of each test triple, filtering the other true relations of its pair.

    Args:
        scorer: The trained model.
        holdout: The splits that `scorer` was trained with.
        relation: The only relation to evaluate. Defaults to that of `holdout`, or to all.
        hits: Hits@k cutoffs in addition to `DEFAULT_HITS_AT`.
        sample_size: The maximum number of test triples. Defaults to what fits the score budget.
        seed: Seeds the sample.

    Returns:
        The filtered metrics at the top level, with nested reports `raw`, `by_relation` and
        `popularity`, the baseline that ranks relations by their training frequency.

    Raises:
        InputError: If `relation` has no test triple.
    """
    graph, relation_scorer = holdout.graph, RelationScorer(scorer)
    relation_count = len(graph.relations)
    if sample_size is None and relation_scorer.has_fast_path:
        sample_size = max(MIN_DEFAULT_SAMPLE_SIZE, FAST_PATH_SCORE_BUDGET // relation_count)
    elif sample_size is None:
        cost = 1
        if relation_scorer.scores_all_entities:
            cost = max(1, scorer.scan_cost // ENTITY_SCORES_PER_TRIPLE)
        sample_size = max(
            MIN_DEFAULT_SAMPLE_SIZE, PER_TRIPLE_SCORE_BUDGET // (cost * relation_count)
        )
    evaluation_set = EvaluationSet.from_holdout(holdout, "test", relation, sample_size, seed)
    triples = evaluation_set.triples
    keys = encode_entity_pairs(graph.triples)
    order = np.argsort(keys)
    keys, test_keys = keys[order], encode_entity_pairs(triples)
    starts, stops = (keys.searchsorted(test_keys, side) for side in ("left", "right"))
    frequencies = np.bincount(graph.get_triples("train")[:, 1], minlength=relation_count)

    raw_ranks, filtered_ranks, baseline_ranks = np.empty((3, len(triples)))
    for batch, scores in relation_scorer.iter_scores(triples[:, [0, 2]]):
        targets = triples[batch, 1]
        raw_ranks[batch] = compute_realistic_ranks(scores, targets)
        rows, sorted_indices = expand_ranges(starts[batch], stops[batch])
        true_relations = graph.triples[order[sorted_indices], 1]
        is_filtered = true_relations != targets[rows]
        baseline_scores = np.tile(frequencies.astype(np.float32), (len(batch), 1))
        for ranks, table in ((filtered_ranks, scores), (baseline_ranks, baseline_scores)):
            table[rows[is_filtered], true_relations[is_filtered]] = -np.inf
            ranks[batch] = compute_realistic_ranks(table, targets)
    return {
        **compute_rank_metrics(filtered_ranks, hits),
        **evaluation_set.metadata,
        "mrr_interval": np.clip(compute_confidence_interval(1 / filtered_ranks), 0, 1).tolist(),
        "popularity": compute_rank_metrics(baseline_ranks, hits),
        "beats_popularity": compute_confidence_interval(1 / filtered_ranks - 1 / baseline_ranks)[0]
        > 0,
        "raw": compute_rank_metrics(raw_ranks, hits),
        "by_relation": [
            {
                "relation": graph.relations[relation_id],
                **compute_rank_metrics(filtered_ranks[rows], hits),
            }
            for relation_id, rows in group_indices(triples[:, 1])
        ],
    }
