"""The graph encoder: a stack of graph convolutions that computes a model's entity table."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.utils import degree

from kgdb.config import EncoderSettings
from kgdb.encoders.rgcn import RelationalConv
from kgdb.encoders.subgraphs import AttributeEdges, SubgraphExtractor, build_message_graph
from kgdb.encoders.wgcn import WGCNConv
from kgdb.errors import InputError
from kgdb.graph.triple_index import TripleIndex

# Without batch norm, tanh is rescaled to saturate at this value, so it is nearly linear for typical
# embeddings. A quarter of it is the bias that keeps R-GCN's ReLUs active.
LINEAR_RANGE = 4.0
# The maximum number of feature floats per chunk of nodes. A layer allocates a few times as many.
MAX_CHUNK_FLOATS = 2**23


class GraphEncoder(nn.Module):
    """Computes entity vectors by R-GCN or weighted GCN layers over learned input vectors.

    Call `set_known_triples` before use.

    Args:
        encoding: The encoder settings.
        dim: The dimension of the input, hidden and output vectors.
        entity_count: The number of entities.
        relation_count: The number of relations, without inverses.
        attributes: The edges to attribute nodes, which pass messages but are not entities.

    Raises:
        InputError: If the block decomposition's `block_size` does not divide `dim`.
    """

    subgraph_extractor: SubgraphExtractor

    def __init__(
        self,
        encoding: EncoderSettings,
        dim: int,
        entity_count: int,
        relation_count: int,
        attributes: AttributeEdges,
    ) -> None:
        super().__init__()
        self.encoding, self._attributes, self._entity_count = encoding, attributes, entity_count
        self.inputs = nn.Embedding(entity_count + attributes.node_count, dim, sparse=True)
        relation_type_count, layer_indices = (
            relation_count + attributes.name_count,
            range(encoding.encoder_layers),
        )
        self.layers = nn.ModuleList(
            self._create_layer(dim, relation_type_count) for _ in layer_indices
        )
        self.norms = nn.ModuleList(
            nn.BatchNorm1d(dim) for _ in layer_indices if encoding.encoder_batch_norm
        )
        if not self.norms:
            with torch.no_grad():
                self._init_as_identity(dim)

    def _create_layer(self, dim: int, relation_type_count: int) -> nn.Module:
        """Create one WGCN layer, or one R-GCN layer with basis or block-diagonal weights."""
        encoding = self.encoding
        if encoding.encoder == "wgcn":
            return WGCNConv(dim, dim, relation_type_count)
        if encoding.decomposition == "basis":
            return RelationalConv(dim, dim, 2 * relation_type_count, num_bases=encoding.bases)
        if dim % encoding.block_size:
            raise InputError(
                f"block_size={encoding.block_size} does not divide dim={dim}. Change block_size."
            )
        return RelationalConv(
            dim, dim, 2 * relation_type_count, num_blocks=dim // encoding.block_size
        )

    def _init_as_identity(self, dim: int) -> None:
        """Zero the message weights, so that a pretrained table passes through nearly unchanged."""
        for layer_index, layer in enumerate(self.layers):
            if isinstance(layer, WGCNConv):
                layer.alpha.zero_()
                layer.linear.weight.copy_(torch.eye(dim))
                layer.linear.bias.zero_()
            elif isinstance(layer, RelationalConv):
                layer.weight.zero_()
                layer.root.copy_(torch.eye(dim))
                # The first layer shifts its output above the ReLU's threshold, and the last layer
                # shifts it back.
                layer.bias.fill_(
                    LINEAR_RANGE / 4 * ((layer_index == 0) - (layer_index == len(self.layers) - 1))
                )

    @torch.no_grad()
    def init_inputs(self, table: Tensor) -> None:
        """Copy `table` (entity_count, dim) into the inputs. Attribute nodes get random vectors."""
        self.inputs.weight.normal_(std=float(table.std(correction=0)))
        self.inputs.weight[: len(table)] = table

    def set_known_triples(self, known_triples: TripleIndex) -> None:
        """Rebuild the message-passing graph from the index of the training triples."""
        self.subgraph_extractor = SubgraphExtractor(
            build_message_graph(known_triples, self._attributes)
        )

    def forward(self, subgraph: Data) -> Tensor:
        """Encode the nodes of a subgraph.

        Args:
            subgraph: The result of `SubgraphExtractor.extract_subgraph`, with one hop per layer.

        Returns:
            Shape (subgraph.num_nodes, dim). Only the rows of the seed nodes, which come first, are
            computed from their full receptive field.
        """
        x: Tensor = self.inputs(subgraph.n_id)
        for layer_index in range(len(self.layers)):
            x = self._convolve(layer_index, x, subgraph)
        return x

    @torch.no_grad()
    def compute_entity_table(self) -> Tensor:
        """Encode all entities from all edges, one layer and one chunk of nodes at a time.

        Returns:
            Shape (entity_count, dim).
        """
        x, edge_offsets = self.inputs.weight, self.subgraph_extractor.edge_offsets
        # Each edge adds at most one node row to a chunk. Only the block decomposition also
        # allocates a row per edge.
        fits_in_one_chunk = x.numel() <= MAX_CHUNK_FLOATS and self.encoding.decomposition != "block"
        chunk_edge_offsets = np.arange(
            0, 0 if fits_in_one_chunk else edge_offsets[-1], MAX_CHUNK_FLOATS // x.shape[1]
        )
        chunk_bounds = np.unique([0, *edge_offsets.searchsorted(chunk_edge_offsets), len(x)])
        for layer_index in range(len(self.layers)):
            output = torch.empty_like(x)
            for start, stop in pairwise(chunk_bounds):
                subgraph = self.subgraph_extractor.extract_subgraph(np.arange(start, stop), 1).to(
                    x.device
                )
                output[start:stop] = self._convolve(layer_index, x[subgraph.n_id], subgraph)[
                    : stop - start
                ]
            x = output
        return x[: self._entity_count]

    def _convolve(self, layer_index: int, x: Tensor, subgraph: Data) -> Tensor:
        """Apply one layer with its normalization, activation and dropout."""
        encoding, targets = self.encoding, subgraph.edge_index[1]
        weights = (
            1 / degree(targets, len(x))[targets]
            if encoding.degree_norm
            else subgraph.sampling_weight
        )
        # WGCN has one weight for both directions of a relation.
        types = subgraph.edge_type // 2 if encoding.encoder == "wgcn" else subgraph.edge_type
        x = self.layers[layer_index](x, subgraph.edge_index, types, weights)
        if self.norms:
            x = self.norms[layer_index](x)
        if encoding.encoder == "wgcn":
            x = x.tanh() if self.norms else LINEAR_RANGE * (x / LINEAR_RANGE).tanh()
        elif layer_index < len(self.layers) - 1:
            x = x.relu()
        return functional.dropout(x, encoding.encoder_dropout, self.training)
