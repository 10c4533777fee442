"""Distinguishes relational tables from triple tables by their first rows."""

import re
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path

from kgdb.errors import InputError
from kgdb.formats.tabular import naming
from kgdb.formats.tabular.column_values import are_numbers
from kgdb.formats.tabular.graph_tables import ID_SEPARATOR
from kgdb.formats.tabular.layout import find_nonempty_indices
from kgdb.formats.tabular.location import TableLocation, Worksheet, get_file_path
from kgdb.formats.tabular.records import sample_rows
from kgdb.formats.tabular.schema import find_triple_columns, normalize_column_name
from kgdb.formats.tabular.templates import Fields, get_column_values
from kgdb.formats.tabular.text_files import strip_gz_suffix
from kgdb.formats.tabular.workbook import is_single_column, list_tables
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.sources.schema_inference.schema import MIN_KEY_DISTINCT_FRACTION
from kgdb.utils import progress

# A triple table with at least this many rows is expected to repeat a relation.
MIN_ROWS_FOR_REPEATED_RELATION = 5
DIGITS_PATTERN = re.compile(r"\d+")


class TableKind(IntEnum):
    """Whether a table is relational (one record per row), in order of increasing confidence."""

    # Triples, or unreadable.
    NOT_RELATIONAL = 0
    # Relational if the tables turn out to reference each other.
    POSSIBLY_RELATIONAL = 1
    # Must not be read as triples.
    RELATIONAL = 2


def name_tables(paths: Sequence[Path]) -> dict[TableLocation, str]:
    """Name each table in `paths` after its file, or after its sheet if the file has several."""
    names = {}
    for path in paths:
        locations = list_tables(path)
        multi_column = [location for location in locations if not is_single_column(location)]
        for location in locations:
            is_only_table = (multi_column or locations) == [location]
            name = (
                location.name
                if isinstance(location, Worksheet) and not is_only_table
                else strip_gz_suffix(path).stem
            )
            names[location] = (
                name.replace(ID_SEPARATOR, "_").strip() or get_file_path(location).name
            )
    return names


def classify_files(paths: Sequence[Path]) -> TableKind:
    """Return the highest `TableKind` of the tables in `paths`.

    Errors and notes are suppressed: they are reported when the file is read in full.
    """
    highest_kind = TableKind.NOT_RELATIONAL
    for path in paths:
        try:
            with progress.use_listener(lambda event: None):
                kinds = [
                    _classify_table(sample_rows(location), name)
                    for location, name in name_tables([path]).items()
                ]
        except InputError:
            continue
        if (highest_kind := max(highest_kind, *kinds)) is TableKind.RELATIONAL:
            break
    return highest_kind


def has_header(rows: Sequence[Fields]) -> bool:
    """Return whether the first of `rows` is a header.

    A column name is not a number, and does not resemble the values below it as C1 resembles C2.
    """
    first_row, *data_rows = rows
    data_rows = [row for row in data_rows if row != first_row]
    # After an id column, the column names may be years.
    starts_with_key = naming.has_key_affix(first_row[find_nonempty_indices(first_row)[0]])
    for index in find_nonempty_indices(first_row)[: len(TRIPLE_COLUMNS)]:
        values = [row[index] for row in data_rows if index < len(row)]
        pattern = DIGITS_PATTERN.sub("0", first_row[index])
        is_value = pattern == "0" or pattern in {DIGITS_PATTERN.sub("0", value) for value in values}
        if first_row[index] in values or (is_value and not starts_with_key):
            return False
    return True


def _classify_table(rows: Sequence[Fields], name: str) -> TableKind:
    """Return the `TableKind` that the header and the sample `rows` of the table `name` suggest."""
    column_indices = find_nonempty_indices(rows[0])
    header = [rows[0][index] for index in column_indices]
    if len(column_indices) < 2 or len(rows) < 2 or not has_header(rows):
        return TableKind.NOT_RELATIONAL
    named_roles = find_triple_columns(header).keys()
    if len(named_roles) == len(TRIPLE_COLUMNS):
        return TableKind.NOT_RELATIONAL
    if named_roles == {"head", "tail"}:
        return TableKind.POSSIBLY_RELATIONAL

    def is_distinct(index: int, min_fraction: float = 1) -> bool:
        """Return whether at least `min_fraction` of the values of column `index` are distinct."""
        values = [tuple(row[column_indices[index] :][:1]) for row in rows[1:]]
        return len(set(values)) >= min_fraction * len(values)

    # In the middle of three columns, `id` may be a relation.
    key_candidates = (0, 2) if len(header) == len(TRIPLE_COLUMNS) else range(len(header))
    # No triple table has a column `id`, but genes.csv may list many triples for each gene_id.
    has_primary_key = any(
        naming.looks_like_primary_key(header[index], name)
        and (
            normalize_column_name(header[index]) == "id"
            or is_distinct(index, MIN_KEY_DISTINCT_FRACTION)
        )
        for index in key_candidates
    )
    # As in user_id, item_id, rating: the middle column contains no relations.
    is_key = [naming.has_key_affix(column) for column in header]
    has_relation_between = is_key == [True, False, True] and not are_numbers(
        get_column_values(rows[1:], column_indices[1])
    )
    is_pair_list = sum(is_key) == 2 and not has_relation_between
    starts_with_key = is_key[0] or normalize_column_name(header[0]) == "name"
    has_no_relations = len(rows) > MIN_ROWS_FOR_REPEATED_RELATION and is_distinct(1)
    if has_primary_key or is_pair_list or (starts_with_key and is_distinct(0) and has_no_relations):
        return TableKind.RELATIONAL
    if starts_with_key or has_no_relations or len(header) != len(TRIPLE_COLUMNS):
        return TableKind.POSSIBLY_RELATIONAL
    return TableKind.NOT_RELATIONAL
