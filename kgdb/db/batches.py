"""Splits writes into transactions of bounded size."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from kgdb.db.connection import ContentionError, Database

ROWS_PER_BATCH = 20_000
# A batch that fails for locks or memory is retried with its size divided by this.
BATCH_SHRINK_FACTOR = 8


def split_into_pages[T](rows: list[T]) -> Iterator[list[T]]:
    """Split `rows` into consecutive lists of at most `ROWS_PER_BATCH` items."""
    return (rows[start : start + ROWS_PER_BATCH] for start in range(0, len(rows), ROWS_PER_BATCH))


def write_columns(db: Database, cypher: str, rows: pl.DataFrame, **parameters: Any) -> Counter[str]:
    """Run `cypher` on batches of `rows`, with one list parameter per column.

    Returns:
        The sum of each count column that the query returns.
    """
    totals: Counter[str] = Counter()

    def write_batch(batch: slice) -> int:
        """Write `rows[batch]`, add the query's counts to `totals`, and return 0."""
        for counts in db.write(cypher, **rows[batch].to_dict(as_series=False), **parameters):
            totals.update(counts)
        return 0

    write_in_batches(write_batch, len(rows), ROWS_PER_BATCH)
    return totals


def write_rows(
    db: Database,
    cypher: str,
    parameter: str,
    rows: list[Any],
    batch_size: int,
    /,
    **parameters: Any,
) -> None:
    """Run `cypher` on batches of at most `batch_size` rows, passed as `$<parameter>`."""
    write_in_batches(
        lambda batch: len(db.write(cypher, **{parameter: rows[batch]}, **parameters)),
        len(rows),
        batch_size,
    )


def delete_in_batches(db: Database, cypher: str, **parameters: Any) -> Counter[str]:
    """Repeat a query that deletes at most `$limit` items until none remain.

    Returns:
        The sum of each count column that the query returns.
    """
    totals, limit = Counter[str](), ROWS_PER_BATCH
    while True:
        try:
            [counts] = db.write(cypher, limit=limit, **parameters)
        except ContentionError as error:
            limit = _shrink_batch_size(limit, error)
            continue
        totals.update(counts)
        if sum(counts.values()) < limit:
            return totals


def write_in_batches(write_batch: Callable[[slice], int], row_count: int, batch_size: int) -> int:
    """Write `row_count` rows in batches, which shrink after a `ContentionError`.

    Args:
        write_batch: Writes one slice of the rows in a transaction, and returns a count.
        row_count: The total number of rows.
        batch_size: The initial number of rows per batch.

    Returns:
        The sum of the counts.

    Raises:
        ContentionError: A batch of one row failed.
    """
    total = start = 0
    while start < row_count:
        try:
            total += write_batch(slice(start, start + batch_size))
            start += batch_size
        except ContentionError as error:
            batch_size = _shrink_batch_size(min(batch_size, row_count - start), error)
    return total


def _shrink_batch_size(batch_size: int, error: ContentionError) -> int:
    """Divide `batch_size` by `BATCH_SHRINK_FACTOR`, or raise `error` if it is already 1."""
    if batch_size == 1:
        raise error
    return max(batch_size // BATCH_SHRINK_FACTOR, 1)
