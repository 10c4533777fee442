"""Conversion of worksheets and Parquet files to line batches, so one parser reads all tables."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.decompression import MAX_DECOMPRESSED_BYTES, check_size, open_bytes
from kgdb.formats.tabular.location import (
    CELL_SEPARATOR,
    SCHEMA_LINE,
    TableLocation,
    Worksheet,
    is_workbook,
)
from kgdb.formats.tabular.schema import DEFAULT_COLUMN_NAME_PATTERN
from kgdb.formats.tabular.text_files import check_column_count, raise_for_invalid_lines
from kgdb.formats.tabular.workbook import read_single_sheet
from kgdb.utils import progress

BATCH_ROW_COUNT, BATCH_BYTES = 200_000, 64 << 20
MAX_PARQUET_CELLS = 1_000_000_000
# Parquet run-length encodes a million equal cells in a few bytes, but no real table has only
# constant columns. The cell limit is therefore linear in the file size.
BASE_CELL_LIMIT, MAX_CELLS_PER_BYTE = 10_000_000, 1000
# Dictionary encoding likewise stores a repeated long string once.
BASE_TEXT_LIMIT, MAX_TEXT_PER_BYTE = 256 << 20, 20_000
# From these magnitudes on, a float cannot distinguish consecutive integers.
EXACT_INTEGER_LIMITS: dict[pl.DataType, int] = {pl.Float32(): 2**24, pl.Float64(): 2**53}


def read_cells(location: TableLocation) -> Iterator[pl.DataFrame]:
    """Read a worksheet, a single-sheet workbook or a Parquet file.

    Yields:
        Line batches without empty rows. `line` is the row number, and `text` holds the cells, each
        terminated by `CELL_SEPARATOR`. Parquet column names are at `SCHEMA_LINE`.

    Raises:
        InputError: The file is corrupt, exceeds a size limit, or has a NUL byte in a cell.
    """
    if isinstance(location, Worksheet):
        cells, header = location.cells, None
    elif is_workbook(location):
        cells, header = read_single_sheet(location).cells, None
    else:
        cells = _read_parquet(location)
        has_column_names = not all(map(DEFAULT_COLUMN_NAME_PATTERN.fullmatch, cells.columns))
        header = pl.DataFrame([cells.columns], orient="row") if has_column_names else None
    check_column_count(location, cells.width)
    batch_size = min(
        BATCH_ROW_COUNT, 1 + BATCH_BYTES * len(cells) // max(_count_text_bytes(cells), 1)
    )
    for start in range(0, len(cells), batch_size):
        lines = _convert_to_lines(location, cells.slice(start, batch_size), start + 1)
        if header is not None and not start:
            lines = pl.concat([_convert_to_lines(location, header, SCHEMA_LINE), lines])
        if len(lines):
            yield lines
    if header is not None and cells.is_empty():
        yield _convert_to_lines(location, header, SCHEMA_LINE)


def _count_text_bytes(cells: pl.DataFrame) -> int:
    """Return the total byte length of all string, categorical and binary cells."""
    string_columns = cells.select(
        pl.selectors.string() | pl.selectors.categorical() | pl.selectors.enum()
    )
    sizes = (pl.all().cast(pl.String).str.len_bytes(), pl.all().bin.size())
    parts = zip((string_columns, cells.select(pl.selectors.binary())), sizes, strict=True)
    return sum(
        sum(columns.select(size.cast(pl.Int64).sum()).row(0))
        for columns, size in parts
        if columns.width
    )


def _convert_to_lines(
    location: TableLocation, cells: pl.DataFrame, first_line: int
) -> pl.DataFrame:
    """Join each nonblank row of `cells` with `CELL_SEPARATOR`, as the columns line and text."""
    string_columns = pl.DataFrame({str(i): format_cells(column) for i, column in enumerate(cells)})
    # Every cell ends in the separator, so that a single-column row contains one too.
    text = pl.concat_str(pl.all().fill_null(""), separator=CELL_SEPARATOR) + CELL_SEPARATOR
    lines = string_columns.select(text=text).with_row_index("line", offset=first_line)
    separator_count = pl.col("text").str.count_matches(CELL_SEPARATOR, literal=True)
    raise_for_invalid_lines(
        location,
        lines.filter(separator_count != cells.width),
        "a cell holds a NUL byte. Remove it.",
    )
    return lines.filter(pl.col("text").str.contains(r"[^\s\x00]"))


def format_cells(column: pl.Series) -> pl.Series:
    """Cast `column` to strings. Integral floats have no fraction, and NaN becomes null."""
    if column.dtype.is_float():
        # pandas stores integer columns with missing values as floats.
        number = pl.first().fill_nan(None)
        is_integer = (number == number.floor()) & (
            number.abs() < EXACT_INTEGER_LIMITS.get(column.dtype, 0)
        )
        integer_text = number.cast(pl.Int64, strict=False).cast(pl.String)
        formatted = pl.when(is_integer).then(integer_text).otherwise(number.cast(pl.String))
        return column.to_frame().select(formatted).to_series()
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    return column.cast(pl.String)


def _read_parquet(path: Path) -> pl.DataFrame:
    """Read the non-nested columns of a Parquet file, within the cell and text size limits."""
    try:
        with open_bytes(path):
            table = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
            schema = table.collect_schema()
            check_column_count(path, len(schema))
            file_size = path.stat().st_size
            limit = min(MAX_PARQUET_CELLS, BASE_CELL_LIMIT + MAX_CELLS_PER_BYTE * file_size)
            if table.select(pl.len()).collect().item() * len(schema) > limit:
                raise InputError(
                    f"{path} has more than {limit:,} cells, the limit for its size. Split it."
                )
            flat_indices = [i for i, dtype in enumerate(schema.dtypes()) if not dtype.is_nested()]
            cells = table.select(pl.nth(flat_indices)).collect()
            limit = min(MAX_DECOMPRESSED_BYTES, BASE_TEXT_LIMIT + MAX_TEXT_PER_BYTE * file_size)
            check_size(f"The text of {path}", _count_text_bytes(cells), max_size=limit)
            cells = pl.DataFrame(list(map(_decode_binary, cells)))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(
            f"{path} is damaged or is not Parquet ({str(error).splitlines()[0]}). Export it again."
        ) from error
    if nested_names := [name for name in schema if name not in cells.columns]:
        progress.note(f"{path}: skipped the columns {', '.join(nested_names)}, which are nested.")
    if not cells.width:
        raise InputError(f"{path} has no column of text or numbers. Export it as a flat table.")
    return cells


def _decode_binary(column: pl.Series) -> pl.Series:
    """Decode bytes as UTF-8 (older writers omit the string type), or else as hex (UUIDs)."""
    if column.dtype != pl.Binary:
        return column
    try:
        if not column.bin.contains(CELL_SEPARATOR.encode()).any():
            return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        pass
    return column.bin.encode("hex")
