"""Reader for the `raw` directory of an Open Graph Benchmark dataset, in its CSV form.

A homogeneous graph has edge.csv.gz. A heterogeneous one has it in relations/HEAD___RELATION___TAIL,
and numbers the nodes of each type from 0.
"""

from dataclasses import replace
from pathlib import Path

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.graph_tables import ID_SEPARATOR, GraphTables, build_node_frame
from kgdb.formats.tabular.records import read_records
from kgdb.formats.tabular.table_options import ColumnSpec, TableOptions
from kgdb.formats.tabular.text_files import read_lines, resolve_gzipped_path
from kgdb.formats.tabular.triples import read_edge_table
from kgdb.graph.core import cast_to_categorical
from kgdb.utils import progress

NAME_SEPARATOR = "___"


def find_ogb_directory(directory: Path) -> Path | None:
    """Return `directory` or its subdirectory `raw` if that has OGB's files, or else None."""
    for raw in (directory, directory / "raw"):
        is_heterogeneous = _find_file(raw, "triplet-type-list") and (raw / "relations").is_dir()
        if is_heterogeneous or (_find_file(raw, "edge") and _find_file(raw, "num-node-list")):
            return raw
    return None


def read_ogb(raw: Path, options: TableOptions) -> GraphTables:
    """Read the edges in `raw`, with the names in its sibling directory `mapping` as labels.

    Raises:
        InputError: A file is malformed, or the dataset is a collection of graphs.
    """
    mapping = raw.resolve().parent / "mapping"
    if edge_path := _find_file(raw, "edge"):
        parts = [_read_homogeneous_graph(edge_path, mapping, options)]
    else:
        parts, node_types = [], set()
        for directory in sorted((raw / "relations").glob(f"*{NAME_SEPARATOR}*{NAME_SEPARATOR}*")):
            head_type, _, rest = directory.name.partition(NAME_SEPARATOR)
            relation, _, tail_type = rest.rpartition(NAME_SEPARATOR)
            node_types |= {head_type, tail_type}
            path = resolve_gzipped_path(directory / "edge.csv")
            parts.append(
                _read_edges(
                    path, options, head_type=head_type, relation=relation, tail_type=tail_type
                )
            )
        for node_type in sorted(node_types):
            ids, names = _read_mapping(mapping, f"{node_type}_entidx2name")
            parts.append(
                GraphTables(
                    nodes=build_node_frame(f"{node_type}{ID_SEPARATOR}" + ids, names, node_type)
                )
            )
    progress.note(
        f"{raw}: read the edges in OGB's layout. Its features and splits are not read, so the "
        "graph of a link prediction set has only its training edges."
    )
    return GraphTables.concat(parts)


def _read_homogeneous_graph(edge_path: Path, mapping: Path, options: TableOptions) -> GraphTables:
    """Read edge.csv.gz, with the relation ids in edge_reltype.csv.gz if that exists."""
    raw = edge_path.parent
    if (graph_count := len(_read_column(resolve_gzipped_path(raw / "num-node-list.csv")))) > 1:
        raise InputError(
            f"{raw} is an OGB collection of {graph_count:,} graphs, each with its own node ids, "
            "which kgdb does not read. Give a dataset of one graph (ogbl or ogbn)."
        )
    relation_path = _find_file(raw, "edge_reltype")
    # The relations are aligned by row, so no row may be skipped.
    tables = _read_edges(edge_path, replace(options, skip_bad=False) if relation_path else options)
    if relation_path:
        relations = _read_column(relation_path)
        if len(relations) != len(tables.triples):
            raise InputError(
                f"{relation_path} has {len(relations):,} rows, and {edge_path.name} has "
                f"{len(tables.triples):,}. Download the dataset again."
            )
        tables = replace(
            tables, triples=cast_to_categorical(tables.triples.with_columns(relation=relations))
        )
    return replace(
        tables,
        nodes=build_node_frame(*_read_mapping(mapping, "nodeidx2*")),
        relation_labels=dict(zip(*_read_mapping(mapping, "reltype2*"), strict=True)),
    )


def _read_edges(path: Path, options: TableOptions, **constants: str) -> GraphTables:
    """Read the pairs of node indices in `path`, with the `constants` for other roles."""
    columns = ColumnSpec(columns={"head": 1, "tail": 2}, constants=constants, listed_count=2)
    return read_edge_table(path, replace(options, columns=columns, header=False, separator=","))


def _read_column(path: Path) -> pl.Series:
    """Read a file with one value on each line."""
    batches = (lines["text"].str.strip_chars() for lines in read_lines(path))
    return pl.concat([pl.Series("text", dtype=pl.String), *batches])


def _read_mapping(mapping: Path, stem_pattern: str) -> tuple[pl.Series, pl.Series]:
    """Return the indices and the names in the first matching file of `mapping`, if there is one."""
    for path in sorted(mapping.glob(f"{stem_pattern}.csv*")):
        if len(columns := list(read_records(path, separator=",").columns.values())) > 1:
            return columns[0], columns[1].fill_null(columns[0])
    return pl.Series(dtype=pl.String), pl.Series(dtype=pl.String)


def _find_file(directory: Path, stem: str) -> Path | None:
    """Return the file `stem`.csv in `directory`, gzipped or not, or None."""
    path = resolve_gzipped_path(directory / f"{stem}.csv")
    return path if path.is_file() else None
