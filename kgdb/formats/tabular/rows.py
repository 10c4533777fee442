"""Opening of a table as line batches, and the splitting of its lines into checked rows."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.bad_rows import InvalidRowHandler
from kgdb.formats.tabular.cells import read_cells
from kgdb.formats.tabular.dialect import SEPARATOR_NAMES
from kgdb.formats.tabular.layout import COMMENT_PATTERN, TableLayout
from kgdb.formats.tabular.link_files import detect_link_separator, read_link_rows, unescape_formulas
from kgdb.formats.tabular.location import (
    CELL_SEPARATOR,
    DataFrameSheet,
    TableLocation,
    Worksheet,
    format_location,
    get_file_path,
    is_cell_based,
    is_parquet,
    quote_line,
)
from kgdb.formats.tabular.schema import SAMPLE_LINES, has_link_columns, is_link_header
from kgdb.formats.tabular.text_files import raise_for_invalid_lines, read_lines
from kgdb.formats.tabular.unsupported_formats import check_file_content, check_file_name
from kgdb.utils import progress

MAX_COMMENT_LINES = 5000
MARKDOWN_RULE_PATTERN = r"^[|\s:-]*--[|\s:-]*$"


def open_lines(
    location: TableLocation, content_description: str
) -> tuple[dict[int, str], Iterator[pl.DataFrame]]:
    """Open a table of any supported format as line batches.

    Args:
        location: A file or a worksheet.
        content_description: What the table should contain, such as "triples", for messages.

    Returns:
        The leading comments and the next `SAMPLE_LINES` lines by line number, and all line
        batches, including those lines.

    Raises:
        InputError: The table is empty or unreadable, or has an unsupported format.
    """
    if isinstance(location, Worksheet) or is_cell_based(location):
        batches = read_cells(location)
    else:
        check_file_name(location, content_description)
        separator = detect_link_separator(location)
        batches = read_link_rows(location, separator) if separator else read_lines(location)
    first_batch = next(batches, None)
    if first_batch is None:
        raise InputError(
            f"{location} is empty. Give a file with {content_description} on its lines."
        )
    is_comment = first_batch["text"].head(MAX_COMMENT_LINES).str.contains(COMMENT_PATTERN.pattern)
    comment_count = int(is_comment.cum_min().sum())
    sample = dict(first_batch.head(comment_count + SAMPLE_LINES).iter_rows())
    if CELL_SEPARATOR not in first_batch["text"][0]:
        check_file_content(get_file_path(location), sample.values(), content_description)
    return sample, chain([first_batch], batches)


def parse_rows(
    location: TableLocation,
    lines: pl.DataFrame,
    layout: TableLayout,
    on_invalid_rows: InvalidRowHandler | None = None,
) -> pl.DataFrame:
    """Parse the batch `lines` according to `layout`, dropping titles, headers and empty rows.

    Args:
        location: The table.
        lines: A line batch.
        layout: The table's layout.
        on_invalid_rows: Receives the malformed rows. By default, the first raises `InputError`.

    Returns:
        The data rows, with the list column `fields` and a string column for each role added.
    """
    on_invalid_rows = on_invalid_rows or partial(raise_for_invalid_lines, location)
    separator = layout.dialect.separator
    lines = lines.filter(
        pl.col("line") >= layout.first_line,
        pl.col("text").str.strip_chars(f'{separator} "') != "",
    )
    if separator == "|":
        lines = lines.filter(~pl.col("text").str.contains(MARKDOWN_RULE_PATTERN))
    rows = layout.dialect.split_lines(lines, on_invalid_rows)
    # Concatenated files repeat their header. Comparing the first field is a much faster precheck.
    if layout.header and (rows["fields"].list.first() == layout.header[0]).any():
        rows = rows.filter(pl.col("fields") != pl.lit(list(layout.header)))
    if len(ragged_rows := _find_ragged_rows(rows, layout)):
        on_invalid_rows(ragged_rows, _describe_ragged_row(len(ragged_rows["fields"][0]), layout))
        rows = rows.join(ragged_rows, "line", "anti", maintain_order="left")
    columns = {
        role: pl.col("fields").list.get(index, null_on_oob=True)
        for role, index in layout.column_indices.items()
    }
    if has_link_columns(layout.header) and _may_contain_escapes(location):
        columns = {role: unescape_formulas(column) for role, column in columns.items()}
    return rows.with_columns(**columns)


def _may_contain_escapes(location: TableLocation) -> bool:
    """Return whether cells may have formula escapes, which data frames and Parquet lack."""
    return not (isinstance(location, DataFrameSheet) or is_parquet(get_file_path(location)))


def _find_ragged_rows(rows: pl.DataFrame, layout: TableLayout) -> pl.DataFrame:
    """Return the rows that have too few fields, or a value outside every column."""
    field_count = pl.col("fields").list.len()
    if layout.field_counts:
        return rows.filter(~field_count.is_between(layout.field_counts[0], layout.field_counts[-1]))
    differs_from_header = field_count != len(layout.header)
    if layout.ignored_columns and not layout.is_width_strict:
        # An ignored column can be empty, so only the count shows that a row has shifted.
        return rows.filter(differs_from_header)
    used_indices = [*layout.column_indices.values(), *layout.ignored_columns]
    is_nonempty = pl.element().str.strip_chars() != ""
    has_invalid_width = (
        differs_from_header if layout.is_width_strict else field_count <= max(used_indices)
    )
    candidate_rows = rows.filter((field_count != len(used_indices)) | has_invalid_width)
    # Under a header, an unnamed first column is the row index that pandas and R write.
    start = min(used_indices) if layout.header else 0
    is_unassigned_value = pl.col("fields").list.eval(
        is_nonempty & ~pl.int_range(pl.len()).is_in([*range(start), *used_indices])
    )
    return candidate_rows.filter(has_invalid_width | is_unassigned_value.list.any())


def _describe_ragged_row(field_count: int, layout: TableLayout) -> str:
    """Return the error message for a row whose `field_count` fields do not fit `layout`."""
    expected_count = len(layout.header) or max(layout.column_indices.values()) + 1
    if layout.field_counts:
        expected_count = layout.field_counts[0 if field_count < layout.field_counts[0] else -1]
    separator = layout.dialect.separator
    if separator == CELL_SEPARATOR and field_count < expected_count:
        return "expected a head, a relation and a tail. Add the column that is missing."
    if separator == CELL_SEPARATOR or field_count == expected_count:
        return (
            "a value is in a column with no name. Correct the row, or name every column "
            "in a header."
        )
    return (
        f"expected {expected_count} fields separated by {SEPARATOR_NAMES[separator]}, "
        f"found {field_count}. Correct or remove the row. Quote a value that holds the separator."
    )


def report_skipped_content(
    location: TableLocation,
    layout: TableLayout,
    sample: Mapping[int, str],
    *,
    has_explicit_columns: bool,
) -> None:
    """Emit a progress note for each skipped title and for the ignored columns.

    Args:
        location: The table.
        layout: Its layout.
        sample: Its first lines, by line number.
        has_explicit_columns: Whether the caller chose the columns, so that others need no note.
    """
    if count := len(layout.comment_lines):
        first_line = layout.comment_lines[0]
        progress.note(
            f"{format_location(location, first_line)}: skipped {count:,} comment "
            f"line{'s' * (count > 1)}, from {quote_line(sample[first_line])} on."
        )
    for line in layout.title_lines:
        progress.note(
            f"{format_location(location, line)}: skipped the title {quote_line(sample[line])}."
        )
    if layout.ignored_columns and not (
        has_explicit_columns or is_link_header(list(filter(None, layout.header)))
    ):
        progress.note(
            f"{location}: ignored the columns {', '.join(layout.ignored_columns.values())}."
        )
