"""The table options that a model keeps, and which of them apply to a later table."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kgdb.formats.tabular.layout import find_requested_columns
from kgdb.formats.tabular.schema import find_triple_columns, has_link_columns
from kgdb.formats.tabular.table_options import parse_columns
from kgdb.formats.tabular.triples import preview_table_quietly
from kgdb.graph import Graph
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.utils import progress


def encode_table_options(columns: object, header: bool | None, undirected: bool) -> dict[str, Any]:
    """Return the given keywords of `kgdb.load` as the JSON values of `Graph.table_options`."""
    if isinstance(columns, Mapping):
        columns = {str(role): column for role, column in columns.items()}
    elif isinstance(columns, Iterable) and not isinstance(columns, str | bytes):
        columns = [None if item is None else str(item) for item in columns]
    options = {
        "columns": columns,
        "header": None if header is None else bool(header),
        "undirected": bool(undirected) or None,
    }
    return {name: value for name, value in options.items() if value is not None}


def select_saved_options(graph: Graph, table: object) -> dict[str, Any]:
    """Return the `table_options` of `graph` that apply to `table`: a path, a frame or rows.

    All apply to the graph's own source. `columns` applies to another table unless that states its
    roles, as a header of head, relation and tail or a list of triples does.
    """
    options = dict(graph.table_options)
    if not options.keys() - {"undirected"}:
        return options
    path = Path(table).expanduser() if isinstance(table, str | os.PathLike) else None
    if path and str(path.resolve()) == graph.origin:
        return options
    # Another file need not start as the first did.
    options.pop("header", None)
    header: Sequence[str]
    if path:
        header = preview_table_quietly(path).header if path.is_file() else ()
    else:
        has_file_origin = Path(graph.origin).is_absolute()
        header = list(map(str, getattr(table, "columns", TRIPLE_COLUMNS * has_file_origin)))
    if "columns" in options and len(find_triple_columns(header)) == len(TRIPLE_COLUMNS):
        names = parse_columns(options["columns"]).column_names
        has_all_names = names and len(find_requested_columns(header, names)) == len(names)
        if has_link_columns(header) or not has_all_names:
            del options["columns"]
    return options


def note_saved_options(options: Mapping[str, Any]) -> None:
    """Emit a note that a table is read with the saved `options`, if there are any."""
    flags = []
    if columns := options.get("columns"):
        if isinstance(columns, Mapping):
            columns = [f"{role}={column}" for role, column in columns.items()]
        text = columns if isinstance(columns, str) else ",".join(item or "-" for item in columns)
        flags += ["--columns", text]
    if "header" in options:
        flags.append("--header" if options["header"] else "--no-header")
    if "undirected" in options:
        flags.append("--undirected")
    if flags:
        progress.note(f"Reading the table as in training, with {shlex.join(flags)}.")
