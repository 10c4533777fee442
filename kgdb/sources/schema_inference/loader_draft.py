"""Drafts a loader file, either to write it or to load the tables with it directly."""

import codecs
import os
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kgdb.errors import InputError, strip_credentials
from kgdb.formats.tabular.directory import TABLE_SUFFIXES, list_table_files, list_triple_files
from kgdb.formats.tabular.input_shard import InputShard
from kgdb.formats.tabular.location import get_file_path, is_workbook
from kgdb.formats.tabular.openke import is_openke
from kgdb.formats.tabular.records import read_records, sample_rows
from kgdb.formats.tabular.table_options import DEFAULT_OPTIONS, TableOptions
from kgdb.formats.tabular.transc import is_transc
from kgdb.graph import Graph
from kgdb.sources.loader import build_graph
from kgdb.sources.loader_file import DIRECTORY_LOADER_NAME, LoaderSpec, parse_loader, read_loader
from kgdb.sources.schema_inference.inferred_table import InferredTable
from kgdb.sources.schema_inference.schema import infer_schema
from kgdb.sources.schema_inference.table_classification import (
    TableKind,
    classify_files,
    has_header,
    name_tables,
)
from kgdb.sources.schema_inference.toml_writer import format_loader_file
from kgdb.utils import progress

# An export without rows or a header contains at most a BOM, empty quotes and whitespace.
EMPTY_EXPORT_CHARACTERS = codecs.BOM_UTF8 + b'" \t\r\n'
MAX_EMPTY_EXPORT_BYTES = 100


@dataclass(frozen=True, kw_only=True)
class LoaderDraft:
    """A drafted loader file and a summary of it. The fields are the keys of `kgdb init --json`.

    Attributes:
        path: The loader file's path.
        text: The loader file's TOML.
        nodes: The names of the node tables.
        edges: The names of the edge tables.
        references: The foreign keys, such as "orders.customer_id -> customers".
        omissions: The tables and likely foreign keys that produce no edges.
        doubts: The ambiguities that prevent loading the tables without a loader file.
    """

    path: Path
    text: str
    nodes: list[str]
    edges: list[str]
    references: list[str]
    omissions: list[str]
    doubts: list[str]


def init(
    folder: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    skip_bad: bool = False,
) -> LoaderDraft:
    """Infer the keys of some tables and write a loader file for them. Never overwrites a file.

    Args:
        folder: A directory of tables, or a workbook.
        out: The loader file to write. Defaults to kgdb.toml in the directory, or to the
            workbook's path with the suffix .toml.
        skip_bad: Whether to skip malformed rows, now and whenever the loader file is read.

    Returns:
        The written file's path and text, and a summary of what was inferred.

    Raises:
        InputError: There is no table with a header, or the file exists or cannot be written.
    """
    source = Path(folder).expanduser()
    if not (os.path.lexists(source) and (source.is_dir() or is_workbook(source))):
        raise InputError(
            f"{source} is not a directory or a workbook. Give one that contains your tables."
        )
    path = _get_default_loader_path(source) if out is None else Path(out).expanduser()
    if path.suffix.lower() != ".toml":
        raise InputError(f"kgdb would not read {path} as a loader file. End its name in .toml.")
    exists_message = f"{path} already exists and is unchanged. Move it, or set another with --out."
    if os.path.lexists(path):
        raise InputError(exists_message)
    draft, _ = _draft_from_files(source, path, skip_bad=skip_bad)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(draft.text)
    except FileExistsError as error:
        raise InputError(exists_message) from error
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose another path with --out."
        ) from error
    return draft


def load_tables(
    source: Path,
    origin: str,
    options: TableOptions = DEFAULT_OPTIONS,
    input_shard: InputShard | None = None,
) -> Graph | None:
    """Load a directory with its kgdb.toml, or relational tables with an inferred schema.

    Args:
        source: Any existing path. A workbook is treated as a directory of its sheets.
        origin: The resolved path, to record in the graph.
        options: How to read the tables. With `columns` or `header`, no schema is inferred.
        input_shard: The lines to read of the triple tables that kgdb.toml lists.

    Returns:
        The graph, or None if `source` has neither a loader file nor relational tables.

    Raises:
        InputError: The schema is ambiguous, or kgdb.toml lists a file outside the directory.
    """
    path = _get_default_loader_path(source)
    if source.is_dir():
        if os.path.lexists(path):
            loader = read_loader(path)
            _check_files_in_directory(loader, path)
            return build_graph(
                loader, path, origin=origin, options=options, input_shard=input_shard
            )
        if is_openke(source) or is_transc(Path(origin)):
            return None
    elif not is_workbook(source):
        return None
    if options.columns or options.header is not None:
        return None
    table_kind = classify_files(list_triple_files(source) if source.is_dir() else [source])
    if table_kind is TableKind.NOT_RELATIONAL:
        return None
    # Buffered until it is certain that the source is loaded as relational tables.
    deferred_events: list[progress.Note | progress.Task] = []
    if table_kind is TableKind.RELATIONAL:
        draft, tables = _draft_from_files(source, path, skip_bad=options.skip_bad)
    else:
        try:
            with progress.use_listener(deferred_events.append):
                draft, tables = _draft_from_files(source, path, skip_bad=options.skip_bad)
        except InputError:
            return None
        # An implicit node type is no evidence of relational tables: triple tables imply them too.
        if not any(key.target in tables for table in tables for key in table.foreign_keys):
            return None
    command = f"`kgdb init {shlex.quote(str(source))}{' --skip-bad' * options.skip_bad}`"
    if draft.doubts:
        raise InputError(
            f"{source} holds tables of records, and kgdb cannot tell what graph they are: "
            f"{'; '.join(draft.doubts)}. Run {command}, and complete the loader file that it "
            "drafts. Lists of triples need the header head, relation, tail."
        )
    for event in deferred_events:
        if isinstance(event, progress.Note):
            progress.note(event.text)
    progress.note(
        f"{source} has no loader file, so kgdb guessed its references: "
        f"{'; '.join(draft.references)}. {command} writes the guesses down for you to correct."
    )
    return load_draft(draft, tables, origin=origin, options=options)


def load_draft(
    draft: LoaderDraft, tables: Sequence[InferredTable], *, origin: str, options: TableOptions
) -> Graph:
    """Build the graph that `draft` describes from the `tables` in memory, noting its omissions."""
    for omission in draft.omissions:
        progress.note(f"No edges: {omission}.")
    loader = parse_loader(draft.text.encode(), draft.path)
    cached_tables = [table.records for table in tables]
    return build_graph(
        loader, draft.path, origin=origin, options=options, cached_tables=cached_tables
    )


def create_draft(
    input_tables: Sequence[InferredTable],
    ambiguities: list[str],
    path: Path,
    *,
    skip_bad: bool = False,
) -> LoaderDraft:
    """Infer the schema of some tables and format it as a loader file. Writes nothing.

    Args:
        input_tables: The tables, whose inferred fields are set in place.
        ambiguities: Those that concern the source as a whole. May be appended to.
        path: The loader file's path, to which the paths of the tables are made relative.
        skip_bad: Whether the loader file skips malformed rows.
    """
    tables = infer_schema(input_tables)
    included = [table for table in tables if table.primary_key or table.is_edge_table]
    foreign_keys = [(table, key) for table in included for key in table.foreign_keys]
    if not foreign_keys:
        ambiguities.append("no column surely refers to a table's key")
    comments = [f"CHECK: {ambiguity}." for ambiguity in ambiguities]
    connected_names = {end.name for table, key in foreign_keys for end in (table, key.target)}
    references = (
        f"{table.name}.{'+'.join(key.columns)} -> {key.target.name}" for table, key in foreign_keys
    )
    omissions = [f"{table.name}.{omission}" for table in included for omission in table.omissions]
    omissions += [
        f"{table.name} refers to no table, and none to it"
        for table in included
        if table.name not in connected_names
    ]
    omissions += [
        f"{table.name} is left out, with no key in use and no two references"
        for table in tables
        if table not in included
    ]
    return LoaderDraft(
        path=path,
        text=format_loader_file(tables, comments, path.parent.resolve(), skip_bad=skip_bad),
        nodes=list(dict.fromkeys(table.name for table in included if not table.is_edge_table)),
        edges=[table.name for table in included if table.is_edge_table],
        references=list(dict.fromkeys(references)),
        omissions=omissions,
        doubts=ambiguities
        + [f"in {table.name}, {ambiguity}" for table in tables for ambiguity in table.ambiguities],
    )


def _check_files_in_directory(loader: LoaderSpec, path: Path) -> None:
    """Reject URLs and outside paths: naming a directory grants access to its files only."""
    directory = Path(os.path.abspath(path.parent))  # noqa: PTH100
    for entry in loader.files:
        is_inside = Path(os.path.normpath(directory / entry.path)).is_relative_to(directory)
        if entry.url or not is_inside:
            raise InputError(
                f"{path} reads {strip_credentials(entry.url) if entry.url else entry.path}, which "
                "is "
                "outside its folder. If you want that, give the loader file itself as the source."
            )


def _get_default_loader_path(source: Path) -> Path:
    """Return kgdb.toml in the directory `source`, or the file `source` with the suffix .toml."""
    return source / DIRECTORY_LOADER_NAME if source.is_dir() else source.with_suffix(".toml")


def _draft_from_files(
    source: Path, path: Path, *, skip_bad: bool
) -> tuple[LoaderDraft, list[InferredTable]]:
    """Read the tables in `source`, and return their loader draft for `path` and the tables."""
    paths = list_table_files(source) if source.is_dir() else [source]
    tables, ambiguities = _read_tables(paths, skip_bad=skip_bad)
    if not tables:
        raise InputError(
            f"{source} has no table with a header ({', '.join(TABLE_SUFFIXES)}). Give a directory "
            "of exported tables. Lists of triples need no loader file."
        )
    return create_draft(tables, ambiguities, path, skip_bad=skip_bad), tables


def _read_tables(paths: Sequence[Path], *, skip_bad: bool) -> tuple[list[InferredTable], list[str]]:
    """Return the tables that have a header, and messages on missing headers and name clashes."""
    for path in paths:
        if path.name != path.name.encode(errors="replace").decode():
            raise InputError(f"The name of {str(path)!a} is not UTF-8 text. Rename the file.")
    table_names = name_tables(paths)
    name_counts = Counter(name.casefold() for name in table_names.values())
    tables, ambiguities = [], []
    for location, name in table_names.items():
        path = get_file_path(location)
        is_small = path.stat().st_size < MAX_EMPTY_EXPORT_BYTES
        if is_small and not path.read_bytes().strip(EMPTY_EXPORT_CHARACTERS):
            progress.note(f"{location}: skipped, as it is empty.")
        elif not has_header(sample_rows(location)):
            ambiguities.append(f"{name} seems to have no header, and is left out")
        else:
            if name_counts[name.casefold()] > 1:
                ambiguities.append(f"{name} in {path.name} has another table's name")
            tables.append(InferredTable(read_records(location, skip_bad=skip_bad), name))
    return tables, ambiguities
