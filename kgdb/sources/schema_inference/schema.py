"""Infers primary keys, foreign keys, edge tables, display names and relation columns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kgdb.formats.tabular import naming
from kgdb.formats.tabular.column_values import are_categories
from kgdb.formats.tabular.graph_tables import parse_edge_values
from kgdb.formats.tabular.plausibility import TablePreview
from kgdb.formats.tabular.roles import find_flag_columns, find_value_columns
from kgdb.formats.tabular.schema import (
    SAMPLE_LINES,
    find_triple_columns,
    normalize_column_name,
)
from kgdb.sources.loader_file import ColumnNames
from kgdb.sources.schema_inference.foreign_keys import (
    detect_composite_foreign_key,
    detect_foreign_key,
    is_numeric_column,
)
from kgdb.sources.schema_inference.inferred_table import ForeignKey, InferredTable

# A column that is named like a primary key is accepted even if a few of its values repeat.
MIN_KEY_DISTINCT_FRACTION = 0.8
MAX_RELATION_DISTINCT_FRACTION = 0.2
MAX_KEY_COLUMNS = 3
DISPLAY_NAME_COLUMNS = ("name", "displayname", "fullname", "title", "label")
PERSON_NAME_COLUMNS = (
    ("firstname", "lastname"),
    ("givenname", "familyname"),
    ("forename", "surname"),
)


def infer_schema(tables: Sequence[InferredTable]) -> list[InferredTable]:
    """Infer the keys and the role of each table, in place.

    Returns:
        `tables`, followed by one implicit table for each node type that exists only as an id
        column of an edge table.
    """
    for table in tables:
        _detect_key_by_name(table)
    # Of two tables with the same ids, the smaller one references the larger one.
    for table in sorted(tables, key=lambda table: -len(table.records)):
        if not (table.primary_key or table.has_endpoint_columns):
            _detect_key_by_values(table, tables)
    first_partitions = _merge_partitions(tables)
    targets = [table for table in tables if table.primary_key and table not in first_partitions]
    for table in tables:
        for column in table.column_names:
            if column not in table.primary_key:
                detect_foreign_key(table, column, targets)
    keyless_tables = [table for table in tables if not table.primary_key]
    for target in keyless_tables:
        _detect_key_from_leading_columns(target)
        target_key = target.primary_key
        # A pair of foreign keys is a join table's key, which other tables repeat by coincidence.
        if len(target_key) > 1 and not set(target_key) <= target.foreign_key_columns:
            for table in tables:
                if table is not target and table.primary_key != target_key:
                    detect_composite_foreign_key(table, target)
    referenced_tables = {key.target for table in tables for key in table.foreign_keys}
    implicit_tables = []
    for table in tables:
        if first_partitions.get(table, table) not in referenced_tables:
            if table in keyless_tables:
                implicit_tables += _create_implicit_node_tables(table)
            _assign_role(table, has_dedicated_key=table not in keyless_tables)
        table.omissions += [
            f"{column} matches no table's key" for column in table.unmatched_id_columns
        ]
    return [*tables, *implicit_tables]


def find_display_name_columns(table: InferredTable) -> ColumnNames:
    """Return the columns that form a node's display name: none, one, or a first and last name."""
    columns = {
        normalize_column_name(column): column
        for column in table.column_names
        if column not in table.foreign_key_columns
    }
    for pair in PERSON_NAME_COLUMNS:
        if all(name in columns for name in pair) and "name" not in columns:
            return tuple(columns[name] for name in pair)
    exact_matches = [columns[name] for name in DISPLAY_NAME_COLUMNS if name in columns]
    partial_matches = [
        column
        for name, column in columns.items()
        if (
            name.endswith(("name", "title"))
            or naming.matches_table_name(name.removesuffix("description"), table.name)
        )
        and column not in table.primary_key
        and table.compute_distinct_fraction((column,)) >= MIN_KEY_DISTINCT_FRACTION
    ]
    matches = (*exact_matches, *partial_matches)
    return tuple(column for column in matches if not _is_edge_label(table, column))[:1]


def find_relation_column(table: InferredTable) -> str | None:
    """Return the column that contains the relation names of an edge table, if there is one."""
    columns = [column for column in table.column_names if column not in table.foreign_key_columns]
    if (index := find_triple_columns(columns).get("relation")) is None:
        return _find_category_column(table, columns)
    column = columns[index]
    if column in table.primary_key[:1] or is_numeric_column(table.records.columns[column]):
        return None
    return column


def find_edge_value_columns(table: InferredTable) -> dict[str, str]:
    """Return the columns of an edge table's weights and times, if all their values are valid."""
    used_indices = {name: table.column_names.index(name) for name in table.foreign_key_columns}
    found = {}
    for role, index in find_value_columns(_preview_table(table), used_indices).items():
        values = table.records.columns[column := table.column_names[index]]
        if not parse_edge_values(values.to_frame(role), None)[1]:
            found[role] = column
    return found


def _merge_partitions(tables: Sequence[InferredTable]) -> dict[InferredTable, InferredTable]:
    """Give one node type to tables such as orders_2023 and orders_2024 if their keys are disjoint.

    Returns:
        For each partition other than the first of its group, that first partition.
    """
    groups = defaultdict(list)
    for table in tables:
        if table.primary_key:
            base_name = naming.strip_numeric_suffix(table.name)
            groups[base_name, table.primary_key, *table.column_names].append(table)
    first_partitions: dict[InferredTable, InferredTable] = {}
    for partitions in groups.values():
        first, *others = partitions
        name = naming.strip_numeric_suffix(first.name)
        key_values = pl.concat(partition.key_values for partition in partitions)
        is_name_available = all(table.name != name or table in partitions for table in tables)
        if others and is_name_available and key_values.is_unique().all():
            for partition in partitions:
                partition.name, partition.key_values = name, key_values
            first_partitions |= dict.fromkeys(others, first)
    return first_partitions


def _create_implicit_node_tables(table: InferredTable) -> list[InferredTable]:
    """Create the missing endpoints of an edge table: the users of (user_id, movie_id) ratings."""
    candidates = table.candidate_foreign_keys
    if len(table.foreign_keys) == len(candidates) == 1 and not table.unmatched_id_columns:
        # The user ids are contained in the movie ids by coincidence.
        [column], other_endpoint = candidates[0].columns, table.foreign_keys[0].target
        if candidates[0].target is other_endpoint and naming.is_person_id_for_other_table(
            column, other_endpoint.name
        ):
            table.candidate_foreign_keys, table.unmatched_id_columns = [], [column]
            table.omissions = [
                message for message in table.omissions if not message.startswith(f"{column} ")
            ]
    id_columns = table.unmatched_id_columns
    node_types = ["_".join(naming.strip_key_affixes(column)) for column in id_columns]
    if table.candidate_foreign_keys or len(table.foreign_keys) + len(node_types) != 2:
        return []
    # Two roles, such as source and target, may have one node type or two.
    if not all(node_types) or any(map(naming.is_role_column, id_columns)):
        return []
    node_tables = []
    for column, node_type in zip(id_columns, node_types, strict=True):
        records = replace(table.records, columns={column: table.records.columns[column]})
        target = InferredTable(records, node_type, (column,), "no table has these ids as its keys")
        node_tables.append(target)
        reason = f"{column}: its values are the nodes"
        table.foreign_keys.append(ForeignKey((column,), target, reason))
    table.foreign_keys.sort(key=lambda key: table.column_names.index(key.columns[0]))
    table.unmatched_id_columns = []
    return node_tables


def _detect_key_by_name(table: InferredTable) -> None:
    """Set `table.primary_key` to a nearly unique column that is named like one, if any."""
    candidates = [
        column for column in table.column_names if naming.looks_like_primary_key(column, table.name)
    ]
    for column in sorted(
        candidates, key=lambda column: not normalize_column_name(column).endswith("id")
    ):
        distinct_fraction = table.compute_distinct_fraction((column,))
        if distinct_fraction >= MIN_KEY_DISTINCT_FRACTION:
            caveat = ", though not every row has its own" if distinct_fraction < 1 else ""
            table.primary_key, table.primary_key_reason = (column,), f"by its name{caveat}"
            return


def _detect_key_by_values(table: InferredTable, tables: Sequence[InferredTable]) -> None:
    """Choose a unique column that is first or named like a key, and is not a foreign key."""
    others = [other for other in tables if other is not table]
    for column in table.column_names:
        is_first = column == table.column_names[0]
        is_name = normalize_column_name(column) == "name" or naming.matches_table_name(
            column, table.name
        )
        has_affix = naming.has_key_affix(column)
        if not (is_first or is_name or has_affix) or naming.is_endpoint_column(column):
            continue
        if table.compute_distinct_fraction((column,)) < 1:
            continue
        # A copy, so that the test records nothing in `table`.
        copy = InferredTable(table.records, table.name)
        detect_foreign_key(copy, column, [other for other in others if other.primary_key])
        names_other_table = any(naming.matches_table_name(column, other.name) for other in others)
        if not (copy.foreign_keys or copy.ambiguities or (names_other_table and has_affix)):
            table.primary_key, table.primary_key_reason = (column,), "as each row has its own"
            return


def _detect_key_from_leading_columns(table: InferredTable) -> None:
    """Set `table.primary_key` to the fewest leading columns that are unique together, if any."""
    for column_count in range(1, min(MAX_KEY_COLUMNS, len(table.column_names)) + 1):
        columns = tuple(table.column_names[:column_count])
        if table.compute_distinct_fraction(columns) == 1:
            table.primary_key = columns
            table.primary_key_reason = "the first columns that tell all rows apart"
            return


def _assign_role(table: InferredTable, *, has_dedicated_key: bool) -> None:
    """Make an unreferenced table an edge table or a node table, or exclude it by clearing its key.

    `has_dedicated_key` is false if the table has no key, or only its leading columns as one.
    """
    foreign_keys = table.foreign_keys
    if len(foreign_keys) == 2 and (not has_dedicated_key or _is_join_table(table)):
        table.is_edge_table = True
        foreign_keys.sort(key=lambda key: naming.rank_endpoint(key.columns[0], table.name))
        for index in find_flag_columns(_preview_table(table), {}).values():
            table.ambiguities.append(
                f"{table.column_names[index]} may mark rows as false or held out, but every row "
                "of an edge table is a fact"
            )
    elif _is_triple_table(table):
        table.primary_key = ()
        table.ambiguities.append("the table is edges, but one of its ends matches no table's key")
    elif len(table.column_names) == 1 and not foreign_keys:
        # An unreferenced list, such as a sheet of comments.
        table.primary_key = ()
    elif not has_dedicated_key:
        if len(foreign_keys) < 2 and (table.candidate_foreign_keys or table.has_endpoint_columns):
            table.ambiguities.append("the table may be edges, but what they join is not sure")
        if len(foreign_keys) > 2 and not table.primary_key:
            table.primary_key = tuple(column for key in foreign_keys for column in key.columns)
            table.primary_key_reason = "its references, as no columns tell all rows apart"
        if not foreign_keys:
            table.primary_key = ()


def _is_triple_table(table: InferredTable) -> bool:
    """Return whether the header names a triple, and exactly one endpoint is a foreign key."""
    roles = find_triple_columns(table.column_names)
    endpoints = {table.column_names[index] for role, index in roles.items() if role != "relation"}
    return len(roles) == 3 and len(endpoints & table.foreign_key_columns) == 1


def _preview_table(table: InferredTable) -> TablePreview:
    """Return the header and the first rows of `table`."""
    columns = (column[:SAMPLE_LINES].fill_null("") for column in table.records.columns.values())
    return TablePreview(table.name, table.column_names, list(zip(*columns, strict=True)))


def _is_join_table(table: InferredTable) -> bool:
    """Return whether the primary key is only a surrogate key for pairs of foreign keys."""
    if find_display_name_columns(table):
        return False
    return (
        set(table.column_names) <= {*table.primary_key, *table.foreign_key_columns}
        or all(naming.is_role_column(key.columns[0]) for key in table.foreign_keys)
        or any(naming.is_table_mentioned(key.target.name, table.name) for key in table.foreign_keys)
    )


def _is_edge_label(table: InferredTable, column: str) -> bool:
    """Return whether `column` is a `label` with repeated values: a category, not a name."""
    return (
        normalize_column_name(column) == "label"
        and table.compute_distinct_fraction((column,)) < MIN_KEY_DISTINCT_FRACTION
    )


def _find_category_column(table: InferredTable, columns: Sequence[str]) -> str | None:
    """Return the only categorical one of `columns`, as in source, interaction, target."""

    def is_categorical(column: str) -> bool:
        """Return whether `column` holds few distinct strings, and no blank."""
        values = table.records.columns[column]
        is_repeated = values.n_unique() <= len(values) * MAX_RELATION_DISTINCT_FRACTION
        return (
            is_repeated
            and not values.has_nulls()
            and are_categories(values[:SAMPLE_LINES].to_list())
        )

    candidates = list(filter(is_categorical, columns)) if table.has_endpoint_columns else []
    return candidates[0] if len(candidates) == 1 else None
