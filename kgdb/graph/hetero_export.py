"""Export of a graph to PyG's `HeteroData`."""

from typing import Any

import numpy as np
import polars as pl

from kgdb.graph.export import (
    ExportableGraph,
    group_attributes_by_entity,
    group_types_by_entity,
    list_named_negatives,
    set_pyg_edge_values,
)
from kgdb.graph.pyg import quiet_import

# The node type of the entities that have no type.
UNTYPED_NODE_TYPE = "entity"


def build_hetero_data(graph: ExportableGraph) -> Any:
    """Convert `graph` to a `torch_geometric.data.HeteroData`.

    An entity with several types becomes a node of the rarest one.

    Returns:
        `HeteroData` with an edge type for each (head type, relation, tail type) in use. A node type
        has `entity_names`, `entity_id` (indices into `graph.entities`) and any labels, attributes
        and further types. An edge type has `edge_index` and any split masks, times and weights.
    """
    import torch

    with quiet_import():
        from torch_geometric.data import HeteroData

    data = HeteroData(name=graph.name, relation_names=list(graph.relations))
    if graph.relation_labels:
        data.relation_labels = [graph.relation_labels.get(name, "") for name in graph.relations]
    if graph.negatives:
        data.negatives = list_named_negatives(graph)
    nodes = _assign_node_types(graph)
    types, attributes = group_types_by_entity(graph), group_attributes_by_entity(graph)
    for (node_type,), rows in nodes.sort("type", "entity").group_by("type", maintain_order=True):
        ids, store = rows["entity"].to_list(), data.get_node_store(node_type)
        store.num_nodes = len(ids)
        store.entity_id = torch.tensor(ids)
        store.entity_names = [graph.entities[id] for id in ids]
        if graph.entity_labels:
            store.entity_labels = [graph.entity_labels.get(name, "") for name in store.entity_names]
        implied_types = [] if node_type == UNTYPED_NODE_TYPE else [node_type]
        if any(types[id] != implied_types for id in ids):
            store.entity_types = [types[id] for id in ids]
        if len(graph.attributes):
            store.entity_attributes = [attributes[id] for id in ids]
    edges = graph.get_edge_rows()
    edges = edges.with_columns(
        nodes[column][edges[end]].alias(f"{end}_{column}")
        for end in ("head", "tail")
        for column in ("type", "index")
    )
    keys = ("head_type", "relation", "tail_type")
    groups = edges.sort(keys, maintain_order=True).group_by(keys, maintain_order=True)
    for (head_type, relation, tail_type), rows in groups:
        store = data.get_edge_store(head_type, graph.relations[relation], tail_type)
        index = rows.select("head_index", "tail_index").to_numpy().T
        store.edge_index = torch.from_numpy(index.astype(np.int64, order="C"))
        set_pyg_edge_values(store, rows)
    return data


def _assign_node_types(graph: ExportableGraph) -> pl.DataFrame:
    """Return a row for each entity id: `entity`, its node `type`, and its `index` in that type."""
    rarest_types = graph.types.sort(pl.len().over("type"), "type").unique("entity", keep="first")
    return (
        pl.select(entity=pl.int_range(len(graph.entities), dtype=pl.Int32))
        .join(rarest_types, "entity", "left", maintain_order="left")
        .with_columns(pl.col("type").fill_null(UNTYPED_NODE_TYPE))
        .with_columns(index=pl.int_range(pl.len()).over("type"))
    )
