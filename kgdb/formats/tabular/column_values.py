"""Tests of what kind of values a column holds, on a sample of its nonblank strings."""

import re
from collections.abc import Sequence

import polars as pl

from kgdb.graph.edge_values import parse_times

INTEGER_PATTERN = re.compile(r"[+-]?\d+")
NUMBER_PATTERN = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")
DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")


def are_integers(values: Sequence[str]) -> bool:
    """Return whether there are `values`, and all are integers."""
    return bool(values) and all(map(INTEGER_PATTERN.fullmatch, values))


def are_numbers(values: Sequence[str]) -> bool:
    """Return whether there are `values`, and all are numbers."""
    return bool(values) and all(map(NUMBER_PATTERN.fullmatch, values))


def are_fractions(values: Sequence[str]) -> bool:
    """Return whether all `values` are numbers, and some are not written as integers."""
    return are_numbers(values) and not are_integers(values)


def are_dates(values: Sequence[str]) -> bool:
    """Return whether there are `values`, and all are ISO 8601 dates or datetimes."""
    return (
        bool(values)
        and all(map(DATE_PATTERN.match, values))
        and not parse_times(pl.Series(values)).has_nulls()
    )


def are_epoch_times(values: Sequence[str]) -> bool:
    """Return whether all `values` are numbers with at least nine digits before any fraction."""
    return are_numbers(values) and all(re.match(r"\d{9}", value) for value in values)


def are_integral_floats(values: Sequence[str]) -> bool:
    """Return whether there are `values`, and all are integers that end in ".0"."""
    return all(value.endswith(".0") for value in values) and are_integers(
        [value[:-2] for value in values]
    )


def are_mostly_valid(values: Sequence[str], *, allow_dates: bool) -> bool:
    """Return whether most `values` are numbers or, with `allow_dates`, ISO 8601 dates."""
    dates = list(filter(DATE_PATTERN.match, values)) if allow_dates else []
    date_count = parse_times(pl.Series(dates, dtype=pl.String)).count()
    return 2 * max(
        date_count, sum(bool(NUMBER_PATTERN.fullmatch(value)) for value in values)
    ) > len(values)


def are_categories(values: Sequence[str]) -> bool:
    """Return whether `values` are text that repeats, as the names of relations do."""
    is_repeated = len(set(values)) <= max(len(values) / 2, 3)
    is_short = all(len(value.split()) <= 4 and not value.endswith(".") for value in values)
    return (
        bool(values) and is_repeated and is_short and not (are_numbers(values) or are_dates(values))
    )
