"""Schema and parser of loader files: TOML that lists a source's files and how to read them.

The field names of the models are the keys of the TOML file.
"""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
    field_validator,
)

from kgdb.errors import InputError, format_suggestions
from kgdb.formats.decompression import open_bytes
from kgdb.formats.nesting import MAX_DEPTH, create_depth_error
from kgdb.formats.tabular.graph_tables import ID_SEPARATOR
from kgdb.formats.tabular.table_options import ColumnSpec, parse_columns
from kgdb.formats.tabular.text_files import is_json
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.utils import paths

# A directory that contains a loader file of this name is loaded through it.
DIRECTORY_LOADER_NAME = "kgdb.toml"
MAX_LOADER_BYTES = 4 << 20
MAX_FILE_NAME_BYTES = 255
MAX_PATH_LENGTH = 1024
# tomllib's memory use is quadratic in the number of parts of a dotted key.
DEEP_KEY_PATTERN = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}"""
)
# What to tell the user to write, by pydantic's error type.
_EXPECTED_TYPES = {
    "string_type": "a string",
    "int_type": "an integer",
    "bool_type": "true or false",
}


def _parse_column_names(value: object) -> list[Any]:
    """Convert a column name or a list of them to a list. Raise `ValueError` for other values."""
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError(f"is {value!r:.200}. Give a column's name, or a list.")
    return names


def _parse_column_roles(value: object) -> list[str]:
    """Convert any form of `columns` to its items. Raise `ValueError` if it is invalid."""
    try:
        parse_columns(value)
    except InputError as error:
        raise ValueError(str(error).removeprefix("columns ")) from None
    if isinstance(value, dict):
        return [f"{role}={column}" for role, column in value.items()]
    return (
        value.split(",")
        if isinstance(value, str)
        else [str(item) for item in cast(list[Any], value)]
    )


# One or more columns, written as a name or as a list of names.
ColumnNames = Annotated[tuple[str, ...], BeforeValidator(_parse_column_names)]
TableSeparator = Literal["\t", ",", ";", "|"]


class LoaderSection(BaseModel):
    """Base of a loader file's TOML tables: immutable, hashable, and without unknown keys."""

    # Deferred, so that commands which read no loader file do not build the validators. Inputs are
    # hidden because a URL may contain a password.
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _reject_nul(cls, value: object) -> object:
        """Return `value`, or raise `ValueError` if it is a string with a NUL character."""
        if isinstance(value, str) and "\0" in value:
            raise ValueError("contains a NUL character. Remove it.")
        return value


class FileEntry(LoaderSection):
    """The keys that all entries of a loader file share.

    Attributes:
        path: Relative to the loader file, or to KGDB_DATA if `url` is set.
        url: The address to download the file from.
        member: The file's name within the tar or zip archive at `url`.
        sha256: The expected checksum of the extracted, decompressed contents.
        lines: The expected line count of the extracted, decompressed contents.
    """

    path: str
    url: str | None = Field(default=None, repr=False)
    member: str | None = None
    sha256: str | None = None
    lines: StrictInt | None = None


class TableEntry(FileEntry):
    """A file that contains a table. `sheet` selects the table in a workbook."""

    sheet: str | None = None


class TriplesEntry(TableEntry):
    """A `[[triples]]` entry: a table with one triple per row.

    Attributes:
        split: The split of all rows.
        negatives: Whether the rows are false triples.
        separator: The field separator, or None to detect it.
        head: The name of the head column.
        relation: The name of the relation column.
        tail: The name of the tail column.
        relation_name: The relation of all rows, for a table without a relation column.
        columns: The roles of the columns, in place of `head`, `relation` and `tail`.
        header: Whether the first row is a header, or None to detect it.
        undirected: Whether each row also states its reverse.
    """

    split: Literal["train", "valid", "test"] | None = None
    negatives: StrictBool = False
    separator: Literal["\t", ",", ";", "|", " "] | None = None
    head: str | None = None
    relation: str | None = None
    tail: str | None = None
    relation_name: str | None = None
    columns: Annotated[tuple[str, ...], BeforeValidator(_parse_column_roles)] = ()
    header: StrictBool | None = None
    undirected: StrictBool = False

    @property
    def column_spec(self) -> ColumnSpec | None:
        """The roles that the entry gives to columns, or None if it gives none."""
        names = {role: getattr(self, role) for role in TRIPLE_COLUMNS if getattr(self, role)}
        return parse_columns(columns) if (columns := self.columns or names) else None


class RecordsEntry(TableEntry):
    """A node or edge table.

    Attributes:
        separator: The field separator, or None to detect it.
        header: The names of the leading columns, for a table that has no header.
    """

    separator: TableSeparator | None = None
    header: ColumnNames = ()


class ReferenceEntry(LoaderSection):
    """A foreign key of a node table, which gives one edge per row.

    Attributes:
        column: The columns that contain the key of the edge's tail.
        to: The node type of the tail.
        relation_name: The relation of the edges. Defaults to the column's name.
    """

    column: ColumnNames
    to: str
    relation_name: str | None = None


class NodesEntry(RecordsEntry):
    """A `[[nodes]]` entry: a table with one node per row.

    Attributes:
        type: The node type, which is also the prefix of the node ids.
        key: The primary key columns.
        name: The columns that are joined to form the display name.
        attributes: The columns to load as attributes.
        references: The foreign keys.
    """

    type: str
    key: ColumnNames
    name: ColumnNames = ()
    attributes: ColumnNames = ()
    references: tuple[ReferenceEntry, ...] = ()

    @property
    def required_columns(self) -> list[str]:
        """The columns that the table must have."""
        foreign_key_columns = [name for reference in self.references for name in reference.column]
        return [*self.key, *self.name, *self.attributes, *foreign_key_columns]

    @property
    def foreign_keys(self) -> list[tuple[ColumnNames, str]]:
        """The columns and the target node type of each reference."""
        return [(reference.column, reference.to) for reference in self.references]


class EdgesEntry(RecordsEntry):
    """An `[[edges]]` entry: a table with one edge per row.

    Attributes:
        head: The columns that contain the key of the head node.
        head_type: The node type of the head.
        tail: The columns that contain the key of the tail node.
        tail_type: The node type of the tail.
        relation: The name of the relation column.
        relation_name: The relation of all rows, for a table without a relation column.
        weight: The name of the column of weights.
        time: The name of the column of times.
        undirected: Whether each row also states its reverse.
    """

    head: ColumnNames
    head_type: str
    tail: ColumnNames
    tail_type: str
    relation: str | None = None
    relation_name: str | None = None
    weight: str | None = None
    time: str | None = None
    undirected: StrictBool = False

    @property
    def required_columns(self) -> list[str]:
        """The columns that the table must have."""
        return [*self.head, *self.tail, *filter(None, [self.relation, self.weight, self.time])]

    @property
    def foreign_keys(self) -> list[tuple[ColumnNames, str]]:
        """The columns and the node type of the head, then of the tail."""
        return [(self.head, self.head_type), (self.tail, self.tail_type)]


class OpenKEEntry(FileEntry):
    """An `[[openke]]` entry: one of the id files of OpenKE's layout."""

    part: Literal["entity", "relation", "train", "valid", "test"]


class LabelsEntry(FileEntry):
    """A `[[labels]]` entry. Each label is truncated at the first occurrence of `cut_at`."""

    of: Literal["entity", "relation"]
    cut_at: str | None = None


class AttributesEntry(TableEntry):
    """An `[[attributes]]` entry. `name` is the attribute name for the values of a JSON object."""

    name: str | None = None


class ExtraTriplesEntry(FileEntry):
    """An `[[extra]]` entry: triples that accompany a source but are not part of its graph."""

    name: str


class LoaderSpec(LoaderSection):
    """A parsed loader file.

    `entities` and `relations` are counts to verify after loading. With `skip_bad`, the malformed
    rows of all tables are skipped.
    """

    description: str = ""
    credit: str = ""
    entities: StrictInt | None = None
    relations: StrictInt | None = None
    skip_bad: StrictBool = False
    triples: tuple[TriplesEntry, ...] = ()
    nodes: tuple[NodesEntry, ...] = ()
    edges: tuple[EdgesEntry, ...] = ()
    openke: tuple[OpenKEEntry, ...] = ()
    labels: tuple[LabelsEntry, ...] = ()
    attributes: tuple[AttributesEntry, ...] = ()
    extra: tuple[ExtraTriplesEntry, ...] = ()

    @property
    def files(self) -> list[FileEntry]:
        """All entries."""
        return [
            *self.triples,
            *self.relational_tables,
            *self.openke,
            *self.labels,
            *self.attributes,
            *self.extra,
        ]

    @property
    def relational_tables(self) -> list[NodesEntry | EdgesEntry]:
        """The `[[nodes]]` and `[[edges]]` entries."""
        return [*self.nodes, *self.edges]


def list_loader_names() -> list[str]:
    """Return the sorted names of the loaders that ship with kgdb."""
    return sorted(path.stem for path in paths.get_bundled_directory("loaders").glob("*.toml"))


def get_shipped_loader_path(name: str) -> Path:
    """Return the path of the shipped loader file `name`."""
    return paths.get_bundled_directory("loaders") / f"{name}.toml"


def read_loader(path: Path) -> LoaderSpec:
    """Read and validate the loader file at `path`. See `parse_loader`."""
    with open_bytes(path, max_size=MAX_LOADER_BYTES) as stream:
        return parse_loader(stream.read(), path)


def parse_loader(content: bytes, path: Path) -> LoaderSpec:
    """Parse and validate a loader file without opening the files that it lists.

    Args:
        content: TOML in UTF-8.
        path: The file's path, for error messages.

    Raises:
        InputError: The TOML is malformed, a key is unknown, missing or of the wrong type, or the
            entries are inconsistent.
    """
    try:
        if DEEP_KEY_PATTERN.search(text := content.decode("utf-8-sig")):
            raise create_depth_error(path)
        document = tomllib.loads(text)
    except RecursionError:
        raise create_depth_error(path) from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}. Correct it.") from error
    try:
        loader = LoaderSpec.model_validate(document)
    except ValidationError as error:
        raise InputError(_format_validation_error(error, path)) from None
    _check_file_entries(loader, path)
    _check_relational_tables(loader, path)
    return loader


def _format_validation_error(error: ValidationError, path: Path) -> str:
    """Describe one failure with its entry, key and remedy."""
    # A misspelled key is both unknown and missing. Only the former yields a suggestion.
    failure = min(error.errors(), key=lambda failure: failure["type"] != "extra_forbidden")
    # `loc` alternates keys and list indices. A final index points at an entry that is no table.
    keys, indices = [str(key) for key in failure["loc"][::2]], failure["loc"][1::2]
    *parent_keys, key = keys
    section: Any = LoaderSpec
    location = str(path)
    for parent_key, index in zip(parent_keys, indices, strict=False):
        section = get_args(section.model_fields[parent_key].annotation)[0]
        location += f", [[{parent_key}]] number {int(index) + 1}"
    match failure["type"]:
        case "extra_forbidden":
            known_keys = section.model_fields
            remedy = (
                format_suggestions(key, known_keys) or f" The keys are {', '.join(known_keys)}."
            )
            return f"{location} has the unknown key {key!r}.{remedy}"
        case "missing":
            return f"{location} lacks the key {key!r}. Add it."
        case "tuple_type" | "model_type":
            return f"{location}: start each entry of {key} with the line [[{'.'.join(keys)}]]."
        case "value_error":
            return f"{location}: {key} {failure['ctx']['error']}"
    value = failure["input"]
    actual = f"of type {type(value).__name__}" if key == "url" else f"{value!r:.200}"
    expected = _EXPECTED_TYPES.get(failure["type"]) or f"one of {failure['ctx']['expected']}"
    return f"{location}: {key} is {actual}. Make it {expected}."


def _check_file_entries(loader: LoaderSpec, path: Path) -> None:
    """Check that the entries describe a graph, and that each is complete and names a file."""
    openke_parts = {entry.part for entry in loader.openke}
    if not (loader.triples or loader.nodes or loader.edges or openke_parts):
        raise InputError(
            f"{path} lists no files. Add [[triples]], or [[nodes]] and [[edges]], with "
            'path = "FILE".'
        )
    if openke_parts and (missing := {"entity", "relation", "train"} - openke_parts):
        raise InputError(f'{path} needs an [[openke]] file with part = "{min(missing)}". Add it.')
    for triples in loader.triples:
        if triples.columns:
            spec = parse_columns(triples.columns)
            has_relation = "relation" in {*spec.columns, *spec.constants}
            if (
                triples.head
                or triples.relation
                or triples.tail
                or (has_relation and triples.relation_name)
            ):
                raise InputError(
                    f"{path} describes the columns of {triples.path} twice. Keep only columns."
                )
        elif any((triples.head, triples.relation, triples.relation_name, triples.tail)) and not (
            triples.head and triples.tail and bool(triples.relation) != bool(triples.relation_name)
        ):
            raise InputError(
                f"{path} describes the columns of {triples.path} in part. Give head, tail and "
                "either relation (a column) or relation_name (for all rows)."
            )
    for entry in loader.files:
        file_name = Path(entry.path).name
        if (
            file_name in ("", "..")
            or len(file_name.encode()) > MAX_FILE_NAME_BYTES
            or len(entry.path) > MAX_PATH_LENGTH
        ):
            raise InputError(f"{path}: the path {entry.path!r:.200} names no file. Correct it.")
    for attributes in loader.attributes:
        if attributes.name is not None and not is_json(Path(attributes.path)):
            raise InputError(
                f"{path} sets name for {attributes.path}, but only a JSON file takes that key. "
                "Remove it, and name the attribute in the table's header."
            )


def _check_relational_tables(loader: LoaderSpec, path: Path) -> None:
    """Check that every foreign key matches the primary key of a declared node type."""
    key_lengths: dict[str, int] = {}
    for nodes in loader.nodes:
        if not nodes.key or not nodes.type.strip() or ID_SEPARATOR in nodes.type:
            raise InputError(
                f"{path}: give {nodes.path} a key, and a type with no {ID_SEPARATOR!r}."
            )
        if key_lengths.setdefault(nodes.type, len(nodes.key)) != len(nodes.key):
            raise InputError(
                f"{path}: the tables of type {nodes.type!r} have keys of different lengths. "
                "Give them the same number of columns, or different types."
            )
    for edges in loader.edges:
        if bool(edges.relation) == bool((edges.relation_name or "").strip()):
            raise InputError(
                f"{path}: give {edges.path} either relation (a column) or relation_name "
                "(for all rows)."
            )
    for entry in loader.relational_tables:
        for columns, node_type in entry.foreign_keys:
            if node_type not in key_lengths:
                raise InputError(
                    f"{path}: {entry.path} refers to the type {node_type!r}, which no [[nodes]] "
                    f"has.{format_suggestions(node_type, key_lengths)} Add a [[nodes]] entry of "
                    "that "
                    "type. Its key may be this same column."
                )
            if len(columns) != key_lengths[node_type]:
                raise InputError(
                    f"{path}: {entry.path} refers to {node_type!r} by {list(columns)}, but its key "
                    f"has {key_lengths[node_type]} column(s). Give as many, in the key's order."
                )
