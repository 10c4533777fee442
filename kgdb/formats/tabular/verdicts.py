"""Reader for tables of links with a `verdict` column, as files or data frames."""

import os
from pathlib import Path

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.in_memory import get_pandas_columns, is_pandas_frame
from kgdb.formats.tabular.location import DataFrameSheet, TableLocation, format_location
from kgdb.formats.tabular.records import read_records
from kgdb.formats.tabular.schema import VERDICT_COLUMN, VERDICT_PROBLEM, VERDICT_VALUES
from kgdb.graph.core import REVIEW_SCHEMA, TRIPLE_COLUMNS


def read_verdicts(table: object) -> pl.DataFrame:
    """Read the rows of `table` that have a verdict, as distinct links in `REVIEW_SCHEMA`.

    Args:
        table: A file path, or a polars or pandas frame, with head, relation, tail and verdict.

    Raises:
        InputError: A column is missing, a value is invalid, a link has both verdicts, or no link
            has any.
    """
    location = _get_location(table)
    records = read_records(location, [*TRIPLE_COLUMNS, VERDICT_COLUMN])
    rows = pl.DataFrame({"line": records.lines, **records.columns}).drop_nulls(VERDICT_COLUMN)
    verdicts: dict[tuple[str, ...], bool] = {}
    for line, *link, text in rows.select("line", *TRIPLE_COLUMNS, VERDICT_COLUMN).iter_rows():
        prefix, verdict = format_location(location, line), VERDICT_VALUES.get(text.strip().lower())
        if verdict is None:
            raise InputError(f"{prefix}: {text!r:.80} is not a verdict; {VERDICT_PROBLEM}")
        if None in link:
            raise InputError(
                f"{prefix}: the {TRIPLE_COLUMNS[link.index(None)]} is empty. Restore it or remove "
                "the row."
            )
        if verdicts.setdefault(tuple(link), verdict) != verdict:
            raise InputError(
                f"{prefix}: an earlier row gives {tuple(link)!r} the opposite verdict. Remove one."
            )
    if not verdicts:
        raise InputError(f"{location} has no verdicts. Write yes or no in its column verdict.")
    return pl.DataFrame(
        [(*link, verdict) for link, verdict in verdicts.items()], REVIEW_SCHEMA, orient="row"
    )


def _get_location(table: object) -> TableLocation:
    """Return a file's path, or a frame as a sheet of strings whose first row is the header."""
    if isinstance(table, str | os.PathLike):
        return Path(table).expanduser()
    if is_pandas_frame(table):
        columns = get_pandas_columns(table)
    elif isinstance(table, pl.DataFrame | pl.LazyFrame):
        columns = table.lazy().collect().to_dict(as_series=False)
    else:
        raise InputError(
            f"Cannot read verdicts from an object of type {type(table).__name__}. Give a data "
            "frame or a file's path, with the columns head, relation, tail and verdict."
        )
    cells = {
        name: [name, *(None if value is None or value != value else str(value) for value in values)]
        for name, values in columns.items()
    }
    return DataFrameSheet(Path(), "verdicts", pl.DataFrame(cells))
