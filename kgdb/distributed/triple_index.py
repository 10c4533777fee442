"""The triple index of a worker, which covers the queries of its local anchors."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from kgdb.distributed.process_group import ProcessGroup
from kgdb.graph import Graph, Triples
from kgdb.graph.core import create_empty_triples
from kgdb.graph.triple_index import TripleIndex, add_inverse_triples


def create_placeholder_names(count: int) -> list[str]:
    """Return a constant-size stand-in for a list of names of which only the length is used."""
    return cast(list[str], cast(Sequence[Any], range(count)))


def create_placeholder_graph(entity_count: int, relation_count: int) -> Graph:
    """Return a graph without names or triples, which gives a triple index its dimensions."""
    return Graph(
        name="the graph",
        entities=create_placeholder_names(entity_count),
        relations=create_placeholder_names(relation_count),
        triples=create_empty_triples(),
    )


class ShardedTripleIndex(TripleIndex):
    """Complete for the anchors that this worker owns, and empty for the others.

    The degrees, the mean answers per query and the self-loop flags describe the whole graph.

    Args:
        group: The workers, which construct their indexes together.
        graph: Supplies the entity and relation counts.
        triples: This worker's shard of the triples, shape (n, 3).
    """

    def __init__(self, group: ProcessGroup, graph: Graph, triples: Triples) -> None:
        relation_count = len(graph.relations)
        queries = add_inverse_triples(triples, relation_count)
        local_queries = group.route_rows(queries, queries[:, 0] % group.world_size)
        dimensions = create_placeholder_graph(len(graph.entities), relation_count)
        super().__init__(dimensions, local_queries, is_directed=True)
        self._group = group
        loop_relations = triples[triples[:, 0] == triples[:, 2], 1]
        loop_counts = group.all_reduce_sum(np.bincount(loop_relations, minlength=relation_count))
        self.has_self_loops = np.tile(loop_counts > 0, 2)

    @cached_property
    def degrees(self) -> NDArray[np.int64]:
        return self._group.all_reduce_sum(np.bincount(self.answers, minlength=self.entity_count))

    @cached_property
    def answers_per_query(self) -> NDArray[np.float64]:
        answer_counts, anchor_counts = self._group.all_reduce_sum(
            np.stack([self.triple_counts, self.anchor_counts])
        )
        return np.asarray(answer_counts / np.maximum(anchor_counts, 1))
