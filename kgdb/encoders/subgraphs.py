"""The message-passing graph of an encoder, and the extraction of k-hop subgraphs from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data

from kgdb.graph.triple_index import IdArray, TripleIndex, expand_ranges


@dataclass(frozen=True)
class AttributeEdges:
    """Edges between entities and attribute nodes. Each field has shape (edge_count,).

    Attributes:
        entity_ids: The entity of each edge.
        name_ids: The attribute name of each edge, numbered from 0.
        node_ids: The attribute node of each edge, numbered from 0.
    """

    entity_ids: IdArray
    name_ids: IdArray
    node_ids: IdArray

    @classmethod
    def from_attributes(cls, attributes: pl.DataFrame) -> "AttributeEdges":
        """Create one node per value that entities share, and one per name for all other values.

        Args:
            attributes: A frame with the columns entity, name and value.
        """
        shared_value = pl.when(pl.len().over("name", "value") > 1).then("value")
        rows = attributes.with_columns(value=shared_value).unique().sort("name", "value", "entity")
        id_columns = rows.select(
            "entity", pl.col("name").rle_id(), pl.struct("name", "value").rle_id().alias("node")
        )
        return cls(*(column.to_numpy().astype(np.int64) for column in id_columns))

    @property
    def name_count(self) -> int:
        return int(self.name_ids.max(initial=-1)) + 1

    @property
    def node_count(self) -> int:
        return int(self.node_ids.max(initial=-1)) + 1


def build_message_graph(known_triples: TripleIndex, attributes: AttributeEdges) -> Data:
    """Build the graph with an edge in each direction for every triple and attribute.

    Args:
        known_triples: The index of the training triples.
        attributes: The attribute edges. Their nodes are numbered after the entities, and their
            names after the relations.

    Returns:
        `Data` with `edge_index` sorted by target. The values 2k and 2k + 1 of `edge_type` are the
        two directions of relation k.
    """
    targets, directed_relation_ids, sources = (
        known_triples.get_directed_triples().astype(np.int64).T
    )
    side, relations = np.divmod(directed_relation_ids, known_triples.relation_count)
    entities, nodes = attributes.entity_ids, attributes.node_ids + known_triples.entity_count
    attribute_types = 2 * (attributes.name_ids + known_triples.relation_count)
    edges = np.array(
        [
            np.concatenate([sources, nodes, entities]),
            np.concatenate([targets, entities, nodes]),
            np.concatenate([2 * relations + side, attribute_types, attribute_types + 1]),
        ]
    )
    sorted_edges = torch.from_numpy(edges.take(np.argsort(edges[1], kind="stable"), 1))
    node_count = known_triples.entity_count + attributes.node_count
    return Data(edge_index=sorted_edges[:2], edge_type=sorted_edges[2], num_nodes=node_count)


@dataclass(frozen=True)
class EdgeSampler:
    """Samples the edges of one encoder pass in training.

    Attributes:
        random: The generator to sample with.
        max_edges: The maximum number of incoming edges per node, or 0 for no limit.
        dropout: The probability of dropping a sampled edge.
        excluded_edges: The indices of edges that are never returned.
    """

    random: np.random.Generator
    max_edges: int = 0
    dropout: float = 0
    excluded_edges: IdArray | None = None

    def sample_edges(self, starts: IdArray, stops: IdArray) -> tuple[IdArray, NDArray[np.float64]]:
        """Sample from the edge index range [starts[i], stops[i]) of each node i.

        Returns:
            The sampled edge indices, and the inverse of each one's inclusion probability.
        """
        degrees = stops - starts
        sample_sizes = np.minimum(degrees, self.max_edges) if self.max_edges else degrees
        node_indices, edges = expand_ranges(starts, starts + sample_sizes)
        strides = (degrees / np.maximum(sample_sizes, 1))[node_indices]
        if self.max_edges:
            # Systematic sampling: evenly spaced samples from a random offset are distinct and
            # equally probable.
            first_edges = starts[node_indices]
            offsets = (
                edges - first_edges + self.random.random(len(starts))[node_indices]
            ) * strides
            edges = first_edges + np.minimum(offsets.astype(np.int64), degrees[node_indices] - 1)
        is_kept = self.random.random(len(edges)) >= self.dropout
        if self.excluded_edges is not None:
            is_kept &= np.isin(edges, self.excluded_edges, invert=True)
        return edges[is_kept], strides[is_kept] / (1 - self.dropout)


class SubgraphExtractor:
    """Extracts subgraphs from the message-passing graph.

    Args:
        data: The graph, with its edges sorted by target.

    Attributes:
        edge_offsets: CSR offsets of each node's incoming edges, shape (node_count + 1,).
    """

    def __init__(self, data: Data) -> None:
        self._sources, targets = data.edge_index.numpy()
        self._types = data.edge_type.numpy()
        self.edge_offsets = np.searchsorted(targets, np.arange(data.num_nodes + 1))
        self._local_indices = np.full(data.num_nodes, -1)
        self._targets = targets

    @cached_property
    def _endpoint_index(self) -> tuple[IdArray, IdArray]:
        """The sorted (target, source) keys of the edges, and the edge index of each key."""
        keys = self._targets * len(self._local_indices) + self._sources
        return np.sort(keys), np.argsort(keys, kind="stable")

    def find_edges_between(self, first: IdArray, second: IdArray) -> IdArray:
        """Return the indices of the edges between `first[i]` and `second[i]`, in any direction."""
        node_count = len(self._local_indices)
        keys, order = self._endpoint_index
        first, second = first.astype(np.int64), second.astype(np.int64)
        requested_keys = np.sort(
            np.concatenate([first * node_count + second, second * node_count + first])
        )
        return order[
            expand_ranges(
                keys.searchsorted(requested_keys), keys.searchsorted(requested_keys, "right")
            )[1]
        ]

    def extract_subgraph(
        self, seeds: IdArray, hops: int, sampler: EdgeSampler | None = None
    ) -> Data:
        """Extract the subgraph of all nodes that reach `seeds` within `hops` edges.

        Args:
            seeds: Distinct node ids.
            hops: The number of message-passing layers.
            sampler: Samples each node's incoming edges. None keeps all of them.

        Returns:
            `Data` with local node indices. `n_id` contains the global node ids, starting with
            `seeds`, and `sampling_weight` each edge's inverse inclusion probability.
        """
        nodes, frontier, hop_edges = seeds, seeds, []
        self._local_indices[seeds] = np.arange(len(seeds))
        for _ in range(hops):
            starts, stops = self.edge_offsets[frontier], self.edge_offsets[frontier + 1]
            if sampler:
                edges, weights = sampler.sample_edges(starts, stops)
            else:
                edges = expand_ranges(starts, stops)[1]
                weights = np.ones(len(edges))
            hop_edges.append((edges, weights))
            sources = self._sources[edges]
            frontier = np.unique(sources[self._local_indices[sources] < 0])
            self._local_indices[frontier] = len(nodes) + np.arange(len(frontier))
            nodes = np.concatenate([nodes, frontier])
        edges, weights = map(np.concatenate, zip(*hop_edges, strict=True))
        edge_index = self._local_indices[np.array([self._sources[edges], self._targets[edges]])]
        self._local_indices[nodes] = -1
        return Data(
            edge_index=torch.from_numpy(edge_index),
            edge_type=torch.from_numpy(self._types[edges]),
            sampling_weight=torch.from_numpy(weights).float(),
            n_id=torch.from_numpy(nodes).long(),
            num_nodes=len(nodes),
        )
