"""Reader for record tables: arbitrary columns under a header, as in a database export."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.bad_rows import BadRowHandler
from kgdb.formats.tabular.dialect import TableDialect, join_multiline_rows
from kgdb.formats.tabular.layout import (
    HEADER_SEARCH_ROWS,
    TableLayout,
    check_unique_column_names,
    create_missing_column_error,
    find_modal_width,
    find_nonempty_indices,
    find_requested_columns,
    is_comment,
    split_multiline_sample,
)
from kgdb.formats.tabular.location import CELL_SEPARATOR, SCHEMA_LINE, TableLocation, get_file_path
from kgdb.formats.tabular.rows import open_lines, parse_rows, report_skipped_content
from kgdb.formats.tabular.templates import Fields
from kgdb.utils import progress

RECORD_SEPARATORS = ",;|\t"
TYPED_ID_PATTERN = re.compile(r"\w+\.id", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class RecordTable:
    """The columns of a record table.

    Attributes:
        location: The table.
        lines: The line number at which each row starts.
        columns: String columns by name. An empty cell is null.
    """

    location: TableLocation
    lines: pl.Series
    columns: Mapping[str, pl.Series]

    def __len__(self) -> int:
        return len(self.lines)


def read_records(
    location: TableLocation,
    column_names: Iterable[str] = (),
    separator: str | None = None,
    *,
    header_names: Sequence[str] = (),
    skip_bad: bool = False,
) -> RecordTable:
    """Read columns of a record table as strings.

    Args:
        location: The table.
        column_names: The columns to read, matched ignoring case. If empty, all named columns.
        separator: The field separator, or None to detect it.
        header_names: The names of the leading columns of a table that has no header.
        skip_bad: Whether to skip malformed rows, with a note, instead of raising.

    Raises:
        InputError: A column is missing or its name is repeated, or a row is malformed.
    """
    sample, batches = open_lines(location, "rows")
    dialect, rows = _detect_record_dialect(location, sample, separator)
    requested = {column_name: column_name for column_name in column_names}
    if header_names:
        width = find_modal_width(rows)[1] or 1
        if len(header_names) > width:
            raise InputError(
                f"{location} has {width} columns, but header lists {len(header_names)}. "
                "List no more names than columns."
            )
        rows = {SCHEMA_LINE: [*header_names, *[""] * (width - len(header_names))]}
    header_line = _find_header_line(location, rows, requested)
    header, names = rows[header_line], _rename_ldbc_target_column(rows[header_line], requested)
    selected_indices = find_requested_columns(names, requested) or {
        names[i].strip(): i for i in find_nonempty_indices(names)
    }
    check_unique_column_names(
        location,
        header_line,
        names,
        selected_indices.values() if requested else find_nonempty_indices(names),
    )
    layout = TableLayout(
        dialect=dialect,
        column_indices={str(i): i for i in sorted(set(selected_indices.values()))},
        header=header,
        title_lines=[line for line in rows if line < header_line],
        first_line=header_line + 1,
        is_width_strict=True,
        field_counts=range(len(header), len(header) + 1) if header_names else range(0),
    )
    cells = pl.col(list(layout.column_indices))
    output_columns = ["line", pl.when(cells.str.strip_chars() != "").then(cells)]
    on_invalid_rows = BadRowHandler(location, skip_bad)
    with progress.task(f"Reading {get_file_path(location).name}") as task:
        frames = []
        for lines in join_multiline_rows(batches, dialect):
            frames.append(
                parse_rows(location, lines, layout, on_invalid_rows).select(output_columns)
            )
            task.advance(len(lines))
    table = pl.concat(frames)
    on_invalid_rows.report_skipped_rows()
    report_skipped_content(location, layout, sample, has_explicit_columns=True)
    return RecordTable(
        location, table["line"], {name: table[str(i)] for name, i in selected_indices.items()}
    )


def _rename_ldbc_target_column(header: Fields, requested: Mapping[str, str]) -> Fields:
    """Rename the second of an LDBC edge table's two `Person.id` columns to `to Person.id`."""
    first, second, *rest = *header, "", ""
    if first != second or not TYPED_ID_PATTERN.fullmatch(first.strip()):
        return header
    names = [first, f"to {first.strip()}", *rest[:-2]]
    # A request for `Person.id` alone is ambiguous, so the duplicate name is kept and rejected
    # later.
    return names if not requested or find_requested_columns(names[1:2], requested) else header


def sample_rows(location: TableLocation) -> list[Fields]:
    """Return the presumed header of a table, followed by the rows in its first `SAMPLE_LINES`."""
    _, rows = _detect_record_dialect(location, open_lines(location, "rows")[0], None)
    header_line = _find_header_line(location, rows, {})
    return [fields for line, fields in rows.items() if line >= header_line]


def _detect_record_dialect(
    location: TableLocation, sample: Mapping[int, str], separator: str | None
) -> tuple[TableDialect, dict[int, Fields]]:
    """Return the dialect with the most uniform row width, and the rows of `sample` in it."""
    texts = list(sample.values())
    dialects = [
        TableDialect.detect(candidate, texts)
        for candidate in (
            CELL_SEPARATOR if CELL_SEPARATOR in texts[0] else separator or RECORD_SEPARATORS
        )
    ]
    # In a TSV file, a multiline field may be the only evidence of quoting.
    dialects += [
        replace(dialect, is_quoted=True) for dialect in dialects if dialect.separator == "\t"
    ]
    rows_by_dialect = {dialect: split_multiline_sample(sample, dialect) for dialect in dialects}

    def score_dialect(dialect: TableDialect) -> tuple[float, bool, int]:
        """Return the sort key (fraction of rows of modal width, is tab-separated, that width)."""
        count, width = find_modal_width(rows_by_dialect[dialect])
        if count < 2 < len(sample) or count * 3 < len(rows_by_dialect[dialect]):
            return 0, False, 0
        return count / max(len(rows_by_dialect[dialect]), 1), dialect.separator == "\t", width

    # If every score is zero, the table has one column, which the first dialect reads.
    best_dialect = max(rows_by_dialect, key=score_dialect)
    if not rows_by_dialect[best_dialect]:
        raise InputError(f"{location} is empty. Give a table with a header and rows.")
    return best_dialect, rows_by_dialect[best_dialect]


def _find_header_line(
    location: TableLocation, rows: Mapping[int, Fields], requested: Mapping[str, str]
) -> int:
    """Return the number of the leading line that has all `requested` columns, or raise."""
    leading_lines = list(rows)[:HEADER_SEARCH_ROWS]
    non_title_lines = [
        line
        for i, line in enumerate(leading_lines)
        if line == SCHEMA_LINE or not _is_title(rows[line], list(rows.values())[i + 1 :])
    ]
    for line in [*non_title_lines[:1], *leading_lines]:
        if len(
            find_requested_columns(_rename_ldbc_target_column(rows[line], requested), requested)
        ) == len(requested):
            return line
    raise create_missing_column_error(
        location, {line: rows[line] for line in non_title_lines[:1] or leading_lines}, requested
    )


def _is_title(fields: Fields, following_rows: Sequence[Fields]) -> bool:
    """Detect a title: a header has as many nonempty cells as its rows, except an index column."""
    if not following_rows:
        return False
    count = len(find_nonempty_indices(fields))
    if count == 1 and len(find_nonempty_indices(following_rows[0])) > 1:
        return True
    median_count = median(len(find_nonempty_indices(row)) for row in following_rows)
    if is_comment(fields):
        return count != median_count or len(fields) != len(following_rows[0])
    return count + (not fields[0].strip()) < median_count
