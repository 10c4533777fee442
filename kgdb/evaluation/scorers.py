"""The scorers that evaluation protocols share, including the popularity baseline."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from kgdb.errors import TrainingError
from kgdb.evaluation.metrics import BoolArray, FloatArray
from kgdb.graph import Triples
from kgdb.graph.triple_index import IdArray, TripleIndex, add_inverse_triples, invert_relation_ids
from kgdb.scoring.embedding import get_block_size
from kgdb.scoring.ranking import Scorer, TripleScorer


def build_answer_count_matrix(index: TripleIndex) -> csr_array:
    """Count how often each entity answers each directed relation.

    Returns:
        A float32 matrix (2 * num_relations, num_entities). Its non-zero entries are the observed
        range of each relation, then its observed domain.
    """
    entities, directed_relation_ids, counts = index.distinct_queries.T
    rows = invert_relation_ids(directed_relation_ids, index.relation_count)
    return csr_array(
        (counts.astype(np.float32), (rows, entities)),
        shape=(2 * index.relation_count, index.entity_count),
    )


class TypeConstrainedScorer:
    """Wraps a scorer, and gives the minimum score to entities outside a relation's domain or range.

    Args:
        scorer: The scorer to wrap.
        train_index: Defines the domains and ranges: by its `type_constraints` if the graph has
            types, otherwise as the observed heads and tails.
    """

    def __init__(self, scorer: Scorer, train_index: TripleIndex) -> None:
        self._scorer, self._index = scorer, train_index
        self._observed = build_answer_count_matrix(train_index).astype(np.bool_)

    def is_allowed(self, directed_relation_ids: IdArray, answers: IdArray) -> BoolArray:
        """Return whether each answer is allowed for its directed relation. All shapes are (n,)."""
        if self._index.type_constraints:
            return self._index.type_constraints.is_allowed(directed_relation_ids, answers)
        inverse_ids = invert_relation_ids(directed_relation_ids, self._index.relation_count)
        return self._index.count_answers(answers, inverse_ids) > 0

    def scan_entities(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> Iterator[tuple[IdArray, Tensor]]:
        """Yield batches of query indices with their masked scores, shape (batch, num_entities)."""
        for batch, scores in self._scorer.scan_entities(anchors, directed_relation_ids):
            ids, constraints = directed_relation_ids[batch], self._index.type_constraints
            mask = (
                constraints.get_allowed_mask(ids) if constraints else self._observed[ids].toarray()
            )
            allowed = torch.from_numpy(mask).to(scores.device)
            yield batch, scores.where(allowed, torch.finfo(scores.dtype).min)


def compute_triple_scores(scorer: TripleScorer, triples: Triples) -> FloatArray:
    """Score `triples`, shape (n, 3). With reciprocal relations, both directions are averaged.

    Returns:
        float64 scores of shape (n,).

    Raises:
        TrainingError: If a score is not finite.
    """
    if not scorer.reciprocal:
        return require_finite_scores(scorer.score(*triples.T).astype(np.float64))
    scores = scorer.score(*add_inverse_triples(triples, scorer.relation_count).T)
    return require_finite_scores(scores.reshape(2, -1).mean(0, dtype=np.float64))


def require_finite_scores(scores: FloatArray) -> FloatArray:
    """Return `scores`, or raise `TrainingError` if any is NaN or infinite."""
    if not np.isfinite(scores).all():
        raise TrainingError("The model gives scores that are not finite. Train it with a lower lr.")
    return scores


class PopularityBaseline:
    """Scores an entity by how often it answers the directed relation, ignoring the anchor."""

    def __init__(self, train_index: TripleIndex) -> None:
        self._counts = build_answer_count_matrix(train_index)

    def scan_entities(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> Iterator[tuple[IdArray, Tensor]]:
        """Yield batches of query indices with their scores, shape (batch, num_entities)."""
        batch_size = get_block_size(self._counts.shape[1])
        for batch in np.array_split(np.arange(len(anchors)), -(-len(anchors) // batch_size)):
            yield batch, torch.from_numpy(self._counts[directed_relation_ids[batch]].toarray())
