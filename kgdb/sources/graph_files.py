"""Detect and load the files that hold a whole graph and are not RDF: GraphML and OBO."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from kgdb.errors import InputError
from kgdb.formats.graphml import has_graphml_root, read_graphml
from kgdb.formats.obo import has_obo_header
from kgdb.formats.rdf.compression import read_header, strip_compression_suffix
from kgdb.formats.rdf.syntaxes import OWL_REMEDY
from kgdb.graph import Graph
from kgdb.graph.convert import from_networkx
from kgdb.sources.loader_file import list_loader_names
from kgdb.sources.obo import load_obo

_SUFFIXES: dict[str, Literal["graphml", "obo"]] = {
    ".graphml": "graphml",
    ".graphmlz": "graphml",
    ".obo": "obo",
}
_GRAPH_REMEDY = "Save it as GraphML, in Gephi or with networkx"
# Formats that would otherwise be read as tables: the name and the remedy of each.
_UNSUPPORTED_FORMATS = {
    ".gexf": ("GEXF", _GRAPH_REMEDY),
    ".gml": ("GML", _GRAPH_REMEDY),
    ".owx": ("OWL/XML", OWL_REMEDY),
    ".ofn": ("OWL's functional syntax", OWL_REMEDY),
    ".omn": ("OWL's Manchester syntax", OWL_REMEDY),
}
# A directory with such a file is read as tables.
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".toml")


class GraphFile(NamedTuple):
    """A file in `format`, and the `source` that names it: the file itself or its directory."""

    format: Literal["graphml", "obo"]
    path: Path
    source: Path


def find_graph_file(source: object) -> GraphFile | None:
    """Return the GraphML or OBO file that `source` names, by its extension or its first bytes.

    A directory without tables stands for its only such file, as LightRAG's working directory does.

    Raises:
        InputError: If such a directory has several, or the file has an unsupported graph format.
    """
    is_name = isinstance(source, str) and (
        not source.strip() or source.lower() in list_loader_names()
    )
    if is_name or not isinstance(source, str | os.PathLike):
        return None
    try:
        path = Path(source).expanduser()
        if path.is_dir():
            return _find_in_directory(path)
        if not path.is_file():
            return None
    except (OSError, RuntimeError, ValueError):
        # The reader of other sources reports the invalid path.
        return None
    suffix = _get_suffix(path)
    if suffix in _SUFFIXES:
        return GraphFile(_SUFFIXES[suffix], path, path)
    if suffix in _UNSUPPORTED_FORMATS:
        format_name, remedy = _UNSUPPORTED_FORMATS[suffix]
        raise InputError(f"{path} is {format_name}, which kgdb does not read. {remedy}.")
    if suffix not in ("", ".xml", ".txt"):
        return None
    try:
        header = read_header(path, str(path))
    except InputError:
        # The reader of tables reports the unreadable file.
        return None
    if has_graphml_root(header):
        return GraphFile("graphml", path, path)
    return GraphFile("obo", path, path) if has_obo_header(header) else None


def load_graph_file(file: GraphFile, properties: Sequence[str] = ()) -> Graph:
    """Load `file`. `properties` names the data of GraphML's nodes that become attributes.

    Raises:
        InputError: If the file is unreadable or invalid, or lacks one of `properties`.
    """
    source = file.source.resolve()
    name = source.name if source.is_dir() else strip_compression_suffix(file.path).stem
    if file.format == "obo":
        return load_obo(file.path, name=name, origin=str(source))
    graph = from_networkx(read_graphml(file.path), name=name, properties=properties)
    return replace(graph, origin=str(source))


def _find_in_directory(directory: Path) -> GraphFile | None:
    """Return the only graph file of `directory`, unless it has none or has tables too."""
    files = sorted(p for p in directory.iterdir() if p.is_file() and not p.name.startswith("."))
    graph_files = [path for path in files if _get_suffix(path) in _SUFFIXES]
    has_tables = any(
        _get_suffix(path) in _TABLE_SUFFIXES
        and not path.name.lower().startswith(("readme", "licen"))
        for path in files
    )
    if has_tables or not graph_files:
        return None
    if len(graph_files) > 1:
        raise InputError(
            f"{directory} has several graph files: {', '.join(p.name for p in graph_files):.300}. "
            "Give the path of one."
        )
    return GraphFile(_SUFFIXES[_get_suffix(graph_files[0])], graph_files[0], directory)


def _get_suffix(path: Path) -> str:
    return strip_compression_suffix(path).suffix.lower()
