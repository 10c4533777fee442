"""The user's options for reading a table, and the grammar of `columns`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kgdb.errors import InputError, format_suggestions
from kgdb.formats.tabular.templates import TableTemplate

ROLES = (
    *("head", "relation", "tail", "head_type", "tail_type", "head_name", "tail_name"),
    *("time", "weight", "truth", "negated", "split"),
)
CONSTANT_ROLES = ("relation", "head_type", "tail_type")
IGNORED_ROLES = ("-", "_", "", "ignore", "ignored")
ELLIPSIS = "..."
COLUMNS_EXAMPLES = "head,tail,relation (by position) or head=user,tail=item (by name or number)"


@dataclass(frozen=True, kw_only=True)
class ColumnSpec:
    """The roles that the user gives to a table's columns.

    Attributes:
        columns: The column of each role: its name in the header, or its one-based number.
        constants: The value of each role that is the same in all rows.
        listed_count: The number of columns that were listed by position, or 0.
        is_open_ended: Whether rows may have any number of further fields.
        has_tail_list: Whether those fields are tails, as in an adjacency list.
    """

    columns: Mapping[str, str | int]
    constants: Mapping[str, str] = field(default_factory=dict)
    listed_count: int = 0
    is_open_ended: bool = False
    has_tail_list: bool = False

    @property
    def column_names(self) -> dict[str, str]:
        """The entries of `columns` that are names."""
        return {role: name for role, name in self.columns.items() if isinstance(name, str)}


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table of edges. What is None is detected.

    Attributes:
        columns: The roles of the columns.
        header: Whether the first row is a header.
        separator: The field separator.
        undirected: Whether each row also states its reverse.
        skip_bad: Whether to skip malformed rows instead of raising.
        default_relation: The relation of a table that has no relation column.
        template: The template that the table's directory matched it to.
        header_path: A separate file that holds the header.
        sibling_header: The header of the directory's train file, or () if it has none. That file
            has been checked, so this one's first row and roles are not.
        is_source: False for a table of queries, whose commands have none of these options.
    """

    columns: ColumnSpec | None = None
    header: bool | None = None
    separator: str | None = None
    undirected: bool = False
    skip_bad: bool = False
    default_relation: str | None = None
    template: TableTemplate | None = None
    header_path: Path | None = None
    sibling_header: tuple[str, ...] | None = None
    is_source: bool = True


DEFAULT_OPTIONS = TableOptions()
QUERY_OPTIONS = TableOptions(is_source=False)


def parse_columns(columns: object) -> ColumnSpec:
    """Parse the `columns` option.

    Args:
        columns: Items in a list or a comma-separated string, or a dict of role to column. An item
            is `ROLE` or `-` for the next column, `ROLE=NAME`, `ROLE=NUMBER`, or `ROLE:VALUE` for a
            constant. A last positional `...` ignores further fields, and `tail...` reads them all.

    Raises:
        InputError: A role is unknown, repeated or missing, or the forms are mixed.
    """
    if isinstance(columns, Mapping):
        spec = ColumnSpec(columns={_parse_role(role): value for role, value in columns.items()})
    elif isinstance(columns, Iterable) and not isinstance(columns, bytes):
        items = columns.split(",") if isinstance(columns, str) else columns
        spec = _parse_items(["-" if item is None else str(item).strip() for item in items])
    else:
        raise InputError(f"columns is {columns!r:.200}. Give {COLUMNS_EXAMPLES}.")
    for role, column in spec.columns.items():
        if not (column.strip() if isinstance(column, str) else type(column) is int and column > 0):
            raise InputError(
                f"columns gives {role} the column {column!r:.200}. Give a name, or a number from 1."
            )
    if missing := [role for role in ("head", "tail") if role not in spec.columns]:
        raise InputError(f"columns has no {missing[0]}. Give, for example, {COLUMNS_EXAMPLES}.")
    return spec


def _parse_items(items: list[str]) -> ColumnSpec:
    """Parse the items of `columns`, as `parse_columns` describes them."""
    columns: dict[str, str | int] = {}
    constants: dict[str, str] = {}
    listed_count, last_item, has_assignments = 0, "", False
    for item in items:
        role_text, is_assignment, column = item.partition("=")
        constant_role, is_constant, constant = item.partition(":")
        is_constant = is_constant if len(constant_role) < len(role_text) else ""
        if not (is_constant or is_assignment):
            if last_item.endswith(ELLIPSIS):
                raise InputError(f"columns lists {item!r} after {last_item!r}, which must be last.")
            listed_count, last_item = listed_count + (item != ELLIPSIS), item
            role_text = "tail" if item.lower() == f"tail{ELLIPSIS}" else item
            if item == ELLIPSIS or item.lower() in IGNORED_ROLES:
                continue
        role = _parse_role(constant_role if is_constant else role_text)
        if role in columns or role in constants:
            raise InputError(f"columns gives the role {role} twice. Mark an unused column with -.")
        if is_constant:
            if role not in CONSTANT_ROLES or not constant.strip():
                raise InputError(
                    f"columns has {item!r}, but a constant is one of {', '.join(CONSTANT_ROLES)}, "
                    f"a colon and a value. For a column, write {role}=NAME."
                )
            constants[role] = constant.strip()
        elif is_assignment:
            has_assignments, column = True, column.strip()
            columns[role] = int(column) if column.isdecimal() and len(column) < 10 else column
        else:
            columns[role] = listed_count
    if has_assignments and last_item:
        raise InputError(f"columns mixes two forms. Give either {COLUMNS_EXAMPLES}.")
    return ColumnSpec(
        columns=columns,
        constants=constants,
        listed_count=0 if has_assignments else listed_count,
        is_open_ended=last_item.endswith(ELLIPSIS),
        has_tail_list=last_item.lower() == f"tail{ELLIPSIS}",
    )


def _parse_role(text: object) -> str:
    """Return the member of `ROLES` that `text` spells, or raise `InputError`."""
    role = str(text).strip().lower().replace("-", "_")
    if role not in ROLES:
        raise InputError(
            f"columns has the unknown role {text!r:.200}.{format_suggestions(role, ROLES)} The "
            f"roles are {', '.join(ROLES)}, and - for an unused column. Give {COLUMNS_EXAMPLES}."
        )
    return role
