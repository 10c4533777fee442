"""Known layouts of graph tables, which `loaders/layouts/*.toml` describe, and their matching.

The attributes of the classes are the keys of those files. Patterns for column and file names match
whole names and ignore case. `<group>` in a pattern stands for the text that an earlier pattern of
the table captured, and a group that is named after a role gives that role a constant value.
"""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from kgdb.utils import paths

Fields = Sequence[str]
GROUP_REFERENCE_PATTERN = re.compile(r"(?<!\?P)<(\w+)>")


@dataclass(frozen=True, kw_only=True, eq=False)
class TableTemplate:
    """An `[[edges]]` or `[[nodes]]` entry: a table that is recognised by its header.

    Besides the roles of `columns` options, `node`, `node_name`, `node_type` and `node_space` (a
    prefix of the id) describe nodes, and `edge_id` is what annotations of an edge refer to.
    `ROLE_title` replaces a blank `ROLE_name`. `head_key` is the id that `head_name` describes, if
    that may be either endpoint, and likewise `tail_key`. Other roles exist only for conditions. A
    condition holds for a row if any of its roles' values contains a match of that role's pattern.

    Attributes:
        name: The layout's name in messages.
        file: The pattern of the file's name.
        requires: Patterns that each match some column.
        columns: The pattern, or the patterns in order of precedence, of each required role.
        optional: The same for optional roles. An optional relation may also be blank in a row.
        values: Patterns that most of a role's first values start with.
        is_exhaustive: Whether every column must have a role.
        is_fallback: Whether it applies only if the header does not name a head and a tail.
        needs_nodes: Whether it applies only in a directory with one of the layout's node tables.
        refusal: Why kgdb does not read such a table, and the remedy.
        has_raw_quotes: Whether quotes in a tab-separated file belong to the values.
        has_global_ids: Whether ids are unique across types, and so need no prefix.
        has_table_prefix: Whether ids in a directory start with the node table's name, as those of
            an inferred schema do. A table with a separate header file keeps its ids.
        is_relation_in_file_name: Whether the file's stem is the default relation.
        type_separator: The separator of a node's several types.
        ignore_lines: The pattern of lines that are not rows.
        unwrap: Patterns whose first group replaces a name or a literal, in order.
        skip: The condition for rows that state nothing.
        negated: The condition for false triples.
        undirected: The condition for rows that also state their reverse.
        literal: The condition for rows whose tail is an attribute's value.
        label_relations: The attributes that are also display names.
    """

    name: str
    file: str = ".*"
    requires: Sequence[str] = ()
    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    optional: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)
    is_exhaustive: bool = False
    is_fallback: bool = False
    needs_nodes: bool = False
    refusal: str = ""
    has_raw_quotes: bool = False
    has_global_ids: bool = False
    has_table_prefix: bool = False
    is_relation_in_file_name: bool = False
    type_separator: str = ""
    ignore_lines: str = ""
    unwrap: Sequence[str] = ()
    skip: Mapping[str, str] = field(default_factory=dict)
    negated: Mapping[str, str] = field(default_factory=dict)
    undirected: Mapping[str, str] = field(default_factory=dict)
    literal: Mapping[str, str] = field(default_factory=dict)
    label_relations: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class LineTemplate:
    """A `[[lines]]` entry: a file with no header that is recognised by one of its first lines.

    Attributes:
        name: The layout's name in messages.
        line: The pattern that the start of the line matches.
        columns: The `columns` option by number of fields. The key "any" is for other numbers.
        separator: The field separator, or None to detect it.
        header: Whether the first row after the comments is not an edge.
        undirected: Whether each row also states its reverse.
        refusal: Why kgdb does not read such a file, and the remedy.
    """

    name: str
    line: str
    columns: Mapping[str, str] = field(default_factory=dict)
    refusal: str = ""
    separator: str | None = None
    header: bool = False
    undirected: bool = False


@dataclass(frozen=True, kw_only=True)
class DictionaryTemplate:
    """A `[[dictionaries]]` entry: a directory with files of entity and relation names and ids.

    Attributes:
        name: The layout's name in messages.
        entities: The name of the file of entities.
        relations: The name of the file of relations.
        triples: The name of the file of triples, or None for files named after splits.
        header: The names of the id and name columns, or None for lines of a name and an id.
        columns: Candidates for the `columns` option. The first that fits the relations applies.
        replaces_ids: Whether names replace ids in the triples, as opposed to labelling them.
    """

    name: str
    entities: str
    relations: str
    triples: str | None = None
    header: Sequence[str] | None = None
    columns: Sequence[str]
    replaces_ids: bool = False


class LayoutTemplate(NamedTuple):
    """The entries of one file of `loaders/layouts`. Its `[common]` keys apply to all `edges`."""

    name: str
    edges: list[TableTemplate]
    nodes: list[TableTemplate]
    lines: list[LineTemplate]
    dictionaries: list[DictionaryTemplate]


class TemplateMatch(NamedTuple):
    """The column index of each role of `template`, and the values of the captured groups."""

    template: TableTemplate
    indices: dict[str, int]
    groups: dict[str, str]


@cache
def load_layouts() -> list[LayoutTemplate]:
    """Read the layouts that ship with kgdb."""
    layouts = []
    for path in sorted((paths.get_bundled_directory("loaders") / "layouts").glob("*.toml")):
        document = tomllib.loads(path.read_text(encoding="utf-8"))
        name, common = document["name"], document.get("common", {})
        layouts.append(
            LayoutTemplate(
                name,
                [TableTemplate(name=name, **common | keys) for keys in document.get("edges", ())],
                [TableTemplate(name=name, **keys) for keys in document.get("nodes", ())],
                [LineTemplate(name=name, **keys) for keys in document.get("lines", ())],
                [
                    DictionaryTemplate(name=name, **keys)
                    for keys in document.get("dictionaries", ())
                ],
            )
        )
    return layouts


def list_edge_templates(*, include_fallbacks: bool) -> list[TableTemplate]:
    """Return the edge templates that apply to a table by itself, fallbacks last."""
    templates = [
        template
        for layout in load_layouts()
        for template in layout.edges
        if not template.needs_nodes and (include_fallbacks or not template.is_fallback)
    ]
    return sorted(templates, key=lambda template: template.is_fallback)


def find_line_template(texts: Sequence[str]) -> LineTemplate | None:
    """Return the first `[[lines]]` entry that matches one of a file's first lines `texts`."""
    templates = (template for layout in load_layouts() for template in layout.lines)
    return next(
        (template for template in templates if any(map(re.compile(template.line).match, texts))),
        None,
    )


def find_template(
    templates: Iterable[TableTemplate], file_name: str, header: Fields, rows: Sequence[Fields]
) -> TemplateMatch | None:
    """Match a table's `file_name`, `header` and first `rows` to the first fitting template."""
    names = [name.strip() for name in header]
    matches = (_match_template(template, file_name, names, rows) for template in templates)
    return next(filter(None, matches), None)


def _match_template(
    template: TableTemplate, file_name: str, names: Fields, rows: Sequence[Fields]
) -> TemplateMatch | None:
    """Match one template. The arguments are those of `find_template`."""
    if not re.fullmatch(template.file, file_name, re.IGNORECASE):
        return None
    indices: dict[str, int] = {}
    groups: dict[str, str] = {}

    def find_column(patterns: str | Sequence[str]) -> int | None:
        """Return the first unassigned column that `patterns` match, and record its groups.

        A column that is blank in `rows` is returned only if no other matches.
        """
        matches = []
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            expanded = GROUP_REFERENCE_PATTERN.sub(
                lambda reference: re.escape(groups.get(reference[1], "\0")), pattern
            )
            compiled = re.compile(expanded, re.IGNORECASE)
            matches += [
                (index, match)
                for index, name in enumerate(names)
                if name and index not in indices.values() and (match := compiled.fullmatch(name))
            ]
        if not matches:
            return None
        index, match = next(
            (item for item in matches if get_column_values(rows, item[0])), matches[0]
        )
        groups.update({key: text for key, text in match.groupdict().items() if text})
        return index

    if any(find_column(pattern) is None for pattern in template.requires):
        return None
    for role, patterns in (*template.columns.items(), *template.optional.items()):
        if (index := find_column(patterns)) is not None:
            indices[role] = index
        elif role in template.columns:
            return None
    if template.is_exhaustive and len(indices) < sum(map(bool, names)):
        return None
    for role, pattern in template.values.items():
        values = get_column_values(rows, indices[role]) if role in indices else []
        if 2 * sum(bool(re.match(pattern, value)) for value in values) <= len(values):
            return None
    return TemplateMatch(template, indices, groups)


def get_column_values(rows: Iterable[Fields], index: int) -> list[str]:
    """Return the stripped, nonblank values of the column `index`."""
    return [value for row in rows if index < len(row) and (value := row[index].strip())]
