"""Reading of plain or compressed text files as line batches."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.decompression import open_bytes
from kgdb.formats.tabular.location import TableLocation, format_location, quote_line

BATCH_CHARACTER_COUNT = 2 << 20
MAX_LINE_BYTES = 100_000
# The column limit of an Excel worksheet.
MAX_COLUMNS = 16_384
NOT_UTF8_PROBLEM = "this is not UTF-8 text. Save it as UTF-8."
NUL_PROBLEM = "text cannot hold a NUL byte. Save it as UTF-8 text."


def strip_gz_suffix(path: Path) -> Path:
    """Return `path` without its ".gz" suffix, if it has one."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def is_json(path: Path) -> bool:
    """Return whether `path` ends in ".json" or ".json.gz"."""
    return strip_gz_suffix(path).suffix.lower() == ".json"


def resolve_gzipped_path(path: Path) -> Path:
    """Return `path` with ".gz" appended if only that file exists, and otherwise `path`."""
    gzipped = path.with_name(f"{path.name}.gz")
    # Unlike `Path.is_file`, `os.path.isfile` never raises, even for an overlong path.
    return gzipped if os.path.isfile(gzipped) and not os.path.isfile(path) else path  # noqa: PTH113


def create_line_error(location: TableLocation, line: int, problem: str) -> InputError:
    """Create an error that reports `problem` at line number `line` of `location`."""
    return InputError(f"{format_location(location, line)}: {problem}")


def check_column_count(location: object, column_count: int) -> None:
    """Raise `InputError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{location} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Remove some."
        )


def read_lines(path: Path) -> Iterator[pl.DataFrame]:
    """Read a UTF-8 text file, compressed or not.

    Yields:
        Frames with the columns `line` (one-based) and `text`, without blank lines.

    Raises:
        InputError: A line is not UTF-8, contains NUL, or is longer than `MAX_LINE_BYTES`.
    """
    line = 1
    for block in _read_text_blocks(path):
        try:
            texts = pl.Series("text", [block]).str.split("\n").explode()
        except UnicodeEncodeError as error:
            line += block.count("\n", 0, error.start)
            raise create_line_error(path, line, NOT_UTF8_PROBLEM) from error
        lines = texts.to_frame().with_row_index("line", offset=line)
        if "\0" in block:
            line += block.count("\n", 0, block.index("\0"))
            raise create_line_error(path, line, NUL_PROBLEM)
        raise_for_invalid_lines(
            path,
            lines.filter(pl.col("text").str.len_bytes() > MAX_LINE_BYTES),
            f"the line is longer than {MAX_LINE_BYTES:,} bytes. Put one triple on each line.",
        )
        line += len(texts) - 1
        if len(nonblank_lines := lines.filter(pl.col("text").str.strip_chars() != "")):
            yield nonblank_lines


def raise_for_invalid_lines(
    location: TableLocation, invalid_lines: pl.DataFrame, problem: str
) -> None:
    """Raise `InputError` with `problem` and the first of `invalid_lines`, if there is any."""
    if len(invalid_lines):
        text = quote_line(invalid_lines["text"][0])
        raise create_line_error(location, invalid_lines["line"][0], f"{problem} It reads {text}.")


def _read_text_blocks(path: Path) -> Iterator[str]:
    """Yield the decoded text in blocks of `BATCH_CHARACTER_COUNT`, extended to a line's end."""
    with open_bytes(path) as stream:
        # Invalid bytes become surrogates, so that the caller can report their line number.
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
        while block := text.read(BATCH_CHARACTER_COUNT) + text.readline(MAX_LINE_BYTES + 1):
            yield block
