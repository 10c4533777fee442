"""Export of a graph to PyG and networkx, which are imported on first use."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.graph.edge_values import KEY_COLUMNS, encode_times
from kgdb.graph.pyg import quiet_import

# PyG's edge mask for each split, in the order of the codes in `Graph.split`.
SPLIT_MASKS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}
# The networkx node key that holds kgdb's attributes. Other node data is loaded only on request.
NODE_ATTRIBUTES_KEY = "kgdb_attributes"
# The networkx node key that holds the list of a node's types.
NODE_TYPES_KEY = "kgdb_types"


class ExportableGraph(Protocol):
    """The fields of `Graph` that are exported. `Graph` depends on this module, not the reverse."""

    @property
    def name(self) -> str:
        """The graph's name."""

    @property
    def entities(self) -> Sequence[str]:
        """The entity names, by entity id."""

    @property
    def relations(self) -> Sequence[str]:
        """The relation names, by relation id."""

    @property
    def negatives(self) -> Mapping[str, NDArray[np.int32]]:
        """The negative triples of each split, shape (m, 3)."""

    @property
    def entity_labels(self) -> Mapping[str, str]:
        """Display labels, by entity name."""

    @property
    def relation_labels(self) -> Mapping[str, str]:
        """Display labels, by relation name."""

    @property
    def attributes(self) -> pl.DataFrame:
        """Rows of entity id, attribute name and value."""

    @property
    def types(self) -> pl.DataFrame:
        """Rows of entity id and type."""

    def get_edge_rows(self) -> pl.DataFrame:
        """Return a row for each edge: its ids, and any split code, time and weight."""


def build_pyg_data(graph: ExportableGraph) -> Any:
    """Convert `graph` to a `torch_geometric.data.Data`.

    Returns:
        `Data` with `edge_index` (2, num_edges), `edge_type` (num_edges,), `entity_names` and
        `relation_names`, plus the split masks, times, weights, labels, types, negatives and
        attributes that `graph` has.
    """
    import torch

    with quiet_import():
        from torch_geometric.data import Data

    rows = graph.get_edge_rows()
    edges = torch.from_numpy(rows.select(KEY_COLUMNS).to_numpy().T.astype(np.int64, order="C"))
    data = Data(
        edge_index=edges[[0, 2]],
        edge_type=edges[1].clone(),
        num_nodes=len(graph.entities),
        name=graph.name,
        entity_names=list(graph.entities),
        relation_names=list(graph.relations),
    )
    set_pyg_edge_values(data, rows)
    for kind, names, labels in (
        ("entity", graph.entities, graph.entity_labels),
        ("relation", graph.relations, graph.relation_labels),
    ):
        if labels:
            data[f"{kind}_labels"] = [labels.get(name, "") for name in names]
    for split, negatives in graph.negatives.items():
        data[f"{split}_negatives"] = torch.from_numpy(negatives.astype(np.int64))
    if len(graph.attributes):
        data.entity_attributes = group_attributes_by_entity(graph)
    if len(graph.types):
        data.entity_types = group_types_by_entity(graph)
    return data


def set_pyg_edge_values(store: Any, rows: pl.DataFrame) -> None:
    """Set the split masks, `edge_weight`, `time` and `time_unit` of a PyG `Data` or edge store.

    Args:
        store: Has one edge for each of `rows`.
        rows: Rows of `Graph.get_edge_rows`. Only the columns that they have are set.
    """
    import torch

    if "split" in rows.columns:
        for split_code, mask_key in enumerate(SPLIT_MASKS.values()):
            store[mask_key] = torch.from_numpy(rows["split"].to_numpy() == split_code)
    if "weight" in rows.columns:
        # PyG's layers multiply it with float32 features.
        store["edge_weight"] = torch.from_numpy(rows["weight"].to_numpy().astype(np.float32))
    if "time" in rows.columns:
        times, unit = encode_times(rows["time"])
        store["time"] = torch.from_numpy(times)
        if unit:
            store["time_unit"] = unit


def build_networkx_graph(graph: ExportableGraph) -> Any:
    """Convert `graph` to a `networkx.MultiDiGraph`.

    Returns:
        A graph whose nodes are entity names. Edges have the attribute `relation`, and any
        `split`, `time` and `weight`. The key is the relation name, or (name, n) for the nth
        repetition of a triple.
    """
    import networkx as nx

    entities, relations = graph.entities, graph.relations
    result = nx.MultiDiGraph(name=graph.name, relations=list(relations))
    result.add_nodes_from(entities)
    nx.set_node_attributes(result, dict(graph.entity_labels), "label")
    for key, values in (
        (NODE_ATTRIBUTES_KEY, group_attributes_by_entity(graph)),
        (NODE_TYPES_KEY, group_types_by_entity(graph)),
    ):
        by_node = zip(entities, values, strict=True)
        nx.set_node_attributes(result, {node: value for node, value in by_node if value}, key)
    rows = graph.get_edge_rows()
    edge_data = rows.drop("head", "tail").with_columns(
        pl.Series(column, list(names), pl.String)[rows[column]]
        for column, names in (("relation", relations), ("split", SPLIT_MASKS))
        if column in rows.columns
    )
    keys = rows.select(*KEY_COLUMNS, repetition=pl.int_range(pl.len()).over(KEY_COLUMNS))
    result.add_edges_from(
        (
            entities[head],
            entities[tail],
            (relations[relation], repetition) if repetition else relations[relation],
            {name: value for name, value in data.items() if value is not None},
        )
        for (head, relation, tail, repetition), data in zip(
            keys.iter_rows(), edge_data.iter_rows(named=True), strict=True
        )
    )
    result.graph["relation_labels"] = dict(graph.relation_labels)
    result.graph["negatives"] = list_named_negatives(graph)
    return result


def list_named_negatives(graph: ExportableGraph) -> list[tuple[str, str, str, str]]:
    """Return the head, relation, tail and split of each negative triple."""
    return [
        (graph.entities[head], graph.relations[relation], graph.entities[tail], split)
        for split, negatives in graph.negatives.items()
        for head, relation, tail in negatives.tolist()
    ]


def group_types_by_entity(graph: ExportableGraph) -> list[list[str]]:
    """Return the types of each entity id."""
    types: list[list[str]] = [[] for _ in graph.entities]
    for entity, type_name in graph.types.iter_rows():
        types[entity].append(type_name)
    return types


def group_attributes_by_entity(graph: ExportableGraph) -> list[dict[str, list[str]]]:
    """Return, for each entity id, a mapping from attribute name to its values."""
    attributes: list[dict[str, list[str]]] = [{} for _ in graph.entities]
    for entity, name, value in graph.attributes.iter_rows():
        attributes[entity].setdefault(name, []).append(value)
    return attributes
