"""The weighted graph convolution of SACN (Shang et al., 2019)."""

import torch
from torch import Tensor, nn
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from kgdb.encoders.aggregation import aggregate_weighted


class WGCNConv(MessagePassing):  # type: ignore[misc]
    """Computes x_i' = W (alpha_0 x_i + sum of alpha_r x_j over the edges j -r-> i) + b.

    Messages follow the edge direction. For SACN's undirected graph, pass each edge in both
    directions.

    Args:
        in_channels: The dimension of the input features.
        out_channels: The dimension of the output features.
        num_relations: The number of edge types, each of which has one weight alpha_r.
    """

    SUPPORTS_FUSED_EDGE_INDEX = True

    def __init__(self, in_channels: int, out_channels: int, num_relations: int) -> None:
        super().__init__(aggr="sum")
        self.alpha = nn.Parameter(torch.ones(num_relations))
        self.own_alpha = nn.Parameter(torch.ones(()))
        self.linear = nn.Linear(in_channels, out_channels)

    def reset_parameters(self) -> None:
        nn.init.ones_(self.alpha)
        nn.init.ones_(self.own_alpha)
        self.linear.reset_parameters()

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_type: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Apply the convolution.

        Args:
            x: Node features, shape (node_count, in_channels).
            edge_index: Source and target node indices, shape (2, edge_count).
            edge_type: Relation ids, shape (edge_count,).
            edge_weight: Optional multipliers of the messages, shape (edge_count,).

        Returns:
            Shape (node_count, out_channels).

        Raises:
            ValueError: If a node index is out of range.
        """
        weight = self.alpha.index_select(0, edge_type)
        weight = weight if edge_weight is None else weight * edge_weight
        # Edges sorted by target use PyG's fused path, which allocates no per-edge messages.
        edges = EdgeIndex(edge_index, sparse_size=(len(x), len(x))).validate()
        edges, order = edges.sort_by("col", stable=True)
        # propagate_type: (x: Tensor, weight: Tensor)
        sums = self.propagate(edges, x=x, weight=weight if order is None else weight[order])
        output: Tensor = self.linear(sums + self.own_alpha * x)
        return output

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        """Scale each edge's source features `x_j` by the edge's `weight`."""
        return weight[:, None] * x_j

    def message_and_aggregate(self, edge_index: EdgeIndex, x: Tensor, weight: Tensor) -> Tensor:
        """Return each node's sum of its neighbours' features `x`, weighted by edge."""
        sources, targets = edge_index.as_tensor()
        return aggregate_weighted(x, sources, targets, weight, len(x))
