"""Reader for entity attributes in files and in memory."""

import os
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.nesting import read_json
from kgdb.formats.tabular import bad_rows, in_memory, text_files
from kgdb.formats.tabular.attribute_layout import (
    LONG_COLUMNS,
    detect_attribute_layout,
    find_attribute_columns,
)
from kgdb.formats.tabular.dialect import join_multiline_rows
from kgdb.formats.tabular.in_memory import is_pandas_frame
from kgdb.formats.tabular.location import TableLocation, Worksheet
from kgdb.formats.tabular.rows import open_lines, parse_rows, report_skipped_content
from kgdb.formats.tabular.schema import DEFAULT_COLUMN_NAME_PATTERN, check_nonempty_cells
from kgdb.graph.attributes import build_literal_frame

# The attribute name for mapping values that have no name.
DEFAULT_ATTRIBUTE_NAME = "value"


def read_attributes(
    table: object, entities: Container[str], *, name: str | None = None
) -> pl.DataFrame:
    """Read a table of entity attributes.

    Args:
        table: A file path, a worksheet, a data frame, an iterable of (entity, name, value), or a
            mapping from each entity to its values or to a mapping of names to values.
        entities: The graph's entity names, which distinguish a data row from a header.
        name: The attribute name for unnamed values in a JSON file. Defaults to the file's stem.

    Returns:
        A frame with the string columns `entity`, `name` and `value`.

    Raises:
        InputError: `table` has an unsupported type or invalid contents.
    """
    if isinstance(table, str | os.PathLike):
        path = Path(table).expanduser()
        if text_files.is_json(path):
            return _read_json(path, name or text_files.strip_gz_suffix(path).stem)
        return _read_table(path, entities)
    if isinstance(table, Worksheet):
        return _read_table(table, entities)
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return _read_columns(table.lazy().collect().to_dict(as_series=False))
    if is_pandas_frame(table):
        return _read_columns(in_memory.get_pandas_columns(_move_index_to_column(table)))
    if isinstance(table, Mapping):
        return _read_columns(
            in_memory.transpose_rows(_flatten_entries(table, DEFAULT_ATTRIBUTE_NAME), LONG_COLUMNS)
        )
    if isinstance(table, Iterable) and not isinstance(table, bytes):
        return _read_columns(in_memory.transpose_rows(table, LONG_COLUMNS))
    raise InputError(
        f"Cannot read attributes from an object of type {type(table).__name__}. "
        "Give a file's path, a data frame or a list of (entity, name, value)."
    )


def _read_json(path: Path, name: str) -> pl.DataFrame:
    """Read a JSON object keyed by entity as attributes. Unnamed values get the name `name`."""
    try:
        return build_literal_frame(_flatten_entries(read_json(path), name))
    except (ValueError, AttributeError) as error:
        cause = "it is no object" if isinstance(error, AttributeError) else error
        raise InputError(
            f'{path} holds no attributes: {cause}. Write it as {{"id": ["value", ...]}} '
            'or {"id": {"name": "value"}}, in UTF-8.'
        ) from error


def _flatten_entries(
    entries_by_entity: Mapping[Any, Any], default_name: str
) -> Iterator[tuple[Any, Any, Any]]:
    """Yield (entity, name, value). An entry that is not a mapping gets `default_name`."""
    for entity, entry in entries_by_entity.items():
        values_by_name = entry if isinstance(entry, Mapping) else {default_name: entry}
        yield from ((entity, key, value) for key, value in values_by_name.items())


def _read_table(location: TableLocation, entities: Container[str]) -> pl.DataFrame:
    """Read a long or wide attribute table as `LONG_COLUMNS`, without blank values."""
    sample, batches = open_lines(location, "attributes")
    layout = detect_attribute_layout(location, sample, entities)
    batches = join_multiline_rows(batches, layout.dialect)
    rows = pl.concat(parse_rows(location, lines, layout).drop("fields") for lines in batches)
    check_nonempty_cells(
        rows,
        [role for role in LONG_COLUMNS[:2] if role in rows.columns],
        partial(text_files.raise_for_invalid_lines, location),
    )
    report_skipped_content(location, layout, sample, has_explicit_columns=False)
    if "value" not in layout.column_indices:
        names = {
            role: layout.header[i].strip()
            for role, i in layout.column_indices.items()
            if role != "entity"
        }
        rows = rows.unpivot(list(names), index="entity", variable_name="name")
        rows = rows.with_columns(pl.col("name").replace(names))
    return rows.select(LONG_COLUMNS).filter(pl.col("value").str.strip_chars() != "")


def _move_index_to_column(frame: Any) -> Any:
    """Turn a named or string index of a pandas frame into a column, as it holds the entities."""
    if frame.index.name is None and frame.index.inferred_type != "string":
        return frame
    return frame if frame.index.name in frame.columns else frame.reset_index()


def _read_columns(columns: Mapping[str, list[Any]]) -> pl.DataFrame:
    """Convert the `columns` of a long or wide data frame to (entity, name, value) rows."""
    header = list(columns)
    if len(header) == len(LONG_COLUMNS) and all(map(DEFAULT_COLUMN_NAME_PATTERN.fullmatch, header)):
        names_by_role = dict(zip(LONG_COLUMNS, header, strict=True))
    else:
        names_by_role = {
            role: header[i] for role, i in find_attribute_columns(header, "The data frame").items()
        }
    key_columns = {
        role: names_by_role.pop(role) for role in LONG_COLUMNS[:2] if role in names_by_role
    }
    key_frame = in_memory.build_frame(
        {column_name: columns[column_name] for column_name in key_columns.values()}
    )
    rows = pl.DataFrame(
        {
            role: in_memory.cast_names_to_string(key_frame[column_name])
            for role, column_name in key_columns.items()
        }
    )
    check_nonempty_cells(rows.with_row_index("row"), key_columns, bad_rows.raise_for_invalid_rows)
    if "value" in names_by_role:
        return build_literal_frame(
            zip(rows["entity"], rows["name"], columns[names_by_role["value"]], strict=True)
        )
    return build_literal_frame(
        (entity, column_name, value)
        for column_name in names_by_role.values()
        for entity, value in zip(rows["entity"], columns[column_name], strict=True)
    )
