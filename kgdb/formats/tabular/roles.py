"""Assignment of roles to a table's columns: as requested, by a template, by name or by value."""

import operator
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import mode

from kgdb.errors import InputError, format_suggestions
from kgdb.formats.tabular import naming
from kgdb.formats.tabular.column_values import (
    are_categories,
    are_dates,
    are_epoch_times,
    are_fractions,
    are_integers,
    are_integral_floats,
    are_mostly_valid,
    are_numbers,
)
from kgdb.formats.tabular.plausibility import TablePreview, create_refusal, format_preview
from kgdb.formats.tabular.schema import (
    SPLIT_NAMES,
    TRUTH_SPELLINGS,
    TRUTH_VALUES,
    VERDICT_COLUMN,
    VERDICT_VALUES,
    find_optional_columns,
    find_triple_columns,
    has_default_names,
    has_link_columns,
    normalize_column_name,
)
from kgdb.formats.tabular.table_options import CONSTANT_ROLES, ColumnSpec, TableOptions
from kgdb.formats.tabular.templates import (
    Fields,
    TableTemplate,
    TemplateMatch,
    find_template,
    list_edge_templates,
)
from kgdb.graph.core import TRIPLE_COLUMNS

ENDPOINTS = ("head", "tail")
# The recognized column names of each role, in order of precedence.
WEIGHT_NAMES = ("weight", "rating", "score", "confidence", "similarity", "strength", "stars")
# These may also name a tail, so they count only beside a named head and tail.
WEAK_WEIGHT_NAMES = ("count", "value", "w", "amount")
TIME_NAMES = ("time", "timestamp", "date", "datetime", "year", "ts", "createdat", "since")
NEGATION_NAMES = ("negated", "isnegated")
# These count only if the column's values fit.
WEAK_NEGATION_NAMES = ("negation", "isnegative", "isfalse", "qualifier")
# These may also be a property of a true triple, such as the sign of a regulation.
POSSIBLE_TRUTH_NAMES = ("label", "valid", "isvalid", "correct", "iscorrect", "polarity", "y")
YEAR_PATTERN = re.compile(r"(1[0-9]|20)\d\d")
INDEX_NAMES = ("unnamed0", "index", "indexlevel0")
# Above this fraction of ids with several types, an id is unique only within its type.
MAX_SHARED_ID_FRACTION = 0.2


@dataclass(frozen=True, kw_only=True)
class RoleAssignment:
    """How the columns of one table become a graph.

    Attributes:
        indices: The column index of each role.
        constants: The value of each role that is the same in all rows.
        spec: The user's `columns`, if they gave the roles.
        template: The template that gave the roles, if one did.
        is_guessed: Whether positions gave the roles, so that they need a plausibility check.
        float_id_roles: The roles whose integer ids were written as floats, such as "7.0".
        has_typed_ids: Whether an entity's name is its type, a colon and its id.
        is_prefix_optional: Whether that applies only if two types in the source have the same id.
    """

    indices: Mapping[str, int]
    constants: Mapping[str, str] = field(default_factory=dict)
    spec: ColumnSpec | None = None
    template: TableTemplate | None = None
    is_guessed: bool = False
    float_id_roles: Sequence[str] = ()
    has_typed_ids: bool = False
    is_prefix_optional: bool = False


def match_edge_template(file_name: str, header: Fields, rows: list[Fields]) -> TemplateMatch | None:
    """Return the match of a table's `header` and first `rows` to a template of edges, or None."""
    if has_link_columns(header):
        return None
    has_endpoints = find_triple_columns(header).keys() >= set(ENDPOINTS)
    templates = list_edge_templates(include_fallbacks=not has_endpoints)
    return find_template(templates, file_name, header, rows)


def assign_roles(preview: TablePreview, file_name: str, options: TableOptions) -> RoleAssignment:
    """Find the role of each column of a table.

    Raises:
        InputError: The roles are unclear, or the table does not fit `options.columns`.
    """
    roles = _select_roles(preview, file_name, options)
    if "relation" in roles.indices and not roles.template:
        # The tail of a triple may be a measurement.
        return roles
    # pandas writes an integer column with a missing value as floats.
    ids = {
        role: preview.get_values(roles.indices[role])
        for role in (*ENDPOINTS, "node")
        if role in roles.indices
    }
    float_roles = [role for role, values in ids.items() if are_integral_floats(values)]
    is_mixed = roles.template or any(map(are_integers, ids.values()))
    return replace(roles, float_id_roles=float_roles) if is_mixed else roles


def _select_roles(preview: TablePreview, file_name: str, options: TableOptions) -> RoleAssignment:
    """Assign roles by the first of these that applies: options, template, names, positions."""
    roles = _assign_without_verdicts(preview, file_name, options)
    # A link that a reviewer rejected or skipped is no fact, whatever else selects the columns.
    for index in _find_named_column(preview, roles.indices, (VERDICT_COLUMN,)):
        values = {value.strip().lower() for value in preview.get_values(index)}
        is_review = has_link_columns(preview.header) or values & VERDICT_VALUES.keys()
        if is_review and options.is_source and "head" in roles.indices:
            return replace(roles, indices={**roles.indices, VERDICT_COLUMN: index})
    return roles


def _assign_without_verdicts(
    preview: TablePreview, file_name: str, options: TableOptions
) -> RoleAssignment:
    """Assign the roles by `options.columns`, a template, the header or the positions."""
    if options.columns:
        return _apply_spec(preview, options.columns)
    header, rows = preview.header, list(preview.rows)
    match = (
        find_template([options.template], file_name, header, rows)
        if options.template
        else match_edge_template(file_name, header, rows)
    )
    if match:
        return _apply_template(preview, match)
    names = [header[index] for index in preview.list_used_indices()] if header else []
    if len(header) > 2 and len(rows) > 1 and _is_adjacency_matrix(preview):
        raise InputError(
            f"{preview.location} is an adjacency matrix, which kgdb does not read. Write one row "
            "of head and tail for each edge, or give the graph of networkx.from_pandas_adjacency."
        )
    if names and not has_default_names(names):
        return _assign_by_name(preview, options)
    return _assign_by_position(preview, preview.list_used_indices(), options)


def _is_adjacency_matrix(preview: TablePreview) -> bool:
    """Return whether the first column repeats the names of the others, which hold numbers."""
    names = [name.strip() for name in preview.header[1 : len(preview.rows) + 1]]
    return preview.get_values(0) == names and are_numbers(preview.get_values(1))


def _apply_spec(preview: TablePreview, spec: ColumnSpec) -> RoleAssignment:
    """Resolve the names and numbers of `spec` to column indices."""
    width = len(preview.header) or max(map(len, preview.rows), default=0)
    start = _find_first_listed_index(preview, spec, width) if spec.listed_count else 0
    if spec.is_open_ended and not preview.header:
        width = max(width, start + spec.listed_count)
    names = [name.strip().casefold() for name in preview.header]
    indices = {}
    for role, column in spec.columns.items():
        if isinstance(column, str):
            if column.strip().casefold() not in names:
                raise create_missing_column_error(preview.location, preview.header, column)
            index = names.index(column.strip().casefold())
        elif (index := start + column - 1) >= width:
            raise InputError(
                f"{preview.location} has {width} columns, so {role} cannot be column {column}. "
                f"Count from 1. It starts:\n{format_preview(preview)}"
            )
        indices["true" if role == "truth" else role] = index
    if not spec.listed_count:
        # Rows that the table marks as false or held out must not become training triples.
        indices = find_flag_columns(preview, indices) | indices
    return RoleAssignment(indices=indices, constants=spec.constants, spec=spec, has_typed_ids=True)


def _find_first_listed_index(preview: TablePreview, spec: ColumnSpec, width: int) -> int:
    """Return the column at which a positional `spec` starts, in a table of up to `width` fields.

    An unnamed index column and empty columns at either end need not be listed.
    """
    rows = [preview.header] if preview.header else preview.rows
    count = mode(map(_count_fields, rows)) if rows else 0
    start = 0 if spec.listed_count == count else min(preview.list_used_indices(), default=0)
    if not (spec.is_open_ended or count <= start + spec.listed_count <= width):
        raise InputError(
            f"{preview.location} has {count - start} columns, but `columns` lists "
            f"{spec.listed_count}. It starts:\n{format_preview(preview)}\n"
            "List each column, with - for an unused one, or end the list with ... to ignore the "
            "rest."
        )
    return start


def _count_fields(row: Fields) -> int:
    """Return the length of `row` without its trailing blank fields."""
    return max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)


def create_missing_column_error(location: object, header: Fields, name: str) -> InputError:
    """Create the error that the table at `location`, with `header`, has no column `name`."""
    names = ", ".join(filter(str.strip, header))
    remedy = f"Name one of: {names}." if names else "It has no header, so give a column's number."
    return InputError(
        f"{location} has no column {name!r}.{format_suggestions(name, header)} {remedy}"
    )


def _apply_template(preview: TablePreview, match: TemplateMatch) -> RoleAssignment:
    """Convert `match` to an assignment, with the optional columns that any table may have."""
    template, indices, groups = match
    if template.refusal:
        raise InputError(f"{preview.location} is in {template.name}'s layout, {template.refusal}")
    if "head" in indices:
        indices = find_flag_columns(preview, indices) | indices
        indices = find_value_columns(preview, indices) | indices
    return RoleAssignment(
        indices=indices,
        constants={
            role: groups[role] for role in (*CONSTANT_ROLES, "node_space") if role in groups
        },
        template=template,
        has_typed_ids=not template.has_global_ids,
    )


def _assign_by_name(preview: TablePreview, options: TableOptions) -> RoleAssignment:
    """Assign roles by the header's names, and by position those that it does not name."""
    header = preview.header
    # A blank column, or a `label` of truth values beside no other relation, holds no relations.
    usable_names = [
        name if preview.get_values(index) or not preview.rows else ""
        for index, name in enumerate(header)
    ]
    indices = find_triple_columns(header) | find_triple_columns(usable_names)
    if (index := indices.get("relation")) is not None:
        values = preview.get_values(index)
        name = normalize_column_name(header[index])
        is_truth = name == "label" and {value.lower() for value in values} <= TRUTH_VALUES.keys()
        if is_truth or are_fractions(values) or (name == "type" and not values):
            del indices["relation"]
    if not indices.keys() >= set(ENDPOINTS):
        names = ["" if i == indices.get("relation") else name for i, name in enumerate(header)]
        indices |= dict(zip(ENDPOINTS, naming.find_side_pair(names), strict=False))
    if not indices.keys() >= set(ENDPOINTS):
        return _assign_unnamed_endpoints(preview, indices, options)
    _check_endpoints_are_not_times(preview, indices, options)
    indices |= find_flag_columns(preview, indices)
    if has_link_columns(header):
        return RoleAssignment(indices=indices)
    indices |= _find_endpoint_columns(preview, indices)
    indices |= find_value_columns(preview, indices, WEIGHT_NAMES + WEAK_WEIGHT_NAMES)
    if "relation" not in indices:
        indices |= _find_relation_by_values(preview, indices, options)
    _check_possible_truth_columns(preview, indices, options)
    has_local_ids = _has_local_ids(preview, indices)
    return RoleAssignment(
        indices=indices, has_typed_ids=has_local_ids, is_prefix_optional=has_local_ids
    )


def _check_possible_truth_columns(
    preview: TablePreview, indices: Mapping[str, int], options: TableOptions
) -> None:
    """Refuse an unassigned column, such as valid or polarity, that may mark false triples."""
    if "true" in indices or not options.is_source:
        return
    for index in _find_named_column(preview, indices, POSSIBLE_TRUTH_NAMES):
        values = {TRUTH_SPELLINGS.get(value.lower()) for value in preview.get_values(index)}
        if values == {True, False}:
            raise create_refusal(
                preview,
                f"the column {preview.header[index]} may mark false triples",
                is_source=True,
                suggestions=[
                    list_roles(preview, {**indices, "true": index}),
                    list_roles(preview, indices),
                ],
            )


def _check_endpoints_are_not_times(
    preview: TablePreview, indices: Mapping[str, int], options: TableOptions
) -> None:
    """Refuse endpoints such as start and end that bound a period, beside two columns of text."""
    starts, ends = (preview.get_values(indices[role]) for role in ENDPOINTS)
    name, values = preview.header[indices["head"]], [*starts, *ends]
    if naming.is_id_column(name) or {"start", "from"}.isdisjoint(naming.split_words(name)):
        return
    are_years = all(map(YEAR_PATTERN.fullmatch, values)) and (
        len(starts) != len(ends) or all(map(operator.le, starts, ends))
    )
    if not (values and (are_years or are_dates(values))):
        return
    relation = {role: indices[role] for role in indices.keys() & {"relation"}}
    texts = [
        index
        for index in _list_unassigned_indices(preview, indices)
        if not are_numbers(preview.get_values(index))
    ]
    if len(texts) > 1:
        names = TRIPLE_COLUMNS if len(texts) > 2 and not relation else ENDPOINTS
        suggestion = dict(zip(names, texts, strict=False)) | relation | {"time": indices["head"]}
        raise create_refusal(
            preview,
            "the heads and the tails would be times",
            is_source=options.is_source,
            suggestions=[list_roles(preview, suggestion), list_roles(preview, indices)],
        )


def list_roles(preview: TablePreview, indices: Mapping[str, int]) -> list[str]:
    """Return the role in `indices` of each used column, as `columns` spells it, or "-"."""
    roles = {index: role.replace("true", "truth") for role, index in indices.items()}
    return [roles.get(index, "-") for index in preview.list_used_indices()]


def _find_relation_by_values(
    preview: TablePreview, indices: Mapping[str, int], options: TableOptions
) -> dict[str, int]:
    """Return {"relation": index} for the only unassigned column of categories, or {} for none."""
    unassigned = _list_unassigned_indices(preview, indices)
    candidates = [index for index in unassigned if are_categories(preview.get_values(index))]
    if len(unassigned) == 1 and 2 * unassigned[0] == indices["head"] + indices["tail"]:
        candidates = [] if are_fractions(preview.get_values(unassigned[0])) else unassigned
    candidates = [i for i in candidates if len(preview.get_values(i)) == len(preview.rows)]
    if len(candidates) > 1:
        pair_roles = list_roles(preview, indices)
        names = " and ".join(preview.header[index] for index in candidates)
        suggestion = list(pair_roles)
        suggestion[preview.list_used_indices().index(candidates[0])] = "relation"
        raise create_refusal(
            preview,
            f"{names} could each hold the relations",
            is_source=options.is_source,
            suggestions=[suggestion, pair_roles],
        )
    return {"relation": candidates[0]} if candidates else {}


def _assign_unnamed_endpoints(
    preview: TablePreview, named: Mapping[str, int], options: TableOptions
) -> RoleAssignment:
    """Assign roles under a header that names no head and tail, such as user, item, rating."""
    header = preview.header
    indices = find_flag_columns(preview, named)
    indices |= find_value_columns(preview, {**named, **indices})
    candidates = _list_unassigned_indices(preview, indices)
    if len(candidates) - ("relation" in named) < 2:
        indices, candidates = {}, _list_unassigned_indices(preview, {})
    pair = naming.find_interaction_pair(header)
    if pair and named.keys() <= {"relation"} and candidates[::2] != pair:
        indices |= dict(named) | dict(zip(ENDPOINTS, pair, strict=True))
        indices = ({} if named else _find_relation_by_values(preview, indices, options)) | indices
        named, candidates = {}, pair
    if len(candidates) > 3:
        candidates = [i for i in candidates if normalize_column_name(header[i]) != "id"]
    if "relation" in named and named["relation"] in candidates:
        indices["relation"] = named["relation"]
        candidates.remove(named["relation"])
    elif "id" in (normalize_column_name(header[index]) for index in candidates[::2]):
        reason = "it has a column id, as a table of nodes does"
        raise create_refusal(preview, reason, is_source=options.is_source)
    by_position = dict(zip(TRIPLE_COLUMNS, candidates, strict=False))
    if len(candidates) == 3 and "relation" not in indices and by_position.items() >= named.items():
        return RoleAssignment(indices=indices | by_position, is_guessed=True)
    if len(candidates) != 2:
        reason = "its header names no head and tail"
        raise create_refusal(preview, reason, is_source=options.is_source)
    is_between = candidates[0] < indices.get("relation", -1) < candidates[1]
    if not (is_between and named.keys() == {"relation"}):
        candidates.sort(key=lambda index: naming.rank_endpoint(header[index]))
    indices |= zip(ENDPOINTS, candidates, strict=True)
    # User 1 and item 1 are two entities.
    are_numbered = all(are_integers(preview.get_values(index)) for index in candidates)
    names = [header[index] for index in candidates]
    types = map(naming.derive_relation_name, names)
    has_types = are_numbered and not is_between and naming.are_different_types(*names)
    constants = dict(zip(("head_type", "tail_type"), types, strict=True)) if has_types else {}
    return RoleAssignment(
        indices=indices,
        constants=constants,
        is_guessed="relation" not in indices,
        has_typed_ids=True,
    )


def _assign_by_position(
    preview: TablePreview, used_indices: list[int], options: TableOptions
) -> RoleAssignment:
    """Assign roles to two, three or four unnamed columns, by the most frequent row width."""
    start = used_indices[0] if used_indices else 0
    widths = Counter(_count_fields(row) - start for row in preview.rows)
    width = (
        len(used_indices)
        if preview.header
        else max(widths, key=lambda w: (widths[w], w == 3), default=3)
    )
    if widths[width] < 0.6 * len(preview.rows) and len(widths) > 2 and not preview.header:
        reason = "its rows have different numbers of fields"
        raise create_refusal(preview, reason, is_source=options.is_source)
    roles: tuple[str, ...] = ENDPOINTS if width == 2 else TRIPLE_COLUMNS
    if width > 3:
        values = preview.get_values(start + 3)
        if width > 4 or not (role := _guess_fourth_role(values)):
            reason = f"it has {width} columns and no header"
            raise create_refusal(preview, reason, is_source=options.is_source)
        roles = (*roles, role)
    indices = {role: start + offset for offset, role in enumerate(roles)}
    return RoleAssignment(indices=indices, is_guessed=True)


def _guess_fourth_role(values: list[str]) -> str | None:
    """Return the role of the column after a triple, or None if its `values` fit several."""
    if {value.lower() for value in values} in ({"0", "1"}, {"true", "false"}, {"true"}):
        return "true"
    if 2 * sum(value in ("1", "-1") for value in values) > len(values):
        return "true" if "0" not in values else None
    if are_dates(values) or (are_fractions(values) and are_epoch_times(values)):
        return "time"
    if all(value.lower() in SPLIT_NAMES for value in values):
        return "split"
    return "weight" if are_fractions(values) and not set(values) <= TRUTH_VALUES.keys() else None


def _list_unassigned_indices(preview: TablePreview, indices: Mapping[str, int]) -> list[int]:
    """Return the named columns that have no role, other than a data frame's index."""
    return [
        index
        for index in preview.list_used_indices()
        if index not in indices.values()
        and normalize_column_name(preview.header[index]) not in INDEX_NAMES
    ]


def _find_named_column(
    preview: TablePreview, indices: Mapping[str, int], names: tuple[str, ...]
) -> list[int]:
    """Return the unassigned columns that have one of the normalized `names`, in their order."""
    columns = {
        normalize_column_name(name): index
        for index, name in enumerate(preview.header)
        if index not in indices.values()
    }
    return [columns[name] for name in names if name in columns]


def find_flag_columns(preview: TablePreview, indices: Mapping[str, int]) -> dict[str, int]:
    """Return the unassigned columns of the roles split, true and negated."""
    flags = find_optional_columns(preview.header, preview.rows, dict(indices))
    for index in _find_named_column(preview, indices, WEAK_NEGATION_NAMES):
        values = {value.lower() for value in preview.get_values(index)}
        is_qualifier = normalize_column_name(preview.header[index]) == "qualifier"
        if values and values <= {"not", *(() if is_qualifier else TRUTH_VALUES)}:
            flags["negated"] = index
    for index in _find_named_column(preview, indices, NEGATION_NAMES)[:1]:
        flags["negated"] = index
    return flags


def find_value_columns(
    preview: TablePreview, indices: Mapping[str, int], weight_names: tuple[str, ...] = WEIGHT_NAMES
) -> dict[str, int]:
    """Return the unassigned columns of the roles weight and time, if their values fit."""
    found: dict[str, int] = {}
    for role, names in (("weight", weight_names), ("time", TIME_NAMES)):
        for index in _find_named_column(preview, indices, names):
            if are_mostly_valid(preview.get_values(index), allow_dates=role == "time"):
                found.setdefault(role, index)
    return found


def _find_endpoint_columns(preview: TablePreview, indices: Mapping[str, int]) -> dict[str, int]:
    """Return the columns of the endpoints' types and names: source_type beside source_id."""
    found = {}
    for role in ENDPOINTS:
        stem = "".join(naming.strip_key_affixes(preview.header[indices[role]]))
        stem = stem.removesuffix("name") or stem
        for kind, suffixes in (("type", ("type", "category")), ("name", ("name", "label"))):
            names = tuple(stem + suffix for suffix in suffixes)
            for index in _find_named_column(preview, indices, names)[:1]:
                found[f"{role}_{kind}"] = index
    return found


def _has_local_ids(preview: TablePreview, indices: Mapping[str, int]) -> bool:
    """Return whether both endpoints have types, and their ids may be unique only within a type."""
    if not all(f"{role}_type" in indices for role in ENDPOINTS):
        return False
    nodes = {
        (row[indices[role]], row[indices[f"{role}_type"]])
        for row in preview.rows
        for role in ENDPOINTS
        if len(row) > max(indices.values())
    }
    # A name with several types, such as Actor and Person, is one entity.
    codes = [node_id for node_id, _ in nodes if any(map(str.isdecimal, node_id))]
    return len(codes) - len(set(codes)) > MAX_SHARED_ID_FRACTION * len(nodes) or any(
        are_integers(preview.get_values(indices[role])) for role in ENDPOINTS
    )
