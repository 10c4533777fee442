"""Table writers for CSV, TSV, Excel and Parquet that preserve names as strings."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.link_files import escape_apostrophes, escape_formulas
from kgdb.formats.tabular.schema import has_link_columns
from kgdb.utils.atomic_files import write_atomically

MAX_EXCEL_ROWS, MAX_EXCEL_CELL_LENGTH = 1_048_575, 32_767
TEXT_COLUMNS = pl.selectors.string() | pl.selectors.categorical() | pl.selectors.enum()


def _write_text(table: pl.DataFrame, path: Path, separator: str) -> None:
    """Write `table` as delimited text, with spreadsheet formulas escaped."""
    header = pl.Series(table.columns).to_frame().select(escape_formulas(pl.first())).to_series()
    escaped = table.with_columns(escape_formulas(TEXT_COLUMNS.as_expr().cast(pl.String)))
    escaped.columns = header.to_list()
    escaped.write_csv(path, separator=separator, quote_style="non_numeric")


def _write_cell(sheet: Any, row: int, column: int, text: str, *_: object) -> Any:
    """Write `text` as a literal string, even if XlsxWriter would take it for rich text XML."""
    # XlsxWriter emits such a string as raw XML, unless it is written as rich-text fragments.
    if text.startswith("<r>") and text.endswith("</r>"):
        return sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    return sheet.write_string(row, column, text)


def _write_excel(table: pl.DataFrame, path: Path) -> None:
    """Write `table` as one worksheet, or raise `InputError` if it exceeds Excel's limits."""
    from xlsxwriter import Workbook

    if has_link_columns(table.columns):
        # The reader unescapes a workbook of links too: it may be a CSV file that was converted.
        table = table.with_columns(escape_apostrophes(TEXT_COLUMNS.as_expr().cast(pl.String)))
    max_length = max(
        (column.str.len_chars().max() or 0 for column in table.select(pl.col(pl.String))), default=0
    )
    if len(table) > MAX_EXCEL_ROWS or max_length > MAX_EXCEL_CELL_LENGTH:  # type: ignore[operator]
        raise InputError(
            f"An Excel sheet holds {MAX_EXCEL_ROWS:,} rows and {MAX_EXCEL_CELL_LENGTH:,} "
            "characters a cell, and this table exceeds that. Write .parquet or .csv instead."
        )
    with Workbook(path, {"constant_memory": True, "nan_inf_to_errors": True}) as workbook:
        sheet = workbook.add_worksheet()
        # The generic `write` would convert "{=A1}" to a formula and a URL to a hyperlink.
        sheet.add_write_handler(str, _write_cell)
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, table.width - 1, 22)
        for row_index, row in enumerate([table.columns, *table.iter_rows()]):
            sheet.write_row(row_index, 0, row)


WRITERS: dict[str, Callable[[pl.DataFrame, Path], None]] = {
    ".csv": lambda table, path: _write_text(table, path, ","),
    ".tsv": lambda table, path: _write_text(table, path, "\t"),
    ".xlsx": _write_excel,
    ".parquet": pl.DataFrame.write_parquet,
}


def check_table_destination(path: Path) -> None:
    """Raise `InputError` unless `path` has a suffix in `WRITERS` and is in a writable directory."""
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"Cannot tell the format of {path}. End it in {', '.join(WRITERS)}.")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"Cannot write {path}. Its directory must exist and be writable.")


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write `table` atomically, in the format that the suffix of `path` selects.

    Raises:
        InputError: `path` is unwritable or has an unknown suffix, or an Excel limit is exceeded.
    """
    check_table_destination(path)
    try:
        with write_atomically(path) as temporary_path:
            WRITERS[path.suffix.lower()](table, temporary_path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. Close it, or use another path.") from error
