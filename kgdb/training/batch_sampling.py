"""Training batches of queries and negatives. Each depends only on the seed, epoch and step.

With n triples, query index i < n asks for the tail of triple i, and index n + i for its head. An
epoch stores only its shuffled query indices. Batches are built from them on the training device,
for a chunk of steps at a time.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgdb.config import Hyperparameters
from kgdb.graph import Triples
from kgdb.graph.triple_index import TripleIndex
from kgdb.models.base import Side
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.training.answer_lookup import AnswerLookup, create_answer_lookup
from kgdb.training.negative_sampling import (
    PerQueryNegativeSampler,
    SystematicSampler,
    compute_inclusion_probabilities,
)
from kgdb.training.rng import DeviceRandomGenerator

GROUP_SIZE_RANGE = (8, 128)
# Query and negative ids per chunk of steps: what fits a CPU's cache, or keeps a GPU busy.
CPU_CHUNK_IDS, DEVICE_CHUNK_IDS = 2**16, 2**23
# The mean balance weight is estimated from at most this many evenly spaced queries.
MAX_WEIGHTED_QUERIES = 2**21


@dataclass(frozen=True, kw_only=True)
class TrainingBatch:
    """Queries of one side, with shape (groups, members), on the model's device."""

    side: Side
    # The number of queries, without padding.
    size: int
    anchors: Tensor
    directed_relation_ids: Tensor
    answers: Tensor
    # Loss weights, which are zero for the padding of a group.
    weights: Tensor
    # Shape (n,) for distinct ids that the batch shares, or else (groups, members, n).
    negatives: Tensor
    # Each negative's expected count in a sample, for the sampled-softmax correction.
    expected_counts: Tensor
    # The training triples, which identify false negatives.
    answer_lookup: AnswerLookup
    # The range of each query's answers in `answer_lookup`, if the hyperparameters need it.
    answer_ranges: tuple[Tensor, Tensor] | None


class QueryPartition(Protocol):
    """The queries of one data-parallel worker. All workers call each method in the same order."""

    def get_query_indices(self) -> Tensor:
        """Return the indices of all queries that this worker trains on."""

    def reduce_mean(self, local_mean: Tensor) -> Tensor:
        """Return the mean over all workers' queries, given the mean over this worker's."""

    def sample_queries(self, query_indices: Tensor, generator: DeviceRandomGenerator) -> Tensor:
        """Return the subset of `query_indices` that one epoch uses."""

    def split_steps(
        self, groups: Tensor, generator: DeviceRandomGenerator
    ) -> list[tuple[Side, Tensor]]:
        """Split query groups (groups, members) into the same number of steps on every worker."""


class BatchSampler:
    """Shuffles the training queries into batches and attaches their weights and negatives."""

    def __init__(
        self,
        embedding: EmbeddingModel,
        triples: Triples,
        known_triples: TripleIndex,
        hyperparameters: Hyperparameters,
        seed: int,
        partition: QueryPartition | None = None,
    ) -> None:
        """Prepare the negative-sampling distribution and the group size.

        Args:
            embedding: The model to train, which determines the device and the batch layout.
            triples: Training triples, shape (n, 3).
            known_triples: The index of the training triples.
            hyperparameters: Supplies the batch size and the sampling settings.
            seed: Seeds all sampling.
            partition: In data-parallel training, restricts the sampler to one worker's queries.
        """
        self._partition = partition
        self._embedding = embedding
        self._known_triples = known_triples
        self._hyperparameters = hyperparameters
        self._seed = seed
        self._triples, self._device = embedding.to_tensor(triples), embedding.device
        self._lookup = create_answer_lookup(known_triples, self._device)
        self._per_query_sampler = PerQueryNegativeSampler(
            embedding, known_triples, self._lookup, hyperparameters
        )
        self._epoch_query_count = 0
        # For the 1-n loss, the first query index of each distinct query.
        self._distinct_query_indices = None
        if hyperparameters.loss == "1-n":
            starts = self._get_answer_ranges(self._get_all_query_indices())[0].cpu().numpy()
            self._distinct_query_indices = embedding.to_tensor(
                np.unique(starts, return_index=True)[1]
            )

        entity_count = known_triples.entity_count
        entity_probabilities = (
            hyperparameters.popular * known_triples.degrees / known_triples.degrees.sum()
        )
        entity_probabilities += (1 - hyperparameters.popular) / entity_count
        if hyperparameters.shared:
            self._negative_count = min(hyperparameters.negatives or entity_count, entity_count)
            self._expected_counts = embedding.to_tensor(
                compute_inclusion_probabilities(entity_probabilities, self._negative_count)
            )
        else:
            self._negative_count = hyperparameters.negatives
            self._expected_counts = embedding.to_tensor(entity_probabilities * self._negative_count)

        # Larger groups share more computation, but need more padding for rare relations.
        query_count = (
            2 * len(triples)
            if self._distinct_query_indices is None
            else len(self._distinct_query_indices)
        )
        typical_size = query_count / (2 * known_triples.relation_count) / 4
        group_size = 2 ** int(np.log2(np.clip(typical_size, *GROUP_SIZE_RANGE)))
        self._group_size = (
            min(group_size, hyperparameters.batch) if embedding.groups_by_relation else 1
        )

    @property
    def queries_per_epoch(self) -> int:
        """The number of queries in the most recently started epoch."""
        return self._epoch_query_count

    def iter_batches(self, epoch: int, start_step: int = 0) -> Iterator[TrainingBatch]:
        """Yield the batches of one epoch. Head batches and tail batches are interleaved.

        Args:
            epoch: The epoch's index, which seeds its order and its negatives.
            start_step: The number of batches to skip, to resume within an epoch.
        """
        generator = DeviceRandomGenerator(self._device, self._seed, epoch)
        groups = self._sample_groups(generator)
        shared_sampler = SystematicSampler(self._expected_counts, self._negative_count, generator)
        steps = self._split_steps(groups, generator)
        del groups
        hyperparameters = self._hyperparameters
        negative_sets = 1 if hyperparameters.shared else hyperparameters.batch
        ids_per_step = hyperparameters.batch + self._negative_count * negative_sets
        ids_per_chunk = CPU_CHUNK_IDS if self._triples.is_cpu else DEVICE_CHUNK_IDS
        chunk_steps = max(1, ids_per_chunk // ids_per_step)
        for start in range(start_step - start_step % chunk_steps, len(steps), chunk_steps):
            batches = self._build_batches(
                steps[start : start + chunk_steps], shared_sampler, epoch, start
            )
            yield from batches[max(0, start_step - start) :]

    def _get_all_query_indices(self, stride: int = 1) -> Tensor:
        """Return every `stride`-th index of the queries that an epoch can use."""
        if self._partition:
            return self._partition.get_query_indices()[::stride].contiguous()
        if self._distinct_query_indices is not None:
            return self._distinct_query_indices[::stride].clone()
        stop = 2 * len(self._triples)
        dtype = torch.int32 if stop < 2**31 else torch.int64
        return torch.arange(0, stop, stride, dtype=dtype, device=self._device)

    def _decode_queries(self, query_indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the anchors, directed relation ids and answers of the queries."""
        is_head_query = query_indices >= len(self._triples)
        triples = self._triples.index_select(0, query_indices % len(self._triples))
        heads, relations, tails = triples.T.contiguous().long()
        swap_offset = (tails - heads) * is_head_query
        return (
            heads + swap_offset,
            relations + self._known_triples.relation_count * is_head_query,
            tails - swap_offset,
        )

    def _compute_balance_weights(self, ranges: tuple[Tensor, Tensor]) -> Tensor:
        """Return each query's answer count to the power of `-balance`, from (starts, stops)."""
        return (ranges[1] - ranges[0]).float().pow(-self._hyperparameters.balance)

    def _get_answer_ranges(self, query_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (starts, stops) of each query's known answers in the answer lookup."""
        anchors, directed_relation_ids, _ = self._decode_queries(query_indices)
        return self._lookup.get_ranges(anchors, directed_relation_ids)

    def _look_up_balance_weights(self, query_indices: Tensor) -> Tensor:
        """Return the balance weights of `query_indices`, computed in chunks to bound memory."""
        ranges = map(self._get_answer_ranges, query_indices.split(MAX_WEIGHTED_QUERIES))
        return torch.cat([self._compute_balance_weights(chunk_ranges) for chunk_ranges in ranges])

    @cached_property
    def _mean_balance_weight(self) -> Tensor:
        """The mean balance weight over all workers' queries, sampled on a large graph."""
        stride = math.ceil(2 * len(self._triples) / MAX_WEIGHTED_QUERIES)
        mean = self._look_up_balance_weights(self._get_all_query_indices(stride)).mean()
        return self._partition.reduce_mean(mean) if self._partition else mean

    def _compute_weights(
        self, query_indices: Tensor, ranges: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        """Return each query's loss weight: its balance weight divided by the mean.

        It is 1 without `ranges`, or if `thin` is set.
        """
        if ranges is None or self._hyperparameters.thin:
            return torch.ones(len(query_indices), device=self._device)
        return self._compute_balance_weights(ranges) / self._mean_balance_weight

    @cached_property
    def _head_probabilities(self) -> NDArray[np.float64]:
        """For each relation, the probability of corrupting the head rather than the tail."""
        relation_count = self._known_triples.relation_count
        if self._hyperparameters.sampling != "bern":
            return np.full(relation_count, 0.5)
        # tph / (tph + hpt) equals distinct tails / (distinct heads + distinct tails).
        anchor_counts = np.bincount(
            self._known_triples.distinct_queries[:, 1], minlength=2 * relation_count
        )
        head_counts, tail_counts = anchor_counts.reshape(2, relation_count)
        probabilities: NDArray[np.float64] = tail_counts / np.maximum(head_counts + tail_counts, 1)
        return probabilities

    def _sample_query_indices(self, generator: DeviceRandomGenerator) -> Tensor:
        """Choose an epoch's queries according to the `sampling` and `thin` settings."""
        query_indices, triple_count = self._get_all_query_indices(), len(self._triples)
        if self._hyperparameters.sampling != "both" and self._distinct_query_indices is None:
            head_probabilities = self._embedding.to_tensor(self._head_probabilities)
            probabilities = head_probabilities.index_select(0, self._triples[:, 1])
            query_indices = torch.where(
                generator.uniform(triple_count) < probabilities,
                query_indices[triple_count:],
                query_indices[:triple_count],
            )
        if self._hyperparameters.thin:
            uniforms = generator.uniform(len(query_indices))
            thinning_keys = uniforms.div_(self._look_up_balance_weights(query_indices))
            query_indices = query_indices[thinning_keys <= thinning_keys.min().clamp(min=1)]
        if self._partition:
            return self._partition.sample_queries(query_indices, generator)
        return query_indices

    def _sample_groups(self, generator: DeviceRandomGenerator) -> Tensor:
        """Return shuffled query indices, shape (groups, members), padded with -1."""
        query_indices = generator.shuffle(self._sample_query_indices(generator))
        self._epoch_query_count = len(query_indices)
        if not self._embedding.groups_by_relation:
            return query_indices[:, None]
        chunks = query_indices.split(MAX_WEIGHTED_QUERIES)
        directed_relation_ids = torch.cat(
            [self._decode_queries(chunk)[1].int() for chunk in chunks]
        )
        # Pad each directed relation to a whole number of groups. The stable sort puts padding last.
        padding_counts = -directed_relation_ids.bincount() % self._group_size
        padding_relation_ids = torch.repeat_interleave(padding_counts).int()
        order = torch.cat([directed_relation_ids, padding_relation_ids]).argsort(stable=True)
        padding = query_indices.new_full(padding_relation_ids.shape, -1)
        padded = torch.cat([query_indices, padding])[order]
        groups = padded.view(-1, self._group_size)
        return groups[generator.permutation(len(groups))]

    def _split_steps(
        self, groups: Tensor, generator: DeviceRandomGenerator
    ) -> list[tuple[Side, Tensor]]:
        """Split the groups into steps of one side each, in random order."""
        if self._partition:
            return self._partition.split_steps(groups, generator)
        by_side = [groups]
        if not self._embedding.reciprocal:
            is_head_query = groups[:, 0] >= len(self._triples)
            by_side = [groups[~is_head_query], groups[is_head_query]]
        steps = [
            (side, step_groups)
            for side, side_groups in zip(Side, by_side, strict=False)
            if len(side_groups)
            for step_groups in side_groups.tensor_split(
                math.ceil(side_groups.numel() / self._hyperparameters.batch)
            )
        ]
        return [steps[index] for index in generator.numpy_generator.permutation(len(steps))]

    def _build_batches(
        self,
        steps: Sequence[tuple[Side, Tensor]],
        shared_sampler: SystematicSampler,
        epoch: int,
        start_step: int,
    ) -> list[TrainingBatch]:
        """Build a batch, with weights and negatives, for each (side, query groups) of `steps`.

        A query index of -1 is padding and gets weight 0. `epoch` and `start_step` seed the negative
        sampling.
        """
        hyperparameters = self._hyperparameters
        groups = torch.cat([step_groups for _, step_groups in steps])
        is_query = groups >= 0
        query_indices = torch.where(is_query, groups, groups[:, :1]).flatten()
        is_query = is_query.flatten()
        anchors, directed_relation_ids, answers = self._decode_queries(query_indices)
        ranges = None
        if hyperparameters.balance or (
            hyperparameters.shared and (hyperparameters.filtered or hyperparameters.loss == "1-n")
        ):
            ranges = self._lookup.get_ranges(anchors, directed_relation_ids)
        weights = self._compute_weights(query_indices, ranges) * is_query
        lengths = [step_groups.numel() for _, step_groups in steps]

        def split_by_step(values: Tensor) -> Sequence[Tensor]:
            """Split per-query `values` into one tensor of shape (groups, members, ...) per step."""
            if self._embedding.groups_by_relation:
                rows = [len(step_groups) for _, step_groups in steps]
                return values.view(-1, self._group_size, *values.shape[1:]).split_with_sizes(rows)
            return values[None].split_with_sizes(lengths, 1)

        if hyperparameters.shared:
            seeds = ([self._seed, epoch, start_step + step + 1] for step in range(len(steps)))
            sampled = shared_sampler.sample([np.random.default_rng(seed) for seed in seeds])
            negatives: Sequence[Tensor] = sampled.unbind()
            expected_counts: Sequence[Tensor] = self._expected_counts.take(sampled).float().unbind()
        else:
            generator = DeviceRandomGenerator(self._device, self._seed, epoch, start_step + 1)
            sampled = self._per_query_sampler.sample(
                anchors, directed_relation_ids, answers, generator
            )
            negatives = split_by_step(sampled)
            expected_counts = split_by_step(self._expected_counts.take(sampled).float())
        sizes = lengths
        if self._embedding.groups_by_relation:
            step_starts = np.cumsum(lengths) - lengths
            sizes = np.add.reduceat(is_query.int().cpu().numpy(), step_starts).tolist()
        queries = [
            split_by_step(values) for values in (anchors, directed_relation_ids, answers, weights)
        ]
        starts, stops = (bounds.split(lengths) for bounds in ranges) if ranges else ((), ())
        return [
            TrainingBatch(
                side=side,
                size=sizes[step],
                anchors=queries[0][step],
                directed_relation_ids=queries[1][step],
                answers=queries[2][step],
                weights=queries[3][step],
                negatives=negatives[step],
                expected_counts=expected_counts[step],
                answer_lookup=self._lookup,
                answer_ranges=(starts[step], stops[step]) if ranges else None,
            )
            for step, (side, _) in enumerate(steps)
        ]
