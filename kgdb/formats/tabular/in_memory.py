"""Readers for in-memory triples: polars frames, pandas frames and iterables of tuples.

`read_any_triples` dispatches between the file reader and the in-memory readers.
"""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.cells import format_cells
from kgdb.formats.tabular.graph_tables import VALUE_PARSERS, GraphTables
from kgdb.formats.tabular.plausibility import TablePreview
from kgdb.formats.tabular.saved_options import note_saved_options, select_saved_options
from kgdb.formats.tabular.schema import SAMPLE_LINES, has_default_names
from kgdb.formats.tabular.table_options import QUERY_OPTIONS, TableOptions, parse_columns
from kgdb.formats.tabular.triples import convert_to_strings, read_columns, read_edge_table
from kgdb.graph import Graph
from kgdb.graph.core import TRIPLE_COLUMNS

NAME_ROLES = (*TRIPLE_COLUMNS, "head_type", "tail_type")


def read_frame_table(frame: pl.DataFrame, options: TableOptions) -> GraphTables:
    """Read a polars frame, whose columns get their roles as those of a file do.

    Raises:
        InputError: The roles are unclear, or a value is empty or invalid.
    """
    header = () if has_default_names(frame.columns) and not options.columns else frame.columns
    sample = [_format_values(column).fill_null("") for column in frame.head(SAMPLE_LINES)]
    preview = TablePreview("The data frame", header, list(zip(*sample, strict=True)))

    def get_column(role: str, index: int) -> pl.Series:
        """Return the column `index` in the type that `role` is parsed from."""
        column = frame.to_series(index)
        if role in NAME_ROLES:
            return cast_names_to_string(column)
        is_typed_value = role in VALUE_PARSERS and column.dtype != pl.Object
        return column if is_typed_value else _format_values(column)

    return read_columns(preview, get_column, "", options)


def _format_values(column: pl.Series) -> pl.Series:
    """Cast a column of any type to strings. Nested and binary values become null."""
    if column.dtype == pl.Object:
        return pl.Series(
            [None if value is None else str(value) for value in column], dtype=pl.String
        )
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        return pl.repeat(None, len(column), dtype=pl.String, eager=True)
    return format_cells(column)


def convert_to_frame(table: object, options: TableOptions) -> pl.DataFrame | None:
    """Convert a polars or pandas frame or an iterable of tuples to polars. Return None for others.

    Raises:
        InputError: The tuples differ in length, or are no triples or pairs and have no `columns`.
    """
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    if is_pandas_frame(table):
        return convert_pandas_frame(table)
    if not isinstance(table, Iterable) or isinstance(table, Mapping | bytes):
        return None
    rows = list(table.tolist() if hasattr(table, "tolist") else table)
    width = len(rows[0]) if rows and isinstance(rows[0], list | tuple) else len(TRIPLE_COLUMNS)
    names: Sequence[str] = ("head", "tail") if width == 2 and options.is_source else TRIPLE_COLUMNS
    if options.columns:
        names = [f"column_{number}" for number in range(1, width + 1)]
    return build_frame(transpose_rows(rows, names))


def convert_pandas_frame(frame: Any) -> pl.DataFrame:
    """Convert a pandas frame to polars, with the column types of `build_frame`."""
    return build_frame(get_pandas_columns(frame))


def get_pandas_columns(frame: Any) -> dict[str, list[Any]]:
    """Return the columns of a pandas frame as lists by name, with None for missing values."""
    # Lists avoid pyarrow, which polars requires to convert pandas' string columns.
    cells = frame.astype(object).where(frame.notna(), None)
    return {str(name): column.tolist() for name, column in cells.items()}


def transpose_rows(tuples: Iterable[Any], roles: Sequence[str]) -> dict[str, list[Any]]:
    """Convert row `tuples` to one list per role. Raises `InputError` for a wrong row length."""
    rows = list(tuples.tolist() if hasattr(tuples, "tolist") else tuples)
    for index, row in enumerate(rows):
        if isinstance(row, str) or not isinstance(row, Sequence) or len(row) != len(roles):
            raise InputError(f"Row {index} is {row!r:.120}. Give ({', '.join(roles)}) tuples.")
    return {role: [row[i] for row in rows] for i, role in enumerate(roles)}


def build_frame(columns: Mapping[str, list[Any]]) -> pl.DataFrame:
    """Build a frame in which columns of strings and integers are String, and all others Object."""

    def build_series(values: list[Any]) -> pl.Series:
        """Return a String series if all `values` are strings, integers or None, else Object."""
        value_types = set(map(type, values)) - {type(None)}
        if not all(issubclass(value_type, str | Integral) for value_type in value_types):
            return pl.Series(values, dtype=pl.Object)
        return pl.Series(
            [None if value is None else str(value) for value in values], dtype=pl.String
        )

    return pl.DataFrame({name: build_series(values) for name, values in columns.items()})


def cast_names_to_string(column: pl.Series) -> pl.Series:
    """Cast `column` to strings. Raises `InputError` for float, nested, object and binary types."""
    if (
        column.dtype.is_float()
        or column.dtype.is_nested()
        or column.dtype in (pl.Object, pl.Binary)
    ):
        raise InputError(
            f"The column {column.name!r} holds values that are neither text nor whole numbers, "
            "so their original formatting is unknown (007 or 7.0?). Give the names as strings."
        )
    return column.cast(pl.String)


def is_pandas_frame(table: object) -> bool:
    """Test for a pandas frame without importing pandas, which is loaded if such a frame exists."""
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


def read_any_triples(table: object, graph: Graph | None = None) -> pl.DataFrame:
    """Read every row of a triple table, in order.

    Args:
        table: A file path, a polars or pandas frame, or an iterable of (head, relation, tail).
        graph: The model's graph. A file is read with the `columns` and `header` of its source.

    Returns:
        A frame with `TRIPLE_SCHEMA`.

    Raises:
        InputError: `table` has an unsupported type or invalid contents.
    """
    if isinstance(table, str | os.PathLike):
        saved = select_saved_options(graph, table) if graph is not None else {}
        saved.pop("undirected", None)
        note_saved_options(saved)
        columns = parse_columns(saved["columns"]) if "columns" in saved else None
        options = replace(QUERY_OPTIONS, columns=columns, header=saved.get("header"))
        tables = read_edge_table(Path(table).expanduser(), options)
    elif (frame := convert_to_frame(table, QUERY_OPTIONS)) is not None:
        tables = read_frame_table(frame, QUERY_OPTIONS)
    else:
        raise InputError(
            f"Cannot read triples from an object of type {type(table).__name__}. "
            "Give a list of triples, a data frame or a file's path."
        )
    typed_ids = tables.optional_prefixes["entity"]
    if len(typed_ids) and graph is not None and set(typed_ids).isdisjoint(graph.entities):
        tables = tables.rename_entities(tables.optional_prefixes)
    return convert_to_strings(tables)
