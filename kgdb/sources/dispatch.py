"""Detects the type of a source and calls the matching reader."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from kgdb.errors import InputError, format_suggestions, strip_credentials
from kgdb.formats.tabular import read_directory, read_labels, read_openke
from kgdb.formats.tabular.directory import (
    find_label_files,
    list_attribute_files,
    list_data_files,
    note_unread_graph_files,
    note_unread_subdirectories,
)
from kgdb.formats.tabular.graph_tables import GraphTables
from kgdb.formats.tabular.in_memory import convert_to_frame, read_frame_table
from kgdb.formats.tabular.input_shard import InputShard
from kgdb.formats.tabular.layout_directories import read_layout_directory
from kgdb.formats.tabular.ogb import find_ogb_directory, read_ogb
from kgdb.formats.tabular.openke import find_openke_files, is_openke
from kgdb.formats.tabular.saved_options import encode_table_options
from kgdb.formats.tabular.table_options import TableOptions, parse_columns
from kgdb.formats.tabular.text_files import strip_gz_suffix
from kgdb.formats.tabular.transc import get_transc_name, is_transc, read_transc
from kgdb.formats.tabular.triples import read_edge_table
from kgdb.graph import Graph
from kgdb.graph.convert import from_networkx, from_pyg, is_ogb_graph
from kgdb.graph.operations import DEFAULT_GRAPH_NAME
from kgdb.sources.graph_builder import add_attributes, build_graph_from_tables
from kgdb.sources.graph_files import find_graph_file, load_graph_file
from kgdb.sources.loader import read_extra_triples, run_loader
from kgdb.sources.loader_file import (
    DIRECTORY_LOADER_NAME,
    get_shipped_loader_path,
    list_loader_names,
)
from kgdb.sources.pykeen import is_pykeen, load_pykeen
from kgdb.sources.rdf import is_rdf, load_rdf
from kgdb.sources.schema_inference import load_frames, load_tables

# Marks a source as a loader's name where a path of the same name exists.
LOADER_PREFIX = "loader:"


def load(
    source: object,
    *,
    name: str | None = None,
    attributes: object = None,
    properties: Sequence[str] = (),
    columns: object = None,
    header: bool | None = None,
    undirected: bool = False,
    format: str | None = None,
    base: str | None = None,
    context: object = None,
    skip_bad: bool = False,
    plumbing: bool = False,
    input_shard: InputShard | None = None,
) -> Graph:
    """Load a graph from any source other than a database.

    Args:
        source: A loader's name, the path of a loader file, data file or directory, a data frame
            or a dict of them, a networkx or rdflib graph, PyG data, a PyKEEN triples factory or
            dataset, triples, or a `Graph`.
        name: The graph's name. Defaults to the name of the loader, file or directory.
        attributes: A table of attributes to add.
        properties: The networkx or GraphML node properties to load as attributes.
        columns: Tables only. The roles of the columns, in a form that `parse_columns` takes.
        header: Tables only. Whether a file's first row is a header, or None to detect it.
        undirected: Tables only. Whether each row also states its reverse.
        format: RDF only. The serialization format, if the file extension does not show it.
        base: RDF only. The base IRI for relative IRIs.
        context: JSON-LD only. Local copies of remote contexts.
        skip_bad: Whether to skip the malformed rows of a table, or statements of RDF.
        plumbing: RDF only. Whether to keep the structural triples that are omitted by default.
        input_shard: The lines to read of each triple table, in a distributed run. Other sources
            are read in full, and leave `input_shard.is_used` false.

    Raises:
        InputError: The source is missing, malformed or without triples, or an option does not
            apply to it.
    """
    is_rdf_source = is_rdf(source, format)
    if not (is_rdf_source or _is_missing_path(source)):
        reject_rdf_options(format=format, base=base, context=context, plumbing=plumbing)
    graph_file = None if is_rdf_source else find_graph_file(source)
    if is_rdf_source or graph_file or _is_graph_object(source):
        reject_table_options(
            columns=columns,
            header=header,
            undirected=undirected,
            skip_bad=skip_bad and not is_rdf_source,
        )
    table_options = encode_table_options(columns, header, undirected)
    columns = table_options.get("columns")
    options = TableOptions(
        columns=None if columns is None else parse_columns(columns),
        header=header,
        undirected=undirected,
        skip_bad=skip_bad,
    )
    if _is_instance(source, "networkx", "Graph"):
        graph = from_networkx(source, name=DEFAULT_GRAPH_NAME, properties=properties)
    elif graph_file and graph_file.format == "graphml":
        graph = load_graph_file(graph_file, properties)
    elif properties:
        raise InputError(
            "Only the nodes of a Neo4j or networkx graph, or of GraphML, have properties, and the "
            "source is none of them. Give the values as a table of attributes instead."
        )
    elif graph_file:
        graph = load_graph_file(graph_file)
    elif is_rdf_source:
        graph = load_rdf(
            source, format=format, base=base, context=context, skip_bad=skip_bad, plumbing=plumbing
        )
    elif isinstance(source, str):
        graph = _load_name_or_path(source, options, input_shard)
    elif isinstance(source, os.PathLike):
        graph = _load_path(Path(source), options, input_shard)
    else:
        graph = _load_object(source, options)
    if is_rdf_source or graph_file:
        note_skipped_subdirectories(source)
    if not len(graph.triples):
        raise InputError(f"The source {graph.name!r} has no facts. Give at least one true triple.")
    if table_options:
        graph = replace(graph, table_options=table_options)
    if name is not None:
        graph = replace(graph, name=name)
    if attributes is not None:
        graph = add_attributes(graph, attributes, input_shard=input_shard)
    return graph


def is_table_source(source: object) -> bool:
    """Return whether `source` is a table, a directory of them or rows, so takes table options."""
    if is_rdf(source, None) or find_graph_file(source) or _is_graph_object(source):
        return False
    if not isinstance(source, str | os.PathLike):
        return not isinstance(source, Mapping)
    path = Path(source).expanduser()
    is_loader = path.suffix.lower() == ".toml" or os.path.lexists(path / DIRECTORY_LOADER_NAME)
    return os.path.lexists(path) and not is_loader


def note_skipped_subdirectories(source: object) -> None:
    """Emit the note of `note_unread_subdirectories` if `source` names a directory."""
    if isinstance(source, str | os.PathLike) and (path := Path(source).expanduser()).is_dir():
        note_unread_subdirectories(path)


def reject_rdf_options(**options: object) -> None:
    """Raise `InputError` if any of the RDF `options` is set. Call it for a non-RDF source."""
    if flags := [f"--{name.replace('_', '-')}" for name, value in options.items() if value]:
        raise InputError(f"{flags[0]} is for RDF files, and the source is not RDF. Omit it.")


def reject_table_options(*, header: bool | None = None, **options: object) -> None:
    """Raise `InputError` if `header` or another of `options` is set. Call it for other sources."""
    options["header" if header else "no_header"] = header is not None
    if flags := [f"--{name.replace('_', '-')}" for name, value in options.items() if value]:
        kinds = "RDF files and tables" if flags[0] == "--skip-bad" else "tables"
        raise InputError(f"{flags[0]} is for {kinds}, and the source is not one. Omit it.")


def extra_triples(loader: str | os.PathLike[str]) -> dict[str, pl.DataFrame]:
    """Read the `[[extra]]` tables of a loader.

    Args:
        loader: A loader's name, or the path of a loader file.

    Returns:
        By table name, the distinct triples that are not in the loader's graph, as the columns
        `head`, `relation` and `tail`.
    """
    name = str(loader).removeprefix(LOADER_PREFIX).lower()
    path = (
        get_shipped_loader_path(name) if name in list_loader_names() else Path(loader).expanduser()
    )
    return read_extra_triples(path)


def _load_name_or_path(source: str, options: TableOptions, input_shard: InputShard | None) -> Graph:
    """Load a shipped loader's name or a path. Raise `InputError` if `source` is both."""
    loader_name = source.removeprefix(LOADER_PREFIX).lower()
    if loader_name in list_loader_names():
        if _contains_data(Path(source)):
            raise InputError(
                f"{source!r} is both a loader's name and a path here. Write ./{source} for the "
                f"path or {LOADER_PREFIX}{loader_name} for the loader."
            )
        return run_loader(
            get_shipped_loader_path(loader_name),
            origin=loader_name,
            options=options,
            input_shard=input_shard,
        )
    if not source.strip():
        raise InputError("The source is empty. Give a loader's name, a file or a directory.")
    if "://" in source:
        raise InputError(
            f"Cannot load the address {strip_credentials(source)}. Download it and give the file."
        )
    return _load_path(Path(source), options, input_shard)


def _is_missing_path(source: object) -> bool:
    """Return whether `source` is a string or path that names neither a loader nor a file."""
    if not isinstance(source, str | os.PathLike):
        return False
    is_loader = str(source).removeprefix(LOADER_PREFIX).lower() in list_loader_names()
    return not (is_loader or os.path.exists(os.path.expanduser(source)))  # noqa: PTH110, PTH111


def _contains_data(path: Path) -> bool:
    """Return whether `path` is a file, or a directory with data files or a loader file."""
    if not path.is_dir():
        return path.is_file()
    return bool(list_data_files(path)) or is_transc(path) or (path / DIRECTORY_LOADER_NAME).exists()


def _load_path(source: Path, options: TableOptions, input_shard: InputShard | None) -> Graph:
    """Load relational tables, a directory, a loader file or a triple table from `source`."""
    try:
        path = source.expanduser()
        path.stat()
    except FileNotFoundError:
        raise _create_not_found_error(path) from None
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot open {str(source)!r:.200}: {error!s:.200}. Check the path."
        ) from error
    origin = str(path.resolve())
    if path.is_dir() and not os.path.lexists(path / DIRECTORY_LOADER_NAME):
        return _load_directory(path, origin, options, input_shard)
    if (graph := load_tables(path, origin, options, input_shard)) is not None:
        return graph
    if path.suffix.lower() == ".toml":
        return run_loader(path, origin=origin, options=options, input_shard=input_shard)
    tables = read_edge_table(path, options, input_shard)
    return build_graph_from_tables(tables, name=strip_gz_suffix(path).stem, origin=origin)


def _load_directory(
    directory: Path, origin: str, options: TableOptions, input_shard: InputShard | None
) -> Graph:
    """Load a directory without a loader file: by its layout, as relational tables or triples."""
    resolved = Path(origin)
    name, ogb_directory = resolved.name, find_ogb_directory(directory)
    has_fixed_columns = ogb_directory or is_transc(resolved) or is_openke(directory)
    if has_fixed_columns and (options.columns or options.header is not None):
        raise InputError(
            f"{directory} has a layout with fixed columns. Omit --columns and --header."
        )
    if ogb_directory:
        tables = read_ogb(ogb_directory, options)
        name = resolved.parent.name if name == "raw" else name
    elif is_transc(resolved):
        tables, name = GraphTables.from_triples(*read_transc(resolved)), get_transc_name(resolved)
    elif is_openke(directory):
        tables = GraphTables.from_triples(*read_openke(find_openke_files(directory)))
    elif layout_tables := read_layout_directory(directory, options, input_shard):
        tables = layout_tables
    elif (graph := load_tables(directory, origin, options, input_shard)) is not None:
        note_unread_subdirectories(directory)
        note_unread_graph_files(directory)
        return graph
    else:
        tables = read_directory(directory, options, input_shard)
    if not (ogb_directory or is_transc(resolved)):
        note_unread_subdirectories(directory)
    labels = {kind: read_labels(path) for kind, path in find_label_files(directory).items()}
    graph = build_graph_from_tables(
        tables.as_undirected() if options.undirected else tables,
        name=name,
        origin=origin,
        labels=labels,
    )
    for path in list_attribute_files(directory):
        graph = add_attributes(graph, path, input_shard=input_shard)
    return graph


def _create_not_found_error(path: Path) -> InputError:
    """Create the error for a missing `path`, which suggests similar loaders and files."""
    siblings = [str(sibling) for sibling in path.parent.glob("*")]
    suggestion = format_suggestions(str(path), [*list_loader_names(), *siblings])
    return InputError(
        f"There is no file, folder or loader {str(path)!r}.{suggestion} "
        f"The loaders are {', '.join(list_loader_names())}."
    )


def _load_object(source: Any, options: TableOptions) -> Graph:
    """Convert a `Graph`, PyG or PyKEEN data, a data frame, a dict of frames or tuples."""
    if isinstance(source, Graph):
        return source
    if _is_instance(source, "torch_geometric.data.data", "BaseData") or is_ogb_graph(source):
        return from_pyg(source, name=DEFAULT_GRAPH_NAME)
    if is_pykeen(source):
        return load_pykeen(source, name=DEFAULT_GRAPH_NAME)
    if isinstance(source, Mapping):
        return replace(load_frames(source, options), name=DEFAULT_GRAPH_NAME)
    if (frame := convert_to_frame(source, options)) is not None:
        if options.header is not None:
            raise InputError("header is for files, and the source is in memory. Omit it.")
        return build_graph_from_tables(read_frame_table(frame, options), name=DEFAULT_GRAPH_NAME)
    raise InputError(
        f"Cannot load an object of type {type(source).__name__}. Give a loader's name, a path, "
        "a data frame or a dict of them, a networkx or rdflib graph, PyG data, a PyKEEN triples "
        "factory or a list of triples."
    )


def _is_graph_object(source: object) -> bool:
    """Return whether `source` is a graph of kgdb, networkx, PyG, OGB or PyKEEN."""
    return (
        isinstance(source, Graph)
        or _is_instance(source, "networkx", "Graph")
        or _is_instance(source, "torch_geometric.data.data", "BaseData")
        or is_ogb_graph(source)
        or is_pykeen(source)
    )


def _is_instance(source: object, module: str, class_name: str) -> bool:
    """Return whether `source` is an instance of `module.class_name`, without importing `module`.

    If an instance exists, `module` is already imported.
    """
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], class_name))
