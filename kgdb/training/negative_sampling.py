"""Negative sampling: the corrupted answers against which a query's true answer is scored."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgdb.config import Hyperparameters
from kgdb.graph.triple_index import TripleIndex, invert_relation_ids
from kgdb.models.base import Model
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.training.answer_lookup import AnswerLookup
from kgdb.training.rng import DeviceRandomGenerator

MAX_ATTEMPTS = 10


def compute_inclusion_probabilities(
    weights: NDArray[np.float64], count: int
) -> NDArray[np.float64]:
    """Compute inclusion probabilities for sampling `count` items without replacement.

    Args:
        weights: Positive sampling weights, shape (n,).
        count: The sample size, at most n.

    Returns:
        Probabilities that sum to `count` and are proportional to `weights`, except where they are
        capped at 1.
    """
    descending = np.sort(weights)[::-1]
    remaining = np.cumsum(descending[::-1])[::-1][:count]
    scales = (count - np.arange(count)) / remaining
    scale = float(scales[np.argmax(scales * descending[:count] <= 1 + 1e-12)])
    return (weights * scale).clip(max=1)


class SystematicSampler:
    """Systematic sampling of `count` distinct entities, at exactly their inclusion probabilities.

    The entities are shuffled once. Each sample takes evenly spaced points, at a random offset, on
    their cumulative probabilities.
    """

    def __init__(self, probabilities: Tensor, count: int, generator: DeviceRandomGenerator) -> None:
        self._shuffled_ids = generator.permutation(len(probabilities))
        self._cumulative_probabilities = probabilities[self._shuffled_ids].cumsum(0)
        self._points = torch.arange(count, dtype=probabilities.dtype, device=probabilities.device)

    def sample(self, rngs: Sequence[np.random.Generator]) -> Tensor:
        """Return one sample of entity ids per generator, shape (len(rngs), count)."""
        offsets = self._points.new_tensor([rng.uniform(1e-6, 1 - 1e-6) for rng in rngs])
        return self._shuffled_ids[
            torch.searchsorted(self._cumulative_probabilities, self._points + offsets[:, None])
        ]


class PerQueryNegativeSampler:
    """Samples separate negatives for each query: uniform, by frequency, or constrained by type."""

    def __init__(
        self,
        embedding: EmbeddingModel,
        known_triples: TripleIndex,
        answer_lookup: AnswerLookup,
        hyperparameters: Hyperparameters,
    ) -> None:
        self._embedding = embedding
        self._known_triples = known_triples
        self._lookup = answer_lookup
        self._hyperparameters = hyperparameters

    def sample(
        self,
        anchors: Tensor,
        directed_relation_ids: Tensor,
        answers: Tensor,
        generator: DeviceRandomGenerator,
    ) -> Tensor:
        """Sample negatives, rejecting the answer itself or, with `filtered`, any known answer.

        Args:
            anchors: Entity ids, shape (queries,).
            directed_relation_ids: Shape (queries,).
            answers: The true answers, shape (queries,).
            generator: The source of randomness.

        Returns:
            Entity ids, shape (queries, hyperparameters.negatives).
        """
        count = self._hyperparameters.negatives
        negatives = answers.new_empty(len(answers) * count)
        pending = torch.arange(len(negatives), device=negatives.device)
        # Later attempts drop the type constraint, since all known answers of a relation may be true
        # for one query.
        for attempt in range(MAX_ATTEMPTS):
            query_indices = pending // count
            pending_relation_ids = directed_relation_ids.index_select(0, query_indices)
            pending_answers = answers.index_select(0, query_indices)
            sampled = self._sample_candidates(
                pending_relation_ids, pending_answers, generator, attempt < MAX_ATTEMPTS // 2
            )
            negatives.index_copy_(0, pending, sampled)
            if self._hyperparameters.filtered:
                is_true_triple = self._lookup.contains(
                    anchors.index_select(0, query_indices), pending_relation_ids, sampled
                )
            else:
                is_true_triple = pending_answers == sampled
            pending = pending[is_true_triple]
            if not len(pending):
                break
        # A negative that is still true after the last attempt is replaced by the answer itself,
        # which the losses ignore.
        negatives[pending] = answers[pending // count]
        return negatives.view(len(answers), count)

    def _sample_candidates(
        self,
        directed_relation_ids: Tensor,
        answers: Tensor,
        generator: DeviceRandomGenerator,
        use_types: bool,
    ) -> Tensor:
        """Sample one candidate negative entity id per query, shape (n,). It may be a true answer.

        With `use_types`, the fraction `typed` is drawn from the answers of the query's relation, or
        from entities of their types.
        """
        count = len(directed_relation_ids)
        embedding = self._embedding
        known_triples = self._known_triples
        model_negatives = None
        if type(embedding.model).draw_rivals is not Model.draw_rivals:
            host_answers = answers.cpu().numpy()
            model_negatives = embedding.model.draw_rivals(
                host_answers, embedding.context, generator.numpy_generator
            )
        if model_negatives is None:
            sampled = generator.integers(known_triples.entity_count, count)
        else:
            sampled = embedding.to_tensor(model_negatives).long()
        if self._hyperparameters.popular:
            popular_indices = (generator.uniform(count) < self._hyperparameters.popular).nonzero()[
                :, 0
            ]
            positions = generator.integers(len(self._all_answers), len(popular_indices))
            sampled[popular_indices] = self._all_answers[positions].long()
        if use_types and self._hyperparameters.typed:
            typed_indices = (generator.uniform(count) < self._hyperparameters.typed).nonzero()[:, 0]
            relation_answers, offsets, sizes = self._answers_by_relation
            typed_relation_ids = directed_relation_ids[typed_indices]
            positions = (generator.uniform(len(typed_indices)) * sizes[typed_relation_ids]).long()
            typed_negatives = relation_answers[offsets[typed_relation_ids] + positions]
            if known_triples.type_constraints:
                typed_negatives = embedding.to_tensor(
                    known_triples.type_constraints.sample_same_type(
                        typed_negatives.cpu().numpy(), generator.numpy_generator
                    )
                )
            sampled[typed_indices] = typed_negatives.long()
        return sampled

    @cached_property
    def _all_answers(self) -> Tensor:
        return self._embedding.to_tensor(self._known_triples.answers)

    @cached_property
    def _answers_by_relation(self) -> tuple[Tensor, Tensor, Tensor]:
        """The distinct answers of all directed relations, and each one's offset and count."""
        entities, directed_relation_ids, _ = self._known_triples.distinct_queries.T
        directed_relation_ids = invert_relation_ids(
            directed_relation_ids, self._known_triples.relation_count
        )
        sizes = np.bincount(directed_relation_ids, minlength=2 * self._known_triples.relation_count)
        to_tensor, order = (
            self._embedding.to_tensor,
            np.argsort(directed_relation_ids, kind="stable"),
        )
        return to_tensor(entities[order]), to_tensor(np.cumsum(sizes) - sizes), to_tensor(sizes)
