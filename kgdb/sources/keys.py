"""Primary keys of node tables, and the matching of foreign keys against them."""

from collections.abc import Sequence

import polars as pl

from kgdb.formats.tabular.graph_tables import ID_SEPARATOR
from kgdb.formats.tabular.records import RecordTable

# How exports write a missing value. A foreign key that matches a node's key is never missing.
NULL_MARKERS = ["NULL", "null", "\\N", "NA", "N/A", "#N/A", "NaN", "nan", "None"]
# An integer with a zero fraction, as a whole key or as a part of a composite one.
INTEGRAL_FLOAT_PATTERN = r"(^|:)(-?\d+)\.0+(:|$)"


def build_row_keys(table: RecordTable, column_names: Sequence[str]) -> pl.Series:
    """Return each row's values in `column_names` as one string, or null if any is empty."""
    columns = [table.columns[name] for name in column_names]
    if len(columns) == 1:
        return columns[0]
    # Escaped, so that ("a:b", "c") and ("a", "b:c") remain distinct keys.
    parts = [pl.lit(column).str.replace_all(rf"[\\{ID_SEPARATOR}]", r"\$0") for column in columns]
    return pl.select(pl.concat_str(parts, separator=ID_SEPARATOR)).to_series()


def format_node_ids(node_type: str, keys: pl.Series) -> pl.Series:
    """Return the entity name `TYPE:KEY` for each of `keys`."""
    return f"{node_type}{ID_SEPARATOR}" + keys


def match_keys(values: pl.Series, keys: pl.Series) -> pl.Series:
    """Look up foreign key values among primary keys.

    "7.0" and "7" match, unless both are keys, because pandas writes an integer column with nulls
    as floats.

    Args:
        values: The foreign key values.
        keys: The primary keys of the target table.

    Returns:
        For each value, the matching key or null.
    """
    value, key_set = pl.lit(values), pl.lit(keys).implode()
    exact_matches = pl.select(pl.when(value.is_in(key_set)).then(value)).to_series()
    if exact_matches.null_count() == values.null_count():
        return exact_matches
    normalized_keys = normalize_keys(keys)
    is_first = normalized_keys.is_first_distinct()
    inexact_matches = normalize_keys(values).replace_strict(
        normalized_keys.filter(is_first),
        keys.filter(is_first),
        default=None,
        return_dtype=pl.String,
    )
    return exact_matches.fill_null(inexact_matches)


def normalize_keys(keys: pl.Series) -> pl.Series:
    """Remove the zero fraction from each integer in `keys`."""
    if keys.str.contains(".0", literal=True).any():
        # Matches cannot overlap, so one pass misses every second part of a composite key.
        for _ in range(2):
            keys = keys.str.replace_all(INTEGRAL_FLOAT_PATTERN, "${1}${2}${3}")
    return keys


def is_missing_value(values: pl.Series) -> pl.Series:
    """Return a mask of the values that are null or one of `NULL_MARKERS`."""
    return values.is_in(NULL_MARKERS).fill_null(True)
