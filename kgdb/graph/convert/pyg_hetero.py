"""Conversion of PyG's `HeteroData`, and of OGB's heterogeneous `Data`, to a `Graph`."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain, repeat
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.graph.convert import pyg_edges
from kgdb.graph.convert.frames import (
    NAMED_TRIPLE_SCHEMA,
    build_negative_frame,
    flatten_attributes,
    flatten_types,
    to_distinct_names,
    zip_labels,
)
from kgdb.graph.core import Graph
from kgdb.graph.edge_values import concat_edge_values
from kgdb.graph.hetero_export import UNTYPED_NODE_TYPE
from kgdb.utils import progress

# Head type, relation and tail type.
type EdgeType = tuple[str, str, str]
type Store = Mapping[str, Any]

_NODE_ARRAY_KEYS = ("x", "feat", "pos", "node_id", "n_id", "tf")
# The relation of an edge type that was given as a pair of node types.
_PLACEHOLDER_RELATION = "to"
# `ToUndirected` names the reverse of an edge type with this prefix.
_REVERSE_PREFIX = "rev_"


def from_hetero_data(data: Any, *, name: str) -> Graph:
    """Build a graph from a `HeteroData`.

    A node is named `type:index`, unless its type has `entity_names`. Edge types with the same
    relation name are one relation.

    Raises:
        InputError: If the shapes, indices or names of `data` are inconsistent.
    """
    # The first storage holds the attributes of the whole graph.
    return _build_graph(dict(data.node_items()), dict(data.edge_items()), data.stores[0], name)


def from_ogb_hetero_data(store: Store, *, name: str) -> Graph:
    """Build a graph from the attributes of a `Data` with `edge_index_dict`, as in ogbl-biokg."""
    nodes = {key: {"num_nodes": count} for key, count in store.get("num_nodes_dict", {}).items()}
    edges = {key: {"edge_index": index} for key, index in store["edge_index_dict"].items()}
    return _build_graph(nodes, edges, {}, name)


def _build_graph(
    nodes: Mapping[str, Store], edges: Mapping[EdgeType, Store], metadata: Store, name: str
) -> Graph:
    """Build a graph from the storages of the node types, the edge types and the whole graph."""
    # Looking up an edge type creates an empty storage.
    indices = {
        edge_type: pyg_edges.read_edge_index(store, "edge_index", f"The edge type {edge_type}")
        for edge_type, store in edges.items()
        if store
    }
    pyg_edges.note_unread_keys(chain.from_iterable(edges.values()))
    node_types = dict.fromkeys([*nodes, *(edge_type[i] for edge_type in indices for i in (0, 2))])
    nodes = {node_type: nodes.get(node_type, {}) for node_type in node_types}
    names = {key: _read_node_names(key, store, indices) for key, store in nodes.items()}
    entities = to_distinct_names(chain(*names.values()), "nodes")
    # An export names its relations, and has no edge type that a transform added.
    relations = (
        {edge_type: edge_type[1] for edge_type in indices}
        if "relation_names" in metadata
        else _name_relations(indices)
    )
    frames = [NAMED_TRIPLE_SCHEMA.to_frame()]
    for edge_type, relation in relations.items():
        heads, tails = indices[edge_type]
        frames.append(
            pl.DataFrame({"head": names[edge_type[0]][heads], "tail": names[edge_type[2]][tails]})
            .with_columns(relation=pl.lit(relation))
            .with_columns(
                pyg_edges.read_edge_columns(
                    edges[edge_type], len(heads), edges[edge_type].get("time_unit", "")
                )
            )
        )
    labels: dict[str, str] = {}
    types, attributes = [], []
    for node_type, store in nodes.items():
        members = names[node_type].to_list()
        labels |= zip_labels(members, pyg_edges.read_labels(store, len(members)))
        is_untyped = node_type == UNTYPED_NODE_TYPE and "relation_names" in metadata
        default_types = () if is_untyped else repeat([node_type])
        types.append(flatten_types(members, store.get("entity_types", default_types)))
        attributes.append(flatten_attributes(members, store.get("entity_attributes", ())))
    relation_names = metadata.get("relation_names", ())
    graph = Graph.from_frame(
        concat_edge_values(frames),
        name=name,
        entities=entities,
        relations=relation_names,
        negatives=build_negative_frame(metadata.get("negatives")),
        entity_labels=labels,
        relation_labels=zip_labels(relation_names, metadata.get("relation_labels", ())),
    )
    if not nodes:
        return graph
    return graph.with_types(pl.concat(types)).with_attributes(pl.concat(attributes))


def _read_node_names(
    node_type: str, store: Store, indices: Mapping[EdgeType, NDArray[np.int64]]
) -> pl.Series:
    """Return the names of the nodes of `node_type`, checking that the edges index into them."""
    ids = np.concatenate(
        [np.empty(0, np.int64)]
        + [
            index[row]
            for edge_type, index in indices.items()
            for row in (0, 1)
            if edge_type[2 * row] == node_type
        ]
    )
    if "entity_names" in store:
        names = pl.Series(map(str, store["entity_names"]), dtype=pl.String)
    else:
        # PyG's `num_nodes` would warn, and ignore the labels.
        sizes = (len(store[key]) for key in _NODE_ARRAY_KEYS if key in store)
        count = store.get("num_nodes", next(sizes, None))
        if count is None:
            count = max(ids.max(initial=-1) + 1, len(pyg_edges.read_labels(store)))
        names = f"{node_type}:" + pl.int_range(int(count), eager=True).cast(pl.String)
    owner = f"The node type {node_type!r}"
    pyg_edges.check_indices(ids, len(names), owner, "nodes", "num_nodes or entity_names")
    return names


def _name_relations(indices: Mapping[EdgeType, NDArray[np.int64]]) -> dict[EdgeType, str]:
    """Return the relation name of each edge type, except those that `ToUndirected` added.

    Those would reveal every held-out triple.
    """
    reversed_types = [edge_type for edge_type in indices if _is_added_reverse(edge_type, indices)]
    if reversed_types:
        names = ", ".join(sorted({relation for _, relation, _ in reversed_types}))
        progress.note(
            f"Skipped the edge types {names}, which only reverse others. Models learn both "
            "directions of every relation."
        )
    counts = Counter(relation for _, relation, _ in indices)
    return {
        edge_type: "_".join(edge_type)
        if edge_type[1] == _PLACEHOLDER_RELATION and counts[_PLACEHOLDER_RELATION] > 1
        else edge_type[1]
        for edge_type in indices
        if edge_type not in reversed_types
    }


def _is_added_reverse(edge_type: EdgeType, indices: Mapping[EdgeType, NDArray[np.int64]]) -> bool:
    """Return whether `edge_type` is named as the reverse of another, and has no further edges."""
    head_type, relation, tail_type = edge_type
    forward = indices.get((tail_type, relation.removeprefix(_REVERSE_PREFIX), head_type))
    if forward is None or not relation.startswith(_REVERSE_PREFIX):
        return False
    reverse_pairs, forward_pairs = (
        pl.DataFrame({"head": heads, "tail": tails})
        for heads, tails in (indices[edge_type][::-1], forward)
    )
    return reverse_pairs.join(forward_pairs, ["head", "tail"], "anti").is_empty()
