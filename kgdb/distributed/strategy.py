"""The training strategy of a worker that holds one shard of the tables and of the triples."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kgdb.config import Hyperparameters, TrainingConfig
from kgdb.distributed import launch, ranking, reading, saving
from kgdb.distributed.compatibility import check_shardable
from kgdb.distributed.embedding import (
    ShardedEmbedding,
    ShardedOptimizer,
    count_shard_rows,
    require_sharded,
)
from kgdb.distributed.graph_shard import ShardedHoldout
from kgdb.distributed.process_group import ProcessGroup
from kgdb.distributed.sampling import ShardedBatchSource
from kgdb.distributed.scorer import ShardedScorer
from kgdb.errors import InputError
from kgdb.graph import Graph, Triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import TripleIndex
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.inference.trained_model import TrainedModel
from kgdb.pipeline.loading import load_graph
from kgdb.pipeline.strategy import TrainingStrategy
from kgdb.pipeline.training_inputs import check_attributes_are_used
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.scoring.ranking import Ranks
from kgdb.serialization import model_directories
from kgdb.serialization.checkpoints import open_checkpoint_directory
from kgdb.serialization.run_identity import get_settings_identity
from kgdb.training.memory import MemoryEstimate
from kgdb.training.optimizers import RowOptimizer, SparseOptimizer
from kgdb.training.plan import DEFAULT_MODEL, TrainingPlan
from kgdb.training.run_context import Checkpointer
from kgdb.training.step_strategy import BatchSource
from kgdb.training.trainer import use_torch_seed
from kgdb.utils import progress


class ShardedStrategy(TrainingStrategy):
    """Shards the rows of every table, and the triples, across the workers of `group`."""

    defers_interrupts = True

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group

    @property
    def group(self) -> ProcessGroup:
        return self._group

    def select_device(self, name: str | None) -> torch.device:
        return launch.select_worker_device(name)

    def prepare_run(
        self, source: object, config: TrainingConfig
    ) -> tuple[TrainingPlan, ShardedHoldout]:
        """Check that the workers' settings agree, and return the plan and this worker's holdout."""
        group, model_name, relation = self._group, config.model or DEFAULT_MODEL, config.relation
        if config.requests_attributes:
            check_attributes_are_used(model_name, config.overrides)
        check_shardable(model_name, config.overrides)
        settings = {name: str(value) for name, value in config.explicit_settings.items()}
        if not group.is_equal_on_all([model_name, relation, settings]):
            raise InputError(
                "The workers were given different settings. Give all the same command."
            )
        if config.model is None:
            progress.note(
                "The default pipeline's rules need all triples in one process, so the workers "
                f"train its embedding, {model_name}, alone."
            )
        shard = reading.read_shard(group, partial(load_graph, source, config.source_options))
        relation_id = None if relation is None else shard.relation_names.resolve_name(relation)
        holdout = ShardedHoldout.from_graph(shard, config.budget.seed, relation_id)
        plan = TrainingPlan.from_config(
            replace(config, model=model_name), holdout, self.check_resources
        )
        progress.note(f"{group.world_size} workers share {len(shard.entities):,} entities.")
        return plan, holdout

    def check_resources(self, plan: TrainingPlan, graph: Graph) -> None:
        """Check the resolved settings, and the memory of all workers on this machine together."""
        check_shardable(plan.model.name(), plan.settings)
        world_size, local_size = self._group.world_size, self._group.local_world_size
        entity_rows = count_shard_rows(len(graph.entities), world_size)
        relation_rows = -(-len(graph.relations) // world_size) * (
            1 + plan.hyperparameters.reciprocal
        )
        float_count = plan.create_meta_model().floats(entity_rows, relation_rows)
        worker = MemoryEstimate.from_counts(
            len(graph.entities), len(graph.triples), float_count, mines_rules=False
        )
        machine = MemoryEstimate(
            local_size * worker.graph_bytes, local_size * worker.parameter_bytes
        )
        machine.check_fits(
            f"{plan.model.name()} with {local_size} of the workers", plan.hyperparameters.dim
        )

    def create_embedding(
        self, plan: TrainingPlan, graph: Graph, device: torch.device
    ) -> ShardedEmbedding:
        """Create this worker's shard, with a shared model seed and a per-worker table seed."""
        group, seed = self._group, plan.budget.seed
        with use_torch_seed(seed, device):
            model = plan.model(
                plan.hyperparameters.dim, plan.options, graph.entities, graph.relations
            )
        # Workers start with equal dense weights but different rows. The generator reads 32 bits.
        with use_torch_seed((seed + 1) * group.world_size + group.rank, device):
            counts = len(graph.entities), len(graph.relations)
            return ShardedEmbedding(model, plan.hyperparameters, *counts, device, group)

    def create_batch_source(
        self,
        embedding: EmbeddingModel,
        triples: Triples,
        known_triples: TripleIndex,
        hyperparameters: Hyperparameters,
        seed: int,
    ) -> BatchSource:
        """Create the source of this worker's training batches.

        Ignores `triples`: a worker trains on the queries of `known_triples` that it owns.
        """
        return ShardedBatchSource(require_sharded(embedding), known_triples, hyperparameters, seed)

    def wrap_optimizer(self, embedding: EmbeddingModel, optimizer: SparseOptimizer) -> RowOptimizer:
        return ShardedOptimizer(require_sharded(embedding), optimizer)

    def compute_ranks(
        self, embedding: EmbeddingModel, queries: Triples, known_triples: TripleIndex
    ) -> tuple[Ranks, Ranks]:
        return ranking.compute_sharded_ranks(require_sharded(embedding), queries, known_triples)

    @contextmanager
    def open_checkpoint(
        self,
        output_directory: Path,
        plan: TrainingPlan,
        holdout: Holdout,
        device: torch.device,
        resume: bool,
    ) -> Iterator[Checkpointer]:
        """Open this worker's checkpoint, which has its own subdirectory.

        Training continues from it with `resume`, and always after a restart by torchrun.
        """
        group, root = self._group, output_directory / model_directories.CHECKPOINT_DIRECTORY_NAME
        # Listed before the next collective call, while no worker has created any of them.
        created = [root, *(path for path in root.parents if not path.exists())]
        shard_identity = {"facts": self._fingerprint_triples(holdout), "workers": group.world_size}

        def get_identity() -> dict[str, Any]:
            return get_settings_identity(plan, holdout, device.type) | shard_identity

        resume = resume or os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"
        directory = root / f"worker-{group.rank}"
        try:
            with open_checkpoint_directory(directory, get_identity, resume, group) as checkpointer:
                yield checkpointer
            shutil.rmtree(
                root / model_directories.INTERRUPTED_MODEL_DIRECTORY_NAME, ignore_errors=True
            )
        finally:
            # The last worker of a machine finds these empty, unless a checkpoint or model remains.
            for path in created:
                with suppress(OSError):
                    path.rmdir()

    def wrap_scorer(self, scorer: EnsembleScorer) -> EnsembleScorer:
        return ShardedScorer(scorer.embeddings)

    def save_model(self, model: TrainedModel, directory: Path) -> None:
        saving.save_sharded_model(model, directory)

    def _fingerprint_triples(self, holdout: Holdout) -> str:
        """Return the count and a digest of all triples, independent of the number of workers."""
        source, hashes = holdout.source, np.zeros(len(holdout.source.triples), np.uint64)
        for column in (*source.triples.T, *([] if source.split is None else [source.split])):
            hashes = hashes + column.astype(np.uint64) + np.uint64(1)
            hashes *= np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
        total = self._group.all_gather(hashes.sum(keepdims=True).view(np.int64)).sum(keepdims=True)
        digest = hashlib.sha256(total.tobytes()).hexdigest()[:16]
        return f"{self._group.all_reduce_count(len(hashes)):,} ({digest})"
