"""Conversion of rows with role columns to the triples, nodes and attributes of a graph."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from kgdb.formats.tabular.bad_rows import InvalidRowHandler, drop_invalid_rows
from kgdb.formats.tabular.categorical import CategoricalEncoder
from kgdb.formats.tabular.roles import ENDPOINTS, RoleAssignment
from kgdb.formats.tabular.schema import (
    TRIPLE_SCHEMA,
    TRUTH_SPELLINGS,
    VERDICT_COLUMN,
    VERDICT_PROBLEM,
    VERDICT_VALUES,
    assign_split,
    build_triple_frame,
    is_blank,
)
from kgdb.formats.tabular.templates import TableTemplate
from kgdb.graph import edge_values
from kgdb.graph.attributes import LITERAL_SCHEMA
from kgdb.graph.core import TRIPLE_COLUMNS, cast_to_categorical
from kgdb.utils import progress

# Separates a node's type from its key, and the parts of a composite key.
ID_SEPARATOR = ":"
NODE_SCHEMA = pl.Schema(dict.fromkeys(("entity", "label", "type"), pl.String))
RENAMING_SCHEMA = pl.Schema(dict.fromkeys(("entity", "new_id"), pl.String))
VALUE_PARSERS = {"time": edge_values.parse_times, "weight": edge_values.parse_weights}
# A comma that is followed by three digits may separate thousands.
DECIMAL_COMMA_PATTERN = r"^(\s*[+-]?0),(\d+\s*)$|^(\s*[+-]?\d+),((?:\d{1,2}|\d{4,})\s*)$"
PLAIN_TEMPLATE = TableTemplate(name="")


@dataclass(frozen=True)
class GraphTables:
    """What some tables state about a graph, by name.

    Attributes:
        triples: The columns of `TRIPLE_SCHEMA` with categorical names, and optionally `time`,
            `weight` and `undirected` (whether the row also states its reverse).
        nodes: Rows of `NODE_SCHEMA`. The label and the type may be null.
        literals: The (entity, name, value) rows of the attributes.
        relation_labels: Display labels by relation name.
        edge_ids: The ids of edges. A triple with such a head annotates an edge.
        optional_prefixes: Each `entity` whose type prefix was guessed, and its bare `new_id`.
        header: The header of a single table, or () if it has none.
        has_relations: Whether a single table has a column of relations.
    """

    triples: pl.DataFrame = field(
        default_factory=lambda: cast_to_categorical(TRIPLE_SCHEMA.to_frame())
    )
    nodes: pl.DataFrame = field(default_factory=NODE_SCHEMA.to_frame)
    literals: pl.DataFrame = field(default_factory=LITERAL_SCHEMA.to_frame)
    relation_labels: Mapping[str, str] = field(default_factory=dict)
    edge_ids: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    optional_prefixes: pl.DataFrame = field(default_factory=RENAMING_SCHEMA.to_frame)
    header: tuple[str, ...] = ()
    has_relations: bool = True

    @classmethod
    def from_triples(cls, triples: pl.DataFrame, entities: Iterable[str] = ()) -> Self:
        """Wrap a frame with `TRIPLE_SCHEMA`, and `entities` that need not occur in it."""
        return cls(
            cast_to_categorical(triples), build_node_frame(pl.Series(entities, dtype=pl.String))
        )

    @classmethod
    def concat(cls, parts: Iterable["GraphTables"]) -> "GraphTables":
        """Concatenate `parts`. Raise `InputError` if some times are numbers and others dates."""
        parts = [cls(), *parts]
        return cls(
            edge_values.concat_edge_values(part.triples for part in parts),
            pl.concat(part.nodes for part in parts),
            pl.concat(part.literals for part in parts),
            {name: label for part in parts for name, label in part.relation_labels.items()},
            pl.concat(part.edge_ids for part in parts),
            pl.concat(part.optional_prefixes for part in parts),
        )

    def with_split(self, split: str | None, is_positive: bool = True) -> Self:
        """Return a copy to whose triples `assign_split` has been applied."""
        return replace(self, triples=assign_split(self.triples, split, is_positive))

    def rename_entities(self, ids: pl.DataFrame) -> Self:
        """Return a copy in which each `entity` of `ids` is replaced by its first `new_id`."""
        old_ids, new_ids = ids.unique("entity", keep="first").select("entity", "new_id")
        triples = self.triples.with_columns(
            pl.col(ENDPOINTS).cast(pl.String).replace(old_ids, new_ids)
        )
        nodes = self.nodes.with_columns(pl.col("entity").replace(old_ids, new_ids))
        return replace(self, triples=cast_to_categorical(triples), nodes=nodes)

    def with_optional_prefixes(self) -> Self:
        """Return a copy whose `optional_prefixes` lists all nodes."""
        key = pl.col("entity").str.strip_prefix(pl.col("type") + ID_SEPARATOR)
        return replace(self, optional_prefixes=self.nodes.select("entity", new_id=key))

    def strip_optional_prefixes(self) -> Self:
        """Apply `optional_prefixes`, unless two types share an id. Call it after any `concat`."""
        ids = self.optional_prefixes.unique()
        is_prefix_needed = ids["new_id"].is_duplicated().any()
        return self if ids.is_empty() or is_prefix_needed else self.rename_entities(ids)

    def as_undirected(self) -> Self:
        """Return a copy in which every row also states its reverse."""
        return replace(self, triples=self.triples.with_columns(undirected=True))


def build_node_frame(
    entities: pl.Series, labels: pl.Series | None = None, types: pl.Series | str | None = None
) -> pl.DataFrame:
    """Return the rows of `NODE_SCHEMA` for `entities`, with their aligned `labels` and `types`."""
    nodes = entities.to_frame("entity").with_columns(label=pl.lit(labels), type=pl.lit(types))
    return nodes.cast(NODE_SCHEMA).drop_nulls("entity")


def parse_edge_values(
    rows: pl.DataFrame, on_invalid_rows: InvalidRowHandler | None
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Parse the columns time and weight of `rows`, where present.

    Args:
        rows: A table whose other columns are kept.
        on_invalid_rows: Receives the rows with an invalid value. If None, the value becomes null.

    Returns:
        The rows, and the first invalid value of each column that has one.
    """
    invalid_values = {}
    for role in edge_values.get_value_columns(rows):
        values = rows[role]
        if values.dtype == pl.String and values.str.contains(",", literal=True).any():
            values = values.str.replace(DECIMAL_COMMA_PATTERN, "${1}${3}.${2}${4}")
        parsed = VALUE_PARSERS[role](values).alias(role)
        rows = rows.with_columns(parsed)
        if (
            parsed.has_nulls()
            and (is_invalid := edge_values.find_invalid_values(values, parsed)).any()
        ):
            invalid_values[role] = str(values.filter(is_invalid)[0])
            if on_invalid_rows:
                problem = f"the {role} is not valid. {edge_values.REMEDIES[role]}"
                rows = drop_invalid_rows(rows, is_invalid, problem, on_invalid_rows)
    return rows, invalid_values


class RowConverter:
    """Collects the batches of one table as `GraphTables`.

    Args:
        location: The table's description in notes.
        roles: The table's roles. Each batch has a column for each of its `indices`.
        default_relation: The relation of the rows that have none.
        on_invalid_rows: Receives the rows with an empty name or an invalid value.
    """

    def __init__(
        self,
        location: object,
        roles: RoleAssignment,
        default_relation: str,
        on_invalid_rows: InvalidRowHandler,
    ) -> None:
        self._location, self._roles, self._default_relation = location, roles, default_relation
        self._template, self._on_invalid_rows = roles.template or PLAIN_TEMPLATE, on_invalid_rows
        self._encode_names = CategoricalEncoder()
        self._triples: list[pl.DataFrame] = []
        self._other_parts: list[GraphTables] = []
        self._skipped_count = 0
        self._invalid_values: dict[str, str] = {}

    def add_rows(self, rows: pl.DataFrame) -> None:
        """Convert one batch."""
        rows = rows.with_columns(
            **{role: pl.lit(text) for role, text in self._roles.constants.items()}
        )
        rows = rows.with_columns(pl.col(self._roles.float_id_roles).str.strip_suffix(".0"))
        for role in ("node", *ENDPOINTS):
            name, title = f"{role}_name", f"{role}_title"
            if title in rows.columns:
                names = [pl.when(~is_blank(name)).then(name)] if name in rows.columns else []
                rows = rows.with_columns(pl.coalesce(*names, title).alias(name))
        if "node" in rows.columns:
            rows = self._extract_nodes(rows)
        if "head" not in rows.columns:
            return
        if "relation" not in rows.columns:
            rows = rows.with_columns(relation=pl.lit(self._default_relation))
        if self._roles.template:
            rows = self._apply_template(rows)
        if "negated" in rows.columns:
            rows = self._parse_negation(rows)
        if VERDICT_COLUMN in rows.columns:
            rows = self._parse_verdicts(rows)
        # A column that the user did not ask for must not make a table unreadable.
        handler = self._on_invalid_rows if self._roles.spec else None
        rows, invalid_values = parse_edge_values(rows, handler)
        self._invalid_values = {} if handler else invalid_values | self._invalid_values
        if self._roles.has_typed_ids:
            rows = self._prefix_ids(rows)
        rows = build_triple_frame(rows, self._on_invalid_rows, keep_other_columns=True)
        if "is_negated" in rows.columns:
            rows = rows.with_columns(pl.col("true") & ~pl.col("is_negated"))
        for role in ENDPOINTS:
            labels, types = (
                rows.get_column(f"{role}_{kind}", default=None) for kind in ("name", "type")
            )
            if labels is not None or types is not None:
                ids = rows.get_column(f"{role}_key", default=rows[role])
                nodes = build_node_frame(ids, labels, types).unique(maintain_order=True)
                self._other_parts.append(GraphTables(nodes=nodes))
        columns = [
            *TRIPLE_SCHEMA,
            *(name for name in (*VALUE_PARSERS, "undirected") if name in rows),
        ]
        self._triples.append(self._encode_names(rows.select(columns)))

    def build_tables(self) -> GraphTables:
        """Return the tables of all batches, and emit notes on what was left out."""
        if self._skipped_count:
            progress.note(
                f"{self._location}: left out {self._skipped_count:,} rows that lack an endpoint."
            )
        for role, value in self._invalid_values.items():
            progress.note(
                f"{self._location}: rows with a {role} such as {value!r:.80} are kept without one. "
                f"{edge_values.REMEDIES[role]}"
            )
        triples = (
            [GraphTables(edge_values.concat_edge_values(self._triples))] if self._triples else []
        )
        return GraphTables.concat([*triples, *self._other_parts])

    def _extract_nodes(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Record the rows that describe a node and no edge, and return the others."""
        is_edge = pl.any_horizontal(False, *(~is_blank(role) for role in ENDPOINTS if role in rows))
        nodes = drop_invalid_rows(
            rows.filter(~is_edge),
            is_blank("node"),
            "the id is empty. Fill it in or remove the row.",
            self._on_invalid_rows,
        )
        ids = nodes["node"]
        if "node_space" in nodes.columns:
            ids = nodes["node_space"] + ID_SEPARATOR + ids
        types = nodes.get_column("node_type", default=nodes.get_column("node_space", default=None))
        frame = build_node_frame(ids, nodes.get_column("node_name", default=None), types)
        if separator := self._template.type_separator:
            frame = frame.with_columns(pl.col("type").str.split(separator)).explode("type")
        self._other_parts.append(GraphTables(nodes=frame))
        return rows.filter(is_edge)

    def _apply_template(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Evaluate the template's conditions, record its literals, and return the other rows."""
        template = self._template

        def build_condition(patterns: Mapping[str, str]) -> pl.Expr:
            """Return whether any role that `rows` has matches its entry in `patterns`."""
            matches = (
                pl.col(role).fill_null("").str.strip_chars().str.contains(pattern)
                for role, pattern in patterns.items()
                if role in rows.columns
            )
            return pl.any_horizontal(pl.repeat(False, pl.len()), *matches)

        row_count, rows = len(rows), rows.filter(~build_condition(template.skip))
        self._skipped_count += row_count - len(rows)
        conditions = {
            "is_negated": template.negated,
            "undirected": template.undirected,
            "is_literal": template.literal,
        }
        rows = rows.with_columns(
            **{name: build_condition(patterns) for name, patterns in conditions.items() if patterns}
        )
        names = pl.col("^(head|relation|tail)(_name)?$")
        for pattern in template.unwrap:
            rows = rows.with_columns(names.str.replace(pattern, "${1}"))
        if "relation" in template.optional:
            default = pl.when(is_blank("relation")).then(pl.lit(self._default_relation))
            rows = rows.with_columns(relation=default.otherwise("relation"))
        if "edge_id" in rows.columns:
            self._other_parts.append(GraphTables(edge_ids=rows["edge_id"].drop_nulls().alias("")))
        if not template.literal:
            return rows
        literals = rows.filter("is_literal").select(entity="head", name="relation", value="tail")
        literals = literals.filter(~is_blank("value"))
        labels = literals.filter(pl.col("name").is_in(list(template.label_relations)))
        nodes = build_node_frame(labels["entity"], labels["value"])
        self._other_parts.append(GraphTables(nodes=nodes, literals=literals))
        return rows.filter(~pl.col("is_literal"))

    def _parse_negation(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the Boolean column `is_negated`, which is false where `negated` is blank."""
        values = {"": False, "not": True} | TRUTH_SPELLINGS
        value = pl.col("negated").fill_null("").str.strip_chars().str.to_lowercase()
        problem = "the negated column must be blank, true or false. Correct the row."
        rows = drop_invalid_rows(rows, ~value.is_in(list(values)), problem, self._on_invalid_rows)
        return rows.with_columns(is_negated=value.replace_strict(values, return_dtype=pl.Boolean))

    def _parse_verdicts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Drop the rows without a verdict, and set `is_negated` for the rejected links."""
        value = pl.col(VERDICT_COLUMN).str.strip_chars().str.to_lowercase()
        rows = rows.filter(~is_blank(VERDICT_COLUMN))
        is_invalid = ~value.is_in(list(VERDICT_VALUES))
        rows = drop_invalid_rows(rows, is_invalid, VERDICT_PROBLEM, self._on_invalid_rows)
        is_rejected = ~value.replace_strict(VERDICT_VALUES, return_dtype=pl.Boolean)
        return rows.with_columns(is_negated=pl.any_horizontal(is_rejected, "^is_negated$"))

    def _prefix_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Prefix each nonblank head and tail with its type, if `rows` has that column."""
        for role in ENDPOINTS:
            if (type_role := f"{role}_type") in rows.columns:
                problem = f"the {type_role} is empty. Fill it in or remove the row."
                rows = drop_invalid_rows(rows, is_blank(type_role), problem, self._on_invalid_rows)
                typed_id = pl.concat_str(type_role, role, separator=ID_SEPARATOR)
                rows = rows.with_columns(pl.when(~is_blank(role)).then(typed_id).alias(role))
        return rows


def add_reverse_rows(triples: pl.DataFrame) -> pl.DataFrame:
    """Drop the column `undirected`, and add the reverse of its rows where it is not yet listed."""
    if "undirected" not in triples.columns:
        return triples
    reverse_rows = triples.filter("undirected").with_columns(head="tail", tail="head")
    keys = [name for name in (*TRIPLE_COLUMNS, "split", "true", "time") if name in triples.columns]
    new_rows = reverse_rows.join(triples, keys, "anti", nulls_equal=True)
    return pl.concat([triples, new_rows]).drop("undirected")
