"""Checks of a guessed reading of a table, and the advice that a refusal gives."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular import naming
from kgdb.formats.tabular.column_values import (
    DATE_PATTERN,
    NUMBER_PATTERN,
    are_categories,
    are_dates,
    are_epoch_times,
    are_fractions,
    are_integers,
    are_numbers,
)
from kgdb.formats.tabular.schema import (
    SPLIT_NAMES,
    TRIPLE_HEADER_HINT,
    TRUTH_VALUES,
    has_default_names,
    normalize_column_name,
)
from kgdb.formats.tabular.templates import Fields, get_column_values
from kgdb.graph.core import TRIPLE_COLUMNS

PREVIEW_ROWS, PREVIEW_COLUMNS, PREVIEW_CELL_LENGTH = 4, 12, 32
MAX_CHECKED_ROWS = 20_000
# In smaller tables, distinct values and an isolated row are no evidence.
MIN_ROWS = 8
# Fewer distinct values than this are too few to be taken for entities.
MIN_ENTITY_COUNT = 8
MIN_OVERLAP = 0.5
MIN_SIZE_RATIO = 0.75
MAX_POSITIONAL_COLUMNS = 6
COLUMN_NAME_PATTERN = re.compile(r"[#?:_]?\s?[^\W\d][\w .()\[\]%/-]{0,60}")
ID_SYNTAX_PATTERN = re.compile(r"[\d/:]")
RELATION_NAME_PATTERN = re.compile(r"[A-Z]{2,}(_[A-Z]+)*|[a-z]+((_|[A-Z])[a-z]+)+")
# As in born_in, ACTED_IN, bornIn, rel_7 and people.person.height, alone or at the end of an IRI.
PREDICATE_PATTERN = re.compile(
    r"(.*[/#:])?([A-Z]+(_[A-Z]+)+|[a-z][a-z.]*([_A-Z][a-z.]+)+|rel(ation)?_?\d+"
    r"|[a-z]+(\.[a-z]+){2,})>?"
)
# Words that are names of columns far more often than of entities or relations.
HEADER_WORDS = {"relation", "predicate", "relationship", "subject"}


@dataclass(frozen=True)
class TablePreview:
    """The start of a table: its description in messages, its header or (), and its first rows."""

    location: object
    header: Fields
    rows: Sequence[Fields]

    def get_values(self, index: int) -> list[str]:
        """Return the stripped, nonblank values of the column `index`."""
        return get_column_values(self.rows, index)

    def list_used_indices(self) -> list[int]:
        """Return the indices of the named columns or, without a header, of the nonblank ones."""
        rows = [self.header] if self.header else self.rows
        return sorted({i for row in rows for i, cell in enumerate(row) if cell.strip()})


def looks_like_header(first_row: Fields, rows: Sequence[Fields]) -> bool:
    """Return whether `first_row` differs from the following `rows` as only a header does."""
    cells = {index: cell.strip() for index, cell in enumerate(first_row) if cell.strip()}
    rows = [row for row in rows if row != first_row]
    columns = {index: get_column_values(rows, index) for index in cells}
    if has_default_names(list(cells.values())):
        is_numeric = all(map(NUMBER_PATTERN.fullmatch, cells.values()))
        has_index_column = not first_row[0].strip() and bool(get_column_values(rows, 0))
        return has_index_column or not (is_numeric and all(map(are_numbers, columns.values())))
    values = {value for column in columns.values() for value in column}
    if len(cells) < 2 or not values.isdisjoint(cells.values()):
        return False
    if not all(map(COLUMN_NAME_PATTERN.fullmatch, cells.values())):
        return False
    has_header_words = (
        not HEADER_WORDS.isdisjoint(map(normalize_column_name, cells.values()))
        or sum(map(naming.has_key_affix, cells.values())) > 1
    )
    # Unlike user, item and rating, the row "user,likes,item" may be a triple of a schema.
    if naming.find_interaction_pair(list(cells.values())) not in ([], [0, 2]):
        return True
    return len(rows) > 1 and (
        has_header_words
        or any(are_numbers(column) or are_dates(column) for column in columns.values())
        or any(
            len(column) > 2
            and all(map(ID_SYNTAX_PATTERN.search, column))
            and not ID_SYNTAX_PATTERN.search(cells[index])
            for index, column in columns.items()
        )
    )


def count_isolated_rows(triples: pl.DataFrame) -> int:
    """Count the rows that share no name with another row. Return 0 if the first shares one."""
    names = triples.select(pl.col(TRIPLE_COLUMNS).to_physical())
    head, relation, tail = names.row(0)
    is_first_entity = pl.col("head", "tail").is_in([head, tail])
    shares_name = pl.any_horizontal(is_first_entity)
    has_relations = names["relation"].min() != names["relation"].max()
    if has_relations and (names["relation"] == relation).sum() > 1:
        return 0
    if names.select(shares_name.sum()).item() > 1:
        return 0
    is_unique = pl.concat([names["head"], names["tail"]]).is_unique()
    is_isolated = is_unique[: len(names)] & is_unique[len(names) :]
    return max(1, int((is_isolated & (names["relation"].is_unique() | (not has_relations))).sum()))


def could_be_header(fields: Fields) -> bool:
    """Return whether no field of a row is a number, a date or an identifier such as an IRI."""
    cells = [cell.strip() for cell in fields if cell.strip()]
    return not any(
        NUMBER_PATTERN.fullmatch(cell) or DATE_PATTERN.match(cell) or "://" in cell
        for cell in cells
    )


def find_implausibility(triples: pl.DataFrame, *, has_relation_column: bool) -> str | None:
    """Return why `triples`, whose roles were guessed by position, are probably misread, or None."""
    sample = triples.select(TRIPLE_COLUMNS).gather_every(len(triples) // MAX_CHECKED_ROWS + 1)
    heads, relations, tails = (set(column.unique().cast(pl.String)) for column in sample)
    row_count = len(sample)
    if has_relation_column and _has_evident_relations(heads, relations, tails, row_count):
        return None
    if are_fractions(list(tails)) and not are_fractions(list(heads)):
        return "the tails would be decimal numbers"
    if not has_relation_column:
        if row_count >= MIN_ROWS and len(heads | tails) == 2 * row_count:
            return "no name occurs twice, as in a table of ids and labels"
        return None
    if are_fractions(list(relations)):
        return "the relations would be decimal numbers"
    entity_count = len(heads | tails)
    has_linked_entities = _compute_overlap(heads, tails) >= MIN_OVERLAP / 5
    # Integer ids of relations and of entities overlap by coincidence.
    are_ids_numeric = are_integers([*heads, *relations, *tails])
    for column, other in ((heads, tails), (tails, heads)):
        if (
            len(relations & column) > 1
            and _compute_overlap(relations, column) >= MIN_OVERLAP
            and 4 * len(relations) >= len(column)
            and _compute_overlap(other, column) < MIN_OVERLAP
            and (row_count >= MIN_ROWS or not are_ids_numeric)
            and (not are_ids_numeric or len(relations) >= MIN_ENTITY_COUNT)
        ):
            return "the relations would be names of entities too"
    if (
        len(tails) < min(len(relations), len(heads))
        and any(map(RELATION_NAME_PATTERN.fullmatch, tails))
        and all(name[0].islower() for name in tails)
        and all(name.istitle() for name in heads | relations)
    ):
        return "the tails would have names like those of relations"
    if row_count < MIN_ROWS:
        return None
    has_many_relations = len(relations) >= MIN_ENTITY_COUNT
    for column, other, name in ((tails, heads, "tails"), (heads, tails, "heads")):
        is_small = 3 * len(column) <= len(relations) and 2 * len(column) <= len(other)
        if has_many_relations and is_small and (column is tails or are_ids_numeric):
            return f"there would be {len(relations):,} relations, but only {len(column):,} {name}"
    # Where hardly any name repeats, no other column is a likelier one of relations.
    has_repeats = 4 * min(len(heads), len(relations), len(tails)) <= 3 * row_count
    has_excess_relations = 2 * len(relations) >= entity_count and has_repeats
    if has_many_relations and has_excess_relations and not has_linked_entities:
        return f"there would be {len(relations):,} relations for {entity_count:,} entities"
    if are_ids_numeric and has_many_relations and not _have_similar_sizes(heads, tails):
        for column, name in ((heads, "heads"), (tails, "tails")):
            if _have_similar_sizes(relations, column):
                return f"there would be {len(relations):,} relations for {len(column):,} {name}"
    has_numeric_tails = are_numbers(list(tails)) and not are_numbers(list(heads))
    if has_numeric_tails and len(relations) >= max(4, min(len(tails), len(heads) / 2)):
        return "the tails would be numbers"
    if (
        len(tails) < min(len(relations), len(heads))
        and all(map(RELATION_NAME_PATTERN.fullmatch, tails))
        and not any(map(RELATION_NAME_PATTERN.fullmatch, relations | heads))
    ):
        return "the tails would have names like those of relations"
    return None


def _has_evident_relations(
    heads: set[str], relations: set[str], tails: set[str], row_count: int
) -> bool:
    """Return whether `relations` are very few words, or alone are written as relations are."""

    def compute_fraction(names: set[str]) -> float:
        """Return the fraction of `names` that match `PREDICATE_PATTERN`."""
        return sum(bool(PREDICATE_PATTERN.fullmatch(name)) for name in names) / max(len(names), 1)

    if _compute_overlap(relations, heads | tails) >= MIN_OVERLAP:
        return False
    are_few_words = len(relations) < 4 and all(map(str.isalpha, relations))
    if are_few_words and row_count >= MIN_ROWS and are_numbers(list(tails)):
        return True
    return compute_fraction(relations) >= 0.8 and max(map(compute_fraction, (heads, tails))) < 0.2


def _have_similar_sizes(first: set[str], second: set[str]) -> bool:
    """Return whether the smaller set has at least `MIN_SIZE_RATIO` of the larger one's size."""
    return min(len(first), len(second)) >= MIN_SIZE_RATIO * max(len(first), len(second))


def _compute_overlap(first: set[str], second: set[str]) -> float:
    """Return the fraction of the smaller set that is in the other."""
    return len(first & second) / max(min(len(first), len(second)), 1)


def create_refusal(
    preview: TablePreview,
    reason: str,
    *,
    is_source: bool,
    suggestions: Sequence[Sequence[str]] = (),
) -> InputError:
    """Create the error for a table whose roles are unclear, with a preview and `columns` to give.

    Args:
        preview: The table.
        reason: What is unclear or implausible.
        is_source: Whether the command has the option `--columns`.
        suggestions: The lists of roles to offer, by default those of `suggest_roles`.
    """
    texts = [_format_columns(preview, roles) for roles in suggestions or suggest_roles(preview)]
    flag = " --header" * (not preview.header and _has_isolated_first_row(preview.rows))
    first, *others = (f"--columns {shlex.quote(text)}{flag}" for text in dict.fromkeys(texts))
    advice = (
        f"Give the columns' roles. The likeliest are: {first}\n"
        + "".join(f"Or else: {other}\n" for other in others)
        + "If the first row is an edge, replace --header by --no-header.\n" * bool(flag)
        + "In Python and in a loader file, give the same text as `columns`."
    )
    return InputError(
        f"{preview.location}: cannot tell which columns hold the triples, as {reason}. It starts:\n"
        f"{format_preview(preview)}\n{advice if is_source else TRIPLE_HEADER_HINT}"
    )


def _has_isolated_first_row(rows: Sequence[Fields]) -> bool:
    """Return whether the first of `rows` may be a header, and alone shares no cell with another."""
    counts = Counter(cell for row in rows for cell in set(row) if cell.strip())
    indices = [i for i, row in enumerate(rows) if all(counts[cell] < 2 for cell in row)]
    return len(rows) > MIN_ROWS and indices == [0] and could_be_header(rows[0])


def format_preview(preview: TablePreview) -> str:
    """Format the header and the first rows as indented, aligned lines."""
    rows = [
        [
            text
            if len(text := cell.replace("\n", " ")) <= PREVIEW_CELL_LENGTH
            else f"{text[:29]}..."
            for cell in row[:PREVIEW_COLUMNS]
        ]
        + ["..."] * (len(row) > PREVIEW_COLUMNS)
        for row in [preview.header, *preview.rows[:PREVIEW_ROWS]]
        if row
    ]
    widths = [
        max(map(len, get_column_values(rows, i)), default=0) for i in range(PREVIEW_COLUMNS + 1)
    ]
    lines = (" | ".join(map(str.ljust, row, widths)).rstrip(" |") for row in rows)
    return "\n".join(f"  {line}" for line in lines)


def suggest_roles(preview: TablePreview) -> list[list[str]]:
    """Return one or two likely lists of roles, with one item for each used column."""
    widths = {sum(bool(cell.strip()) for cell in row) for row in preview.rows}
    columns = [preview.get_values(index) for index in preview.list_used_indices()]
    if not preview.header and len({len(row) for row in preview.rows}) > 1 and len(widths) > 1:
        if min(widths) >= 3 and len(set(columns[1])) < len(set(columns[2])) / 2:
            return [[*TRIPLE_COLUMNS, "..."]]
        if all(map(are_integers, columns)):
            return [["head", "tail...", "head_type:user", "tail_type:item"], ["head", "tail..."]]
        return [["head", "tail..."], [*TRIPLE_COLUMNS, "..."]]
    if len(columns) < 3:
        return [["head", "tail"]]
    roles = ["-"] * len(columns)
    names = [preview.header[index] for index in preview.list_used_indices() if preview.header]
    id_names = [
        name for name in names if naming.is_id_column(name) and naming.strip_key_affixes(name)
    ]
    if len(id_names) == len(set(id_names)) == 2:
        head, tail = sorted(id_names, key=naming.rank_endpoint)
        roles[names.index(head)], roles[names.index(tail)] = "head", "tail"
        return [roles]
    for index, values in enumerate(columns):
        role = _suggest_value_role(values, columns[:2], is_extra=index > 2)
        # Among many columns, a number is as likely an id or a property as a time or a weight.
        is_evident = len(columns) <= MAX_POSITIONAL_COLUMNS or not are_numbers(values)
        if role and is_evident and role not in roles and roles.count("-") > 2:
            roles[index] = role
    complete_indices = [
        index
        for index, role in enumerate(roles)
        if role == "-" and len(columns[index]) == len(preview.rows)
    ]
    candidates = _select_name_columns(columns, complete_indices)
    relation_index = None
    if len(candidates) == 3:
        first, middle, last = candidates
        distinct = {index: set(columns[index]) for index in candidates}
        relation_index = min((middle, last, first), key=lambda index: len(distinct[index]))
        is_head = len(distinct[first] & distinct[middle]) > 1 and not _have_similar_sizes(
            distinct[middle], distinct[last]
        )
        is_sorted = len(distinct[first]) > sum(a != b for a, b in pairwise(columns[first]))
        if relation_index == first and is_head and is_sorted:
            # A file that is sorted by head starts with few heads.
            relation_index = last
        if (
            are_numbers(columns[last])
            and _have_similar_sizes(distinct[first], distinct[middle])
            and not _have_similar_sizes(distinct[first], distinct[last])
        ):
            relation_index = last
        candidates.remove(relation_index)
        is_measure = are_numbers(columns[relation_index]) and not are_numbers(
            columns[candidates[0]]
        )
        roles[relation_index] = "weight" if is_measure and "weight" not in roles else "relation"
    roles[candidates[0]], roles[candidates[1]] = "head", "tail"
    if relation_index == 2 and are_numbers(columns[2]) and "weight" not in roles:
        weighted_roles = ["weight" if role == "relation" else role for role in roles]
        # Relations are numbered from 0, and ratings and counts start at 1.
        are_ids = "0" in columns[2] and not any(value.startswith("-") for value in columns[2])
        return [roles, weighted_roles] if are_ids else [weighted_roles, roles]
    return [roles]


def _select_name_columns(columns: list[list[str]], indices: list[int]) -> list[int]:
    """Return the two or three of `indices` whose `columns` most likely hold the triples."""
    indices = [
        i for i in indices if i < 3 or len(set(columns[i])) > 1 or not are_numbers(columns[i])
    ]
    if len(indices) > 3 and _is_row_number(columns[indices[0]]):
        indices = indices[1:]
    # The two columns that share the most values are the likeliest endpoints.
    texts = {i: set(columns[i]) for i in indices[:PREVIEW_COLUMNS] if not are_numbers(columns[i])}
    overlaps = {(i, j): len(texts[i] & texts[j]) for i, j in combinations(texts, 2)}
    if len(indices) > 3 and max(overlaps.values(), default=0) > 1:
        endpoints = max(overlaps, key=overlaps.__getitem__)
        relations = [i for i in texts if i not in endpoints and are_categories(columns[i])]
        return sorted([*endpoints, *relations[:1]])
    return indices[:3] if len(indices) > 1 else [0, 1]


def _suggest_value_role(
    values: list[str], leading: list[list[str]], *, is_extra: bool
) -> str | None:
    """Return the role other than a name that `values` suggest, or None.

    Args:
        values: A column.
        leading: The first two columns.
        is_extra: Whether the column comes after the first three.
    """
    distinct = {value.lower() for value in values}
    if are_dates(values):
        return "time"
    if is_extra and len(distinct) > 1 and distinct <= TRUTH_VALUES.keys():
        return "truth"
    if distinct and distinct <= SPLIT_NAMES.keys():
        return "split"
    if are_fractions(values):
        return "time" if are_epoch_times(values) else "weight"
    if not are_integers(values) or any(values is column for column in leading):
        return None
    numbers = [int(value[:18]) for value in values]
    is_epoch = are_epoch_times(values) and not all(
        len(column[0]) > 8 and are_integers(column) for column in leading if column
    )
    is_year = 1000 < min(numbers) <= max(numbers) < 2200
    if is_epoch or (is_extra and min(numbers) >= 0 and (is_year or numbers == sorted(numbers))):
        return "time"
    if is_extra:
        return "weight" if len(distinct) > 1 else None
    return None if any(map(are_numbers, leading)) else "weight"


def _is_row_number(values: list[str]) -> bool:
    """Return whether `values` are consecutive integers."""
    return (
        are_integers(values)
        and len(values[0]) < 19
        and values == [str(int(values[0]) + i) for i in range(len(values))]
    )


def _format_columns(preview: TablePreview, roles: Sequence[str]) -> str:
    """Format the `roles` of the used columns as a `columns` option: by name, position or number."""
    indices = preview.list_used_indices()
    if any("..." in role for role in roles) or len(roles) > len(indices):
        return ",".join(roles)
    assigned = {role: index for role, index in zip(roles, indices, strict=False) if role != "-"}
    names = {role: preview.header[i].strip() for role, i in assigned.items() if preview.header}
    are_names_unique = len({preview.header[i].strip().casefold() for i in indices if names}) == len(
        indices
    )
    if are_names_unique and not any("," in name or name.isdecimal() for name in names.values()):
        return ",".join(f"{role}={name}" for role, name in names.items())
    if len(roles) <= MAX_POSITIONAL_COLUMNS and indices[-1] - indices[0] + 1 == len(roles):
        return ",".join(roles)
    return ",".join(f"{role}={index + 1}" for role, index in assigned.items())
