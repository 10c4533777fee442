"""A worker's shard of a graph and of its splits."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.distributed.process_group import ProcessGroup
from kgdb.distributed.triple_index import ShardedTripleIndex
from kgdb.errors import InputError
from kgdb.graph import Graph, Triples
from kgdb.graph.core import isin_triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.splitting import MIN_TRIPLES, split_graph

# With fewer local training triples, a worker could have no query for a step.
MIN_TRIPLES_PER_WORKER = 20


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GraphShard(Graph):
    """`triples` is one shard, with global ids. `entities` is a placeholder with only a length.

    Only the leader holds the negative triples, rejected links, attributes and types.
    """

    group: ProcessGroup
    # This worker's contiguous range of the sorted entities, with columns `name` and `label`.
    local_names: pl.DataFrame


def assign_triple_owners(triples: Triples, world_size: int) -> NDArray[np.int32]:
    """Return a rank per triple: the owner of its head or tail, equal for all triples of a pair."""
    low, high = np.sort(triples[:, [0, 2]], 1).T
    return np.asarray(
        np.where((low // world_size + high // world_size) % 2, low, high) % world_size
    )


def sort_rows(rows: NDArray[np.int32]) -> NDArray[np.int32]:
    """Sort rows lexicographically."""
    return rows[np.lexsort(rows.T[::-1])]


class ShardedHoldout(Holdout):
    """Counts and held-out triples cover all workers, so reading them is a collective call."""

    source: GraphShard
    graph: GraphShard

    @classmethod
    def from_graph(cls, source: Graph, seed: int, relation: int | None) -> Self:
        assert isinstance(source, GraphShard)
        group, local_count = source.group, len(source.get_triples("train"))
        total_count = group.all_reduce_count(local_count)
        if (
            group.all_reduce_count(local_count < MIN_TRIPLES_PER_WORKER)
            and total_count >= MIN_TRIPLES
        ):
            raise InputError(
                f"{source.name!r} has {total_count:,} training triples, too few to shard over "
                f"{group.world_size} workers. Use fewer, or train without torchrun."
            )
        return cls(
            source, split_graph(source, seed=seed, relation=relation, collectives=group), relation
        )

    @property
    def collectives(self) -> ProcessGroup:
        return self.source.group

    def build_index(self, triples: Triples) -> ShardedTripleIndex:
        return ShardedTripleIndex(self.collectives, self.graph, triples)

    def get_held_out_triples(self, split_name: str, relation: int | None = None) -> Triples:
        return sort_rows(
            self.collectives.all_gather(super().get_held_out_triples(split_name, relation))
        )

    def is_leaked(self, triples: Triples, split_name: str) -> NDArray[np.bool_]:
        # Finding the redundant relations is collective, so workers without such triples join too.
        _ = self._redundant_relations if self.has_generated_split else None
        is_local, is_leaked = (
            isin_triples(triples, self.graph.get_triples(split_name)),
            np.zeros(len(triples), np.int32),
        )
        is_leaked[is_local] = super().is_leaked(triples[is_local], split_name)
        return self.collectives.all_reduce_sum(is_leaked) > 0
