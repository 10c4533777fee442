"""An embedding whose table rows are sharded across workers, and its optimizer wrapper."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kgdb.config import Hyperparameters
from kgdb.distributed.process_group import ProcessGroup
from kgdb.graph.triple_index import IdArray
from kgdb.models.base import Model, Rows
from kgdb.scoring.embedding import EmbeddingModel, TableKind
from kgdb.training.optimizers import RowOptimizer, SparseOptimizer


def count_shard_rows(entity_count: int, world_size: int) -> int:
    """Return the entity rows per worker, including one scratch row for ranking.

    The count is equal on all workers, so that they scan in the same blocks.
    """
    return -(-entity_count // world_size) + 1


@dataclass(frozen=True)
class RowExchangePlan:
    """Row indices and per-rank split sizes for an all-to-all embedding lookup.

    Gradients return along the same route.

    Attributes:
        inverse_indices: For each id that this worker looked up, its index among the unique ids.
        request_counts: The number of rows that this worker requested from each rank.
        served_rows: The local rows that all ranks requested from this worker.
        serve_counts: The number of rows that each rank requested from this worker.
    """

    inverse_indices: Tensor
    request_counts: list[int]
    served_rows: Tensor
    serve_counts: list[int]

    @classmethod
    def from_ids(cls, group: ProcessGroup, ids: IdArray | Tensor, device: torch.device) -> Self:
        """Tell the owners of the global `ids` which rows this worker needs. A collective call."""
        ids = ids.cpu().numpy() if isinstance(ids, Tensor) else ids
        rows, owners = np.divmod(ids.ravel().astype(np.int64), group.world_size)
        keys, inverse_indices = np.unique(owners << 32 | rows, return_inverse=True)
        request_counts = np.bincount(keys >> 32, minlength=group.world_size).tolist()
        serve_counts = group.exchange_counts(request_counts)
        requested_rows = torch.from_numpy(keys.astype(np.int32))
        served_rows = group.exchange_rows(requested_rows, request_counts, serve_counts)
        inverse = torch.from_numpy(inverse_indices).to(device)
        return cls(inverse, request_counts, served_rows.long().to(device), serve_counts)


class ShardedEmbedding(EmbeddingModel):
    """`tables` hold this worker's rows. Ids and counts refer to the whole graph."""

    def __init__(
        self,
        model: Model,
        hyperparameters: Hyperparameters,
        entity_count: int,
        relation_count: int,
        device: torch.device,
        group: ProcessGroup,
    ) -> None:
        entity_rows = count_shard_rows(entity_count, group.world_size)
        relation_rows = -(-relation_count // group.world_size)
        super().__init__(model, hyperparameters, entity_rows, relation_rows, device)
        self.entity_count, self.relation_count, self.group = entity_count, relation_count, group
        self.local_entity_count = len(range(group.rank, entity_count, group.world_size))
        # The most recent lookup of each kind of table.
        self.exchange_plans: dict[TableKind, RowExchangePlan] = {}

    def gather_rows(self, kind: TableKind, ids: IdArray | Tensor) -> Rows:
        table_names = self.get_table_names(kind)
        return self.fetch_rows(kind, ids, table_names) if table_names else Rows()

    def fetch_rows(self, kind: TableKind, ids: IdArray | Tensor, table_names: list[str]) -> Rows:
        """Fetch the rows of `ids` from their owners. A collective call; `ids` may differ."""
        plan = self.exchange_plans[kind] = RowExchangePlan.from_ids(self.group, ids, self.device)
        served = [self.tables[name].index_select(0, plan.served_rows) for name in table_names]
        packed = _pack_columns(served)
        received = self.group.exchange_rows(packed, plan.serve_counts, plan.request_counts)
        return Rows(
            (
                name,
                rows.index_select(0, plan.inverse_indices).view(
                    *ids.shape, *self.table_specs[name].sizes
                ),
            )
            for name, rows in self.unpack_columns(received, table_names).items()
        )

    def unpack_columns(self, packed: Tensor, table_names: list[str]) -> dict[str, Tensor]:
        """Split `packed`, shape (rows, total width), into the flattened rows of each table."""
        widths = [self.tables[name][0].numel() for name in table_names]
        return dict(zip(table_names, packed.split(widths, 1), strict=True))

    def scan_entities(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> Iterator[tuple[IdArray, Tensor]]:
        """Score the local rows. All workers pass the same queries. Unused rows score -inf."""
        local_view = copy.copy(self)
        local_view.entity_count = count_shard_rows(self.entity_count, self.group.world_size)
        for block, scores in EmbeddingModel.scan_entities(
            local_view, anchors, directed_relation_ids
        ):
            scores[:, self.local_entity_count :] = -torch.inf
            yield block, scores


def require_sharded(embedding: EmbeddingModel) -> ShardedEmbedding:
    """Narrow the type of an embedding that `ShardedStrategy` created."""
    assert isinstance(embedding, ShardedEmbedding)
    return embedding


class ShardedOptimizer(RowOptimizer):
    """Sums each row's gradients on its owner, so that a step equals one on the combined batch."""

    def __init__(self, embedding: ShardedEmbedding, local_optimizer: SparseOptimizer) -> None:
        self._embedding, self._local_optimizer = embedding, local_optimizer

    def apply_gradients(
        self, kind: TableKind, ids: Tensor, penalty_weights: Tensor, gradients: dict[str, Tensor]
    ) -> None:
        """Send the row gradients to the workers that own the rows, which apply them.

        `ids` must be those of the embedding's most recent lookup of this `kind`.
        """
        embedding = self._embedding
        if not (table_names := embedding.get_table_names(kind)):
            return
        plan = embedding.exchange_plans[kind]
        # Workers may be predicting different sides, which use different tables.
        parts = [
            gradients[name]
            if name in gradients
            else penalty_weights.new_zeros(len(ids), *embedding.table_specs[name].sizes)
            for name in table_names
        ]
        packed = _pack_columns([*parts, penalty_weights[:, None]])
        summed = packed.new_zeros(sum(plan.request_counts), packed.shape[1])
        summed.index_add_(0, plan.inverse_indices, packed)
        received = embedding.group.exchange_rows(summed, plan.request_counts, plan.serve_counts)
        if len(received):
            received_weights = received[:, -1].contiguous()
            local_gradients = embedding.unpack_columns(received[:, :-1], table_names)
            self._local_optimizer.apply_gradients(
                kind, plan.served_rows, received_weights, local_gradients
            )

    def finish_step(self) -> None:
        """Sum the gradients, and average the buffers, of the replicated dense weights."""
        model, group = self._embedding.model, self._embedding.group
        gradients = []
        for weights in model.parameters():
            weights.grad = torch.zeros_like(weights) if weights.grad is None else weights.grad
            gradients.append(weights.grad)
        buffers = [
            item.div_(group.world_size) for item in model.buffers() if item.is_floating_point()
        ]
        if tensors := gradients + buffers:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            group.all_reduce_tensor(flat)
            totals = flat.split([tensor.numel() for tensor in tensors])
            for tensor, total in zip(tensors, totals, strict=True):
                tensor.copy_(total.view(tensor.shape))
        self._local_optimizer.finish_step()


def _pack_columns(tensors: list[Tensor]) -> Tensor:
    """Flatten each tensor to (rows, columns), and concatenate them along the columns."""
    flat = [tensor.flatten(1) for tensor in tensors]
    return torch.cat(flat, 1) if len(flat) > 1 else flat[0]
