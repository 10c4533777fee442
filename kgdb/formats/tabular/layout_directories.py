"""Readers for directories in a known layout: node and edge tables, or triples with dictionaries."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.column_values import are_dates, are_numbers
from kgdb.formats.tabular.directory import (
    list_data_files,
    list_visible_paths,
    match_split_files,
    match_unique_split_files,
)
from kgdb.formats.tabular.graph_tables import ID_SEPARATOR, GraphTables, build_node_frame
from kgdb.formats.tabular.input_shard import InputShard
from kgdb.formats.tabular.json_records import has_json_suffix
from kgdb.formats.tabular.openke import read_id_mapping
from kgdb.formats.tabular.plausibility import TablePreview
from kgdb.formats.tabular.records import read_records
from kgdb.formats.tabular.roles import match_edge_template
from kgdb.formats.tabular.schema import find_triple_columns
from kgdb.formats.tabular.table_options import ColumnSpec, TableOptions, parse_columns
from kgdb.formats.tabular.templates import (
    DictionaryTemplate,
    LayoutTemplate,
    TableTemplate,
    find_template,
    load_layouts,
)
from kgdb.formats.tabular.text_files import resolve_gzipped_path, strip_gz_suffix
from kgdb.formats.tabular.triples import preview_table_quietly, read_edge_table
from kgdb.graph.core import TRIPLE_COLUMNS, cast_to_categorical
from kgdb.utils import progress

# A JSON file is read whole to find its keys, so only those with such names are candidates.
JSON_NAME_PATTERN = re.compile(r"node|edge|rel", re.IGNORECASE)
HEADER_FILE_PATTERN = re.compile(r"[-_.]?headers?[-_.]?", re.IGNORECASE)


def read_layout_directory(
    directory: Path, options: TableOptions, input_shard: InputShard | None
) -> GraphTables | None:
    """Read `directory` if it has one of the layouts in `loaders/layouts`, or else return None."""
    for layout in load_layouts():
        for template in layout.dictionaries:
            if tables := _read_with_dictionaries(directory, template, options, input_shard):
                return tables
    paths = list_data_files(directory)
    if options.columns or ("train", True) in match_split_files(paths).values():
        return None
    paths += [
        path
        for path in list_visible_paths(directory)
        if strip_gz_suffix(path).suffix.lower() == ".sif"
        or (has_json_suffix(path) and JSON_NAME_PATTERN.search(path.name))
    ]
    previews = {path: preview_table_quietly(path) for path in sorted(paths)}
    for layout in load_layouts():
        if file_options := _match_files(layout, previews, options):
            break
    else:
        return None
    splits = match_split_files(file_options)
    prefixed_templates = {
        path: entry.template
        for path, entry in file_options.items()
        if entry.template and entry.template.has_table_prefix and not entry.header_path
    }
    # Each worker needs all nodes to find the table of an id.
    parts = {
        path: read_edge_table(
            path, table_options, None if path in prefixed_templates else input_shard
        ).with_split(*splits.get(path, (None, True)))
        for path, table_options in file_options.items()
    }
    read_paths = {*file_options, *(entry.header_path for entry in file_options.values())}
    if unread_names := [path.name for path in previews if path not in read_paths]:
        progress.note(
            f"{directory}: did not read {', '.join(unread_names)}, as {layout.name}'s layout has "
            "no such nodes or edges."
        )
    tables = GraphTables.concat(parts.values())
    id_frames = [
        _list_prefixed_ids(path, template, previews[path], parts[path].nodes)
        for path, template in prefixed_templates.items()
    ]
    return tables.rename_entities(pl.concat(id_frames)) if id_frames else tables


def _list_prefixed_ids(
    path: Path, template: TableTemplate, preview: TablePreview, nodes: pl.DataFrame
) -> pl.DataFrame:
    """Return each `entity` of `nodes` with its `new_id`, whose prefix is the stem of `path`."""
    match = find_template([template], path.name, preview.header, preview.rows)
    id_space = match.groups.get("node_space") if match else None
    key = pl.col("entity").str.strip_prefix(id_space + ID_SEPARATOR if id_space else "")
    return nodes.select("entity", new_id=strip_gz_suffix(path).stem + ID_SEPARATOR + key)


def _match_files(
    layout: LayoutTemplate, previews: Mapping[Path, TablePreview], options: TableOptions
) -> dict[Path, TableOptions]:
    """Return the options of each file to read, or {} if the files do not have `layout`."""

    def match_all(templates: Iterable[TableTemplate]) -> dict[Path, TableOptions]:
        """Return the options of the files that match one of `templates`."""
        templates = [template for template in templates if not template.is_fallback]
        return {
            path: replace(options, template=match.template)
            for path, preview in previews.items()
            if (
                match := find_template(
                    templates, strip_gz_suffix(path).name, preview.header, preview.rows
                )
            )
        }

    nodes = match_all(layout.nodes)
    edges = match_all(template for template in layout.edges if nodes or not template.needs_nodes)
    if not edges:
        return {}
    matched = nodes | edges
    # neo4j-admin takes roles_header.csv as the header of roles.csv and roles-part1.csv.
    header_stems = {
        path: HEADER_FILE_PATTERN.sub("", strip_gz_suffix(path).stem)
        for path in matched
        if not previews[path].rows and HEADER_FILE_PATTERN.search(path.name)
    }
    file_options = {path: matched[path] for path in matched if path not in header_stems}
    for path, preview in previews.items():
        header_paths = [key for key, stem in header_stems.items() if path.name.startswith(stem)]
        if path in matched:
            continue
        if header_paths:
            header_path = max(header_paths, key=lambda key: len(header_stems[key]))
            file_options[path] = replace(
                matched[header_path],
                header_path=header_path,
                default_relation=header_stems[header_path] or None,
            )
        elif len(find_triple_columns(preview.header)) == len(TRIPLE_COLUMNS) or match_edge_template(
            path.name, preview.header, list(preview.rows)
        ):
            file_options[path] = options
        elif not nodes and not has_json_suffix(path):
            # The unknown table may hold the nodes, for schema inference to join.
            return {}
    return file_options


def _read_with_dictionaries(
    directory: Path,
    template: DictionaryTemplate,
    options: TableOptions,
    input_shard: InputShard | None,
) -> GraphTables | None:
    """Read `directory` if it has the files of `template` and they fit, or else return None."""
    dictionary_paths = [
        resolve_gzipped_path(directory / name) for name in (template.entities, template.relations)
    ]
    if not all(path.is_file() for path in dictionary_paths):
        return None
    splits = (
        {resolve_gzipped_path(directory / template.triples): ("train", True)}
        if template.triples
        else match_unique_split_files(list_data_files(directory))
    )
    train_path = next((path for path in splits if splits[path] == ("train", True)), None)
    if not (train_path and train_path.is_file()):
        return None
    try:
        entities, relations = (_read_dictionary(path, template) for path in dictionary_paths)
    except InputError:
        if template.replaces_ids:
            raise
        return None
    known_relations = {*relations, *relations.values()}
    candidates = {text: parse_columns(text) for text in template.columns}
    columns_by_path: dict[Path, str] = {}
    for path in sorted(splits, key=lambda path: path != train_path):
        preview = preview_table_quietly(path)
        fitting = (
            text
            for text, spec in candidates.items()
            if _fits_columns(spec, preview, known_relations)
        )
        if not (options.columns or (text := next(fitting, None))):
            if path == train_path:
                return None
            # The reader names the row that does not fit.
            text = columns_by_path[train_path]
        columns_by_path[path] = "" if options.columns else str(text)
        if path == train_path and not options.columns:
            relation_column = candidates[str(text)].columns["relation"]
            candidates = {
                key: spec
                for key, spec in candidates.items()
                if spec.columns["relation"] == relation_column
            }
    roles = f", as {columns_by_path[train_path]}" * (not options.columns)
    progress.note(
        f"{directory}: read in {template.name}'s layout{roles}, with the names in "
        f"{' and '.join(path.name for path in dictionary_paths)}."
    )
    tables = GraphTables.concat(
        read_edge_table(
            path,
            replace(options, columns=options.columns or candidates[text], sibling_header=()),
            input_shard,
        ).with_split(*splits[path])
        for path, text in columns_by_path.items()
    )
    read_paths = {*splits, *dictionary_paths}
    if unread_names := [path.name for path in list_data_files(directory) if path not in read_paths]:
        progress.note(f"{directory}: did not read {', '.join(unread_names)}.")
    return _apply_dictionaries(directory, tables, entities, relations, template)


def _read_dictionary(path: Path, template: DictionaryTemplate) -> dict[str, str]:
    """Read the names in `path`, by id."""
    if not template.header:
        _, ids, names = read_id_mapping(path)
        return dict(zip(ids.cast(pl.String), names, strict=True))
    ids, names = read_records(path, template.header, "\t").columns.values()
    return dict(zip(ids, names.fill_null(ids), strict=True))


def _fits_columns(spec: ColumnSpec, preview: TablePreview, known_relations: set[str]) -> bool:
    """Return whether the first rows of a table have the width and the values of `spec`."""
    if not spec.listed_count:
        return True
    if len(preview.list_used_indices()) != spec.listed_count:
        return False
    values = {role: preview.get_values(int(number) - 1) for role, number in spec.columns.items()}
    times = values.get("time", ["0"])
    return (
        known_relations.issuperset(values["relation"])
        and _are_truth_values(values.get("truth", []))
        and (are_numbers(times) or are_dates(times))
    )


def _are_truth_values(values: Sequence[str]) -> bool:
    """Return whether `values` are 1 and -1, or 1 and 0 in an order that time steps do not have."""
    return set(values) <= {"1", "-1"} or (set(values) == {"0", "1"} and values != sorted(values))


def _apply_dictionaries(
    directory: Path,
    tables: GraphTables,
    entities: Mapping[str, str],
    relations: Mapping[str, str],
    template: DictionaryTemplate,
) -> GraphTables:
    """Replace the ids in `tables` by their names, or label them, unless they are names already."""
    triples = tables.triples
    if template.replaces_ids:
        for role in TRIPLE_COLUMNS:
            names = relations if role == "relation" else entities
            ids = triples[role].cast(pl.String)
            column = ids.replace_strict(names, default=None, return_dtype=pl.String)
            if column.has_nulls():
                file_name = template.relations if role == "relation" else template.entities
                raise InputError(
                    f"{directory}: the {role} {ids.filter(column.is_null())[0]!r} is not in "
                    f"{file_name}. Save the triples again."
                )
            triples = triples.with_columns(column)
        nodes = build_node_frame(pl.Series(entities.values(), dtype=pl.String))
        return GraphTables(cast_to_categorical(triples), nodes)
    used_ids = pl.concat([triples["head"], triples["tail"]]).unique().cast(pl.String)
    if set(entities.values()).issuperset(used_ids):
        return tables
    labels = used_ids.replace_strict(entities, default=None, return_dtype=pl.String)
    return replace(tables, nodes=build_node_frame(used_ids, labels), relation_labels=relations)
