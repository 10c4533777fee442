"""Reads the edges of a PyG storage: a `Data`, or one edge type of a `HeteroData`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.errors import InputError
from kgdb.graph.edge_values import decode_times
from kgdb.graph.export import SPLIT_MASKS
from kgdb.utils import progress

# The attributes of a `Data` or of a node type that may hold display labels.
_LABEL_KEYS = ("entity_labels", "names", "node_names", "node_name", "name")
_TIME_KEYS = ("edge_time", "time", "edge_year", "t")
_UNREAD_KEYS = {
    "edge_label_index": "To learn from its true edges, add them to edge_index.",
    "edge_attr": "If it holds relations or weights, set edge_type or edge_weight.",
}


def to_array(values: Any) -> NDArray[Any]:
    """Convert a tensor on any device, or a sequence, to an array."""
    return np.asarray(values.numpy(force=True) if hasattr(values, "numpy") else values)


def to_indices(values: Any, description: str) -> NDArray[np.int64]:
    """Convert `values` to int64. Raise `InputError`, with `description`, if one is no integer."""
    array = to_array(values)
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and np.any(array % 1)):
        raise InputError(f"{description} has values that are not integers. Give indices.")
    return array.astype(np.int64)


def read_edge_index(store: Mapping[str, Any], key: str, owner: str) -> NDArray[np.int64]:
    """Return `store[key]`, of shape (2, num_edges). `owner` names the storage in errors."""
    value = store.get(key)
    if value is None or np.ndim(value) != 2 or len(value) != 2:
        remedy = (
            "Keep it with ToSparseTensor(remove_edge_index=False)" if "adj_t" in store else "Set it"
        )
        raise InputError(f"{owner} needs {key} with shape (2, num_edges). {remedy}.")
    return to_indices(value, f"{owner}'s {key}")


def read_edge_vector(store: Mapping[str, Any], key: str, edge_count: int) -> NDArray[Any] | None:
    """Return `store[key]` with shape (edge_count,), or None unless it has one value per edge."""
    if store.get(key) is None:
        return None
    values = to_array(store[key])
    return values.reshape(-1) if values.shape in ((edge_count,), (edge_count, 1)) else None


def read_edge_columns(store: Mapping[str, Any], edge_count: int, time_unit: str) -> list[pl.Series]:
    """Return those of the columns split, time and weight that `store` has for its edges."""
    columns = []
    # A node classification dataset has targets `y`, and its masks select nodes, not edges.
    masks = {
        split: mask.astype(bool)
        for split, key in SPLIT_MASKS.items()
        if "y" not in store and (mask := read_edge_vector(store, key, edge_count)) is not None
    }
    if masks:
        # An edge of several splits belongs to the last.
        splits = np.select([*masks.values()][::-1], [*masks][::-1], "train")
        columns.append(pl.Series("split", splits, pl.String))
    for key in _TIME_KEYS:
        if (times := read_edge_vector(store, key, edge_count)) is not None:
            columns.append(decode_times(times, time_unit).alias("time"))
            break
    if (weights := read_edge_vector(store, "edge_weight", edge_count)) is not None:
        columns.append(pl.Series("weight", weights))
    return columns


def read_labels(store: Mapping[str, Any], node_count: int | None = None) -> list[str]:
    """Return the first attribute of `_LABEL_KEYS` that is a list of strings, or no labels.

    With `node_count`, a list of another length does not count.
    """
    for values in map(store.get, _LABEL_KEYS):
        labels = values.tolist() if isinstance(values, np.ndarray) else values
        if not isinstance(labels, list | tuple) or node_count not in (None, len(labels)):
            continue
        if all(isinstance(label, str) for label in labels):
            return list(labels)
    return []


def check_indices(ids: NDArray[np.int64], count: int, owner: str, noun: str, remedy: str) -> None:
    """Raise `InputError` unless all `ids` of `owner`'s edges index into its `count` `noun`."""
    if ids.size and not 0 <= ids.min() <= ids.max() < count:
        raise InputError(
            f"{owner}'s edges use indices from {ids.min()} to {ids.max()}, but it has {count:,} "
            f"{noun}. Correct the edges, {remedy}."
        )


def note_unread_keys(keys: Iterable[str]) -> None:
    """Emit a note for each of `keys` that may hold edges or relations, but is not read."""
    for key in sorted(_UNREAD_KEYS.keys() & keys):
        progress.note(f"{key} is not read. {_UNREAD_KEYS[key]}")
