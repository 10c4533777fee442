"""Builds the graph that a loader file describes."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular import read_labels, read_openke, read_triples
from kgdb.formats.tabular.graph_tables import GraphTables
from kgdb.formats.tabular.input_shard import InputShard
from kgdb.formats.tabular.records import RecordTable
from kgdb.formats.tabular.table_options import DEFAULT_OPTIONS, TableOptions
from kgdb.formats.tabular.triples import read_edge_table
from kgdb.formats.tabular.workbook import select_table
from kgdb.graph import Graph
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.sources.file_resolver import resolve_files
from kgdb.sources.graph_builder import add_attributes, build_graph_from_tables
from kgdb.sources.loader_file import (
    DIRECTORY_LOADER_NAME,
    FileEntry,
    LoaderSpec,
    TriplesEntry,
    read_loader,
)
from kgdb.sources.relational_tables import join_tables
from kgdb.utils import progress


def run_loader(
    path: Path,
    *,
    origin: str,
    options: TableOptions = DEFAULT_OPTIONS,
    input_shard: InputShard | None = None,
) -> Graph:
    """Read the loader file at `path` and build its graph. See `build_graph`."""
    return build_graph(
        read_loader(path), path, origin=origin, options=options, input_shard=input_shard
    )


def build_graph(
    loader: LoaderSpec,
    path: Path,
    *,
    origin: str,
    options: TableOptions = DEFAULT_OPTIONS,
    cached_tables: Iterable[RecordTable] = (),
    input_shard: InputShard | None = None,
) -> Graph:
    """Read the files that a loader lists, downloading them if necessary, and build the graph.

    Args:
        loader: The parsed loader file.
        path: The loader file's path, which need not exist. It determines the graph's name and
            the base of relative paths.
        origin: The origin to record in the graph.
        options: Its `skip_bad` and `undirected` apply to all tables.
        cached_tables: Node and edge tables that are already in memory.
        input_shard: The lines to read of each `[[triples]]` table, in a distributed run.

    Raises:
        InputError: A file is unavailable or malformed, or differs from the loader's checksums or
            counts.
    """
    if options.columns or options.header is not None:
        key = "columns" if options.columns else "header"
        raise InputError(
            f"--{key} does not apply to the loader file {path}. Set {key} in its entries."
        )
    if options.skip_bad:
        loader = loader.model_copy(update={"skip_bad": True})
    name = path.stem
    if path.name == DIRECTORY_LOADER_NAME:
        # A directory and its kgdb.toml are the same source.
        directory = path.parent.resolve()
        name, origin = directory.name, origin and str(directory)
    required_files = [*loader.triples, *loader.relational_tables, *loader.openke]
    local_paths = resolve_files(required_files, path.parent)
    parts = [join_tables(loader, local_paths, cached_tables)]
    for triples_entry in loader.triples:
        parts.append(
            _read_triples_entry(
                triples_entry, local_paths[triples_entry], input_shard, skip_bad=loader.skip_bad
            )
        )
    if loader.openke:
        openke_paths: dict[str, Path] = {entry.part: local_paths[entry] for entry in loader.openke}
        parts.append(GraphTables.from_triples(*read_openke(openke_paths)))
    tables = GraphTables.concat(parts)
    graph = build_graph_from_tables(
        tables.as_undirected() if options.undirected else tables,
        name=name,
        origin=origin,
        labels=_read_label_entries(loader, path.parent),
    )
    if loader.nodes and not len(graph.triples):
        raise InputError(
            f"{path} gives nodes but no edges. Add references to a [[nodes]] entry, or an "
            "[[edges]] entry."
        )
    if input_shard is None or not input_shard.is_used:
        _check_counts(loader, graph, path, local_paths.values())
    for entry in loader.attributes:
        if table := _resolve_optional_file(entry, path.parent, f"the attributes in {entry.path}"):
            graph = add_attributes(
                graph,
                select_table(table, entry.sheet),
                name=entry.name,
                is_published=entry.url is not None,
                input_shard=input_shard,
            )
    return graph


def read_extra_triples(path: Path) -> dict[str, pl.DataFrame]:
    """Return each `[[extra]]` table's distinct triples that are not in the loader's graph."""
    entries = read_loader(path).extra
    local_paths = resolve_files(entries, path.parent)
    graph = run_loader(path, origin="")
    known_triples = graph.decode_triples(pl.DataFrame(graph.triples, TRIPLE_COLUMNS, orient="row"))
    return {
        entry.name: read_triples(local_paths[entry])
        .filter("true")
        .select(TRIPLE_COLUMNS)
        .unique(maintain_order=True)
        .join(known_triples, TRIPLE_COLUMNS, "anti", maintain_order="left")
        for entry in entries
    }


def _check_counts(loader: LoaderSpec, graph: Graph, path: Path, files: Iterable[Path]) -> None:
    """Raise `InputError` if the entity or relation count differs from what `loader` declares."""
    for kind, expected, actual in (
        ("entities", loader.entities, len(graph.entities)),
        ("relations", loader.relations, len(graph.relations)),
    ):
        if expected not in (None, actual):
            raise InputError(
                f"{path} states {expected:,} {kind}, but its files have {actual:,}. "
                f"Replace {', '.join(map(str, files))} with the published files."
            )


def _read_triples_entry(
    entry: TriplesEntry, path: Path, input_shard: InputShard | None, *, skip_bad: bool
) -> GraphTables:
    """Read the table at `path` as `entry` describes it, with `skip_bad` for malformed rows."""
    options = TableOptions(
        columns=entry.column_spec,
        header=entry.header,
        separator=entry.separator,
        undirected=entry.undirected,
        skip_bad=skip_bad,
        default_relation=entry.relation_name,
    )
    tables = read_edge_table(select_table(path, entry.sheet), options, input_shard)
    return tables.with_split(entry.split, is_positive=not entry.negatives)


def _read_label_entries(loader: LoaderSpec, loader_directory: Path) -> dict[str, dict[str, str]]:
    """Read the loader's label files as {"entity": {id: label}, "relation": {id: label}}."""
    labels: dict[str, dict[str, str]] = {"entity": {}, "relation": {}}
    for entry in loader.labels:
        if path := _resolve_optional_file(entry, loader_directory, f"{entry.of} labels"):
            labels[entry.of] |= read_labels(path, truncate_at=entry.cut_at)
    return labels


def _resolve_optional_file(
    entry: FileEntry, loader_directory: Path, description: str
) -> Path | None:
    """Return the local file of `entry`, or None, with a note, if its download fails.

    Labels and attributes are optional.
    """
    try:
        return resolve_files([entry], loader_directory)[entry]
    except InputError as error:
        if entry.url is None:
            raise
        progress.note(f"Going on without {description}. {error}")
        return None
