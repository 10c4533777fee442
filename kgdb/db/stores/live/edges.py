"""Reads relationships as data frames of internal node ids, with numeric timestamps."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time
from typing import Any

import neo4j.time
import polars as pl

from kgdb.db.connection import Database
from kgdb.db.cypher import render_query
from kgdb.db.json_values import to_json_value
from kgdb.db.stores import readers
from kgdb.db.stores.live.nodes import LiveNode
from kgdb.errors import InputError
from kgdb.utils import progress

EDGE_SCHEMA = pl.Schema(
    {"head": pl.Int64(), "relation": pl.String(), "tail": pl.Int64(), "recency": pl.Float64()}
)


class RecencyParser:
    """Parses the values of the property `split_by`, which must be all numbers or all dates."""

    def __init__(self, split_by: str | None) -> None:
        self.split_by = split_by
        # The first value of each kind, by whether it is a date.
        self._first_values: dict[bool, Any] = {}

    def parse_recency(self, value: Any) -> float:
        """Convert `value` to a number that increases with time, or NaN if it is missing.

        Raises:
            InputError: `value` is not a number or date, or differs in that from an earlier value.
        """
        if value is None:
            return math.nan
        timestamp = self._parse_timestamp(value)
        self._first_values.setdefault(isinstance(timestamp, datetime), value)
        if len(self._first_values) > 1:
            raise InputError(
                f"{self.split_by!r} holds both numbers and dates, such as "
                f"{to_json_value(self._first_values[False])!r} and "
                f"{to_json_value(self._first_values[True])!r}. "
                "Give --split-by a property of one kind, or convert it in a --query."
            )
        if isinstance(timestamp, datetime):
            return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
        return timestamp if math.isfinite(timestamp) else math.nan

    def _parse_timestamp(self, value: Any) -> float | datetime:
        """Convert a property value to a float or a datetime, or raise `InputError`."""
        match value:
            case int() | float() if not isinstance(value, bool):
                return float(value)
            case neo4j.time.DateTime():
                return value.to_native()
            case neo4j.time.Date():
                return datetime.combine(value.to_native(), time())
            case str():
                with suppress(ValueError):
                    return float(value)
                with suppress(ValueError):
                    return datetime.fromisoformat(value.strip())
        raise InputError(
            f"{self.split_by!r} holds {to_json_value(value)!r:.80}, which is not a time. Give "
            "--split-by a "
            "property of numbers, dates, datetimes or ISO 8601 text, or convert it in a --query."
        )


def read_outgoing_edges(
    db: Database, nodes: Mapping[int, LiveNode], types: Sequence[str], recency_parser: RecencyParser
) -> pl.DataFrame:
    """Return the outgoing relationships of `nodes` in `EDGE_SCHEMA`, without predicted links.

    Args:
        db: The database.
        nodes: The head nodes by internal id.
        types: The relationship types to read, or empty for all.
        recency_parser: Parses the `split_by` property.
    """
    heads = pl.DataFrame(
        {"node": list(nodes), "degree": [node.degree for node in nodes.values()]},
        dict.fromkeys(["node", "degree"], pl.Int64),
    )
    cypher, frames = render_query("live-relationships"), [EDGE_SCHEMA.to_frame()]
    with progress.task("Reading relationships", int(heads["degree"].sum())) as task:
        for page in readers.partition_by_degree(heads, readers.RELATIONSHIPS_PER_PAGE):
            internal_ids = page["node"].to_list()
            for group in db.read(
                cypher, numbers=internal_ids, types=types, time=recency_parser.split_by
            ):
                recency = [
                    recency_parser.parse_recency(value) for [value] in group.pop("times")
                ] or math.nan
                frames.append(pl.DataFrame(group | {"recency": recency}, EDGE_SCHEMA))
            task.advance(int(page["degree"].sum()))
    return pl.concat(frames)
