"""Ranking and top-k search. All workers pass the same queries, and each scores its local rows."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgdb.distributed.embedding import ShardedEmbedding, count_shard_rows
from kgdb.distributed.triple_index import create_placeholder_graph
from kgdb.graph import Triples
from kgdb.graph.triple_index import IdArray, TripleIndex, expand_ranges, find_run_starts
from kgdb.scoring import ranking
from kgdb.scoring.ranking import Ranks

# Queries are chunked to about this many known answers, since a hub's answers repeat per query.
ANSWERS_PER_CHUNK = 2**20


def compute_sharded_ranks(
    embedding: ShardedEmbedding, queries: Triples, known_triples: TripleIndex
) -> tuple[Ranks, Ranks]:
    """Return raw and filtered ranks, by summing each worker's higher and tied candidates.

    Args:
        embedding: This worker's shard of the embedding.
        queries: Rows of (anchor, directed relation, answer), shape (n, 3).
        known_triples: This worker's shard of the triples that filtering removes.
    """
    counts = np.empty((2, 2, len(queries)), np.int64)
    for chunk, local_index in _split_into_chunks(
        embedding, queries[:, 0], queries[:, 1], known_triples
    ):
        scorer = _TargetBroadcastScorer(embedding, queries[chunk])
        columns = np.broadcast_arrays(np.arange(len(chunk)), 0, scorer.scratch_row)
        indexed_queries = np.column_stack(columns).astype(np.int32)
        local_ranks = ranking.compute_ranks(scorer, indexed_queries, local_index)
        counts[..., chunk] = [[ranks.higher_counts, ranks.tied_counts] for ranks in local_ranks]
    raw, filtered = embedding.group.all_reduce_sum(counts)
    return Ranks(*raw), Ranks(*filtered)


def find_sharded_top_k(
    embedding: ShardedEmbedding,
    anchors: IdArray,
    directed_relation_ids: IdArray,
    known_triples: TripleIndex,
    k: int,
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Return the ids and scores of each query's best unknown answers, both of shape (n, k)."""
    group, k = embedding.group, min(k, known_triples.entity_count)
    ids = np.empty((len(anchors), k), np.int32)
    top_scores = np.empty((len(anchors), k), np.float32)
    for block, scores in _score_unknown_answers(
        embedding, anchors, directed_relation_ids, known_triples
    ):
        self_loop_rows = np.flatnonzero(
            group.is_local(anchors[block])
            & ~known_triples.has_self_loops[directed_relation_ids[block]]
        )
        scores[self_loop_rows, anchors[block][self_loop_rows] // group.world_size] = -torch.inf
        values, columns = ranking.get_top_k(scores, min(k, scores.shape[1]))
        # An unused row would get an id beyond the last entity.
        candidate_ids = np.minimum(
            columns * group.world_size + group.rank, known_triples.entity_count - 1
        )
        values, candidate_ids = (group.all_gather(array.T).T for array in (values, candidate_ids))
        order = np.argsort(-values, 1, kind="stable")[:, :k]
        top_scores[block], ids[block] = (
            np.take_along_axis(array, order, 1) for array in (values, candidate_ids)
        )
    return ids, top_scores


def _score_unknown_answers(
    embedding: ShardedEmbedding,
    anchors: IdArray,
    directed_relation_ids: IdArray,
    known_triples: TripleIndex,
) -> Iterator[tuple[IdArray, Tensor]]:
    """Yield (query indices, scores of all entities) in blocks, with known answers masked."""
    for chunk, local_index in _split_into_chunks(
        embedding, anchors, directed_relation_ids, known_triples
    ):
        for block, scores in embedding.scan_entities(anchors[chunk], directed_relation_ids[chunk]):
            ranking.mask_known_answers(scores, block, 0 * block, local_index)
            yield chunk[block], scores


def _split_into_chunks(
    embedding: ShardedEmbedding,
    anchors: IdArray,
    directed_relation_ids: IdArray,
    known_triples: TripleIndex,
) -> Iterator[tuple[IdArray, TripleIndex]]:
    """Yield chunks of query indices, each with an index of its known answers among local rows.

    In that index, a query's position within the chunk serves as its anchor.
    """
    group, (starts, stops) = (
        embedding.group,
        known_triples.get_answer_ranges(anchors, directed_relation_ids),
    )
    bounds = find_run_starts(group.all_reduce_sum(stops - starts).cumsum() // ANSWERS_PER_CHUNK)
    for chunk in np.split(np.arange(len(anchors)), bounds[1:])[:-1]:
        query_indices, positions = expand_ranges(starts[chunk], stops[chunk])
        columns, owners = np.divmod(known_triples.answers[positions], group.world_size)
        rows = group.route_rows(
            np.column_stack([query_indices, 0 * query_indices, columns]).astype(np.int32), owners
        )
        id_count = max(len(chunk), count_shard_rows(known_triples.entity_count, group.world_size))
        yield chunk, TripleIndex(create_placeholder_graph(id_count, 1), rows, is_directed=True)


class _TargetBroadcastScorer(ranking.Scorer):
    """Scores queries by position, with each target's score moved to every worker's scratch row.

    The target's score comes from the same matrix product as the others, so ties are preserved.
    """

    def __init__(self, embedding: ShardedEmbedding, queries: Triples) -> None:
        self._embedding, self._queries = embedding, queries
        self.scratch_row = count_shard_rows(embedding.entity_count, embedding.group.world_size) - 1

    def scan_entities(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> Iterator[tuple[IdArray, Tensor]]:
        group = self._embedding.group
        anchors, directed_relation_ids, targets = self._queries[anchors].T
        for block, scores in self._embedding.scan_entities(anchors, directed_relation_ids):
            local_rows = np.flatnonzero(group.is_local(targets[block]))
            columns = targets[block][local_rows] // group.world_size
            target_scores = scores.new_zeros(len(block))
            target_scores[local_rows] = scores[local_rows, columns]
            group.all_reduce_tensor(target_scores)
            scores[local_rows, columns] = -torch.inf
            scores[:, self.scratch_row] = target_scores
            yield block, scores
