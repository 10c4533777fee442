"""Filtered ranking of known answers, and top-k prediction of unknown ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgdb.errors import TrainingError
from kgdb.graph import Triples
from kgdb.graph.triple_index import IdArray, TripleIndex, expand_ranges
from kgdb.kernels.cpu.selection import select_top_k
from kgdb.scoring.rank_counts import compute_rank_counts
from kgdb.utils import device

if TYPE_CHECKING:
    from kgdb.graph.type_constraints import TypeConstraints

# Insertion sort is faster than torch.topk up to about this k.
MAX_INSERTION_SORT_K = 64


class Scorer(Protocol):
    """Anything that scores all entities for a query: an embedding, a baseline or an ensemble."""

    def scan_entities(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> Iterator[tuple[IdArray, Tensor]]:
        """Score each query against every entity.

        Args:
            anchors: Entity ids, shape (queries,).
            directed_relation_ids: Shape (queries,).

        Yields:
            The indices of a block of queries, and their scores, shape (block, entities). The caller
            may overwrite the scores.
        """


class TripleScorer(Scorer, Protocol):
    """A scorer that can also score single triples: an embedding or an ensemble."""

    @property
    def relation_count(self) -> int: ...

    @property
    def reciprocal(self) -> bool:
        """Whether a triple has separate scores for its tail query and its head query."""

    @property
    def scan_cost(self) -> int:
        """The cost of scoring one query against all entities, in dot-product scores."""

    def score(
        self, anchors: IdArray, directed_relation_ids: IdArray, answers: IdArray
    ) -> NDArray[np.float32]:
        """Return the score of one answer per query. All arrays have shape (queries,)."""


@dataclass(frozen=True)
class Ranks:
    """For each query, the number of other entities that outscore its answer or tie with it."""

    higher_counts: NDArray[np.int64]
    tied_counts: NDArray[np.int64]

    @property
    def realistic(self) -> NDArray[np.float64]:
        """The mean of the optimistic and the pessimistic rank, starting at 1."""
        return 1 + self.higher_counts + self.tied_counts / 2

    def __getitem__(self, index: IdArray | NDArray[np.bool_]) -> "Ranks":
        return Ranks(self.higher_counts[index], self.tied_counts[index])


def scan_distinct_queries(
    scorer: Scorer, anchors: IdArray, directed_relation_ids: IdArray, keys: IdArray
) -> Iterator[tuple[IdArray, IdArray, Tensor]]:
    """Scan each distinct query once, where queries with equal `keys` are duplicates.

    Yields:
        Row indices into a block of scores, the index of the query for each, and the block.
    """
    _, first_indices, sizes = np.unique(keys, return_index=True, return_counts=True)
    order, ends = np.argsort(keys, kind="stable"), np.cumsum(sizes)
    for block, scores in scorer.scan_entities(
        anchors[first_indices], directed_relation_ids[first_indices]
    ):
        rows, positions = expand_ranges(ends[block] - sizes[block], ends[block])
        yield rows, order[positions], scores


def score_answers_by_scan(
    scorer: Scorer,
    known_triples: TripleIndex,
    anchors: IdArray,
    directed_relation_ids: IdArray,
    answers: IdArray,
) -> NDArray[np.float32]:
    """Return the score of one answer per query, for a scorer that can only score all entities."""
    scores = np.empty(len(anchors), np.float32)
    keys = known_triples.encode_queries(anchors, directed_relation_ids)
    for rows, query_indices, block in scan_distinct_queries(
        scorer, anchors, directed_relation_ids, keys
    ):
        scores[query_indices] = block[rows, answers[query_indices]].cpu().numpy()
    return scores


def compute_ranks(
    scorer: Scorer, queries: Triples, known_triples: TripleIndex
) -> tuple[Ranks, Ranks]:
    """Rank each query's answer among all entities.

    Args:
        scorer: The model to evaluate.
        queries: Rows of (anchor, directed relation id, answer).
        known_triples: The triples that the filtered ranks exclude.

    Returns:
        The raw ranks and the filtered ranks.

    Raises:
        TrainingError: If any score is NaN.
    """
    anchors, directed_relation_ids, targets = queries.astype(np.int64).T
    keys = known_triples.encode_queries(anchors, directed_relation_ids)
    starts, stops = known_triples.get_answer_ranges(anchors, directed_relation_ids)
    counts, answers = np.empty((len(queries), 5), np.int64), torch.from_numpy(known_triples.answers)
    for rows, query_indices, scores in scan_distinct_queries(
        scorer, anchors, directed_relation_ids, keys
    ):
        answers = answers.to(scores.device)
        counts[query_indices] = compute_rank_counts(
            scores,
            rows,
            targets[query_indices],
            starts[query_indices],
            stops[query_indices],
            answers,
        )
    higher, tied, known_higher, known_tied, nan_counts = counts.T
    if nan_counts.any():
        raise TrainingError("The model's scores are not finite. Train it with a lower lr.")
    return Ranks(higher, tied), Ranks(higher - known_higher, tied - known_tied)


def predict_top_k(
    scorer: Scorer,
    anchors: IdArray,
    directed_relation_ids: IdArray,
    known_triples: TripleIndex,
    k: int,
    domains: "TypeConstraints | None" = None,
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Find each query's highest-scoring new answers.

    Args:
        scorer: The model to query.
        anchors: Entity ids, shape (queries,).
        directed_relation_ids: Shape (queries,).
        known_triples: The triples to exclude, as in `mask_excluded_answers`.
        k: The number of answers per query. It is capped at the number of entities.
        domains: If given, entities of a type that the relation does not allow are excluded too.

    Returns:
        Entity ids and scores in descending order, each of shape (queries, k). The scores are -inf
        where a query has fewer than k candidates.
    """
    k = min(k, known_triples.entity_count)
    ids = np.empty((len(anchors), k), np.int32)
    top_scores = np.empty((len(anchors), k), np.float32)
    for block, scores in scorer.scan_entities(anchors, directed_relation_ids):
        mask_excluded_answers(scores, anchors[block], directed_relation_ids[block], known_triples)
        if domains:
            is_disallowed = torch.from_numpy(
                ~domains.get_allowed_mask(directed_relation_ids[block])
            )
            scores.masked_fill_(is_disallowed.to(scores.device), -torch.inf)
        top_scores[block], ids[block] = get_top_k(scores, k)
    return ids, top_scores


def mask_known_answers(
    scores: Tensor, anchors: IdArray, directed_relation_ids: IdArray, known_triples: TripleIndex
) -> None:
    """Set each query's known answers in `scores` (queries, entities) to -inf, in place."""
    rows, positions = expand_ranges(
        *known_triples.get_answer_ranges(anchors, directed_relation_ids)
    )
    scores[rows, known_triples.answers[positions]] = -torch.inf


def mask_excluded_answers(
    scores: Tensor, anchors: IdArray, directed_relation_ids: IdArray, known_triples: TripleIndex
) -> None:
    """Mask the known answers, and the anchor unless the relation has known self-loops."""
    mask_known_answers(scores, anchors, directed_relation_ids, known_triples)
    loopless = np.flatnonzero(~known_triples.has_self_loops[directed_relation_ids])
    scores[loopless, anchors[loopless]] = -torch.inf


def get_top_k(scores: Tensor, k: int) -> tuple[NDArray[np.float32], IdArray]:
    """Return each row's k highest scores in descending order, and their columns."""
    if device.supports_cpu_kernels(scores) and k <= MAX_INSERTION_SORT_K:
        top_scores = np.full((len(scores), k), -np.inf, np.float32)
        ids = np.zeros(top_scores.shape, np.int32)
        select_top_k(scores.contiguous().numpy(), top_scores, ids)
        return top_scores, ids
    values, indices = scores.topk(k)
    return values.cpu().numpy(), indices.cpu().numpy()
