"""Top-k answers among very many entities: retrieved by Faiss, then scored exactly."""

import math
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
import torch

from kgdb.graph.size_thresholds import LARGE_GRAPH_ENTITIES
from kgdb.graph.triple_index import IdArray, Int32Array, TripleIndex
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.models.base import Model
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.scoring.faiss_index import InvertedFileIndex
from kgdb.scoring.ranking import predict_top_k
from kgdb.utils import progress, threads
from kgdb.utils.isolation import create_isolated

if TYPE_CHECKING:
    from kgdb.graph.type_constraints import TypeConstraints

# The probe count doubles until recall at RECALL_K reaches the target, or this fraction of cells.
TARGET_RECALL, MAX_PROBED_FRACTION, MIN_PROBE_COUNT = 0.95, 1 / 32, 8
RECALL_K, RECALL_QUERY_COUNT = 10, 128
TRAINING_POINTS_PER_CELL = 40
# Extra candidates are fetched, since some are known answers and the index's scores approximate.
MIN_EXTRA_CANDIDATES, MAX_SEARCH_DEPTH = 8, 10_000
CANDIDATES_PER_CHUNK = 2**18


def build_neighbor_index(
    embedding: EmbeddingModel, known_triples: TripleIndex
) -> "NearestNeighborIndex | None":
    """Return an index, or None if the graph is small or the model transforms its candidates."""
    model = embedding.model
    compares_raw_rows = (
        type(model).compare is Model.compare and type(model).candidates is Model.candidates
    )
    needs_index = (
        embedding.entity_count > LARGE_GRAPH_ENTITIES
        and embedding.device.type == "cpu"
        and compares_raw_rows
        and not model.rescores
        and model.comparator in ("dot", "l1", "l2", "modulus")
        # Faiss has no build for Python 3.15 on Windows, where every entity is scored instead.
        and find_spec("faiss")
    )
    return NearestNeighborIndex(embedding, known_triples) if needs_index else None


class NearestNeighborIndex:
    """Approximate top-k prediction over an embedding's entity table.

    Attributes:
        recall: The fraction of the exact top answers found, on queries of `known_triples`.
    """

    @progress.task("Indexing the vectors")
    def __init__(self, embedding: EmbeddingModel, known_triples: TripleIndex) -> None:
        self._embedding, table = embedding, embedding.tables["entity"].numpy()
        cell_count, rng = round(2 * math.sqrt(len(table))), np.random.default_rng(0)
        training_rows = rng.permutation(len(table))[: TRAINING_POINTS_PER_CELL * cell_count]
        is_dot = embedding.model.comparator == "dot"
        self._index = create_isolated(
            InvertedFileIndex, table, training_rows, cell_count, is_dot, threads.get_thread_count()
        )

        queries = known_triples.distinct_queries[
            rng.integers(len(known_triples.distinct_queries), size=2 * RECALL_QUERY_COUNT)
        ]
        anchors, directed_relation_ids, _ = queries.T
        exact = predict_top_k(embedding, anchors, directed_relation_ids, known_triples, RECALL_K)[0]

        def measure_recall(chunk: slice) -> float:
            """Return the fraction of the exact top answers of `chunk` that the index retrieves."""
            neighbors = self.predict_top_k(
                anchors[chunk], directed_relation_ids[chunk], known_triples, 3 * RECALL_K
            )[0]
            return float((exact[chunk, :, None] == neighbors[:, None]).any(2).mean())

        self._probe_count = MIN_PROBE_COUNT
        while (
            self._probe_count < MAX_PROBED_FRACTION * cell_count
            and measure_recall(np.s_[::2]) < TARGET_RECALL
        ):
            self._probe_count *= 2
        self.recall = measure_recall(np.s_[1::2])

    def predict_top_k(
        self,
        anchors: IdArray,
        directed_relation_ids: IdArray,
        known_triples: TripleIndex,
        k: int,
        type_constraints: "TypeConstraints | None" = None,
    ) -> tuple[Int32Array, Float32Array]:
        """Like `ranking.predict_top_k`, to which queries with very many known answers fall back."""
        ids = np.empty((len(anchors), k), np.int32)
        scores = np.empty(ids.shape, np.float32)
        levels = np.ceil(
            np.log2(
                MIN_EXTRA_CANDIDATES + known_triples.count_answers(anchors, directed_relation_ids)
            )
            / 2
        )
        for level in np.unique(levels):
            rows, depth = np.flatnonzero(levels == level), k + 4 ** int(level)
            if depth > MAX_SEARCH_DEPTH:
                arguments = (
                    anchors[rows],
                    directed_relation_ids[rows],
                    known_triples,
                    k,
                    type_constraints,
                )
                ids[rows], scores[rows] = predict_top_k(self._embedding, *arguments)
                continue
            for chunk in np.array_split(rows, len(rows) * depth // CANDIDATES_PER_CHUNK + 1):
                candidates, exact = self._search_neighbors(
                    anchors[chunk],
                    directed_relation_ids[chunk],
                    known_triples,
                    depth,
                    type_constraints,
                )
                top_scores, indices = torch.from_numpy(exact).topk(k)
                ids[chunk], scores[chunk] = (
                    np.take_along_axis(candidates, indices.numpy(), 1),
                    top_scores.numpy(),
                )
        return ids, scores

    def _search_neighbors(
        self,
        anchors: IdArray,
        directed_relation_ids: IdArray,
        known_triples: TripleIndex,
        depth: int,
        type_constraints: "TypeConstraints | None",
    ) -> tuple[IdArray, Float32Array]:
        """Return the `depth` nearest entities of each query and their exact scores.

        Both have shape (queries, depth). Padding and excluded answers score -inf.
        """
        vectors = self._embedding.compute_query_vectors(anchors, directed_relation_ids).numpy()
        neighbors = self._index.search(vectors, depth, self._probe_count)
        candidates = neighbors.clip(min=0)
        scores = self._embedding.score_candidates(anchors, directed_relation_ids, candidates)
        scores[
            (neighbors < 0)
            | known_triples.get_exclusion_mask(
                anchors, directed_relation_ids, candidates, type_constraints
            )
        ] = -np.inf
        return candidates, scores
