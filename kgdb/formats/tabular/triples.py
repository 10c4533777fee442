"""Reader for tables of edges in delimited text, JSON, Parquet files and workbooks."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path
from statistics import mode

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular import plausibility
from kgdb.formats.tabular.bad_rows import BadRowHandler
from kgdb.formats.tabular.column_values import are_numbers
from kgdb.formats.tabular.dialect import join_multiline_rows
from kgdb.formats.tabular.graph_tables import GraphTables, RowConverter, add_reverse_rows
from kgdb.formats.tabular.input_shard import InputShard
from kgdb.formats.tabular.json_records import Record, has_json_suffix, read_json_records
from kgdb.formats.tabular.layout import (
    COMMENT_PATTERN,
    HEADER_SEARCH_ROWS,
    TableLayout,
    check_unique_column_names,
    detect_layout,
)
from kgdb.formats.tabular.location import (
    CELL_SEPARATOR,
    SCHEMA_LINE,
    TableLocation,
    Worksheet,
    format_location,
    get_file_path,
    is_workbook,
    quote_line,
)
from kgdb.formats.tabular.plausibility import TablePreview
from kgdb.formats.tabular.roles import RoleAssignment, assign_roles, list_roles
from kgdb.formats.tabular.rows import open_lines, parse_rows, report_skipped_content
from kgdb.formats.tabular.schema import (
    SAMPLE_LINES,
    SPLIT_NAMES,
    TRIPLE_HEADER_HINT,
    TRIPLE_SCHEMA,
    find_triple_columns,
    has_default_names,
    is_blank,
    normalize_column_name,
)
from kgdb.formats.tabular.table_options import (
    DEFAULT_OPTIONS,
    QUERY_OPTIONS,
    TableOptions,
    parse_columns,
)
from kgdb.formats.tabular.templates import find_line_template
from kgdb.formats.tabular.text_files import check_column_count, strip_gz_suffix
from kgdb.formats.tabular.workbook import read_data_sheets
from kgdb.graph.convert import DEFAULT_RELATION
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.utils import progress


def read_triples(location: TableLocation) -> pl.DataFrame:
    """Read the rows of a table of queries or test triples, in order, as `TRIPLE_SCHEMA`.

    Raises:
        InputError: The table is unreadable, has no triples, or has a malformed row.
    """
    return convert_to_strings(read_edge_table(location, QUERY_OPTIONS))


def convert_to_strings(tables: GraphTables) -> pl.DataFrame:
    """Return the triples of `tables` as `TRIPLE_SCHEMA`."""
    return add_reverse_rows(tables.triples).select(TRIPLE_SCHEMA.names()).cast(TRIPLE_SCHEMA)


def read_edge_table(
    location: TableLocation,
    options: TableOptions = DEFAULT_OPTIONS,
    input_shard: InputShard | None = None,
) -> GraphTables:
    """Read a table of edges, in order. Its strings are never all in memory.

    The sheets of a workbook are concatenated. A sheet named after a split is read into that split.

    Args:
        location: A file or a worksheet.
        options: How to read it.
        input_shard: Selects the lines that this worker reads. None reads all lines. A pipe or a
            JSON file is always read completely, and does not mark the shard as used.

    Raises:
        InputError: The table is unreadable, has no triples or a malformed row, or its roles are
            unclear.
    """
    if isinstance(location, Path) and has_json_suffix(location):
        return _read_json_table(location, options)
    if isinstance(location, Worksheet) or not is_workbook(location):
        return _read_line_table(location, options, input_shard)
    sheets = read_data_sheets(location)
    if len(sheets) == 1:
        return _read_line_table(sheets[0], options, input_shard)
    parts = []
    splits = {sheet: SPLIT_NAMES.get(normalize_column_name(sheet.name)) for sheet in sheets}
    for sheet, split in splits.items():
        if not (split or options.columns or _has_header(sheet)):
            raise InputError(
                f"{location} has several sheets, and {sheet.name!r} has no header of triples. "
                f"{TRIPLE_HEADER_HINT} If the sheets are tables that refer to each other, or only "
                f"some are needed, describe them in a loader file: `kgdb init {location}` "
                "drafts one."
            )
    progress.note(f"{location}: read the sheets {', '.join(sheet.name for sheet in sheets)}.")
    for sheet, split in splits.items():
        parts.append(_read_line_table(sheet, options, input_shard).with_split(split))
    return GraphTables.concat(parts)


def _has_header(sheet: Worksheet) -> bool:
    """Return whether a leading row of `sheet` names the head, relation and tail columns."""
    leading_lines = list(open_lines(sheet, "triples")[0].values())[:HEADER_SEARCH_ROWS]
    return any(
        len(find_triple_columns(text.split(CELL_SEPARATOR))) == len(TRIPLE_COLUMNS)
        for text in leading_lines
    )


def preview_table(path: Path) -> TablePreview:
    """Return the header and the first rows of a file. Raise `InputError` if it is unreadable."""
    if has_json_suffix(path):
        return _preview_records(path, read_json_records(path))
    return detect_layout(path, open_lines(path, "triples")[0], DEFAULT_OPTIONS)[1]


def preview_table_quietly(path: Path) -> TablePreview:
    """Return the preview of `path`, or an empty one. The file's reader reports any problem."""
    with suppress(InputError), progress.use_listener(lambda event: None):
        return preview_table(path)
    return TablePreview(path, (), ())


def _preview_records(path: Path, records: list[Record]) -> TablePreview:
    """Return all keys of `records` as a header, with evenly spaced records as rows."""
    keys = list({key: None for record in records for key in record})
    check_column_count(path, len(keys))
    sample = records[:: len(records) // SAMPLE_LINES + 1]
    return TablePreview(path, keys, [[record.get(key, "") for key in keys] for record in sample])


def _read_json_table(path: Path, options: TableOptions) -> GraphTables:
    """Read the records of a JSON file as the rows of one table."""
    records = read_json_records(path)
    preview = _preview_records(path, records)

    def get_column(role: str, index: int) -> pl.Series:
        """Return the values of the key `index`."""
        return pl.Series([record.get(preview.header[index]) for record in records], dtype=pl.String)

    return read_columns(preview, get_column, strip_gz_suffix(path).name, options)


def read_columns(
    preview: TablePreview,
    get_column: Callable[[str, int], pl.Series],
    file_name: str,
    options: TableOptions,
) -> GraphTables:
    """Read a table that is in memory.

    Args:
        preview: Its description, column names and first rows.
        get_column: Returns a column, given its role and its index.
        file_name: The name of its file, or "".
        options: How to read it.
    """
    if options.columns and options.columns.has_tail_list:
        raise InputError(f"{preview.location} is not text, so columns cannot end in tail...")
    roles = assign_roles(preview, file_name, options)
    handler = _create_handler(str(preview.location), options)
    converter = _create_converter(preview, roles, file_name, options, handler)
    columns = {role: get_column(role, index) for role, index in roles.indices.items()}
    converter.add_rows(pl.DataFrame(columns).with_row_index("row"))
    handler.report_skipped_rows()
    return _finish_table(converter.build_tables(), preview, roles, options)


def _read_line_table(
    location: TableLocation, options: TableOptions, input_shard: InputShard | None
) -> GraphTables:
    """Read one file or worksheet. The arguments are those of `read_edge_table`."""
    path = get_file_path(location)
    if not path.is_file():
        # A pipe has a single reader, which must consume all of it.
        input_shard = None
    if input_shard:
        input_shard.mark_used()
    sample, batches = open_lines(location, "triples")
    if options.header_path:
        header_sample, _ = open_lines(options.header_path, "column names")
        sample = {SCHEMA_LINE: next(iter(header_sample.values())), **sample}
    layout, preview, options = _detect_layout_and_options(location, sample, options)
    file_name = strip_gz_suffix(path).name
    roles = assign_roles(preview, file_name, options)
    layout = _apply_roles(layout, preview, roles)
    # apoc.export repeats a property that both nodes and relationships have.
    if layout.header and not roles.template:
        named_roles = roles.spec.column_names if roles.spec else roles.indices
        named_indices = [index for role, index in roles.indices.items() if role in named_roles]
        check_unique_column_names(location, layout.first_line - 1, layout.header, named_indices)
    if "edge_id" in roles.indices or roles.is_prefix_optional:
        # Each worker needs all ids to recognise the annotations, or the ids that types share.
        input_shard = None
    handler = _create_handler(location, options)
    converter = _create_converter(preview, roles, file_name, options, handler)
    with progress.task(f"Reading {path.name}") as task:
        for lines in _select_row_lines(batches, layout, roles):
            selected_lines = input_shard.select_lines(lines) if input_shard else lines
            rows = parse_rows(location, selected_lines, layout, handler)
            if roles.spec and roles.spec.has_tail_list:
                tails = pl.col("fields").list.slice(roles.indices["tail"])
                rows = rows.with_columns(tail=tails).drop("fields").explode("tail")
                rows = rows.filter(~is_blank("tail"))
            converter.add_rows(rows)
            task.advance(len(lines))
    handler.report_skipped_rows()
    tables = converter.build_tables()
    if not (input_shard or len(tables.triples) or len(tables.nodes) or roles.template):
        raise InputError(f"{location} has a header but no triples. Add a triple on each line.")
    tables = _finish_table(tables, preview, roles, options)
    is_node_table = "head" not in roles.indices
    report_skipped_content(
        location, layout, sample, has_explicit_columns=bool(roles.spec) or is_node_table
    )
    if not (layout.header or input_shard) and options.header is None:
        _check_first_row(tables.triples, preview, layout, sample, options)
    return tables


def _detect_layout_and_options(
    location: TableLocation, sample: Mapping[int, str], options: TableOptions
) -> tuple[TableLayout, TablePreview, TableOptions]:
    """Run `detect_layout`, after a template that recognises a line has completed `options`."""
    is_text = CELL_SEPARATOR not in next(iter(sample.values()))
    is_detected = is_text and not (options.columns or options.template)
    template = find_line_template(list(sample.values())) if is_detected else None
    if not template:
        return *detect_layout(location, sample, options), options
    if template.refusal:
        raise InputError(f"{location} holds {template.name} {template.refusal}")
    given_options, options = (
        options,
        replace(
            options,
            separator=options.separator or template.separator,
            header=template.header if options.header is None else options.header,
            undirected=options.undirected or template.undirected,
        ),
    )
    body = dict(dropwhile(lambda item: COMMENT_PATTERN.match(item[1]), sample.items()))
    layout, preview = detect_layout(location, body, options)
    if template.header:
        layout, preview = replace(layout, header=()), replace(preview, header=())
    width = len(preview.list_used_indices())
    columns = template.columns.get(str(width), template.columns["any"])
    spec = parse_columns(columns)
    weight_number = spec.columns.get("weight")
    if weight_number and not are_numbers(preview.get_values(int(weight_number) - 1)):
        return *detect_layout(location, sample, given_options), given_options
    direction = ", undirected" * template.undirected
    progress.note(f"{location}: read in {template.name}'s layout, as {columns}{direction}.")
    return layout, preview, replace(options, columns=spec)


def _apply_roles(layout: TableLayout, preview: TablePreview, roles: RoleAssignment) -> TableLayout:
    """Return `layout` with the columns of `roles`, and the implied row widths and quoting."""
    layout = replace(layout, column_indices=roles.indices)
    min_count = max(roles.indices.values()) + 1
    if roles.template:
        if roles.template.has_raw_quotes and layout.dialect.separator in "\t|":
            layout = replace(layout, dialect=replace(layout.dialect, is_quoted=False))
        # Some writers omit a row's trailing empty fields.
        required_roles = roles.template.columns.keys() & {*TRIPLE_COLUMNS, "node"}
        min_count = max(roles.indices[role] for role in required_roles) + 1
        return replace(layout, field_counts=range(min_count, len(layout.header) + 1))
    if roles.spec and roles.spec.is_open_ended:
        return replace(
            layout, field_counts=range(min_count - roles.spec.has_tail_list, sys.maxsize)
        )
    if roles.spec and not layout.header:
        count = mode(map(len, preview.rows)) if preview.rows else 0
        if count > len(set(roles.indices.values())) + layout.dialect.separator.count(
            CELL_SEPARATOR
        ):
            return replace(layout, field_counts=range(count, count + 1))
    return layout


def _select_row_lines(
    batches: Iterator[pl.DataFrame], layout: TableLayout, roles: RoleAssignment
) -> Iterator[pl.DataFrame]:
    """Drop the lines that the template ignores, and join the rows of multiline descriptions."""
    if roles.template and (pattern := roles.template.ignore_lines):
        batches = (lines.filter(~pl.col("text").str.contains(pattern)) for lines in batches)
    if not (roles.template or layout.ignored_columns):
        return batches
    batches = (lines.filter(pl.col("line") >= layout.first_line) for lines in batches)
    return join_multiline_rows(batches, layout.dialect)


def _create_handler(location: TableLocation | str, options: TableOptions) -> BadRowHandler:
    """Create the handler of a table's malformed rows."""
    return BadRowHandler(location, options.skip_bad if options.is_source else None)


def _create_converter(
    preview: TablePreview,
    roles: RoleAssignment,
    file_name: str,
    options: TableOptions,
    handler: BadRowHandler,
) -> RowConverter:
    """Create the converter of a table, with the relation for rows that have none."""
    relation = options.default_relation
    if not relation and roles.template and roles.template.is_relation_in_file_name:
        relation = Path(file_name).stem
    if not (options.is_source or roles.spec) and "relation" not in roles.indices:
        raise InputError(f"{preview.location} has no column of relations. {TRIPLE_HEADER_HINT}")
    return RowConverter(preview.location, roles, relation or DEFAULT_RELATION, handler)


def _finish_table(
    tables: GraphTables, preview: TablePreview, roles: RoleAssignment, options: TableOptions
) -> GraphTables:
    """Check a guessed reading, report the roles, and apply `options.undirected`."""
    has_relation_column = "relation" in roles.indices
    if roles.is_guessed and options.is_source and options.sibling_header is None:
        reason = plausibility.find_implausibility(
            tables.triples, has_relation_column=has_relation_column
        )
        if reason:
            suggestions = [*plausibility.suggest_roles(preview), list_roles(preview, roles.indices)]
            raise plausibility.create_refusal(
                preview, reason, is_source=True, suggestions=suggestions
            )
    if options.sibling_header is None and not roles.spec:
        _report_roles(preview, roles)
    if roles.is_prefix_optional:
        tables = tables.with_optional_prefixes()
    tables = replace(tables, header=tuple(preview.header), has_relations=has_relation_column)
    return tables.as_undirected() if options.undirected else tables


def _report_roles(preview: TablePreview, roles: RoleAssignment) -> None:
    """Emit a note that names the template and the roles, except for a table of plain triples."""
    names = [preview.header[i] for i in preview.list_used_indices()] if preview.header else []
    is_named = bool(names) and not has_default_names(names)
    is_plain = roles.indices.keys() - {"split", "true"} == set(TRIPLE_COLUMNS) and (
        not is_named
        or find_triple_columns(preview.header).items()
        >= {role: roles.indices[role] for role in TRIPLE_COLUMNS}.items()
    )
    if is_plain and not roles.template:
        return
    roles_by_index = {index: role.replace("true", "truth") for role, index in roles.indices.items()}
    columns = ", ".join(
        f"{role}={preview.header[index].strip() if is_named else index + 1}"
        for index, role in sorted(roles_by_index.items())
    )
    layout = f" in {roles.template.name}'s layout," if roles.template else ""
    progress.note(f"{preview.location}: read{layout} as {columns}.")


def _check_first_row(
    triples: pl.DataFrame,
    preview: TablePreview,
    layout: TableLayout,
    sample: Mapping[int, str],
    options: TableOptions,
) -> None:
    """Refuse a first row that alone shares no name with the others. In a small table, note it."""
    if len(triples) < 2 or options.sibling_header is not None:
        return
    if not plausibility.could_be_header(preview.rows[0]):
        return
    if not (isolated_count := plausibility.count_isolated_rows(triples)):
        return
    location = format_location(preview.location, layout.first_line)  # type: ignore[arg-type]
    if isolated_count == 1 and len(triples) > plausibility.MIN_ROWS and options.is_source:
        raise InputError(
            f"{location} may be a header, as no other row has any of its names. The table starts:\n"
            f"{plausibility.format_preview(preview)}\n"
            "If it is a header, give: --header\nIf it is a triple, give: --no-header\n"
            "In Python and in a loader file, set `header` to true or false."
        )
    if "relation" in layout.column_indices or len(triples) > plausibility.MIN_ROWS:
        progress.note(
            f"{location}: read {quote_line(sample[layout.first_line])} as a fact, though no other "
            f"row has any of its names. Is it a header? {TRIPLE_HEADER_HINT}"
        )
