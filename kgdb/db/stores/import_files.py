"""Writes nodes and relationships as the CSV files that Neo4j's offline importer reads."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import polars as pl

from kgdb.db.connection import Row

# Separates list items, and labels.
ARRAY_DELIMITER = "\x1f"
IMPORTER_OPTIONS = [
    "--id-type=actual",
    f"--array-delimiter=U+{ord(ARRAY_DELIMITER):04X}",
    "--bad-tolerance=0",
    "--path-pattern-style=none",
]
# The importer reads line by line, with a 4 MiB buffer.
MAX_CHARACTERS = 500_000
UNSUPPORTED_CHARACTER_PATTERN = r"[\x00-\x08\x0a-\x1f]"
# A column has one type and every row has every column, so nodes with incompatible schemas go into
# different tables.
MAX_TABLES, MAX_COLUMNS = 16, 100

_has_unsupported_character = re.compile(UNSUPPORTED_CHARACTER_PATTERN).search
_is_supported_key = re.compile(r"[\w.-]+").fullmatch
_TYPE_FORMATTERS: dict[type, tuple[str, Callable[[Any], str]]] = {
    int: ("long", str),
    float: ("double", lambda number: repr(number) if math.isfinite(number) else ""),
    bool: ("boolean", lambda flag: str(flag).lower()),
    date: ("date", date.isoformat),
    time: ("localtime", time.isoformat),
    datetime: ("datetime", datetime.isoformat),
}
# The (key, importer type) pairs of a node's properties.
PropertySchema = tuple[tuple[str, str], ...]


def is_importable_text(text: pl.Expr) -> pl.Expr:
    """Return an expression for whether the importer stores `text` unchanged."""
    return text.str.len_chars().is_between(1, MAX_CHARACTERS) & ~text.str.contains(
        UNSUPPORTED_CHARACTER_PATTERN
    )


class ImportFiles:
    """Writes CSV files to `directory`, and collects the importer's command-line arguments."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.arguments = list(IMPORTER_OPTIONS)
        # The totals that the importer is expected to report.
        self.counts = Counter(nodes=0, relationships=0, properties=0)

    def add_nodes(self, labels: pl.Series, properties: pl.DataFrame) -> pl.Series:
        """Write nodes that share one property schema.

        Args:
            labels: Each node's labels, joined by `ARRAY_DELIMITER`.
            properties: One row per node. A column name is `key` or `key:type`.

        Returns:
            The internal id of each node.
        """
        first_id = self.counts["nodes"]
        node_ids = pl.int_range(first_id, first_id + len(labels), eager=True)
        self._write_csv("nodes", {":ID": node_ids, ":LABEL": labels}, properties)
        return node_ids

    def add_heterogeneous_nodes(
        self, labels: pl.Series, shared_properties: pl.DataFrame, node_properties: Sequence[Row]
    ) -> tuple[pl.Series, list[int]]:
        """Write nodes whose property schemas differ.

        Args:
            labels: Each node's labels, joined by `ARRAY_DELIMITER`.
            shared_properties: The columns that all nodes have, one row per node.
            node_properties: Each node's further properties.

        Returns:
            The internal id of each node, and the row indices of the nodes that were written without
            their `node_properties`, because the files cannot represent them.
        """
        nodes_by_schema: dict[PropertySchema | None, list[tuple[int, list[str]]]] = defaultdict(
            list
        )
        for row_index, properties in enumerate(node_properties):
            schema, texts = _format_properties(properties)
            nodes_by_schema[schema].append((row_index, texts))
        tables, unsupported_schemas = _assign_schemas_to_tables(nodes_by_schema)
        node_ids = pl.zeros(len(node_properties), pl.Int64, eager=True)
        for schemas in tables:
            frames = [_build_property_frame(schema, nodes_by_schema[schema]) for schema in schemas]
            rows = pl.concat(frames, how="diagonal")
            row_indices = rows.drop_in_place("")
            table_properties = shared_properties[row_indices].hstack(rows.get_columns())
            node_ids.scatter(row_indices, self.add_nodes(labels[row_indices], table_properties))
        if incomplete_indices := [
            row_index for schema in unsupported_schemas for row_index, _ in nodes_by_schema[schema]
        ]:
            incomplete_indices.sort()
            node_ids.scatter(
                incomplete_indices,
                self.add_nodes(labels[incomplete_indices], shared_properties[incomplete_indices]),
            )
        return node_ids, incomplete_indices

    def add_relationships(self, rows: pl.DataFrame) -> None:
        """Write relationships from the columns `head`, `tail` (internal ids) and `type`.

        Every other column of `rows` becomes a property.
        """
        leading_columns = {
            ":START_ID": rows["head"],
            ":END_ID": rows["tail"],
            ":TYPE": rows["type"],
        }
        properties = rows.with_columns(pl.lit(True).alias("kgdb:boolean"))
        self._write_csv("relationships", leading_columns, properties.drop("head", "type", "tail"))

    def _write_csv(
        self, element_kind: str, leading_columns: dict[str, pl.Series], properties: pl.DataFrame
    ) -> None:
        """Write a CSV file of nodes or relationships, and add it to `arguments` and `counts`."""
        if len(properties):
            filename = f"{len(self.arguments)}.csv"
            rows = pl.DataFrame(leading_columns).hstack(properties)
            rows.write_csv(self.directory / filename, quote_style="non_numeric")
            self.arguments.append(f"--{element_kind}={filename}")
            self.counts.update(
                {element_kind: len(rows), "properties": sum(properties.count().row(0))}
            )


def _format_properties(properties: Row) -> tuple[PropertySchema | None, list[str]]:
    """Return the schema and cell texts, or `(None, [])` if any value is unsupported.

    A value and its exact RDF literals must be written together.
    """
    schema, texts, character_count = [], [], 0
    for key, value in properties.items():
        value_type, text = _format_value(value)
        character_count += len(text)
        if not text or character_count > MAX_CHARACTERS:
            return None, []
        schema.append((key, value_type))
        texts.append(text)
    return tuple(schema), texts


def _format_value(value: Any) -> tuple[str, str]:
    """Return the importer's type and the cell text, which is empty if `value` is unsupported."""
    if isinstance(value, str):
        return "string", "" if _has_unsupported_character(value) else value
    if isinstance(value, list):
        column_types, texts = zip(*map(_format_value, value), strict=True)
        return f"{column_types[0]}[]", ARRAY_DELIMITER.join(texts) if all(texts) else ""
    value_type, format_text = _TYPE_FORMATTERS[type(value)]
    return (
        "localdatetime" if value_type == "datetime" and not value.tzinfo else value_type,
        format_text(value),
    )


def _assign_schemas_to_tables(
    nodes_by_schema: dict[PropertySchema | None, list[tuple[int, list[str]]]],
) -> tuple[list[list[PropertySchema]], list[PropertySchema | None]]:
    """Return the schemas of each table, most frequent first, and those that fit no table."""
    tables: list[tuple[dict[str, str], list[PropertySchema]]] = [
        ({}, []) for _ in range(MAX_TABLES)
    ]
    unsupported_schemas: list[PropertySchema | None] = []
    for schema in sorted(nodes_by_schema, key=lambda schema: -len(nodes_by_schema[schema])):
        is_writable = schema is not None and all(_is_supported_key(key) for key, _ in schema)
        for column_types, schemas in tables if is_writable else ():
            merged = column_types | dict(schema or ())
            if len(merged) <= MAX_COLUMNS and column_types.items() <= merged.items():
                column_types.update(merged)
                schemas.append(schema or ())
                break
        else:
            unsupported_schemas.append(schema)
    return [schemas for _, schemas in tables if schemas], unsupported_schemas


def _build_property_frame(
    schema: PropertySchema, nodes: list[tuple[int, list[str]]]
) -> pl.DataFrame:
    """Return the property table of `nodes`. The column named "" holds their row indices."""
    row_indices, rows = zip(*nodes, strict=True)
    headers = [f"{key}:{value_type}" for key, value_type in schema]
    columns = zip(headers, zip(*rows, strict=True), strict=True)
    return pl.DataFrame({"": row_indices} | dict(columns))
