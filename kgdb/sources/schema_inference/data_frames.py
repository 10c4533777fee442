"""Loads a dict of related data frames in the same way as a directory of tables."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.cells import format_cells
from kgdb.formats.tabular.graph_tables import ID_SEPARATOR
from kgdb.formats.tabular.in_memory import get_pandas_columns, is_pandas_frame
from kgdb.formats.tabular.location import DataFrameSheet
from kgdb.formats.tabular.records import RecordTable
from kgdb.formats.tabular.table_options import TableOptions
from kgdb.graph import Graph
from kgdb.sources.schema_inference.inferred_table import InferredTable
from kgdb.sources.schema_inference.loader_draft import create_draft, load_draft
from kgdb.utils import progress

# The drafted loader lists the frames as the sheets of this workbook, which is never opened.
VIRTUAL_WORKBOOK = Path("the data frames")
_UNTYPED_DTYPES = (pl.Object, pl.Binary)


def load_frames(frames: Mapping[object, object], options: TableOptions) -> Graph:
    """Infer the keys of some data frames and build their graph.

    Args:
        frames: polars or pandas frames by name. The name is the node type of a node table, and
            the default relation of an edge table.
        options: Only `undirected` applies.

    Raises:
        InputError: A name or a frame is invalid, or the schema is ambiguous.
    """
    if options.columns:
        raise InputError("columns applies to one table, not to a dict of data frames. Omit it.")
    if not frames:
        raise InputError("The dict of data frames is empty. Give each table under its name.")
    tables = [InferredTable(_convert_frame(name, frames[name]), str(name)) for name in frames]
    draft = create_draft(tables, [], VIRTUAL_WORKBOOK)
    if draft.doubts:
        raise InputError(
            f"kgdb cannot tell what graph the data frames are: {'; '.join(draft.doubts)}. Call "
            "each table's key id, and a reference to it TABLE_id. Or save them in a directory, and "
            "complete the loader file that `kgdb init FOLDER` drafts."
        )
    progress.note(f"kgdb guessed the references: {'; '.join(draft.references)}.")
    return load_draft(draft, tables, origin="", options=options)


def _convert_frame(name: object, frame: object) -> RecordTable:
    """Convert the scalar columns to strings, with null for blank cells."""
    if not isinstance(name, str) or not name.strip() or ID_SEPARATOR in name:
        raise InputError(
            f"A data frame is named {name!r}. Name it with a string with no {ID_SEPARATOR!r}."
        )
    location = DataFrameSheet(VIRTUAL_WORKBOOK, name, pl.DataFrame())
    columns = _get_columns(location, frame)
    scalar_columns = [column for column in columns if not column.dtype.is_nested()]
    if nested := [column.name for column in columns if column.dtype.is_nested()]:
        progress.note(f"{location}: skipped the columns {', '.join(nested)}, which are nested.")
    if not scalar_columns:
        raise InputError(f"{location} has no column of text or numbers. Omit it.")
    cell = pl.first()
    blank_to_null = pl.when(cell.str.strip_chars() != "").then(cell)
    string_columns = {
        column.name: format_cells(column).to_frame("cell").select(blank_to_null).to_series()
        for column in scalar_columns
    }
    row_numbers = pl.int_range(1, len(scalar_columns[0]) + 1, eager=True)
    return RecordTable(location, row_numbers, string_columns)


def _get_columns(location: DataFrameSheet, frame: object) -> list[pl.Series]:
    """Return the columns of a polars or pandas `frame`. Raise `InputError` for other types."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return [
            _create_series(column.name, column.to_list())
            if column.dtype in _UNTYPED_DTYPES
            else column
            for column in frame.lazy().collect().get_columns()
        ]
    if not is_pandas_frame(frame):
        raise InputError(
            f"{location} is of type {type(frame).__name__}. Give a polars or pandas data frame."
        )
    return [_create_series(name, values) for name, values in _get_pandas_columns(frame).items()]


def _get_pandas_columns(frame: Any) -> dict[str, list[Any]]:
    """Return the columns and the named index levels, which usually are the primary key."""
    index_names = [name for name in frame.index.names if name is not None and name not in frame]
    return get_pandas_columns(frame.reset_index(index_names) if index_names else frame)


def _create_series(name: str, values: list[Any]) -> pl.Series:
    """Build the polars series `name` from Python `values`.

    Keep floats as floats, so that integral ones later lose their ".0" as in a Parquet file.
    """
    if all(value is None or isinstance(value, float) for value in values):
        return pl.Series(name, values, pl.Float64)
    return pl.Series(name, [None if value is None else str(value) for value in values], pl.String)
