"""A table together with its inferred primary key, foreign keys and role."""

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from kgdb.formats.tabular import naming
from kgdb.formats.tabular.records import RecordTable
from kgdb.sources.keys import build_row_keys, normalize_keys
from kgdb.sources.loader_file import ColumnNames


@dataclass(frozen=True)
class ForeignKey:
    """Columns that reference the primary key of `target`.

    Attributes:
        columns: The referencing columns, in the order of the target's key.
        target: The referenced table.
        reason: The evidence for the foreign key, or why it is uncertain.
    """

    columns: ColumnNames
    target: "InferredTable"
    reason: str


@dataclass(eq=False)
class InferredTable:
    """A table and the mutable results of schema inference. Compared and hashed by identity.

    Attributes:
        records: The table's contents.
        name: The table's name, which is the type of its nodes.
        primary_key: The key columns. Empty if the table has no key.
        primary_key_reason: The evidence for the primary key.
        foreign_keys: The accepted foreign keys.
        candidate_foreign_keys: Matches that may be coincidental, for the user to confirm.
        omissions: Messages on columns that resemble foreign keys but produce no edge.
        unmatched_id_columns: Id columns that match no table's primary key.
        ambiguities: Messages on what the user must decide before the tables can be loaded.
        is_edge_table: Whether each row is an edge between its two foreign keys.
    """

    records: RecordTable
    name: str
    primary_key: ColumnNames = ()
    primary_key_reason: str = ""
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    candidate_foreign_keys: list[ForeignKey] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    unmatched_id_columns: list[str] = field(default_factory=list)
    ambiguities: list[str] = field(default_factory=list)
    is_edge_table: bool = False

    @property
    def column_names(self) -> list[str]:
        """The names of all columns, in order."""
        return list(self.records.columns)

    @cached_property
    def has_endpoint_columns(self) -> bool:
        """Whether at least two columns have names such as `source` and `target`."""
        return sum(map(naming.is_endpoint_column, self.column_names)) > 1

    @property
    def foreign_key_columns(self) -> set[str]:
        """The names of the columns that are part of a foreign key."""
        return {column for foreign_key in self.foreign_keys for column in foreign_key.columns}

    @cached_property
    def key_values(self) -> pl.Series:
        """The distinct primary key values. Cached, so read it only once `primary_key` is final."""
        return build_row_keys(self.records, self.primary_key).drop_nulls().unique()

    @cached_property
    def normalized_keys(self) -> pl.Series:
        """`key_values`, as `normalize_keys` writes them."""
        return normalize_keys(self.key_values)

    def compute_distinct_fraction(self, columns: ColumnNames) -> float:
        """Return the number of distinct non-null values of `columns` divided by the row count."""
        distinct_count = build_row_keys(self.records, columns).drop_nulls().n_unique()
        return distinct_count / max(len(self.records), 1)
