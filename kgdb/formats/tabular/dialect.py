"""Dialects of delimited text, and the splitting of lines into fields.

A quoted field may contain line breaks: `join_multiline_rows` reassembles such rows.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from kgdb.formats.tabular.bad_rows import InvalidRowHandler, drop_invalid_rows
from kgdb.formats.tabular.location import CELL_SEPARATOR
from kgdb.formats.tabular.text_files import MAX_LINE_BYTES

SEPARATOR_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}

# Names in TSV files often contain literal quotes. Only these patterns indicate CSV-style quoting.
_ESCAPED_QUOTE = re.compile(r'(^|\t)"[^"\t]*""([^"]|"")*"(\t|$)')
_QUOTED_FIELD = re.compile(r'(?:^|\t)"[^"]*"(?=\t|$)')


@dataclass(frozen=True)
class TableDialect:
    """The syntax of a delimited table.

    Attributes:
        separator: The field separator, or `CELL_SEPARATOR` for worksheets and Parquet files.
        is_quoted: Whether double quotes enclose fields, as opposed to being literal characters.
        is_padded: Whether spaces around separators are padding, as opposed to part of the values.
    """

    separator: str
    is_quoted: bool
    is_padded: bool

    @classmethod
    def detect(cls, separator: str, sample: Sequence[str]) -> Self:
        """Detect quoting and padding from the `sample` lines, given their `separator`."""
        if separator == CELL_SEPARATOR:
            return cls(separator, is_quoted=False, is_padded=False)
        rows = [line for line in sample if len(line.strip(separator).split(separator)) > 1]
        is_quoted = (
            separator != "\t"
            or any(_ESCAPED_QUOTE.search(row) for row in rows)
            or _is_majority(len(_QUOTED_FIELD.findall(row)) > 1 for row in rows)
        )
        is_padded = separator == " " or _is_majority(
            all(
                f" {separator}" in row or part.startswith(" ") for part in row.split(separator)[1:3]
            )
            or row.endswith(" ")
            for row in rows
        )
        return cls(separator, is_quoted, is_padded)

    def split_line(self, text: str) -> list[str]:
        """Split one line into fields, tolerating malformed quotes. For layout detection only."""
        if self.separator == CELL_SEPARATOR:
            return text.split(CELL_SEPARATOR)
        # A joined multiline row can exceed the field size limit of the `csv` module.
        fields = next(self._create_csv_reader([text[:MAX_LINE_BYTES]], strict=False))
        return [field.strip(" ") for field in fields] if self.is_padded else fields

    def split_lines(self, lines: pl.DataFrame, on_invalid_rows: InvalidRowHandler) -> pl.DataFrame:
        """Return the batch `lines` with the added list column `fields`.

        Args:
            lines: A line batch.
            on_invalid_rows: Receives the lines with a malformed quoted field.
        """
        text = pl.col("text")
        if self.separator == " ":
            text = text.str.strip_chars().str.replace_all(" +", " ")
        has_quote = pl.col("text").str.contains('"', literal=True) & self.is_quoted
        rows = lines.filter(~has_quote).with_columns(fields=text.str.split(self.separator))
        if len(quoted_lines := lines.filter(has_quote)):
            fields = pl.Series(map(self._parse_quoted_line, quoted_lines["text"]), dtype=pl.String)
            quoted_rows = drop_invalid_rows(
                quoted_lines.with_columns(fields=fields.str.split(CELL_SEPARATOR)),
                pl.col("fields").is_null(),
                "a quoted field must end with a quote just before the next separator, on the same "
                'line. Write a quote within it as "".',
                on_invalid_rows,
            )
            rows = pl.concat([rows, quoted_rows])
            rows = rows.sort("line")
        if self.is_padded:
            rows = rows.with_columns(pl.col("fields").list.eval(pl.element().str.strip_chars(" ")))
        return rows

    def _parse_quoted_line(self, text: str) -> str | None:
        """Return the fields of `text` joined by `CELL_SEPARATOR`, or None if it is invalid CSV."""
        # No line contains NUL, and polars ingests strings far faster than lists.
        try:
            return CELL_SEPARATOR.join(next(self._create_csv_reader([text], strict=True)))
        except csv.Error:
            return None

    def _create_csv_reader(self, texts: Iterable[str], *, strict: bool) -> Iterator[list[str]]:
        """Return a `csv.reader` over `texts` with this separator, quoting and padding.

        With `strict`, malformed quoting raises `csv.Error`.
        """
        return csv.reader(
            (text.strip(" ") for text in texts) if self.is_padded else texts,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
            skipinitialspace=self.is_padded,
            strict=strict,
        )


def _is_majority(conditions: Iterable[bool]) -> bool:
    """Return whether more than half of `conditions` are true."""
    values = list(conditions)
    return sum(values) > len(values) / 2


def join_multiline_rows(
    batches: Iterable[pl.DataFrame], dialect: TableDialect
) -> Iterator[pl.DataFrame]:
    """Join the lines of each row whose quoted fields contain line breaks.

    Args:
        batches: Line batches.
        dialect: The table's dialect. Without quoting, the batches are unchanged.

    Yields:
        Line batches with one entry per row, numbered by its first line. A row whose quote never
        closes is yielded too, for `TableDialect.split_lines` to reject.
    """
    if not dialect.is_quoted:
        yield from batches
        return
    unclosed_pattern = _build_unclosed_quote_pattern(dialect)
    # The incomplete row: its first line number, its last line number and its text.
    first_line, last_line, row = 0, 0, ""
    for lines in batches:
        if not (row or lines["text"].str.contains('"', literal=True).any()):
            yield lines
            continue
        opens_quote = lines["text"].str.contains(unclosed_pattern)
        if not (row or opens_quote.any()):
            yield lines
            continue
        keeps_quote_open = ('"' + lines["text"]).str.contains(unclosed_pattern)
        rows = []
        for line, text, is_opening, stays_open in zip(
            *lines, opens_quote, keeps_quote_open, strict=True
        ):
            if row:
                # The gap in line numbers restores the blank lines within a field.
                row, is_open = row + "\n" * (line - last_line) + text, stays_open
            else:
                first_line, row, is_open = line, text, is_opening
            last_line = line
            if not is_open or len(row) > MAX_LINE_BYTES:
                rows.append((first_line, row))
                row = ""
        yield pl.DataFrame(rows, lines.schema, orient="row")
    if row:
        yield pl.DataFrame([(first_line, row)], lines.schema, orient="row")


def _build_unclosed_quote_pattern(dialect: TableDialect) -> str:
    """Return a regular expression for a line that ends inside a quoted field."""
    separator = rf"\x{ord(dialect.separator):02x}"
    open_field = (" *" if dialect.is_padded else "") + '"(?:[^"]|"")*'
    unquoted_field = (
        rf' *[^" {separator}][^{separator}]*| *'
        if dialect.is_padded
        else rf'[^"{separator}][^{separator}]*|'
    )
    return rf'^(?:(?:{open_field}" *|{unquoted_field}){separator})*{open_field}$'
