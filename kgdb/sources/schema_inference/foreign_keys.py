"""Detects foreign keys from column names and from the containment of values in primary keys."""

from collections.abc import Sequence

import polars as pl

from kgdb.formats.tabular import naming
from kgdb.formats.tabular.naming import NameMatch
from kgdb.formats.tabular.schema import normalize_column_name
from kgdb.sources.keys import build_row_keys, is_missing_value, normalize_keys
from kgdb.sources.loader_file import ColumnNames
from kgdb.sources.schema_inference.inferred_table import ForeignKey, InferredTable

MAX_SAMPLE_ROWS = 5000
# Containment is the fraction of a column's distinct values that are keys of the target table.
MIN_CONTAINMENT = 0.9
MIN_CONTAINMENT_WITH_NAME_MATCH = 0.5
# Fewer distinct strings than this can match another table's keys by coincidence.
MIN_DISTINCT_VALUES = 3
NUMBER_PATTERN = r"^\s*[-+]?\d+([.,]\d+)?\s*$"


def detect_foreign_key(table: InferredTable, column: str, targets: Sequence[InferredTable]) -> None:
    """Test whether a column references one of `targets`, and record the result in `table`.

    A unique, significant match is added to `foreign_keys`. Other matches are added to
    `candidate_foreign_keys`, with a message in `ambiguities` or `omissions`. An id column without
    a match is added to `omissions` or `unmatched_id_columns`.

    Args:
        table: The table to update.
        column: The name of one of its columns.
        targets: The tables that have a single-column primary key.
    """
    values = _sample_distinct_values(table, (column,))
    if values.is_empty():
        return
    is_numeric = is_numeric_column(values)
    is_endpoint = naming.is_endpoint_column(column) and (
        table.has_endpoint_columns or not table.primary_key
    )
    if is_endpoint and len(targets) > 1:
        targets = [target for target in targets if target is not table]
    name_matches = {
        target: naming.rate_name_match(
            column, target.name, target.primary_key[0], is_self_reference=target is table
        )
        for target in targets
    }
    if is_numeric and not naming.looks_like_foreign_key(column):
        # Quantities and prices very often coincide with some table's integer ids.
        if naming.is_count_column(column):
            return
        minimum = NameMatch.SUFFIX if naming.has_side_marker(column) else NameMatch.TABLE_NAME
        name_matches = {target: match for target, match in name_matches.items() if match >= minimum}
    containment = {target: _compute_containment(values, target) for target in name_matches}
    # A column that is named after a table references that table or none.
    named = [target for target, match in name_matches.items() if match >= NameMatch.KEY_NAME]
    threshold = MIN_CONTAINMENT_WITH_NAME_MATCH if named else MIN_CONTAINMENT
    candidates = [target for target in named or containment if containment[target] >= threshold]
    if not candidates:
        if named:
            table.omissions.append(
                f"{column} is named after {named[0].name}, but only {containment[named[0]]:.0%} of "
                "its values are keys there"
            )
        elif naming.is_id_column(column):
            table.unmatched_id_columns.append(column)
        return
    best_match = max(name_matches[target] for target in candidates)
    candidates = [target for target in candidates if name_matches[target] == best_match]
    if best_match is NameMatch.WEAK and table in candidates:
        candidates = [table]
    if best_match is NameMatch.NONE and naming.is_endpoint_column(column):
        candidates = [
            target for target in candidates if naming.is_table_mentioned(target.name, table.name)
        ] or candidates
    is_significant = (
        best_match > NameMatch.NONE
        or is_endpoint
        or (not is_numeric and len(values) >= MIN_DISTINCT_VALUES)
    )
    if is_significant and len(candidates) == 1:
        evidence = "its name and values" if best_match else "its values alone"
        reason = f"{column}: by {evidence}, of which {containment[candidates[0]]:.0%} are keys"
        table.foreign_keys.append(ForeignKey((column,), candidates[0], reason))
        return
    if is_numeric and not is_significant and naming.is_serial_column(column):
        return
    message = f"{column} may refer to {' or '.join(target.name for target in candidates)}"
    if is_significant:
        table.ambiguities.append(message)
    else:
        table.omissions.append(f"{message}, or match by chance")
    table.candidate_foreign_keys += [
        ForeignKey((column,), target, message) for target in candidates
    ]


def detect_composite_foreign_key(table: InferredTable, target: InferredTable) -> None:
    """Add a foreign key to `table` if it has the columns and values of `target`'s composite key.

    The composite key replaces the results for its individual columns.
    """
    columns_by_name = {normalize_column_name(column): column for column in table.column_names}
    columns = tuple(
        columns_by_name.get(normalize_column_name(column), "") for column in target.primary_key
    )
    if not all(columns) or (values := _sample_distinct_values(table, columns)).is_empty():
        return
    if (containment := _compute_containment(values, target)) < MIN_CONTAINMENT:
        return
    table.foreign_keys = [key for key in table.foreign_keys if not set(key.columns) <= set(columns)]
    table.candidate_foreign_keys = [
        key for key in table.candidate_foreign_keys if key.columns[0] not in columns
    ]
    table.unmatched_id_columns = [
        column for column in table.unmatched_id_columns if column not in columns
    ]
    prefixes = tuple(f"{column} " for column in columns)
    table.omissions = [message for message in table.omissions if not message.startswith(prefixes)]
    reason = f"{', '.join(columns)}: by their names and {containment:.0%} of their values"
    table.foreign_keys.append(ForeignKey(columns, target, reason))


def is_numeric_column(values: pl.Series) -> bool:
    """Return whether the first `MAX_SAMPLE_ROWS` strings are all numbers."""
    return bool(values.head(MAX_SAMPLE_ROWS).str.contains(NUMBER_PATTERN).all())


def _sample_distinct_values(table: InferredTable, columns: ColumnNames) -> pl.Series:
    """Return the distinct non-missing values of evenly spaced rows."""
    values = build_row_keys(table.records, columns)
    values = values.filter(~is_missing_value(values))
    return values.gather_every(len(values) // MAX_SAMPLE_ROWS + 1).unique()


def _compute_containment(values: pl.Series, target: InferredTable) -> float:
    """Return the fraction of `values` that match a primary key of `target`."""
    # The keys are filtered first, since hashing all keys of a large table per column is slow.
    keys = target.normalized_keys
    normalized_values = normalize_keys(values)
    matched_keys = keys.filter(keys.is_in(normalized_values.implode()))
    return int(normalized_values.is_in(matched_keys.implode()).sum()) / len(values)
