"""Formats an inferred schema as a loader file, with the evidence for each key in a comment."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from kgdb.formats.tabular import naming
from kgdb.formats.tabular.location import Worksheet, get_file_path
from kgdb.sources.schema_inference.inferred_table import ForeignKey, InferredTable
from kgdb.sources.schema_inference.schema import (
    find_display_name_columns,
    find_edge_value_columns,
    find_relation_column,
)

HEADER_COMMENTS = (
    "Drafted by `kgdb init` from the tables' names and values. Check each guess.",
    "A node's id is its type, a colon and its key. Columns are attributes only when named.",
)
# TOML allows these neither in a comment nor, unescaped, in a string.
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f]")


def format_loader_file(
    tables: Sequence[InferredTable],
    comments: Sequence[str],
    loader_directory: Path,
    *,
    skip_bad: bool,
) -> str:
    """Return the TOML of a loader file: node tables, excluded tables as comments, edge tables.

    Args:
        tables: The result of `infer_schema`.
        comments: Lines to put after the header.
        loader_directory: The resolved directory to which the tables' paths are made relative.
        skip_bad: Whether to write the key `skip_bad`.
    """
    reference_relations = {
        (table.name, key.columns): _get_relation_name(key)
        for table in tables
        if not table.is_edge_table
        for key in table.foreign_keys
    }
    edge_relations = {table.name for table in tables if table.is_edge_table}
    relation_counts = Counter([*reference_relations.values(), *edge_relations])
    duplicate_relations = {name for name, count in relation_counts.items() if count > 1}
    blocks = [
        [_format_comment(line) for line in HEADER_COMMENTS],
        *([_format_comment(line)] for line in comments),
        *[["skip_bad = true"]] * skip_bad,
    ]
    for table in sorted(tables, key=lambda table: (table.is_edge_table, not table.primary_key)):
        path = Path(os.path.relpath(_resolve_table_path(table), loader_directory)).as_posix()
        location_lines = [f"path = {_format_value(path)}"]
        if isinstance(table.records.location, Worksheet):
            location_lines.append(f"sheet = {_format_value(table.records.location.name)}")
        if table.is_edge_table:
            lines = ["[[edges]]", *location_lines, *_format_edges(table)]
        elif table.primary_key:
            lines = ["[[nodes]]", *location_lines, *_format_nodes(table, duplicate_relations)]
        else:
            lines = [_format_comment(line) for line in _format_excluded(table, location_lines)]
        warnings = [f"CHECK: {ambiguity}." for ambiguity in table.ambiguities]
        warnings += [f"No edge: {omission}." for omission in table.omissions]
        blocks.append([*map(_format_comment, warnings), *lines])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _format_nodes(table: InferredTable, duplicate_relations: set[str]) -> Iterator[str]:
    """Yield the keys of a `[[nodes]]` entry. Duplicate relations get the table's name as prefix."""
    yield f"type = {_format_value(table.name)}"
    yield f"key = {_format_value(table.primary_key)}  {_format_comment(table.primary_key_reason)}"
    if name_columns := find_display_name_columns(table):
        yield f"name = {_format_value(name_columns)}"
    # A foreign key that is also an attribute would leak its edge into the features.
    used_columns = {*table.primary_key, *name_columns, *table.foreign_key_columns}
    used_columns |= {key.columns[0] for key in table.candidate_foreign_keys}
    if unused_columns := [column for column in table.column_names if column not in used_columns]:
        yield _format_comment(f"attributes = {_format_value(unused_columns)}")

    def format_reference(key: ForeignKey) -> str:
        """Format the foreign `key` as an inline TOML table, followed by a comma."""
        relation = _get_relation_name(key)
        if relation in duplicate_relations:
            relation = f"{table.name}_{relation}"
        return (
            f"{{ column = {_format_value(key.columns)}, to = {_format_value(key.target.name)}, "
            f"relation_name = {_format_value(relation)} }},"
        )

    if table.foreign_keys or table.candidate_foreign_keys:
        yield "references = ["
        for key in table.foreign_keys:
            yield f"  {_format_comment(key.reason)}"
            yield f"  {format_reference(key)}"
        for key in table.candidate_foreign_keys:
            yield f"  {_format_comment(format_reference(key))}"
        yield "]"


def _format_edges(table: InferredTable) -> Iterator[str]:
    """Yield the keys of an `[[edges]]` entry."""
    for role, key in zip(("head", "tail"), table.foreign_keys, strict=True):
        yield f"{role} = {_format_value(key.columns)}  {_format_comment(key.reason)}"
        yield f"{role}_type = {_format_value(key.target.name)}"
    if relation_column := find_relation_column(table):
        yield f"relation = {_format_value(relation_column)}"
    else:
        yield f"relation_name = {_format_value(table.name)}"
    value_columns = find_edge_value_columns(table)
    yield from (f"{role} = {_format_value(column)}" for role, column in value_columns.items())
    used_columns = {*table.foreign_key_columns, relation_column, *value_columns.values()}
    if unused_columns := [column for column in table.column_names if column not in used_columns]:
        yield _format_comment(f"Not read: {', '.join(unused_columns)}")


def _format_excluded(table: InferredTable, location_lines: Sequence[str]) -> Iterator[str]:
    """Yield an `[[edges]]` template for the user to complete."""
    yield "Left out, with no key in use and no two references."
    yield f"Columns: {', '.join(table.column_names)}"
    target_types = {
        key.columns: key.target.name for key in (*table.foreign_keys, *table.candidate_foreign_keys)
    }
    yield from ("[[edges]]", *location_lines)
    endpoints = [*target_types.items(), (("COLUMN",), "TYPE"), (("COLUMN",), "TYPE")]
    for role, (columns, node_type) in zip(("head", "tail"), endpoints, strict=False):
        yield f"{role} = {_format_value(columns)}"
        yield f"{role}_type = {_format_value(node_type)}"
    yield f"relation_name = {_format_value(table.name)}"


def _get_relation_name(key: ForeignKey) -> str:
    """Return the relation name of `key`: from its column, or its target's name if composite."""
    return naming.derive_relation_name(key.columns[0]) if len(key.columns) == 1 else key.target.name


def _format_value(value: str | Sequence[str]) -> str:
    """Format strings as JSON, which is valid TOML here. A one-element list becomes a string."""
    unwrapped = value if isinstance(value, str) or len(value) > 1 else value[0]
    return _escape_control_characters(json.dumps(unwrapped, ensure_ascii=False))


def _format_comment(text: str) -> str:
    """Format `text` as a one-line TOML comment."""
    return f"# {_escape_control_characters(text)}"


def _escape_control_characters(text: str) -> str:
    """Replace each control character in `text` with its Unicode escape sequence."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _resolve_table_path(table: InferredTable) -> Path:
    """Resolve only the parent directory, so that a symlinked file keeps its own name."""
    path = get_file_path(table.records.location)
    return path.parent.resolve() / path.name
