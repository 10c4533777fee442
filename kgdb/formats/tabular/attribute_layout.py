"""Layout detection for attribute tables: long (one value per row) or wide (one per column)."""

from collections.abc import Container, Mapping

from kgdb.errors import InputError
from kgdb.formats.tabular.layout import (
    HEADER_SEARCH_ROWS,
    TableLayout,
    find_modal_width,
    find_nonempty_indices,
    find_title_lines,
    split_sample_by_dialect,
)
from kgdb.formats.tabular.location import TableLocation, format_location
from kgdb.formats.tabular.schema import find_triple_columns, normalize_column_name
from kgdb.formats.tabular.templates import Fields
from kgdb.formats.tabular.text_files import check_column_count, create_line_error
from kgdb.graph.attributes import LITERAL_SCHEMA
from kgdb.utils import progress

LONG_COLUMNS = tuple(LITERAL_SCHEMA)
ATTRIBUTE_COLUMN_NAMES = {
    "entity": ("entity", "entityid", "id", "node", "nodeid"),
    "name": ("attribute", "attributename", "property", "propertyname", "key", "name"),
    "value": ("value", "attributevalue", "propertyvalue", "literal"),
}
ATTRIBUTE_HEADER_HINT = "Name the columns entity, name and value, or id and one for each attribute."


def find_attribute_columns(header: Fields, location: str) -> dict[str, int]:
    """Map the roles of an attribute table to column indices.

    Args:
        header: The column names.
        location: The table's description in messages.

    Returns:
        The indices of "entity", "name" and "value" for a long table. For a wide table, the indices
        of "entity" and of "column N" for each attribute column N.

    Raises:
        InputError: `header` has fewer than two names, or more than `MAX_COLUMNS`.
    """
    nonempty_indices = find_nonempty_indices(header)
    check_column_count(location, len(nonempty_indices))
    if len(nonempty_indices) < 2:
        raise InputError(f"{location} has fewer than two columns. {ATTRIBUTE_HEADER_HINT}")
    if long_columns := _find_long_columns(header):
        return long_columns
    entity_index = _find_column_index(header, "entity")
    if entity_index is None:
        entity_index = nonempty_indices[0]
        progress.note(
            f"{location}: took the column {header[entity_index]!r} for the entities, and each "
            f"other for an attribute. Is that wrong? {ATTRIBUTE_HEADER_HINT}"
        )
    return {"entity": entity_index} | {
        f"column {i}": i for i in nonempty_indices if i != entity_index
    }


def _find_long_columns(header: Fields) -> dict[str, int]:
    """Return the indices of entity, name and value, or {} if `header` is not in long format."""
    indices = {
        role: i for role in LONG_COLUMNS if (i := _find_column_index(header, role)) is not None
    }
    nonempty_indices = find_nonempty_indices(header)
    if len(nonempty_indices) == len(LONG_COLUMNS):
        if len(triple_indices := find_triple_columns(header)) == len(LONG_COLUMNS):
            return dict(zip(LONG_COLUMNS, triple_indices.values(), strict=True))
        if "name" in indices and "value" in indices:
            [indices["entity"]] = set(nonempty_indices) - {indices["name"], indices["value"]}
    return indices if len(indices) == len(LONG_COLUMNS) else {}


def _find_column_index(header: Fields, role: str) -> int | None:
    """Return the index of the column named in `ATTRIBUTE_COLUMN_NAMES[role]`, or None."""
    names = [normalize_column_name(column_name) for column_name in header]
    return next((names.index(name) for name in ATTRIBUTE_COLUMN_NAMES[role] if name in names), None)


def detect_attribute_layout(
    location: TableLocation, sample: Mapping[int, str], entities: Container[str]
) -> TableLayout:
    """Detect the dialect, header and column roles of an attribute table.

    Args:
        location: The table.
        sample: The first lines, by line number.
        entities: The graph's entity names, which distinguish a data row from a header.

    Raises:
        InputError: The table has fewer than two columns, or its entity column is ambiguous.
    """
    dialect, rows = max(
        split_sample_by_dialect(sample).items(), key=lambda table: find_modal_width(table[1])
    )
    first_line = _find_header_line(rows, entities)
    if first_line is None:
        title_lines = find_title_lines(rows)
        table = {line: fields for line, fields in rows.items() if line not in title_lines}
        if not table:
            raise InputError(f"{location} has fewer than two columns. {ATTRIBUTE_HEADER_HINT}")
        first_line = min(table)
        if _is_long_without_header(location, table, entities):
            start = find_nonempty_indices(table[first_line])[0]
            column_indices = {role: start + offset for offset, role in enumerate(LONG_COLUMNS)}
            return TableLayout(
                dialect=dialect,
                column_indices=column_indices,
                title_lines=title_lines,
                first_line=first_line,
            )
    return TableLayout(
        dialect=dialect,
        column_indices=find_attribute_columns(
            rows[first_line], format_location(location, first_line)
        ),
        header=rows[first_line],
        title_lines=[line for line in rows if line < first_line],
        first_line=first_line + 1,
    )


def _find_header_line(rows: Mapping[int, Fields], entities: Container[str]) -> int | None:
    """Return the line of a header that names the entity column, unless a data row precedes it."""
    for line, fields in list(rows.items())[:HEADER_SEARCH_ROWS]:
        if len(nonempty_indices := find_nonempty_indices(fields)) < 2:
            continue
        entity_index = _find_column_index(fields, "entity")
        if _find_long_columns(fields) or entity_index == nonempty_indices[0]:
            return line
        if fields[nonempty_indices[0]] in entities:
            return None
        if entity_index is not None:
            return line
    return None


def _is_long_without_header(
    location: TableLocation, table: Mapping[int, Fields], entities: Container[str]
) -> bool:
    """Detect a headerless long table: entities and attribute names repeat, column names do not."""
    line = min(table)
    first_row, *other_rows = ([field.strip() for field in fields] for fields in table.values())
    other_rows = [row for row in other_rows if row != first_row]
    nonempty_indices = find_nonempty_indices(first_row)
    start = nonempty_indices[0]
    has_repeated_key = any(
        first_row[i : i + 1] == row[i : i + 1] for row in other_rows for i in (start, start + 1)
    )
    is_entity = first_row[start] in entities
    if nonempty_indices in ([start, start + 1, start + 2], [start, start + 1]):
        has_values = any(
            start + 2 in find_nonempty_indices(row) for row in (first_row, *other_rows)
        )
        if has_values and (has_repeated_key or (is_entity and not other_rows)):
            return True
    # The first row is accepted as a header only if the remaining rows have unique entities.
    ids = [tuple(row[start : start + 1]) for row in other_rows]
    covers_second_row = all(
        set(find_nonempty_indices(row)) <= set(nonempty_indices) for row in other_rows[:1]
    )
    if is_entity or has_repeated_key or len(set(ids)) < len(ids) or not covers_second_row:
        raise create_line_error(
            location,
            line,
            f"the table needs a header that shows its entities. {ATTRIBUTE_HEADER_HINT}",
        )
    return False
