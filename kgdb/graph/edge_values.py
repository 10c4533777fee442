"""The table of times and weights in `Graph.edge_values`: its types, aggregation and merging.

A row is one occurrence of a triple in a source, so a repeated triple keeps every time and weight.
"""

from collections.abc import Iterable
from datetime import MAXYEAR, MINYEAR
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.errors import InputError

VALUE_COLUMNS = ("time", "weight")
KEY_SCHEMA = pl.Schema(dict.fromkeys(("head", "relation", "tail"), pl.Int32()))
KEY_COLUMNS = KEY_SCHEMA.names()
# The columns by which an occurrence in one version of a graph is matched with one in another.
OCCURRENCE_KEY = [*KEY_COLUMNS, "time"]
UTC_DATETIME = pl.Datetime("us", "UTC")
# In an array, a date or datetime is the number of these units since 1970.
DTYPE_BY_TIME_UNIT: dict[str, pl.DataType] = {"day": pl.Date(), "microsecond": UTC_DATETIME}
# ISO 8601, after a space between the date and the time has been replaced by T.
DATETIME_FORMATS = (
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%dT%H:%M%#z",
    "%Y-%m-%d",
)
REMEDIES = {
    "time": "Give every time as a number, or every time as an ISO 8601 date or datetime, such as "
    "2024-01-31 or 2024-01-31T09:30:00.",
    "weight": "Give every weight as a finite number.",
}


def get_value_columns(frame: pl.DataFrame) -> list[str]:
    """Return those of `VALUE_COLUMNS` that `frame` has."""
    return [column for column in VALUE_COLUMNS if column in frame.columns]


def parse_weights(values: pl.Series) -> pl.Series:
    """Convert numbers or their text to Float64. A value that is no finite number becomes null."""
    if not (values.dtype.is_numeric() or _is_text(values)):
        return pl.Series(values.name, [None] * len(values), pl.Float64)
    weights = (_strip_text(values) if _is_text(values) else values).cast(pl.Float64, strict=False)
    return weights.set(~weights.is_finite().fill_null(True), None)


def parse_times(values: pl.Series) -> pl.Series:
    """Convert `values` to Int64, Float64, Date or `UTC_DATETIME`. An invalid one becomes null.

    Text gets the first of these types that fits the most values. A datetime without a time zone
    is taken as UTC.
    """
    if isinstance(values.dtype, pl.Datetime):
        values = values.dt.convert_time_zone("UTC").dt.cast_time_unit("us")
    if values.dtype in DTYPE_BY_TIME_UNIT.values():
        return values.set(~values.dt.year().is_between(MINYEAR, MAXYEAR).fill_null(False), None)
    if values.dtype.is_integer():
        return values.cast(pl.Int64, strict=False)
    if not _is_text(values):
        return parse_weights(values)
    text, candidates = _strip_text(values), []
    for parse in (_parse_integers, parse_weights, _parse_dates, _parse_datetimes):
        candidates.append(parse(text))
        if candidates[-1].null_count() == text.null_count():
            break
    return min(candidates, key=pl.Series.null_count)


VALUE_PARSERS = {"time": parse_times, "weight": parse_weights}


def format_times(times: pl.Series) -> pl.Series:
    """Convert parsed `times` to text, from which `parse_times` restores them."""
    if times.dtype == UTC_DATETIME:
        return times.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
    return times.cast(pl.String)


def encode_times(times: pl.Series) -> tuple[NDArray[Any], str]:
    """Convert parsed `times` to an array, which is float64 with NaN if one of them is null.

    Returns:
        The array and its unit: a key of `DTYPE_BY_TIME_UNIT`, or "" for numbers.
    """
    unit = next((unit for unit, dtype in DTYPE_BY_TIME_UNIT.items() if times.dtype == dtype), "")
    return (times.cast(pl.Int64) if unit else times).to_numpy(writable=True), unit


def decode_times(array: NDArray[Any], unit: str) -> pl.Series:
    """Invert `encode_times`, and return a series named time. An unknown `unit` gives numbers."""
    times = pl.Series("time", array, nan_to_null=True)
    dtype = DTYPE_BY_TIME_UNIT.get(unit)
    return times.cast(pl.Int64, strict=False).cast(dtype, strict=False) if dtype else times


def find_invalid_values(values: pl.Series, parsed: pl.Series) -> pl.Series:
    """Return a mask of the `values` that are null in `parsed`, but not null, NaN or blank text."""
    if _is_text(values):
        values = _strip_text(values)
    elif values.dtype.is_float():
        values = values.fill_nan(None)
    return parsed.is_null() & values.is_not_null()


def normalize_edge_values(frame: pl.DataFrame) -> pl.DataFrame:
    """Convert rows to the form of `Graph.edge_values`.

    Args:
        frame: Integer columns head, relation and tail, and any of `VALUE_COLUMNS`, with the types
            that `parse_times` and `parse_weights` accept.

    Returns:
        The sorted rows that have a value, without the value columns that are all null.

    Raises:
        InputError: A value is invalid.
    """
    parsed = (_parse_column(frame[column]) for column in get_value_columns(frame))
    columns = [column for column in parsed if column.count()]
    if not columns:
        return KEY_SCHEMA.to_frame()
    rows = frame.select(KEY_COLUMNS).cast(KEY_SCHEMA).hstack(columns)
    has_value = pl.any_horizontal(pl.col(get_value_columns(rows)).is_not_null())
    return _sort_rows(rows.filter(has_value))


def _sort_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by all columns, with nulls last. Sorting by one key per triple first is much faster."""
    ids = [rows[column].to_numpy() for column in KEY_COLUMNS]
    keys = np.ravel_multi_index(ids, [int(column.max()) + 1 for column in ids])
    order = np.argsort(keys)
    is_repetition = np.diff(keys[order], prepend=-1) == 0
    is_repeated = is_repetition | np.roll(is_repetition, -1)
    indices = order[is_repeated]
    repeated = rows.drop(KEY_COLUMNS)[indices].insert_column(0, pl.Series("key", keys[indices]))
    by_values = pl.arg_sort_by(repeated.columns, nulls_last=True)
    order[is_repeated] = indices[repeated.select(by_values).to_series().to_numpy()]
    return rows[order]


def have_compatible_times(*frames: pl.DataFrame) -> bool:
    """Return whether the times of `frames` are all numbers, or all dates and datetimes."""
    return len(_get_time_examples(frames)) < 2


def _get_time_examples(frames: Iterable[pl.DataFrame]) -> dict[bool, object]:
    """Return one time of each kind that `frames` have, by whether it is a date or datetime."""
    times = [frame["time"].drop_nulls() for frame in frames if "time" in frame.columns]
    return {column.dtype.is_temporal(): column[0] for column in times if len(column)}


def concat_edge_values(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate tables with parsed values. Integer times widen to floats, dates to datetimes.

    Raises:
        InputError: One table has numbers as times, and another has dates.
    """
    frames = [_clear_unused_time_type(frame) for frame in frames]
    if not have_compatible_times(*frames):
        examples = _get_time_examples(frames)
        raise InputError(
            f"The times are both numbers and dates, such as {examples[False]} and "
            f"{examples[True]}. {REMEDIES['time']}"
        )
    if any(frame.schema.get("time") == UTC_DATETIME for frame in frames):
        frames = [frame.cast({pl.Date: UTC_DATETIME}) for frame in frames]
    return pl.concat(frames, how="diagonal_relaxed")


def aggregate_edge_values(edge_values: pl.DataFrame) -> pl.DataFrame:
    """Return one row per triple of `edge_values`, with its earliest time and total weight."""
    weight = pl.col("weight")
    aggregates = {
        "time": pl.col("time").min(),
        "weight": pl.when(weight.count() > 0).then(weight.sum()),
    }
    return edge_values.group_by(KEY_COLUMNS, maintain_order=True).agg(
        aggregates[column] for column in get_value_columns(edge_values)
    )


def align_edge_values(*frames: pl.DataFrame) -> list[pl.DataFrame]:
    """Give all `frames` both value columns, of common types. Raises as `concat_edge_values`."""
    template = pl.Schema({"time": pl.Null(), "weight": pl.Float64()}).to_frame()
    rows = concat_edge_values([*frames, template]).cast({pl.Null: pl.Int64})
    offsets = accumulate(map(len, frames), initial=0)
    return [rows.slice(start, end - start) for start, end in pairwise(offsets)]


def merge_edge_values(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Add the rows of `new` to those of `old`. Merging the same rows again changes nothing.

    The rows that `new` has for a triple at one time replace those that `old` has, unless only
    those of `old` have a weight. A weight in `new` also replaces the triple's undated weights.

    Raises:
        InputError: One table has numbers as times, and the other has dates.
    """
    old, new = align_edge_values(old, new)
    weighted = new.drop_nulls("weight")
    old = join_occurrences(old, concat_edge_values([weighted, weighted.drop("time")]), "anti")
    new = join_occurrences(new, old.drop_nulls("weight"), "anti")
    return concat_edge_values([join_occurrences(old, new, "anti"), new])


def find_changed_occurrences(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Return the sorted `OCCURRENCE_KEY` of each row that one table has more often than the other.

    Raises:
        InputError: One table has numbers as times, and the other has dates.
    """
    old, new = align_edge_values(old, new)
    rows = pl.concat([old.with_columns(count=-1), new.with_columns(count=1)])
    changed = rows.group_by(*OCCURRENCE_KEY, "weight").agg(pl.sum("count")).remove(count=0)
    return changed.select(OCCURRENCE_KEY).unique().sort(OCCURRENCE_KEY)


def join_occurrences(
    rows: pl.DataFrame, keys: pl.DataFrame, how: Literal["semi", "anti"]
) -> pl.DataFrame:
    """Keep ("semi") or drop ("anti") the `rows` whose triple and time, even null, are in `keys`."""
    rows, keys = align_edge_values(rows, keys)
    return rows.join(keys, OCCURRENCE_KEY, how, nulls_equal=True, maintain_order="left")


def _parse_column(values: pl.Series) -> pl.Series:
    """Parse the column time or weight, and raise `InputError` if a value is invalid."""
    parsed = VALUE_PARSERS[values.name](values)
    invalid = values.filter(find_invalid_values(values, parsed))
    if len(invalid):
        # Python's datetime cannot represent an invalid one.
        invalid = invalid.cast(pl.String) if invalid.dtype.is_temporal() else invalid
        raise InputError(
            f"The {values.name} {invalid[0]!r:.80} is not valid ({len(invalid):,} of "
            f"{len(values):,} rows). {REMEDIES[values.name]}"
        )
    return parsed


def _clear_unused_time_type(frame: pl.DataFrame) -> pl.DataFrame:
    """Give a column time without values the type Null, which concatenates with any other."""
    is_unused = "time" in frame.columns and not frame["time"].count()
    return frame.with_columns(time=pl.lit(None)) if is_unused else frame


def _is_text(values: pl.Series) -> bool:
    return values.dtype in (pl.String, pl.Categorical, pl.Enum)


def _strip_text(values: pl.Series) -> pl.Series:
    """Return `values` as strings without surrounding whitespace, and null for blank ones."""
    return values.cast(pl.String).str.strip_chars().replace("", None)


def _parse_integers(text: pl.Series) -> pl.Series:
    return text.cast(pl.Int64, strict=False)


def _parse_dates(text: pl.Series) -> pl.Series:
    short_text = text.set(text.str.len_bytes() > len("2024-01-31"), None)
    return _select_iso_text(short_text).str.to_date("%Y-%m-%d", strict=False)


def _parse_datetimes(text: pl.Series) -> pl.Series:
    """Parse each value by the first of `DATETIME_FORMATS` that fits it."""
    remaining = _select_iso_text(text).str.replace(" ", "T", literal=True)
    times = text.clear(len(text)).cast(UTC_DATETIME)
    for pattern in DATETIME_FORMATS:
        times = times.fill_null(
            remaining.str.to_datetime(pattern, time_unit="us", time_zone="UTC", strict=False)
        )
        remaining = remaining.set(times.is_not_null(), None)
    return times


def _select_iso_text(text: pl.Series) -> pl.Series:
    """Set text without a four-digit year to null, since %Y reads 01-02-03 as the year 1."""
    return text.set(~text.str.contains(r"^\d{4}-").fill_null(True), None)
