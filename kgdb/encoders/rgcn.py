"""The relational graph convolution (Schlichtkrull et al., 2018), for hundreds of relations."""

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import RGCNConv

from kgdb.encoders.aggregation import aggregate_weighted


class RelationalConv(RGCNConv):  # type: ignore[misc]
    """PyG's `RGCNConv`, with the same parameters and results, but no full pass per relation."""

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_type: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Apply the convolution.

        Args:
            x: Node features, shape (node_count, in_channels).
            edge_index: Source and target node indices, shape (2, edge_count).
            edge_type: Relation ids, shape (edge_count,).
            edge_weight: Shape (edge_count,). If given, a weighted sum replaces the per-relation
                mean.

        Returns:
            Shape (node_count, out_channels).

        Raises:
            ValueError: If `aggr` is not "mean", "add" or "sum", or a node index is out of range.
        """
        if self.aggr not in ("mean", "add", "sum"):
            raise ValueError(f"RelationalConv takes aggr 'mean' or 'add', not {self.aggr!r}.")
        sources, targets = (
            EdgeIndex(edge_index, sparse_size=(len(x), len(x))).validate().as_tensor()
        )
        if edge_weight is None:
            edge_weight = x.new_ones(len(sources))
            if self.aggr == "mean":
                _, group_indices, group_sizes = self._group_edges(targets, edge_type, len(x))
                edge_weight = edge_weight / group_sizes[group_indices]
        convolve = self._convolve_by_relation if self.num_bases is None else self._convolve_by_basis
        output = convolve(x, sources, targets, edge_type, edge_weight)
        output = output if self.root is None else output + x @ self.root
        return output if self.bias is None else output + self.bias

    def _group_edges(
        self, targets: Tensor, types: Tensor, node_count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the distinct (relation, target) keys, each edge's group, and the group sizes."""
        keys, group_indices, group_sizes = torch.unique(
            types * node_count + targets, True, True, True
        )
        return keys, group_indices, group_sizes

    def _convolve_by_basis(
        self, x: Tensor, sources: Tensor, targets: Tensor, types: Tensor, weights: Tensor
    ) -> Tensor:
        """Aggregate neighbours once per basis, then apply the bases. Returns (nodes, channels)."""
        basis_weights = self.comp.index_select(0, types).T * weights
        sums = [
            aggregate_weighted(x, sources, targets, edge_weights, len(x))
            for edge_weights in basis_weights
        ]
        output: Tensor = torch.cat(sums, 1) @ self.weight.flatten(0, 1)
        return output

    def _convolve_by_relation(
        self, x: Tensor, sources: Tensor, targets: Tensor, types: Tensor, weights: Tensor
    ) -> Tensor:
        """Sum neighbours per (relation, target), and apply each relation's matrix to the sums."""
        keys, group_indices, _ = self._group_edges(targets, types, len(x))
        sums = aggregate_weighted(x, sources, group_indices, weights, len(keys))
        groups_per_relation = torch.bincount(keys // len(x), minlength=self.num_relations).tolist()
        blocks = self.weight.unsqueeze(1) if self.num_blocks is None else self.weight
        messages = [
            torch.einsum("nbi,bio->nbo", rows.unflatten(1, (len(matrices), -1)), matrices).flatten(
                1
            )
            for rows, matrices in zip(torch.split(sums, groups_per_relation), blocks, strict=True)
        ]
        return x.new_zeros(len(x), self.out_channels).index_add(
            0, keys % len(x), torch.cat(messages)
        )
