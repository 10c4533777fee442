"""Stores times and weights as properties of a triple's one relationship.

`time` is the earliest and `weight` the total. Their copies `kgdb_time` and `kgdb_weight` show
whether the user has changed them. A repeated triple lists its occurrences in `kgdb_times` and
`kgdb_weights`, where undated ones come last and NaN is a missing weight.

In the frames of this module, the column relation holds the relationship type.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched
from typing import Self

import polars as pl

from kgdb.db import batches, layout
from kgdb.db.catalog import GRAPHS
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.db.stores import offline_import, readers
from kgdb.db.stores.import_files import ARRAY_DELIMITER
from kgdb.db.stores.managed import GraphDelta
from kgdb.db.stores.readers import TRIPLE_KEY
from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.edge_values import (
    KEY_COLUMNS,
    UTC_DATETIME,
    VALUE_COLUMNS,
    aggregate_edge_values,
    align_edge_values,
    concat_edge_values,
    find_changed_occurrences,
    format_times,
    get_value_columns,
    join_occurrences,
    merge_edge_values,
    parse_times,
)
from kgdb.utils import progress

# The offline importer's names, which the queries and the graph's record use too.
TIME_TYPES = {
    pl.Int64(): "long",
    pl.Float64(): "double",
    pl.Date(): "date",
    UTC_DATETIME: "datetime",
}
# The columns that `build_properties` may return, which the queries read.
PROPERTY_COLUMNS = ("time", "weight", "times", "weights")
_GROUP_SCHEMA = pl.Schema(
    {
        "relation": pl.String(),
        **dict.fromkeys(["head", "tail", "time"], pl.List(pl.String)),
        "weight": pl.List(pl.Float64),
    }
)


def get_typed_values(graph: Graph) -> pl.DataFrame:
    """Return `graph.edge_values` with entity names and relationship types."""
    return to_typed_values(graph.get_named_edge_values())


def to_typed_values(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace the names in the column relation by relationship types."""
    types = {name: layout.to_relationship_type(name) for name in rows["relation"].unique()}
    return rows.with_columns(pl.col("relation").replace(types))


def get_time_type(values: pl.DataFrame) -> str | None:
    """Return the entry of `TIME_TYPES` for the times in `values`, or None if it has none."""
    has_times = "time" in values.columns and values["time"].count()
    return TIME_TYPES[values["time"].dtype] if has_times else None


def read_edge_values(db: Database, graph_name: str, head_ids: Iterable[str]) -> pl.DataFrame:
    """Read the times and weights that kgdb wrote on the triples of `head_ids`."""
    cypher = render_query("read-edge-values")
    groups = [
        group
        for ids in batched(head_ids, batches.ROWS_PER_BATCH)
        for group in db.read(cypher, graph=graph_name, ids=list(ids))
    ]
    rows = pl.DataFrame(groups, _GROUP_SCHEMA).explode("head", "tail", *VALUE_COLUMNS)
    times, weights = parse_times(rows["time"]), rows["weight"].fill_nan(None)
    return rows.select(*KEY_COLUMNS, times, weights)


def count_removed_values(stored: pl.DataFrame, new: pl.DataFrame) -> tuple[int, int]:
    """Count the times and weights that replacing `stored` by `new` removes, and all stored ones.

    A value that only changes does not count.
    """
    old_counts, new_counts = (
        align_edge_values(rows)[0]
        .group_by(KEY_COLUMNS)
        .agg(pl.col(VALUE_COLUMNS).count().cast(pl.Int64))
        for rows in (stored, new)
    )
    counts = old_counts.join(new_counts, KEY_COLUMNS, "left").fill_null(0)
    removed = sum((counts[name] - counts[f"{name}_right"]).clip(0).sum() for name in VALUE_COLUMNS)
    return int(removed), int(sum(counts[name].sum() for name in VALUE_COLUMNS))


def build_properties(values: pl.DataFrame) -> pl.DataFrame:
    """Return one row per triple: `TRIPLE_KEY`, and those `PROPERTY_COLUMNS` that any triple has.

    Dates and datetimes are ISO 8601 text.
    """
    columns = [name for name in get_value_columns(values) if values[name].count()]
    rows = values.select(*KEY_COLUMNS, *columns).sort(*columns or KEY_COLUMNS, nulls_last=True)
    totals, repeated = aggregate_edge_values(rows), rows.filter(pl.len().over(KEY_COLUMNS) > 1)
    if get_time_type(rows) in ("date", "datetime"):
        totals, repeated = (
            frame.with_columns(format_times(frame["time"])) for frame in (totals, repeated)
        )
    if len(repeated):
        items = {
            "time": pl.col("time").drop_nulls(),
            "weight": pl.col("weight").fill_null(math.nan),
        }
        lists = repeated.group_by(KEY_COLUMNS).agg(
            items[name].alias(f"{name}s") for name in columns
        )
        totals = totals.join(lists, KEY_COLUMNS, "left").with_columns(
            pl.when(pl.col(name).is_not_null()).then(f"{name}s") for name in columns
        )
    return totals.rename({"relation": "type"})


def build_import_columns(graph: Graph) -> pl.DataFrame:
    """Return the offline importer's property columns, with a row for each of `graph.triples`.

    Raises:
        OfflineImportError: A triple has more occurrences than fit in a line of the files.
    """
    triples = pl.DataFrame(graph.triples, TRIPLE_KEY, orient="row")
    rows = triples.join(
        build_properties(graph.edge_values), TRIPLE_KEY, "left", maintain_order="left"
    )
    types, columns = {"time": get_time_type(graph.edge_values), "weight": "double"}, {}
    for name in get_value_columns(rows):
        columns[f"{name}:{types[name]}"] = columns[f"kgdb_{name}:{types[name]}"] = rows[name]
        if f"{name}s" in rows.columns:
            items = rows[f"{name}s"].cast(pl.List(pl.String))
            offline_import.check_list_lengths(texts := items.list.join(ARRAY_DELIMITER))
            columns[f"kgdb_{name}s:{types[name]}[]"] = texts
    return pl.DataFrame(columns)


@dataclass(frozen=True, kw_only=True)
class EdgeValueUpdate:
    """The times and weights that some triples of a stored graph have, and those they are to have.

    Attributes:
        graph_name: The stored graph's name.
        record: Its catalog record before the update.
        stored: The stored values.
        expected: The values after the update.
        is_whole_graph: Whether both cover all triples of the graph.
    """

    graph_name: str
    record: Row
    stored: pl.DataFrame
    expected: pl.DataFrame
    is_whole_graph: bool

    @classmethod
    def from_source(
        cls, db: Database, graph: Graph, record: Row, head_ids: Iterable[str], *, replace: bool
    ) -> Self:
        """Plan loading the values of `graph`. No query runs if neither it nor `record` has any.

        Args:
            db: The database.
            graph: The source.
            record: The stored graph's catalog record.
            head_ids: All stored entity ids.
            replace: Whether to remove the stored values that `graph` lacks.

        Raises:
            InputError: Without `replace`, one graph has numbers as times, and the other has dates.
        """
        expected, has_stored = get_typed_values(graph), bool(record.get("has_edge_values"))
        is_needed = bool(len(expected)) or (has_stored and replace)
        stored = read_edge_values(db, graph.name, head_ids if is_needed else ())
        # Values that the record does not know of are on accepted links that an unload kept.
        if has_stored and not replace:
            expected = merge_edge_values(stored, expected)
        return cls(
            graph_name=graph.name,
            record=record,
            stored=stored,
            expected=expected,
            is_whole_graph=is_needed,
        )

    @classmethod
    def from_delta(cls, db: Database, graph: Graph, record: Row, delta: GraphDelta) -> Self:
        """Plan writing the values in `graph` of the triples and occurrences that `delta` lists.

        Any other stored value stays, also where `graph` lacks it.
        """
        values, added = get_typed_values(graph), to_typed_values(delta.added)
        revalued = to_typed_values(delta.revalued)
        added_values = values.join(added, KEY_COLUMNS, "semi")
        new_values = join_occurrences(values, revalued, "semi")
        head_ids: Iterable[str] = sorted({*added_values["head"], *revalued["head"]})
        time_type = get_time_type(concat_edge_values([added_values, new_values]))
        # All stored times must keep one type.
        is_whole_graph = time_type not in (None, record.get("time_type"))
        if is_whole_graph:
            head_ids = readers.iter_entity_ids(db, graph.name)
        stored = read_edge_values(db, graph.name, head_ids if record.get("has_edge_values") else ())
        kept = join_occurrences(stored, revalued, "anti") if delta.removes_values else stored
        return cls(
            graph_name=graph.name,
            record=record,
            stored=stored,
            # If an added triple is stored already, that may be from a newer source.
            expected=merge_edge_values(merge_edge_values(added_values, kept), new_values),
            is_whole_graph=is_whole_graph,
        )

    @property
    def time_type(self) -> str | None:
        """The type of the expected times, from `TIME_TYPES`."""
        return get_time_type(self.expected)

    @property
    def _changes_time_type(self) -> bool:
        return self.time_type not in (None, self.record.get("time_type"))

    def begin(self, db: Database) -> None:
        """Record that the graph has values, before the first one is written."""
        if len(self.expected):
            # Without a type in the record, the rerun of an interrupted load rewrites every time.
            time_type = None if self._changes_time_type else self.record.get("time_type")
            GRAPHS.update_record(db, self.graph_name, has_edge_values=True, time_type=time_type)

    def add_properties(self, triples: pl.DataFrame) -> pl.DataFrame:
        """Add the columns of `build_properties` to `triples`, which have `TRIPLE_KEY`."""
        if self.expected.is_empty():
            return triples
        values = self.expected.join(triples, how="semi", left_on=KEY_COLUMNS, right_on=TRIPLE_KEY)
        return triples.join(build_properties(values), TRIPLE_KEY, "left", maintain_order="left")

    def write_changes(self, db: Database, skipped: pl.DataFrame) -> int:
        """Write the values that differ, except on the `skipped` triples, and count the triples."""
        if self._changes_time_type:
            keys = pl.concat(rows.select(KEY_COLUMNS) for rows in (self.stored, self.expected))
        else:
            keys = find_changed_occurrences(self.stored, self.expected).select(KEY_COLUMNS)
        changed = keys.unique().rename({"relation": "type"}).join(skipped, TRIPLE_KEY, "anti")
        if changed.is_empty():
            return 0
        rows = self.add_properties(changed.sort(TRIPLE_KEY))
        absent = dict.fromkeys(name for name in PROPERTY_COLUMNS if name not in rows.columns)
        with progress.task(f"Updating the times and weights of {self.graph_name}"):
            cypher = render_query("write-edge-values")
            counts = batches.write_columns(
                db, cypher, rows, **absent, graph=self.graph_name, time_type=self.time_type
            )
        if counts["user_owned"]:
            progress.note(
                f"{counts['user_owned']:,} triples of {self.graph_name!r} are relationships that "
                "you created, so kgdb wrote no time or weight on them."
            )
        return len(rows) - counts["user_owned"]

    def finish(self, db: Database) -> None:
        """Record the values' final state, after all writes and removals."""
        if self.is_whole_graph:
            has_values = bool(len(self.expected)) or None
            GRAPHS.update_record(
                db, self.graph_name, has_edge_values=has_values, time_type=self.time_type
            )


def check_time_type(record: Row, graph: Graph) -> None:
    """Raise `InputError` if only one of `graph` and the stored graph of `record` has dates."""
    types = record.get("time_type"), get_time_type(graph.edge_values)
    old, new = ("numbers" if name in ("long", "double") else "dates" for name in types)
    if all(types) and old != new:
        raise InputError(
            f"The times of the stored graph {graph.name!r} are {old}, and the new ones are {new}. "
            f"Convert them to {old}, or replace the stored graph with `kgdb load --replace`."
        )
