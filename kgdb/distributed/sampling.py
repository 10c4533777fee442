"""Each worker trains on the queries of its local anchors, with negatives from the whole graph."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kgdb.config import Hyperparameters
from kgdb.distributed.embedding import ShardedEmbedding
from kgdb.errors import InputError
from kgdb.graph.triple_index import TripleIndex, to_forward_triples
from kgdb.models.base import Side
from kgdb.training.batch_sampling import BatchSampler, QueryPartition, TrainingBatch
from kgdb.training.rng import DeviceRandomGenerator
from kgdb.training.step_strategy import BatchSource


class ShardedBatchSource(BatchSource, QueryPartition):
    """Gives all workers the same number of steps, whose batches sum to the configured size.

    Args:
        embedding: This worker's shard of the embedding.
        known_triples: The training queries whose anchors this worker owns.
        hyperparameters: `batch` is the size summed over all workers.
        seed: The run's seed. Each worker derives a different one.
    """

    def __init__(
        self,
        embedding: ShardedEmbedding,
        known_triples: TripleIndex,
        hyperparameters: Hyperparameters,
        seed: int,
    ) -> None:
        group, queries = embedding.group, known_triples.get_directed_triples()
        self._embedding, self._group, self._batch_size = embedding, group, hyperparameters.batch
        self._local_count, self._query_count, self._step_count = len(queries), 0, 0
        self._is_inverse = embedding.to_tensor(queries[:, 1] >= known_triples.relation_count)
        # The probability of keeping each local query, if only one side of a triple is corrupted.
        self._keep_probabilities = None
        if hyperparameters.sampling != "both":
            by_relation = self._compute_side_probabilities(known_triples, hyperparameters.sampling)
            self._keep_probabilities = by_relation[embedding.to_tensor(queries[:, 1])]
        # The local sampler keeps both sides, since `sample_queries` chooses between them.
        local_batch_size = -(-hyperparameters.batch // group.world_size)
        self._sampler = BatchSampler(
            embedding,
            to_forward_triples(queries, known_triples.relation_count),
            known_triples,
            hyperparameters.model_copy(update={"batch": local_batch_size, "sampling": "both"}),
            seed * group.world_size + group.rank,
            partition=self,
        )

    @property
    def query_count(self) -> int:
        return self._query_count

    def iterate_batches(self, epoch: int, first_step: int) -> Iterator[TrainingBatch]:
        """Yield this worker's batches of `epoch`, starting at `first_step`.

        A batch's `size` counts all workers' queries, so that all report the same progress.
        """
        for step, batch in enumerate(self._sampler.iter_batches(epoch, first_step), first_step):
            start, stop = (self._query_count * n // self._step_count for n in (step, step + 1))
            yield replace(batch, size=stop - start)

    def get_query_indices(self) -> Tensor:
        """Return the local query indices, offset by the local query count for head queries."""
        indices = torch.arange(self._local_count, device=self._embedding.device)
        return indices + self._local_count * self._is_inverse

    def reduce_mean(self, local_mean: Tensor) -> Tensor:
        total = self._group.all_reduce_sum(np.array([float(local_mean) * self._local_count]))[0]
        return local_mean.new_tensor(total / self._group.all_reduce_count(self._local_count))

    def sample_queries(self, query_indices: Tensor, generator: DeviceRandomGenerator) -> Tensor:
        """Return the random subset of `query_indices` for one epoch, or all if sampling is "both".

        A triple's two queries may be on different workers, so each is drawn independently.
        """
        if self._keep_probabilities is None:
            return query_indices
        probabilities = self._keep_probabilities[query_indices % self._local_count]
        return query_indices[generator.uniform(len(query_indices)) < probabilities]

    def split_steps(
        self, groups: Tensor, generator: DeviceRandomGenerator
    ) -> list[tuple[Side, Tensor]]:
        """Split `groups` into shuffled (side, groups) steps, equally many on every worker.

        A collective call. Raises `InputError` if a worker has fewer than two groups.
        """
        workers = self._group
        self._query_count = workers.all_reduce_count(self._sampler.queries_per_epoch)
        min_group_count = -int(workers.all_reduce_max(np.array([-len(groups)]))[0])
        if min_group_count < len(Side):
            raise InputError(
                f"The graph has too few queries for {workers.world_size} workers. Use fewer, or "
                "train without torchrun."
            )
        step_count = math.ceil(workers.all_reduce_count(groups.numel()) / self._batch_size)
        step_count = self._step_count = int(np.clip(step_count, len(Side), min_group_count))
        is_head = (groups[:, 0] >= self._local_count) & (not self._embedding.reciprocal)
        tails, heads = groups[~is_head], groups[is_head]
        # Each side gets steps in proportion to its groups: at least one if it has any, none empty.
        min_head_steps = max(step_count - len(tails), min(len(heads), 1))
        max_head_steps = min(step_count - min(len(tails), 1), len(heads))
        head_steps = round(step_count * len(heads) / len(groups))
        head_steps = int(np.clip(head_steps, min_head_steps, max_head_steps))
        steps = [
            (side, step_groups)
            for side, side_groups, side_steps in zip(
                Side, (tails, heads), (step_count - head_steps, head_steps), strict=True
            )
            if side_steps
            for step_groups in side_groups.tensor_split(side_steps)
        ]
        return [steps[index] for index in generator.numpy_generator.permutation(step_count)]

    def _compute_side_probabilities(self, known_triples: TripleIndex, sampling: str) -> Tensor:
        """Return the probability of training on a query, for each directed relation."""
        count = 2 * known_triples.relation_count
        anchor_counts = self._group.all_reduce_sum(
            np.bincount(known_triples.distinct_queries[:, 1], minlength=count)
        )
        # With bern, each side is chosen in proportion to its number of distinct anchors.
        weights = (anchor_counts if sampling == "bern" else np.ones(count)).reshape(2, -1)
        return self._embedding.to_tensor((weights / np.maximum(weights.sum(0), 1)).ravel())
