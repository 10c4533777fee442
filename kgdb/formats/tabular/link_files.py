"""Reader for link files that kgdb wrote as CSV or TSV: strict RFC 4180, with no dialect detection.

Quoted fields may contain separators, leading spaces and line breaks, which are all preserved.

Reversible escaping of text that a spreadsheet would evaluate as a formula.

Escaping prepends one apostrophe. A name that already looks escaped, such as `'@a`, gets one too,
so that removing one apostrophe is the exact inverse.
"""

import csv
import io
import os
import re
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import polars as pl

from kgdb.formats.decompression import open_bytes
from kgdb.formats.tabular.location import CELL_SEPARATOR
from kgdb.formats.tabular.schema import has_link_columns
from kgdb.formats.tabular.text_files import (
    MAX_LINE_BYTES,
    NOT_UTF8_PROBLEM,
    NUL_PROBLEM,
    create_line_error,
)

BATCH_ROW_COUNT = 20_000
# In characters. Far above `MAX_LINE_BYTES`, as names and labels may come from RDF or a database.
MAX_LINK_ROW_LENGTH = 32 << 20
LINE_SCHEMA = pl.Schema({"line": pl.UInt32(), "text": pl.String()})
# The "surrogateescape" error handler decodes invalid UTF-8 to surrogates.
_INVALID_CHARACTER = re.compile(r"[\0\udc80-\udcff]")


def detect_link_separator(path: Path) -> str | None:
    """Return the separator of the link file at `path`, or None for any other table."""
    # A pipe cannot be opened a second time. Unlike `Path.is_file`, this function never raises.
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    with open_bytes(path) as stream:
        prefix = io.TextIOWrapper(stream, "utf-8-sig", errors="replace").read(MAX_LINE_BYTES)
    first_line = next(filter(str.strip, prefix.split("\n")), "")
    # Spreadsheets may save with semicolons. In a TSV file with a bare header, quotes may be data.
    for separator in ",;\t" if first_line.startswith('"') else ",;":
        header = [name.strip('"') for name in first_line.split(separator)]
        # Padded columns are not RFC 4180, and are left to the general reader.
        if has_link_columns(header) and header == [name.strip() for name in header]:
            return separator
    return None


def read_link_rows(path: Path, separator: str) -> Iterator[pl.DataFrame]:
    """Yield the rows of the link file at `path` as line batches, in the form of `read_cells`.

    Raises:
        InputError: A row is not valid UTF-8 CSV, or is longer than `MAX_LINK_ROW_LENGTH`.
    """
    for rows in batched(_parse_csv_rows(path, separator), BATCH_ROW_COUNT):
        yield pl.DataFrame(rows, LINE_SCHEMA, orient="row")


def _parse_csv_rows(path: Path, separator: str) -> Iterator[tuple[int, str]]:
    """Yield each nonblank CSV row's line number and its fields, ended by `CELL_SEPARATOR`."""
    # The `csv` module has only a process-wide limit, so it is never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINK_ROW_LENGTH))
    line, row_length = 1, 0

    def read_valid_lines(text_stream: io.TextIOWrapper) -> Iterator[str]:
        """Yield lines. Raise `InputError` for a NUL, invalid UTF-8 or a row that is too long."""
        nonlocal row_length
        while text := text_stream.readline(MAX_LINK_ROW_LENGTH + 1):
            row_length += len(text)
            if row_length > MAX_LINK_ROW_LENGTH:
                problem = f"the row is longer than {MAX_LINK_ROW_LENGTH:,} characters."
                raise create_line_error(path, line, f"{problem} Close every quoted field.")
            if match := _INVALID_CHARACTER.search(text):
                raise create_line_error(
                    path, line, NUL_PROBLEM if match[0] == "\0" else NOT_UTF8_PROBLEM
                )
            yield text

    with open_bytes(path) as stream:
        text_stream = io.TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape", newline="")
        reader = csv.reader(read_valid_lines(text_stream), delimiter=separator, strict=True)
        try:
            for fields in reader:
                if "".join(fields).strip():
                    yield line, CELL_SEPARATOR.join(fields) + CELL_SEPARATOR
                line, row_length = reader.line_num + 1, 0
        except csv.Error as error:
            problem = f"invalid CSV ({error}). Close every quoted field."
            raise create_line_error(path, line, problem) from error


FORMULA_PATTERN = r"^'*(\s*[=+\-@]|[\t\r])"
# A signed number is not evaluated.
NUMBER_PATTERN = r"^'*[+-]?\d+(\.\d+)?$"


def _needs_escape(text: pl.Expr) -> pl.Expr:
    """Return whether each value of `text` matches `FORMULA_PATTERN` and is not a number."""
    return text.str.contains(FORMULA_PATTERN) & ~text.str.contains(NUMBER_PATTERN)


def is_escaped(text: pl.Expr) -> pl.Expr:
    """Return whether each value of `text` has the form that `escape_formulas` gives a formula."""
    return text.str.starts_with("'") & _needs_escape(text)


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Prepend an apostrophe to each value of `text` that is a formula, escaped or not."""
    return pl.when(_needs_escape(text)).then("'" + text).otherwise(text).name.keep()


def escape_apostrophes(text: pl.Expr) -> pl.Expr:
    """For typed cells, which are never evaluated: escape only what `unescape_formulas` changes."""
    return pl.when(is_escaped(text)).then("'" + text).otherwise(text).name.keep()


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """Invert `escape_formulas` on each value of `text`."""
    return pl.when(is_escaped(text)).then(text.str.slice(1)).otherwise(text)
