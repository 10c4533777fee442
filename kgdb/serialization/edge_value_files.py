"""Saves and loads `Graph.edge_values`. A model whose graph has none has no file for them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.numpy

from kgdb.graph import Graph
from kgdb.graph.core import isin_triples
from kgdb.graph.edge_values import (
    KEY_COLUMNS,
    KEY_SCHEMA,
    decode_times,
    encode_times,
    normalize_edge_values,
)
from kgdb.serialization.validation import require

FILE_NAME = "edge_values.safetensors"
# The unit of the times completes the key of their array.
TIME_KEY_PREFIX = "time."


def export_files(graph: Graph) -> dict[str, bytes]:
    """Return the contents of the file of times and weights by file name, or {} without any."""
    rows = graph.edge_values
    if rows.is_empty():
        return {}
    arrays = {"triples": rows.select(KEY_COLUMNS).to_numpy(order="c")}
    if "weight" in rows.columns:
        arrays["weight"] = rows["weight"].to_numpy()
    if "time" in rows.columns:
        # With NaN for null, large integers would be rounded.
        times, unit = encode_times(rows["time"].drop_nulls())
        arrays |= {TIME_KEY_PREFIX + unit: times, "is_dated": rows["time"].is_not_null().to_numpy()}
    return {FILE_NAME: safetensors.numpy.save(arrays)}


def attach_edge_values(graph: Graph, files: Mapping[str, Path]) -> Graph:
    """Return `graph` with the validated times and weights in a model's `files`, if it has any."""
    if FILE_NAME not in files:
        return graph
    arrays = safetensors.numpy.load_file(files[FILE_NAME])
    rows = pl.DataFrame(arrays["triples"], KEY_SCHEMA, orient="row")
    is_known = isin_triples(rows.to_numpy(), graph.triples)
    require(is_known.all(), "times and weights must belong to triples of the graph")
    if "weight" in arrays:
        rows = rows.with_columns(weight=arrays["weight"])
    if time_key := next((key for key in arrays if key.startswith(TIME_KEY_PREFIX)), None):
        times = decode_times(arrays[time_key], time_key.removeprefix(TIME_KEY_PREFIX))
        dated_rows = np.flatnonzero(arrays["is_dated"])
        rows = rows.with_columns(times.clear(len(rows)).scatter(dated_rows, times))
    return replace(graph, edge_values=normalize_edge_values(rows))
