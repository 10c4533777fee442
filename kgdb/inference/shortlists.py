"""Collects each query's candidate answers, and their features, from the feature providers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kgdb.graph.triple_index import IdArray, Int32Array
from kgdb.inference.features.base import (
    CandidateBatch,
    FeatureBlock,
    FeaturePlugin,
    FeatureProvider,
)
from kgdb.inference.features.embeddings import EmbeddingFeatures
from kgdb.inference.features.rules import RuleFeatures
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.scoring.nearest_neighbors import NearestNeighborIndex

SHORTLIST_BATCH_SIZE = 1024


@dataclass(frozen=True)
class ShortlistBatch:
    """The shortlists of a batch of queries.

    Attributes:
        candidates: Entity ids, shape (queries, length), padded at the end with -1.
        features: Of each candidate.
        thresholds: The first embedding's score of its last candidate, shape (queries,). No
            unlisted entity scores higher.
    """

    candidates: Int32Array
    features: FeatureBlock
    thresholds: Float32Array


class ShortlistBuilder:
    """Builds shortlists of unknown answers.

    Args:
        embeddings: Trained on the triples of the rule set. The first retrieves candidates.
        plugins: `RuleFeatures`, then any others.
        neighbor_index: Replaces the first embedding's scan of all entities.

    Attributes:
        providers: In the order of their features, which saved rerankers depend on.
        length: The number of candidates per query.
    """

    def __init__(
        self,
        embeddings: Sequence[EmbeddingModel],
        plugins: Sequence[FeaturePlugin],
        neighbor_index: NearestNeighborIndex | None = None,
    ) -> None:
        rules, *other_plugins = plugins
        assert isinstance(rules, RuleFeatures)
        self.rule_set, self.plugins, self.neighbor_index = rules.rule_set, plugins, neighbor_index
        embedding_providers = [
            EmbeddingFeatures(embedding, position, neighbor_index)
            for position, embedding in enumerate(embeddings)
        ]
        self._retriever = embedding_providers[0]
        self.providers: list[FeatureProvider] = [rules, *embedding_providers, *other_plugins]
        self._proposers = [*embedding_providers, *other_plugins, rules]
        self.feature_names = get_feature_names(self.providers)
        self.length = sum(provider.candidate_count for provider in self.providers)

    def iter_shortlists(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> Iterator[tuple[IdArray, ShortlistBatch]]:
        """Yield the indices of a batch of the queries, and that batch's shortlists."""
        if not self.neighbor_index:
            scans = self._retriever.embedding.scan_entities(anchors, directed_relation_ids)
            for rows, scores in scans:
                yield rows, self.build_batch(anchors[rows], directed_relation_ids[rows], scores)
            return
        for start in range(0, len(anchors), SHORTLIST_BATCH_SIZE):
            rows = np.arange(start, min(start + SHORTLIST_BATCH_SIZE, len(anchors)))
            yield rows, self.build_batch(anchors[rows], directed_relation_ids[rows], None)

    def build_batch(
        self, anchors: IdArray, directed_relation_ids: IdArray, embedding_scores: Tensor | None
    ) -> ShortlistBatch:
        """Build the shortlists of one batch of queries.

        Args:
            anchors: Entity ids, shape (queries,).
            directed_relation_ids: Shape (queries,).
            embedding_scores: The first embedding's, shape (queries, entities). Known answers are
                masked in place. With None, the nearest-neighbour index is searched.
        """
        candidates = np.full((len(anchors), self.length), -1, np.int32)
        known_triples = self.rule_set.known_triples
        batch = CandidateBatch(
            anchors, directed_relation_ids, known_triples, candidates, embedding_scores
        )
        for proposer in self._proposers:
            proposer.propose_candidates(batch)
        blocks = [
            block for provider in self.providers for block in provider.compute_features(batch)
        ]
        names = tuple(name for block in blocks for name in block.names)
        features = FeatureBlock(names, torch.cat([block.values for block in blocks], 2))
        thresholds = np.nan_to_num(self._retriever.get_top_scores(batch)[:, -1], neginf=0)
        return ShortlistBatch(candidates, features, thresholds)


def get_feature_names(providers: Sequence[FeatureProvider]) -> tuple[str, ...]:
    """Return the names of all features of `providers`, in their order."""
    return tuple(name for provider in providers for name in provider.feature_names)
