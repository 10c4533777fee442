"""Candidates and features from an embedding model."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from kgdb.graph import Graph
from kgdb.graph.triple_index import IdArray, expand_ranges, invert_relation_ids
from kgdb.inference.features.base import (
    CandidateBatch,
    FeatureBlock,
    FeatureProvider,
    FileContent,
    UpdateContext,
    validate_state_dict,
)
from kgdb.kernels import map_in_threads
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.kernels.cpu.similarities import compute_candidate_similarities
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.scoring.nearest_neighbors import NearestNeighborIndex
from kgdb.scoring.ranking import get_top_k, mask_excluded_answers
from kgdb.training.fine_tuning import fine_tune_embedding
from kgdb.training.plan import TrainingPlan

EMBEDDING_CANDIDATE_COUNT = 64
# The feature to which the reranker adds its correction.
BASE_FEATURE = "embedding0.score_log_softmax"
# Of the first embedding only.
_RETRIEVAL_FEATURES = ("score_softmax", "top_scores_logsumexp")
# In the order of `compute_candidate_similarities`.
_SIMILARITY_FEATURES = ("score", "inverse_score", "anchor_similarity", "answer_similarity", "norm")
_LOG_SOFTMAX_FEATURES = ("score_log_softmax", "inverse_score_log_softmax")
# The file name stems of the evaluation scorer's and the serving scorer's embeddings.
EVALUATION_STEM, SERVING_STEM = "measured", "served"


def get_embedding_file_name(stem: str, position: int) -> str:
    """Return the name of the file that stores the embedding at `position` in a scorer."""
    return f"{stem}{position or ''}.safetensors"


class EmbeddingFeatures(FeatureProvider):
    """Scores candidates with one embedding. The first embedding also proposes its top answers.

    It is no `FeaturePlugin`: `EmbeddingLearner` trains it, also outside an ensemble, and the
    evaluation and serving scorers each have their own parameters.

    Args:
        embedding: The trained embedding.
        position: Its index among the scorer's embeddings.
        neighbor_index: Retrieves candidates for batches without `embedding_scores`.
        file_stem: `EVALUATION_STEM` or `SERVING_STEM`, for `export_files`.
    """

    def __init__(
        self,
        embedding: EmbeddingModel,
        position: int,
        neighbor_index: NearestNeighborIndex | None = None,
        file_stem: str = EVALUATION_STEM,
    ) -> None:
        self.embedding, self._position, self._neighbor_index = embedding, position, neighbor_index
        self.name, self._file_stem = f"embedding{position}", file_stem
        self.candidate_count = 0 if position else EMBEDDING_CANDIDATE_COUNT
        retrieval_features = () if position else _RETRIEVAL_FEATURES
        self.feature_names = self._prefix_names(
            *retrieval_features, *_SIMILARITY_FEATURES, *_LOG_SOFTMAX_FEATURES
        )
        # Scores and norms grow with the epochs, and a fold's embedding is trained for fewer.
        self.drifting_feature_names = tuple(
            name for name in self.feature_names if name not in self._prefix_names("score_softmax")
        )

    @staticmethod
    def load_embedding(
        path: Path, plan: TrainingPlan, graph: Graph, device: torch.device
    ) -> EmbeddingModel:
        """Restore an embedding from the file that `export_files` described.

        Raises:
            ValueError: The file is malformed or does not match `plan` and `graph`.
        """
        # Checked before allocation, since the settings may specify arbitrarily large tables.
        if 4 * plan.count_floats(graph) > path.stat().st_size:
            raise ValueError(f"the tables are larger than their file {path.name}")
        embedding = plan.allocate_embedding(graph, device, skip_initialization=True)
        # The file is memory-mapped, so the embedding holds the only copy.
        stored = safetensors.torch.load_file(path)
        validate_state_dict(embedding.state_dict(), stored)
        embedding.load_state_dict(stored)
        return embedding

    def export_files(self) -> Mapping[str, FileContent]:
        def write_parameters(path: Path) -> None:
            safetensors.torch.save_file(self.embedding.state_dict(), path)

        return {get_embedding_file_name(self._file_stem, self._position): write_parameters}

    def update(self, context: UpdateContext) -> Self:
        plan = context.plans[self._position]
        embedding = fine_tune_embedding(self.embedding, plan, context.id_mapping, context.delta)
        return type(self)(embedding, self._position, file_stem=self._file_stem)

    def propose_candidates(self, batch: CandidateBatch) -> None:
        """Start each shortlist. Masks the known answers in `batch.embedding_scores` in place."""
        if not self.candidate_count:
            return
        queries = batch.anchors, batch.directed_relation_ids, batch.known_triples
        ids: IdArray
        if (scores := batch.embedding_scores) is None:
            assert self._neighbor_index
            ids, top_scores = self._neighbor_index.predict_top_k(*queries, self.candidate_count)
        else:
            mask_excluded_answers(scores, *queries)
            top_scores, ids = get_top_k(scores, min(self.candidate_count, scores.shape[1]))
        batch.candidates[:, : ids.shape[1]] = np.where(np.isfinite(top_scores), ids, -1)
        batch.intermediates[self.name] = top_scores

    def get_top_scores(self, batch: CandidateBatch) -> Float32Array:
        """Return the descending scores of the proposed candidates, shape (queries, k)."""
        top_scores: Float32Array = batch.intermediates[self.name]
        return top_scores

    def compute_features(self, batch: CandidateBatch) -> list[FeatureBlock]:
        similarities = self._compute_similarities(batch)
        log_softmax = batch.compute_log_softmax([similarities[..., 0], similarities[..., 1]])
        blocks = [
            FeatureBlock(self._prefix_names(*_SIMILARITY_FEATURES), similarities),
            FeatureBlock(self._prefix_names(*_LOG_SOFTMAX_FEATURES), log_softmax),
        ]
        if not self.candidate_count:
            return blocks
        logsumexp = torch.from_numpy(self.get_top_scores(batch)).clamp(min=-1e4).logsumexp(1)
        softmax = log_softmax[..., :1].exp()
        retrieval = torch.cat([softmax, logsumexp[:, None, None].expand_as(softmax)], 2)
        return [FeatureBlock(self._prefix_names(*_RETRIEVAL_FEATURES), retrieval), *blocks]

    def _prefix_names(self, *names: str) -> tuple[str, ...]:
        """Prefix each feature name with this plug-in's name and a dot."""
        return tuple(f"{self.name}.{name}" for name in names)

    @cached_property
    def _entity_table(self) -> Tensor:
        """The `entity` table on the CPU."""
        return self.embedding.tables["entity"].cpu()

    def _compute_similarities(self, batch: CandidateBatch) -> Tensor:
        """Return the `_SIMILARITY_FEATURES`, shape (queries, candidates, features).

        Each candidate is compared with the query vector, the mirrored inverse query vector, the
        anchor, and the mean of the known answers.
        """
        embedding, table, known_triples = self.embedding, self._entity_table, batch.known_triples
        anchors, relation_ids = batch.anchors, batch.directed_relation_ids
        is_dot = embedding.model.comparator == "dot"
        starts, stops = known_triples.get_answer_ranges(anchors, relation_ids)
        counts = stops - starts
        answers = known_triples.answers[expand_ranges(starts, stops)[1]].astype(np.int64)
        offsets = torch.from_numpy(np.cumsum(counts) - counts)
        mean_answers = embedding_bag(torch.from_numpy(answers), table, offsets)
        references = torch.stack([table[anchors], mean_answers], 1)
        inverse_ids = invert_relation_ids(relation_ids, known_triples.relation_count)
        query_vectors = [
            embedding.compute_query_vectors(anchors, relation_ids),
            embedding.compute_query_vectors(anchors, inverse_ids, mirrored=True),
        ]
        references = normalize(references, dim=2) if is_dot else references
        vectors = torch.cat([torch.stack(query_vectors, 1).cpu(), references], 1).numpy()
        similarities = np.empty((*batch.candidates.shape, len(_SIMILARITY_FEATURES)), np.float32)
        entity_vectors = table.numpy()
        map_in_threads(
            lambda chunk: compute_candidate_similarities(
                entity_vectors, vectors[chunk], batch.candidates[chunk], is_dot, similarities[chunk]
            ),
            len(similarities),
            128,
        )
        similarities[counts == 0, :, _SIMILARITY_FEATURES.index("answer_similarity")] = 0
        return torch.from_numpy(similarities)
