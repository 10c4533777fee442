"""Batches for an incremental update: the changed triples, and a weighted sample of the others."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgdb.config import Hyperparameters
from kgdb.graph import Triples
from kgdb.graph.triple_index import TripleIndex
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.training.batch_sampling import GROUP_SIZE_RANGE, BatchSampler
from kgdb.training.negative_sampling import compute_inclusion_probabilities
from kgdb.training.rng import DeviceRandomGenerator

# Queries per epoch for each trainable existing entity, and for each trainable relation.
QUERIES_PER_ENTITY, QUERIES_PER_RELATION = 24, 2000
# Unrelated queries per epoch: the number per related query, and the minimum.
UNRELATED_QUERY_RATIO, MIN_UNRELATED_QUERIES = 0.25, 64
# The maximum fraction of the shared negatives that is reserved for trainable entities.
MAX_TRAINABLE_NEGATIVE_FRACTION = 0.3
# The weight of a query whose answer is a new entity. Among frozen rows, such an entity can fit its
# triples only by scoring high for all similar queries, which would displace existing answers.
NEW_ANSWER_WEIGHT = 0.15
# Above this many triples, only a sample of the unrelated ones is considered.
MAX_UNRELATED_TRIPLES = 500_000


class ReplaySampler(BatchSampler):
    """Importance-samples queries, so that trainable rows get the gradient of a full epoch.

    Each query is weighted by the inverse of its sampling probability. Without the existing triples,
    nothing would lower a new entity's score where it is the wrong answer.
    """

    def __init__(
        self,
        embedding: EmbeddingModel,
        triples: Triples,
        known_triples: TripleIndex,
        hyperparameters: Hyperparameters,
        seed: int,
        *,
        added: TripleIndex,
        entities: NDArray[np.bool_],
        relations: NDArray[np.bool_],
    ) -> None:
        """Compute each query's sampling probability and weight.

        Args:
            embedding: The model to update.
            triples: All triples after the change, shape (n, 3).
            known_triples: The index of `triples`.
            hyperparameters: Those that the model was trained with.
            seed: Seeds all sampling.
            added: The index of the added triples.
            entities: Boolean mask of the trainable entities.
            relations: Boolean mask of the trainable relations.
        """
        triples, multiplicities = _subsample_unrelated(triples, added, entities, relations, seed)
        super().__init__(embedding, triples, known_triples, hyperparameters, seed)
        self._group_size = min(self._group_size, GROUP_SIZE_RANGE[0])
        query_indices = self._get_all_query_indices()
        anchors, directed_relation_ids, answers = (
            ids.cpu().numpy() for ids in self._decode_queries(query_indices)
        )
        starts, stops = known_triples.get_answer_ranges(anchors, directed_relation_ids)
        entity_probabilities = entities * QUERIES_PER_ENTITY / 2 / known_triples.degrees.clip(min=1)
        relation_probabilities = (
            np.tile(relations, 2)
            * QUERIES_PER_RELATION
            / 2
            / known_triples.triple_counts.clip(min=1)
        )
        probabilities = np.maximum(
            np.maximum(entity_probabilities[anchors], entity_probabilities[answers]),
            relation_probabilities[directed_relation_ids],
        )
        # If a query gained an answer, replay its other answers too, to constrain the new one.
        is_changed_query = np.zeros(len(known_triples.answers), np.bool_)
        if len(added.answers):
            is_changed_query[known_triples.get_answer_ranges(*added.distinct_queries.T[:2])[0]] = (
                True
            )
            changed_indices = np.flatnonzero(is_changed_query[starts])
            probabilities[
                changed_indices[
                    added.contains(
                        anchors[changed_indices],
                        directed_relation_ids[changed_indices],
                        answers[changed_indices],
                    )
                ]
            ] = 1
        answer_counts = np.ones_like(starts) if hyperparameters.loss == "1-n" else stops - starts
        probabilities = np.maximum(probabilities, is_changed_query[starts] / answer_counts).clip(
            max=1
        )
        unrelated_count = max(UNRELATED_QUERY_RATIO * probabilities.sum(), MIN_UNRELATED_QUERIES)
        multiplicities = multiplicities[query_indices.cpu().numpy() % len(triples)]
        probabilities = np.maximum(
            probabilities, (unrelated_count * multiplicities / multiplicities.sum()).clip(max=1)
        )
        weights = (stops - starts).astype(np.float32) ** -hyperparameters.balance
        mean_weight = 1 if hyperparameters.thin else np.average(weights, weights=multiplicities)
        weights = (weights * multiplicities / mean_weight / probabilities).astype(np.float32)
        weights[(added.degrees == known_triples.degrees)[answers]] *= NEW_ANSWER_WEIGHT
        self._query_weights = torch.zeros(2 * len(triples), device=embedding.device)
        self._query_weights[query_indices] = embedding.to_tensor(weights)
        order = np.argsort(starts, kind="stable")
        self._order = query_indices[embedding.to_tensor(order)]
        self._cumulative_probabilities = np.cumsum(probabilities[order])
        # Only the softmax loss corrects for the sampling probabilities of its negatives.
        if hyperparameters.shared and hyperparameters.loss == "softmax" and entities.any():
            extra_probability = min(
                1, MAX_TRAINABLE_NEGATIVE_FRACTION * self._negative_count / entities.sum()
            )
            entity_weights = self._expected_counts.cpu().numpy() + extra_probability * entities
            self._expected_counts = embedding.to_tensor(
                compute_inclusion_probabilities(entity_weights, self._negative_count)
            )

    def _sample_query_indices(self, generator: DeviceRandomGenerator) -> Tensor:
        """Sample systematically, which keeps each query near its expected number of answers."""
        positions = np.searchsorted(
            self._cumulative_probabilities,
            np.arange(generator.numpy_generator.random(), self._cumulative_probabilities[-1]),
        )
        return self._order[self._embedding.to_tensor(positions)]

    def _compute_weights(
        self, query_indices: Tensor, ranges: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        """Return the precomputed loss weight of each query, ignoring `ranges`."""
        return self._query_weights[query_indices]


def _subsample_unrelated(
    triples: Triples,
    added: TripleIndex,
    entities: NDArray[np.bool_],
    relations: NDArray[np.bool_],
    seed: int,
) -> tuple[Triples, NDArray[np.float64]]:
    """Return the related triples and a sample of the others, with their importance weights."""
    if len(triples) <= MAX_UNRELATED_TRIPLES:
        return triples, np.ones(len(triples))
    heads, relation_ids, tails = triples.T
    is_related = entities[heads] | entities[tails] | relations[relation_ids]
    for anchors, shift in ((heads, 0), (tails, len(relations))):
        rows = np.flatnonzero((added.degrees > 0)[anchors])
        is_related[rows] |= added.count_answers(anchors[rows], relation_ids[rows] + shift) > 0
    keep_probability = MAX_UNRELATED_TRIPLES / len(triples)
    is_kept = is_related | (
        np.random.default_rng(seed).random(len(triples), np.float32) < keep_probability
    )
    return triples.compress(is_kept, 0), np.where(is_related[is_kept], 1, 1 / keep_probability)
