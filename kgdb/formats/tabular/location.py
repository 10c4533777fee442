"""Table locations (a file or a worksheet), and their formatting in messages."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIX = ".parquet"
# Joins the cells of a worksheet or Parquet row into one line. Text files cannot contain NUL.
CELL_SEPARATOR = "\0"
# The line number of a Parquet file's column names. Its rows start at 1.
SCHEMA_LINE = 0


@dataclass(frozen=True)
class Worksheet:
    """The worksheet `name` of the workbook at `path`, with its `cells` and no parsed header."""

    path: Path
    name: str
    cells: pl.DataFrame = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.path}, sheet {self.name!r}"


class DataFrameSheet(Worksheet):
    """A named in-memory data frame, read like a worksheet."""

    def __str__(self) -> str:
        return f"The data frame {self.name!r}"


type TableLocation = Path | Worksheet


def is_workbook(path: Path) -> bool:
    """Return whether `path` has an Excel or OpenDocument suffix."""
    return path.suffix.lower() in WORKBOOK_SUFFIXES


def is_parquet(path: Path) -> bool:
    """Return whether `path` has the Parquet suffix."""
    return path.suffix.lower() == PARQUET_SUFFIX


def is_cell_based(location: TableLocation) -> bool:
    """Return whether `location` is a worksheet, a workbook or a Parquet file."""
    return isinstance(location, Worksheet) or is_workbook(location) or is_parquet(location)


def get_file_path(location: TableLocation) -> Path:
    """Return the path of the file that contains the table at `location`."""
    return location.path if isinstance(location, Worksheet) else location


def format_location(location: TableLocation, line: int) -> str:
    """Format `location` with the line or row number `line`, for a message."""
    if line == SCHEMA_LINE:
        return str(location)
    return f"{location}, {'row' if is_cell_based(location) else 'line'} {line}"


def quote_line(text: str) -> str:
    """Quote the line `text` for a message, truncated to 120 characters."""
    text = text.rstrip(CELL_SEPARATOR).replace(CELL_SEPARATOR, " | ")
    return repr(text if len(text) <= 120 else f"{text[:120]}...")
