"""The collaborators of `Trainer` that differ between one process and several workers."""

from collections.abc import Iterator
from typing import Protocol

from kgdb.config import Hyperparameters
from kgdb.graph import Triples
from kgdb.graph.collectives import SINGLE_PROCESS, Collectives
from kgdb.graph.triple_index import TripleIndex
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.training.batch_sampling import BatchSampler, TrainingBatch
from kgdb.training.optimizers import RowOptimizer, SparseOptimizer


class BatchSource(Protocol):
    """Produces the training batches of each epoch."""

    @property
    def query_count(self) -> int:
        """The number of queries, over all workers, in the most recently started epoch."""

    def iterate_batches(self, epoch: int, first_step: int) -> Iterator[TrainingBatch]:
        """Yield the batches of `epoch`, starting at index `first_step`."""


class StepStrategy(Protocol):
    """Decides where batches come from and where gradients go."""

    @property
    def group(self) -> Collectives:
        """The processes that train together. They agree on when to checkpoint and to stop."""

    def create_batch_source(
        self,
        embedding: EmbeddingModel,
        triples: Triples,
        known_triples: TripleIndex,
        hyperparameters: Hyperparameters,
        seed: int,
    ) -> BatchSource:
        """Create the sampler for `triples`, of shape (n, 3), which `known_triples` indexes."""

    def wrap_optimizer(self, embedding: EmbeddingModel, optimizer: SparseOptimizer) -> RowOptimizer:
        """Return the object that routes a step's gradients to `optimizer`."""


class LocalBatchSource(BatchSource):
    """All batches of a sampler."""

    def __init__(self, sampler: BatchSampler) -> None:
        self._sampler = sampler

    @property
    def query_count(self) -> int:
        return self._sampler.queries_per_epoch

    def iterate_batches(self, epoch: int, first_step: int) -> Iterator[TrainingBatch]:
        return self._sampler.iter_batches(epoch, first_step)


class LocalStepStrategy(StepStrategy):
    """One process holds all triples and all parameters."""

    @property
    def group(self) -> Collectives:
        return SINGLE_PROCESS

    def create_batch_source(
        self,
        embedding: EmbeddingModel,
        triples: Triples,
        known_triples: TripleIndex,
        hyperparameters: Hyperparameters,
        seed: int,
    ) -> BatchSource:
        return LocalBatchSource(
            BatchSampler(embedding, triples, known_triples, hyperparameters, seed)
        )

    def wrap_optimizer(self, embedding: EmbeddingModel, optimizer: SparseOptimizer) -> RowOptimizer:
        return optimizer
