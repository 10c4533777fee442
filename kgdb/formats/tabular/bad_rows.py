"""What happens to malformed rows: an error that names the first, or a list of those skipped."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.location import TableLocation, is_cell_based, quote_line
from kgdb.formats.tabular.text_files import raise_for_invalid_lines
from kgdb.utils import progress

MAX_LISTED_ROWS = 200
SKIP_BAD_HINT = "--skip-bad (skip_bad=True) skips such rows."
# Takes the invalid rows and a description of the problem. It raises, or else the rows are dropped.
InvalidRowHandler = Callable[[pl.DataFrame, str], None]


def drop_invalid_rows(
    rows: pl.DataFrame, is_invalid: pl.Expr | pl.Series, problem: str, handler: InvalidRowHandler
) -> pl.DataFrame:
    """Pass the `rows` in the mask `is_invalid` to `handler`, and return the others."""
    if len(invalid_rows := rows.filter(is_invalid)):
        handler(invalid_rows, problem)
        return rows.filter(~is_invalid)
    return rows


def raise_for_invalid_rows(invalid_rows: pl.DataFrame, problem: str) -> None:
    """Raise `InputError` with `problem` and the first `row` index of `invalid_rows`, if any."""
    if len(invalid_rows):
        raise InputError(f"Row {invalid_rows['row'][0]} (counting from 0): {problem}")


class BadRowHandler:
    """The `InvalidRowHandler` of one table.

    Args:
        location: A table whose rows have the columns `line` and `text`, or the description of one
            whose rows have the column `row`.
        skip_bad: Whether to record the rows instead of raising. None if there is no such option.
    """

    def __init__(self, location: TableLocation | str, skip_bad: bool | None) -> None:
        self._location, self._skip_bad = location, skip_bad
        self._counts: dict[str, int] = defaultdict(int)
        self._first_rows: dict[str, pl.DataFrame] = {}

    def __call__(self, invalid_rows: pl.DataFrame, problem: str) -> None:
        """Record the `invalid_rows` under the first sentence of `problem`, or raise."""
        if not self._skip_bad:
            raise_error = (
                raise_for_invalid_rows
                if isinstance(self._location, str)
                else partial(raise_for_invalid_lines, self._location)
            )
            hint = "" if self._skip_bad is None else f" {SKIP_BAD_HINT}"
            return raise_error(invalid_rows, problem + hint)
        cause = problem.partition(". ")[0].partition(", found ")[0].rstrip(".")
        rows = invalid_rows.select(pl.col("^(line|row|text)$")).head(MAX_LISTED_ROWS)
        self._counts[cause] += len(invalid_rows)
        previous_rows = self._first_rows.get(cause, rows.clear())
        self._first_rows[cause] = pl.concat([previous_rows, rows]).head(MAX_LISTED_ROWS)
        return None

    def report_skipped_rows(self) -> None:
        """Emit a note for each cause, with the numbers of the rows that it made invalid."""
        has_lines = not (isinstance(self._location, str) or is_cell_based(self._location))
        for cause, rows in self._first_rows.items():
            count = self._counts[cause]
            numbers = ", ".join(map(str, rows["line" if "line" in rows.columns else "row"]))
            remainder = f" and {count - len(rows):,} more" if count > len(rows) else ""
            example = f" The first reads {quote_line(rows['text'][0])}." if "text" in rows else ""
            plural = "s" * (count > 1)
            progress.note(
                f"{self._location}: skipped {count:,} malformed row{plural} ({cause}): "
                f"{'line' if has_lines else 'row'}{plural} {numbers}{remainder}.{example}"
            )
