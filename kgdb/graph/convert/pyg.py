"""Conversion of PyG's `Data` to a `Graph`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.errors import InputError
from kgdb.graph.convert import pyg_edges
from kgdb.graph.convert.frames import (
    DEFAULT_RELATION,
    decode_triples,
    flatten_attributes,
    flatten_types,
    to_distinct_names,
    zip_labels,
)
from kgdb.graph.convert.pyg_hetero import from_hetero_data, from_ogb_hetero_data
from kgdb.graph.core import SPLITS, Graph

# The attributes that may hold relation ids. The second is OGB's.
_TYPE_KEYS = ("edge_type", "edge_reltype")


def is_ogb_graph(source: object) -> bool:
    """Return whether `source` is the dictionary of arrays that OGB gives without PyG."""
    return isinstance(source, Mapping) and (
        isinstance(source.get("edge_index"), np.ndarray)
        or isinstance(source.get("edge_index_dict"), Mapping)
    )


def from_pyg(data: Any, *, name: str) -> Graph:
    """Build a graph from PyG's `Data`, `TemporalData` or `HeteroData`, or from OGB's dictionary.

    Args:
        data: A `Data` has `edge_index` (2, num_edges) and optionally `edge_type` (num_edges,), or
            one such pair per split. Nodes and edge types without names are named by their indices.
        name: The graph name, unless `data.name` is set.

    Raises:
        InputError: If the shapes, indices or names of `data` are inconsistent.
    """
    if isinstance(getattr(data, "name", None), str):
        name = data.name or name
    if hasattr(data, "to_homogeneous"):
        return from_hetero_data(data, name=name)
    attributes = data if isinstance(data, Mapping) else data.to_dict()
    store = {key: value for key, value in attributes.items() if value is not None}
    if "edge_index_dict" in store:
        return from_ogb_hetero_data(store, name=name)
    if "src" in store and "dst" in store:
        store.setdefault("edge_index", data.edge_index)
    # RelLinkPredDataset has edges per split. Its edge_index only adds inverses for message passing.
    has_split_edges = "train_edge_index" in store
    by_split = (
        {
            split: _read_triples(store, f"{split}_")
            for split in SPLITS
            if f"{split}_edge_index" in store
        }
        if has_split_edges
        else {"train": _read_triples(store, "")}
    )
    triples = np.concatenate(list(by_split.values()))
    node_ids, edge_types = triples[:, [0, 2]], triples[:, 1]
    node_count = store.get(
        "num_nodes", len(store["x"]) if "x" in store else node_ids.max(initial=-1) + 1
    )
    entities = _read_names(store, "entity_names", range(node_count), node_ids)
    is_typed = any(prefix + key in store for prefix in ("", "train_") for key in _TYPE_KEYS)
    default_relations = range(edge_types.max(initial=-1) + 1) if is_typed else [DEFAULT_RELATION]
    relations = _read_names(store, "relation_names", default_relations, edge_types)
    pyg_edges.note_unread_keys(store.keys() - ({"edge_attr"} if is_typed else set()))
    frame = pl.concat(
        decode_triples(rows, entities, relations, split) for split, rows in by_split.items()
    )
    if not has_split_edges:
        if len(frame) == len(entities) and "entity_names" not in store:
            # It may be the time of each node.
            store.pop("time", None)
        time_unit = store.get("time_unit", "")
        frame = frame.with_columns(pyg_edges.read_edge_columns(store, len(frame), time_unit))
    negatives = [
        decode_triples(pyg_edges.to_array(store[key]), entities, relations, split)
        for split in SPLITS
        if (key := f"{split}_negatives") in store
    ]
    # `HeteroData.to_homogeneous` leaves the names of the types on its result.
    relation_labels = [relation for _, relation, _ in getattr(data, "_edge_type_names", ())]
    graph = Graph.from_frame(
        frame,
        name=name,
        entities=entities,
        relations=relations if "relation_names" in store else (),
        negatives=pl.concat(negatives) if negatives else None,
        entity_labels=zip_labels(entities, pyg_edges.read_labels(store, len(entities))),
        relation_labels=zip_labels(relations, store.get("relation_labels", relation_labels)),
    )
    graph = graph.with_types(flatten_types(entities, _read_types(data)))
    return graph.with_attributes(flatten_attributes(entities, store.get("entity_attributes", ())))


def _read_triples(store: Mapping[str, Any], prefix: str) -> NDArray[np.int64]:
    """Stack `{prefix}edge_index` and the edges' types into triples of shape (n, 3)."""
    heads, tails = pyg_edges.read_edge_index(store, f"{prefix}edge_index", "The Data")
    key = next((prefix + key for key in _TYPE_KEYS if prefix + key in store), None)
    types = pyg_edges.read_edge_vector(store, key, len(heads)) if key else np.zeros_like(heads)
    if types is None:
        raise InputError(
            f"The Data has {len(heads):,} edges, but {key} has the shape "
            f"{tuple(np.shape(store[str(key)]))}. Give each edge one type."
        )
    return np.stack([heads, pyg_edges.to_indices(types, f"The Data's {key}"), tails], axis=1)


def _read_names(
    store: Mapping[str, Any], key: str, default: Iterable[object], ids: NDArray[np.int64]
) -> list[str]:
    """Return `store[key]` or `default` as strings, checking that every id indexes into them."""
    names = to_distinct_names(store.get(key, default), key)
    pyg_edges.check_indices(
        ids, len(names), "The Data", key.replace("_", " "), f"num_nodes or {key}"
    )
    return names


def _read_types(data: Any) -> Iterable[Iterable[str]]:
    """Return the types of each node, from kgdb's export or from `HeteroData.to_homogeneous`."""
    if "node_type" in data and (names := getattr(data, "_node_type_names", None)):
        return getattr(data, "entity_types", ([names[i]] for i in data.node_type.tolist()))
    return getattr(data, "entity_types", ())
