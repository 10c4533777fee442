"""Detection of a table's dialect, comments, titles and header from its first lines."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular import roles
from kgdb.formats.tabular.dialect import SEPARATOR_NAMES, TableDialect, join_multiline_rows
from kgdb.formats.tabular.location import (
    CELL_SEPARATOR,
    SCHEMA_LINE,
    TableLocation,
    get_file_path,
)
from kgdb.formats.tabular.plausibility import TablePreview, looks_like_header
from kgdb.formats.tabular.schema import TRIPLE_HEADER_HINT, find_triple_columns
from kgdb.formats.tabular.table_options import TableOptions
from kgdb.formats.tabular.templates import Fields, find_template, load_layouts
from kgdb.formats.tabular.text_files import check_column_count, create_line_error, strip_gz_suffix
from kgdb.graph.core import TRIPLE_COLUMNS

HEADER_SEARCH_ROWS = 12
COMMENT_PATTERN = re.compile(r"^[#%]")


@dataclass(frozen=True, kw_only=True)
class TableLayout:
    """How the lines of a table map to rows and columns.

    Attributes:
        dialect: Splits lines into fields.
        column_indices: The column index of each role.
        header: The header's fields. Empty for a headerless table.
        title_lines: The numbers of the skipped lines that precede the table.
        comment_lines: The same for the comments at the start of the file.
        first_line: The line number at which data rows start.
        is_width_strict: Whether each row must have exactly as many fields as `header`, counting
            trailing empty fields.
        field_counts: The allowed numbers of fields in a row. If empty, the columns determine them.
    """

    dialect: TableDialect
    column_indices: Mapping[str, int]
    header: Fields = ()
    title_lines: Sequence[int] = ()
    comment_lines: Sequence[int] = ()
    first_line: int
    is_width_strict: bool = False
    field_counts: range = range(0)

    @property
    def ignored_columns(self) -> dict[int, str]:
        """The names of the columns that have no role, by column index."""
        used = self.column_indices.values()
        return {i: name for i, name in enumerate(self.header) if name.strip() and i not in used}


def detect_layout(
    location: TableLocation, sample: Mapping[int, str], options: TableOptions
) -> tuple[TableLayout, TablePreview]:
    """Detect the layout of a table of edges, except for the roles of its columns.

    Args:
        location: The table.
        sample: The first lines, by line number.
        options: What the user has set.

    Returns:
        The layout, whose `column_indices` are empty, and the header with the rows of `sample`.

    Raises:
        InputError: The separator is ambiguous, or a requested column is missing.
    """
    comment_lines = _find_comment_lines(sample, options)
    sample = {line: sample[line] for line in list(sample)[len(comment_lines) :]}
    rows_by_dialect = split_sample_by_dialect(sample, options.separator) if sample else {}
    if not any(rows_by_dialect.values()):
        raise _create_empty_table_error(location)
    for dialect, rows in rows_by_dialect.items():
        if (header_line := _find_known_header(location, dialect, rows, options)) is not None:
            break
    else:
        if options.columns and options.columns.column_names and options.header is not False:
            rows = next(filter(None, rows_by_dialect.values()))
            raise create_missing_column_error(location, rows, options.columns.column_names)
        dialect = _select_dialect(location, rows_by_dialect, options)
        rows = rows_by_dialect[dialect]
        header_line = _find_unknown_header(rows, options)
    header: Fields
    if header_line is None:
        header, title_lines = (), find_title_lines(rows)
        rows = {line: fields for line, fields in rows.items() if line not in title_lines}
        if not rows:
            raise _create_empty_table_error(location)
        first_line, data_rows = min(rows), list(rows.values())
    else:
        header, title_lines = rows[header_line], [line for line in rows if line < header_line]
        first_line = header_line + 1
        body = {line: text for line, text in sample.items() if line >= first_line}
        data_rows = [row for row in split_multiline_sample(body, dialect).values() if row != header]
    layout = TableLayout(
        dialect=dialect,
        column_indices={},
        header=header,
        title_lines=title_lines,
        comment_lines=comment_lines,
        first_line=first_line,
    )
    check_column_count(location, len(header))
    return layout, TablePreview(location, header, data_rows)


def _create_empty_table_error(location: TableLocation) -> InputError:
    """Create the error for a table that has nothing but titles and comments."""
    return InputError(
        f"{location} holds no triples. Each line needs a head, a relation and a tail, "
        "separated by tabs, commas, semicolons, bars or spaces."
    )


def _find_comment_lines(sample: Mapping[int, str], options: TableOptions) -> list[int]:
    """Return the leading lines that start with # or %, except a header and rows such as #a,r,b."""
    lines = list(takewhile(lambda line: COMMENT_PATTERN.match(sample[line]), sample))
    if not lines or lines[0] == SCHEMA_LINE:
        return []
    body = {line: sample[line] for line in list(sample)[len(lines) :] or lines[-1:]}
    dialect, rows = max(
        split_sample_by_dialect(body, options.separator).items(),
        key=lambda item: find_modal_width(item[1]),
    )
    widths = {len(fields) for fields in rows.values()}
    while lines:
        fields = dialect.split_line(text := sample[lines[-1]])
        is_prose = text.lstrip("#%")[:1] == " " and dialect.separator not in ("\t", CELL_SEPARATOR)
        if len(fields) not in widths or len(find_nonempty_indices(fields)) < 2:
            break
        if is_prose and (dialect.separator == " " or len(find_triple_columns(fields)) < 2):
            break
        lines.pop()
    return lines


def _select_dialect(
    location: TableLocation,
    rows_by_dialect: Mapping[TableDialect, Mapping[int, Fields]],
    options: TableOptions,
) -> TableDialect:
    """Return the dialect in which the most rows are triples, or else have one width."""
    listed_count = options.columns.listed_count if options.columns else 0
    expected_widths = (listed_count,) if listed_count else (3, 4)

    def count_rows(dialect: TableDialect) -> tuple[int, int]:
        """Return the numbers of rows of an expected width, and else of the most frequent one."""
        rows = rows_by_dialect[dialect]
        count = sum(len(find_nonempty_indices(row)) in expected_widths for row in rows.values())
        return (count, 0) if 2 * count >= len(rows) > 0 else (0, find_modal_width(rows)[0])

    best, *others = sorted(rows_by_dialect, key=count_rows, reverse=True)
    if others and best.separator != "\t" and count_rows(best) == count_rows(others[0]) >= (1, 0):
        first, second = (SEPARATOR_NAMES[dialect.separator] for dialect in (best, others[0]))
        raise InputError(
            f"{location} reads as triples both by {first} and by {second}. "
            f"Add a header line. {TRIPLE_HEADER_HINT}"
        )
    return best


def split_multiline_sample(sample: Mapping[int, str], dialect: TableDialect) -> dict[int, Fields]:
    """Return the fields of the nonempty rows of `sample`, whose quoted fields may span lines."""
    lines = pl.DataFrame(
        {"line": list(sample), "text": pl.Series(sample.values(), dtype=pl.String)}
    )
    return {
        line: fields
        for line, text in pl.concat(join_multiline_rows([lines], dialect)).iter_rows()
        if find_nonempty_indices(fields := dialect.split_line(text))
    }


def split_sample_by_dialect(
    sample: Mapping[int, str], separator: str | None = None
) -> dict[TableDialect, dict[int, Fields]]:
    """Split the `sample` lines in each candidate dialect.

    Args:
        sample: The first lines, by line number.
        separator: The field separator, or None to try every plausible one.

    Returns:
        For each dialect, the fields of the nonempty rows by line number.
    """
    texts = list(sample.values())
    candidates = (
        CELL_SEPARATOR
        if CELL_SEPARATOR in texts[0]
        else separator or _find_candidate_separators(texts)
    )
    dialects = [TableDialect.detect(candidate, texts) for candidate in candidates]
    return {
        dialect: {
            line: row
            for line, text in sample.items()
            if find_nonempty_indices(row := dialect.split_line(text))
        }
        for dialect in dialects
    }


def _find_candidate_separators(texts: Sequence[str]) -> list[str]:
    """Return separators found in half of the lines. Space, common in names, is only a fallback."""
    counts = {
        candidate: sum(candidate in text for text in texts)
        for candidate in SEPARATOR_NAMES
        if candidate != " "
    }
    if counts["\t"] > len(texts) / 2:
        return ["\t"]
    if frequent := [candidate for candidate, count in counts.items() if count >= len(texts) / 2]:
        return frequent
    # In a short table with a long title, few lines contain the separator, but the last one does.
    # In one with multiline fields or with borders, the header does.
    ends = (*texts[:2], texts[-1])
    return [
        candidate for candidate in counts if any(text.count(candidate) > 1 for text in ends)
    ] + [" "]


def _find_known_header(
    location: TableLocation,
    dialect: TableDialect,
    rows: Mapping[int, Fields],
    options: TableOptions,
) -> int | None:
    """Return the line of a leading row that has the requested or recognised names, or None."""
    if options.header is False and SCHEMA_LINE not in rows:
        return None
    column_names = options.columns.column_names if options.columns else {}
    lines, all_rows = list(rows), list(rows.values())
    for index, header in enumerate(all_rows[:HEADER_SEARCH_ROWS]):
        width = len(find_nonempty_indices(header))
        follows_data = any(_is_data_row(row, width, dialect) for row in all_rows[:index])
        if column_names:
            if len(find_requested_columns(header, column_names)) < len(column_names):
                continue
        elif len(find_triple_columns(header)) < len(TRIPLE_COLUMNS):
            if follows_data and width > 2:
                continue
            if not _has_known_names(location, header, all_rows[index + 1 :], dialect, follows_data):
                continue
        if follows_data:
            raise create_line_error(
                location, lines[index], "this looks like a header, but data rows precede it. "
                "Remove them, or put the header on the first line.",
            )  # fmt: skip
        return lines[index]
    return None


def _has_known_names(
    location: TableLocation,
    header: Fields,
    rows: list[Fields],
    dialect: TableDialect,
    follows_data: bool,
) -> bool:
    """Return whether `header` names a head and a tail or, unless it `follows_data`, a template."""
    rows = [row for row in rows if row != header]
    if dialect.separator == " " and rows and len(header) != len(rows[0]):
        return False
    if not follows_data:
        file_name = strip_gz_suffix(get_file_path(location)).name
        node_templates = [template for layout in load_layouts() for template in layout.nodes]
        if roles.match_edge_template(file_name, header, rows) or (
            find_template(node_templates, file_name, header, rows) and _is_isolated(header, rows)
        ):
            return True
    named = find_triple_columns(header)
    names = [header[named[role]] for role in roles.ENDPOINTS if role in named]
    # The nodes of a flow network are called s and t.
    is_abbreviated = follows_data and any(len(name) == 1 for name in names)
    return len(names) == 2 and _is_isolated(names, rows) and not is_abbreviated


def _is_isolated(names: Fields, rows: Iterable[Fields]) -> bool:
    """Return whether none of the nonblank `names` is a cell of `rows`."""
    return all(map(set(filter(str.strip, names)).isdisjoint, rows))


def _find_unknown_header(rows: Mapping[int, Fields], options: TableOptions) -> int | None:
    """Return the line of a header whose names kgdb does not know, or None if there is none."""
    if SCHEMA_LINE in rows:
        return SCHEMA_LINE
    counts = {line: len(find_nonempty_indices(fields)) for line, fields in rows.items()}
    if options.header is not None:
        return next((line for line in rows if counts[line] > 1), None) if options.header else None
    [(full_count, _)] = Counter(counts.values()).most_common(1)
    # The header of a row index is blank.
    line = next(line for line in rows if counts[line] + (not rows[line][0].strip()) >= full_count)
    if list(rows).index(line) >= HEADER_SEARCH_ROWS:
        return None
    if options.sibling_header is not None:
        return line if tuple(rows[line]) == options.sibling_header else None
    following_rows = [fields for number, fields in rows.items() if number > line]
    return line if looks_like_header(rows[line], following_rows) else None


def check_unique_column_names(
    location: TableLocation, line: int, header: Fields, used_indices: Iterable[int]
) -> None:
    """Raise `InputError` if `header` is too wide, or repeats the name at one of `used_indices`."""
    names = [column_name.strip().casefold() for column_name in header]
    check_column_count(location, len(header))
    name_counts = Counter(names)
    if repeated := [names[i] for i in used_indices if name_counts[names[i]] > 1]:
        raise create_line_error(
            location, line, f"two columns are called {repeated[0]!r}. Rename one."
        )


def find_modal_width(rows: Mapping[int, Fields]) -> tuple[int, int]:
    """Return (row count, width) for the most frequent row width above 1, or (0, 0)."""
    widths = Counter(len(fields) for fields in rows.values() if len(fields) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _is_data_row(fields: Fields, width: int, dialect: TableDialect) -> bool:
    """Return whether a line before the header has enough fields to be a triple, not a title."""
    count = len(find_nonempty_indices(fields))
    return count == width if dialect.separator == " " else count >= width


def find_title_lines(rows: Mapping[int, Fields]) -> list[int]:
    """Return the numbers of the title lines of a headerless table.

    A title must be a comment or be followed by an empty row. Any other short row is malformed data.
    """
    lines = list(
        takewhile(
            lambda line: is_comment(rows[line]) or len(find_nonempty_indices(rows[line])) == 1, rows
        )
    )
    while lines and lines[-1] + 1 in rows and not is_comment(rows[lines[-1]]):
        lines.pop()
    return lines


def is_comment(fields: Fields) -> bool:
    """Return whether a row starts with "#" and has too few fields to be a triple."""
    return fields[0].startswith("#") and len(find_nonempty_indices(fields)) < len(TRIPLE_COLUMNS)


def find_requested_columns(header: Fields, column_names: Mapping[str, str]) -> dict[str, int]:
    """Return the column index of each role in `column_names` that `header` has, ignoring case."""
    names = [column_name.strip().casefold() for column_name in header]
    requested = {role: column_name.strip().casefold() for role, column_name in column_names.items()}
    return {
        role: names.index(column_name)
        for role, column_name in requested.items()
        if column_name in names
    }


def create_missing_column_error(
    location: TableLocation, rows: Mapping[int, Fields], column_names: Mapping[str, str]
) -> InputError:
    """Create the error for the first of `column_names` that the best header in `rows` lacks."""
    leading_rows = list(rows.values())[:HEADER_SEARCH_ROWS]
    header = max(
        leading_rows, key=lambda row: len(find_requested_columns(row, column_names)), default=()
    )
    found = find_requested_columns(header, column_names)
    missing = next(column_name for role, column_name in column_names.items() if role not in found)
    return roles.create_missing_column_error(location, header, missing)


def find_nonempty_indices(fields: Fields) -> list[int]:
    """Return the indices of the `fields` that are not blank."""
    return [index for index, field in enumerate(fields) if field.strip()]
