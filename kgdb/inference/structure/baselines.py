"""Simple link predictors, which the backtest compares a model with and can put in its place."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kgdb.graph import Triples
from kgdb.graph.size_thresholds import LARGE_GRAPH_ENTITIES
from kgdb.graph.triple_index import IdArray, invert_relation_ids
from kgdb.inference.structure.cooccurrence import RoleCooccurrence
from kgdb.inference.structure.graph_evidence import GraphEvidence, is_saturated
from kgdb.kernels.cpu.neighborhoods import MAX_WALK_DEGREE

# The product of both ends' numbers of such edges, each plus 1; common neighbours by any relation,
# weighted by their inverse degree; and such walks of three edges of the link's own relation.
Baseline = Literal["popularity", "common neighbours", "three-step walks"]
BASELINES: tuple[Baseline, ...] = get_args(Baseline)
# The number of scores that are computed at once.
MAX_BLOCK_CELLS = 2_000_000

type ScoreBlock = NDArray[np.float32]


class BaselineSearch:
    """Finds the best links of each `Baseline` on the observed triples of `graph`."""

    def __init__(self, graph: GraphEvidence) -> None:
        self._graph, self._triples = graph, graph.observed_triples

    def find_top_links(
        self, baseline: Baseline, relation: int, count: int, max_cost: float = np.inf
    ) -> tuple[Triples, ScoreBlock]:
        """Return the `count` best unobserved links of `relation`, canonical, and their scores.

        Heads are tried in descending order of their edges, until about `max_cost` operations.
        """
        triples, reverses = self._triples, self._graph.reverses
        heads, tails = map(self._list_candidates, triples.get_directed_relation_ids(relation))
        head_cost = len(tails) + triples.triple_counts[relation]
        heads = heads[: int(min(len(heads), max_cost / max(head_cost, 1) + 1))]
        links, scores = np.zeros((0, 3), np.int32), np.zeros(0, np.float32)
        # A symmetric link is found from both ends.
        depth = count * (2 if reverses.partners[relation] == relation else 1)
        for block, matrix in self._iter_scores(baseline, heads, relation, tails):
            threshold = scores[-1] if len(scores) == depth else 0
            cells = np.flatnonzero(matrix > threshold)
            cells = cells[np.argpartition(-matrix.flat[cells], min(depth, len(cells)) - 1)[:depth]]
            rows, columns = np.divmod(cells, len(tails))
            found = np.column_stack([block[rows], np.full(len(rows), relation), tails[columns]])
            links, scores = np.r_[links, found], np.r_[scores, matrix.flat[cells]]
            order = np.argsort(-scores, kind="stable")[:depth]
            links, scores = links[order], scores[order]
        links = reverses.canonicalize_links(links.astype(np.int32))
        distinct = np.sort(np.unique(links, return_index=True, axis=0)[1])[:count]
        return links[distinct], scores[distinct]

    def predict_top_k(
        self, baseline: Baseline, anchors: IdArray, relation_id: int, k: int
    ) -> tuple[IdArray, ScoreBlock]:
        """Return the answers and scores, shape (anchors, k), of one directed relation's queries.

        Each row is in descending order, and padded with the score 0.
        """
        inverse = invert_relation_ids(np.array(relation_id), self._triples.relation_count)
        candidates = self._list_candidates(int(inverse))
        answers, scores = (
            np.zeros((len(anchors), k), np.int32),
            np.zeros((len(anchors), k), np.float32),
        )
        start, width = 0, min(k, len(candidates))
        for block, matrix in self._iter_scores(baseline, anchors, relation_id, candidates):
            columns = np.argsort(-matrix, 1, kind="stable")[:, :width]
            answers[start : start + len(block), :width] = candidates[columns]
            scores[start : start + len(block), :width] = np.take_along_axis(matrix, columns, 1)
            start += len(block)
        return answers, scores

    def _list_candidates(self, relation_id: int) -> IdArray:
        """Return the entities that could get another such edge, those with the most first."""
        anchors = self._graph.get_queries(relation_id)[:, 0]
        if self._graph.is_functional[relation_id]:
            anchors = anchors[:0]
            if self._triples.entity_count <= LARGE_GRAPH_ENTITIES:
                eligible, relation_ids = self._eligible_functional_queries
                anchors = eligible[relation_ids == relation_id]
        return np.asarray(anchors)

    @cached_property
    def _eligible_functional_queries(self) -> tuple[IdArray, IdArray]:
        """The anchors and directed relations of plausible functional queries without an answer."""
        triples, is_functional = self._triples, self._graph.is_functional
        anchors, relation_ids, _ = RoleCooccurrence(triples).find_eligible_queries(
            np.flatnonzero(is_functional), slice(None)
        )
        is_empty = ~is_saturated(triples, is_functional, anchors, relation_ids)
        return anchors[is_empty], relation_ids[is_empty]

    def _iter_scores(
        self, baseline: Baseline, anchors: IdArray, relation_id: int, answers: IdArray
    ) -> Iterator[tuple[IdArray, ScoreBlock]]:
        """Yield blocks of `anchors` and their scores of `answers`, with 0 for observed links."""
        if not (len(anchors) and len(answers)):
            return
        edges = self._build_adjacency(relation_id)
        score_block = self._create_block_scorer(baseline, edges, answers)
        observed = edges[:, answers]
        for block in np.array_split(anchors, len(anchors) * len(answers) // MAX_BLOCK_CELLS + 1):
            matrix = np.asarray(score_block(block), np.float32, order="C")
            matrix[observed[block].nonzero()] = 0
            matrix[block[:, None] == answers] = 0
            yield block, matrix

    def _create_block_scorer(
        self, baseline: Baseline, edges: csr_array, answers: IdArray
    ) -> Callable[[IdArray], ScoreBlock]:
        """Return a function from anchors to their scores of `answers`, given `edges`."""
        if baseline == "popularity":
            anchor_counts, answer_counts = edges.sum(1) + 1, edges.sum(0)[answers] + 1
            return lambda block: np.outer(anchor_counts[block], answer_counts)
        if baseline == "common neighbours":
            second_steps = self._transitions[:, answers]
            return lambda block: (self._all_edges[block] @ second_steps).toarray()
        second_steps, third_steps = _normalize_rows(edges.T.tocsr()), _normalize_rows(edges, np.inf)
        third_steps = third_steps[:, answers]
        return lambda block: (edges[block] @ second_steps @ third_steps).toarray()

    def _build_adjacency(self, relation_id: int) -> csr_array:
        """Return the matrix (anchors, answers) of one directed relation."""
        anchors, _, answers = self._graph.get_triples(relation_id).T
        entries = np.ones(len(anchors), np.float32), (anchors, answers)
        return csr_array(entries, (self._triples.entity_count,) * 2)

    @cached_property
    def _all_edges(self) -> csr_array:
        """The number of edges between each pair of entities."""
        triples = self._triples
        arrays = np.ones(len(triples.answers), np.float32), triples.answers, triples.anchor_offsets
        return csr_array(arrays, (triples.entity_count,) * 2, copy=True)

    @cached_property
    def _transitions(self) -> csr_array:
        """The probability that a step of a walk leads from one entity to another."""
        return _normalize_rows(self._all_edges)


def _normalize_rows(edges: csr_array, max_degree: float = MAX_WALK_DEGREE) -> csr_array:
    """Divide each row by its sum, and empty the rows whose sum exceeds `max_degree`."""
    degrees = edges.sum(1)
    scales = ((degrees <= max_degree) / np.maximum(degrees, 1)).repeat(np.diff(edges.indptr))
    normalized = csr_array(
        (edges.data * scales, edges.indices, edges.indptr), edges.shape, copy=True
    )
    normalized.eliminate_zeros()
    return normalized
