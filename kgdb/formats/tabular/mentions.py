"""Reader for the output of a relation extractor: scored triples with optional truth and split."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular import in_memory, text_files
from kgdb.formats.tabular.bad_rows import InvalidRowHandler, raise_for_invalid_rows
from kgdb.formats.tabular.in_memory import is_pandas_frame
from kgdb.formats.tabular.layout import detect_layout
from kgdb.formats.tabular.rows import open_lines, parse_rows
from kgdb.formats.tabular.schema import (
    OPTIONAL_COLUMN_NAMES,
    build_triple_frame,
    find_triple_columns,
    normalize_column_name,
)
from kgdb.formats.tabular.table_options import DEFAULT_OPTIONS
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.utils import progress

MENTION_COLUMN_NAMES = {
    "score": ("score", "confidence", "probability", "prob"),
    **OPTIONAL_COLUMN_NAMES,
}
# Matches a number whose comma cannot be a thousands separator.
DECIMAL_COMMA_PATTERN = r"^[+-]?(0,\d+|\d+,(\d{1,2}|\d{4,}))([eE][+-]?\d+)?$"


def read_mentions(table: object) -> pl.DataFrame:
    """Read scored candidate triples.

    Args:
        table: A file path, or a polars or pandas frame.

    Returns:
        A frame with the columns `head`, `relation`, `tail` and `score` (Float64), and with `true`
        and `split` only if `table` has them.

    Raises:
        InputError: A column is missing or ambiguous, a value is invalid, or there are no rows.
    """
    if isinstance(table, str | os.PathLike):
        return _read_file(Path(table).expanduser())
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return _read_frame(table.lazy().collect())
    if is_pandas_frame(table):
        return _read_frame(_convert_pandas_mentions(table))
    raise InputError(
        f"Cannot read candidates from an object of type {type(table).__name__}. "
        "Give a data frame or a file's path."
    )


def _read_file(path: Path) -> pl.DataFrame:
    """Read and parse the scored candidate triples in the table at `path`."""
    sample, batches = open_lines(path, "triples")
    layout, _ = detect_layout(path, sample, DEFAULT_OPTIONS)
    layout = replace(layout, column_indices=_find_mention_columns(layout.header, str(path)))
    if layout.ignored_columns:
        progress.note(f"{path}: ignored the columns {', '.join(layout.ignored_columns.values())}.")
    rows = pl.concat(parse_rows(path, lines, layout).drop("fields") for lines in batches)
    return _parse_mentions(rows, partial(text_files.raise_for_invalid_lines, path), str(path))


def _read_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Parse the scored candidate triples in a polars `frame`."""
    location = "The data frame"
    columns = {
        role: frame.to_series(i)
        for role, i in _find_mention_columns(frame.columns, location).items()
    }
    rows = pl.DataFrame({role: _cast_to_string(column, role) for role, column in columns.items()})
    return _parse_mentions(rows.with_row_index("row"), raise_for_invalid_rows, location)


def _convert_pandas_mentions(frame: Any) -> pl.DataFrame:
    """Convert a pandas frame to polars, keeping its float columns as Float64."""
    float_columns = {
        str(name): column.to_numpy(float) for name, column in frame.select_dtypes(float).items()
    }
    return in_memory.convert_pandas_frame(frame).with_columns(**float_columns)


def _cast_to_string(column: pl.Series, role: str) -> pl.Series:
    """Cast `column` to strings. Floats are rejected if `role` is head, relation or tail."""
    if role in TRIPLE_COLUMNS or not column.dtype.is_float():
        return in_memory.cast_names_to_string(column)
    return column.cast(pl.String)


def _find_mention_columns(header: Sequence[str], location: str) -> dict[str, int]:
    """Map roles to column indices. Raise `InputError` for an ambiguous or missing column."""
    column_indices = find_triple_columns(header)
    for role, names in MENTION_COLUMN_NAMES.items():
        unassigned = [
            (i, normalize_column_name(name))
            for i, name in enumerate(header)
            if i not in column_indices.values()
        ]
        matches = [i for i, name in unassigned if name in names]
        if len(matches) > 1:
            first, second, *_ = (header[i] for i in matches)
            raise InputError(
                f"{location} has the columns {first!r} and {second!r}, which have the same role. "
                "Rename the one that kgdb should ignore."
            )
        if matches:
            column_indices[role] = matches[0]
    if missing := [role for role in (*TRIPLE_COLUMNS, "score") if role not in column_indices]:
        problem = f"no column {missing[0]!r}" if header else "no header that names its columns"
        raise InputError(
            f"{location} has {problem}. "
            "Name the columns head, relation, tail and score, in any order."
        )
    return column_indices


def _parse_mentions(
    rows: pl.DataFrame, on_invalid_rows: InvalidRowHandler, location: str
) -> pl.DataFrame:
    """Parse string `rows` into triples with a Float64 `score`, accepting decimal commas.

    Rows with an invalid triple or a non-finite score go to `on_invalid_rows`. The optional columns
    are returned only if `rows` has them. Raise `InputError` if `rows` is empty.
    """
    if rows.is_empty():
        raise InputError(f"{location} has no candidates. Add a row for each mention.")
    score_texts = rows["score"].str.strip_chars()
    if (
        score_texts.str.contains(DECIMAL_COMMA_PATTERN).any()
        and not score_texts.str.contains(r"\.").any()
    ):
        score_texts = score_texts.str.replace(",", ".", literal=True)
    scores = score_texts.cast(pl.Float64, strict=False)
    on_invalid_rows(
        rows.filter(~scores.is_finite().fill_null(False)),
        "the score must be a finite number, such as 0.75. Correct or remove the row.",
    )
    if "true" in rows.columns:
        # Truth values that were stored as floats end in ".0".
        rows = rows.with_columns(pl.col("true").str.replace(r"\.0+\s*$", ""))
    absent_roles = [role for role in OPTIONAL_COLUMN_NAMES if role not in rows.columns]
    return build_triple_frame(rows, on_invalid_rows).drop(absent_roles).with_columns(scores)
