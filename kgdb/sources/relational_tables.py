"""Joins a loader's node and edge tables into typed nodes and triples, and reports dropped rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.bad_rows import BadRowHandler
from kgdb.formats.tabular.graph_tables import GraphTables, build_node_frame, parse_edge_values
from kgdb.formats.tabular.location import Worksheet, format_location, get_file_path
from kgdb.formats.tabular.records import RecordTable, read_records
from kgdb.formats.tabular.schema import OPTIONAL_DEFAULTS, TRIPLE_SCHEMA
from kgdb.formats.tabular.workbook import select_table
from kgdb.graph.core import TRIPLE_COLUMNS, cast_to_categorical
from kgdb.graph.edge_values import get_value_columns
from kgdb.sources.keys import build_row_keys, format_node_ids, is_missing_value, match_keys
from kgdb.sources.loader_file import ColumnNames, EdgesEntry, FileEntry, LoaderSpec, NodesEntry
from kgdb.utils import progress

# The key of a spreadsheet's totals row.
TOTALS_ROW_PATTERN = r"(?i)^\s*(grand )?totals?:?\s*$"


def join_tables(
    loader: LoaderSpec, local_paths: Mapping[FileEntry, Path], cached_tables: Iterable[RecordTable]
) -> GraphTables:
    """Read the `[[nodes]]` and `[[edges]]` tables of a loader and resolve their foreign keys.

    Rows with a missing or dangling key are dropped with a note.

    Args:
        loader: The parsed loader file.
        local_paths: The local file of each entry.
        cached_tables: Tables that are already in memory, and are not read again.

    Raises:
        InputError: A table lacks a column, or no value of a foreign key matches a node.
    """
    cache = {
        (
            get_file_path(table.location),
            table.location.name if isinstance(table.location, Worksheet) else None,
        ): table
        for table in cached_tables
    }

    def read_table(entry: NodesEntry | EdgesEntry) -> RecordTable:
        """Return the records of `entry`, from `cache` or else from its file."""
        path = local_paths[entry]
        if (cached := cache.get((path, entry.sheet))) is not None:
            return cached
        return read_records(
            select_table(path, entry.sheet),
            entry.required_columns,
            entry.separator,
            header_names=entry.header,
            skip_bad=loader.skip_bad,
        )

    node_tables = {entry: read_table(entry) for entry in loader.nodes}
    # Duplicate keys are expected where the nodes come from a column of an edge table.
    edge_locations = {(entry.path, entry.sheet) for entry in loader.edges}
    checked_tables = {
        entry: table
        for entry, table in node_tables.items()
        if (entry.path, entry.sheet) not in edge_locations
    }
    row_keys = {entry: build_row_keys(table, entry.key) for entry, table in node_tables.items()}
    for entry, table in checked_tables.items():
        _note_irregular_keys(row_keys[entry], ", ".join(entry.key), table)
    keys_by_type = _group_keys_by_type(row_keys, checked_tables)
    parts = []
    for entry, table in node_tables.items():
        nodes = format_node_ids(entry.type, row_keys[entry])
        parts.append(
            GraphTables(nodes=build_node_frame(nodes, _build_labels(table, entry.name), entry.type))
        )
        for name in entry.attributes:
            values = pl.DataFrame({"entity": nodes, "name": name, "value": table.columns[name]})
            parts.append(GraphTables(literals=values.drop_nulls()))
        for reference in entry.references:
            target_keys = keys_by_type[reference.to]
            tails = _resolve_foreign_key(table, reference.column, reference.to, target_keys)
            relation = reference.relation_name or "_".join(reference.column)
            parts.append(_build_triples(pl.DataFrame({"head": nodes, "tail": tails}), relation))
    for edges in loader.edges:
        parts.append(_build_edges(edges, read_table(edges), keys_by_type, skip_bad=loader.skip_bad))
    return GraphTables.concat(parts)


def _note_irregular_keys(keys: pl.Series, key_name: str, table: RecordTable) -> None:
    """Report an empty table, missing and duplicate keys, and totals rows."""
    if not len(table):
        progress.note(f"{table.location} has a header but no rows.")
    _note_rows(table, keys.is_null(), f"no {key_name}, so no node")
    is_duplicate = keys.is_not_null() & ~keys.is_first_distinct()
    message = f"{key_name} repeats an earlier row's, so they are one node"
    _note_rows(table, is_duplicate, message, keys)
    is_total = keys.str.contains(TOTALS_ROW_PATTERN).fill_null(False)
    _note_rows(table, is_total, "read as a node. If it is a sum, remove the row", keys)


def _group_keys_by_type(
    row_keys: Mapping[NodesEntry, pl.Series], checked_tables: Mapping[NodesEntry, RecordTable]
) -> dict[str, pl.Series]:
    """Return the distinct keys of each node type, and report keys that two tables share."""
    keys_by_type: dict[str, pl.Series] = defaultdict(lambda: pl.Series(dtype=pl.String))
    for entry, keys in row_keys.items():
        is_shared = keys.is_in(keys_by_type[entry.type].implode()).fill_null(False)
        message = f"another {entry.type} table has this key, so they are one node"
        if entry in checked_tables:
            _note_rows(checked_tables[entry], is_shared, message, keys)
        keys_by_type[entry.type] = pl.concat([keys_by_type[entry.type], keys.drop_nulls()]).unique()
    return dict(keys_by_type)


def _build_labels(table: RecordTable, columns: ColumnNames) -> pl.Series | None:
    """Return the values of `columns` in each row, joined by spaces, or None for no columns."""
    parts = [pl.lit(table.columns[column]) for column in columns]
    return (
        pl.select(pl.concat_str(parts, separator=" ", ignore_nulls=True)).to_series()
        if parts
        else None
    )


def _build_edges(
    entry: EdgesEntry, table: RecordTable, keys_by_type: Mapping[str, pl.Series], *, skip_bad: bool
) -> GraphTables:
    """Convert the rows of an edge `table` to triples, dropping those with an unresolved key.

    With `skip_bad`, the rows with an invalid time or weight are dropped too.
    """
    heads, tails = (
        _resolve_foreign_key(table, columns, node_type, keys_by_type[node_type])
        for columns, node_type in entry.foreign_keys
    )
    if not len(table):
        progress.note(f"{table.location} has a header but no rows.")
    rows = pl.DataFrame({"head": heads, "tail": tails, "line": table.lines})
    if entry.relation:
        rows = rows.with_columns(relation=table.columns[entry.relation])
        _note_rows(table, rows["relation"].is_null(), f"no {entry.relation}, so no edge")
    for role, column in (("time", entry.time), ("weight", entry.weight)):
        if column:
            values = table.columns[column]
            rows = rows.with_columns(values.set(is_missing_value(values), None).alias(role))
    if value_columns := get_value_columns(rows):
        handler = BadRowHandler(table.location, skip_bad)
        text = pl.concat_str(value_columns, separator=", ", ignore_nulls=True)
        rows = parse_edge_values(rows.with_columns(text=text), handler)[0]
        handler.report_skipped_rows()
    tables = _build_triples(rows, None if entry.relation else entry.relation_name)
    return tables.as_undirected() if entry.undirected else tables


def _resolve_foreign_key(
    table: RecordTable, columns: ColumnNames, node_type: str, keys: pl.Series
) -> pl.Series:
    """Return the id of the node that each row references, or null."""
    values, key_name = build_row_keys(table, columns), ", ".join(columns)
    matches = match_keys(values, keys)
    is_missing = matches.is_null() & is_missing_value(values)
    is_dangling = matches.is_null() & ~is_missing
    if is_dangling.any() and matches.is_null().all():
        key_example = f"has keys such as {keys.min()!r}" if len(keys) else "has no rows"
        raise InputError(
            f"{table.location}: no {key_name} is a key of {node_type}. The column has values such "
            "as "
            f"{values.filter(is_dangling)[0]!r}, and {node_type} {key_example}. In the loader "
            "file, correct the column or the type."
        )
    _note_rows(table, is_missing, f"no {key_name}, so no edge")
    _note_rows(table, is_dangling, f"{key_name} is no key of {node_type}, so no edge", values)
    is_converted = (matches != values).fill_null(False)
    _note_rows(table, is_converted, f"read {key_name} as a whole number", values)
    return format_node_ids(node_type, matches)


def _build_triples(rows: pl.DataFrame, relation: str | None) -> GraphTables:
    """Convert the `rows` that have a head, a tail and a relation, which `relation` may set."""
    constants = OPTIONAL_DEFAULTS | ({"relation": relation} if relation else {})
    rows = rows.with_columns(**{role: pl.lit(value) for role, value in constants.items()})
    rows = rows.select(*TRIPLE_SCHEMA, *get_value_columns(rows)).drop_nulls(TRIPLE_COLUMNS)
    return GraphTables(cast_to_categorical(rows))


def _note_rows(
    table: RecordTable, row_mask: pl.Series, message: str, values: pl.Series | None = None
) -> None:
    """Emit `message` with the count of the masked rows and the first one's line and value."""
    if row_count := int(row_mask.sum()):
        first_index = row_mask.arg_true()[0]
        value = "" if values is None else f" ({values[first_index]!r:.80})"
        count = f"{row_count:,} of {len(table):,} rows" if row_count > 1 else "the only such row"
        progress.note(
            f"{format_location(table.location, table.lines[first_index])}{value}: {message} "
            f"({count})."
        )
