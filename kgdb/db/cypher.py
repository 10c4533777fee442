"""Reads the queries in `cypher/` and their headers."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kgdb.errors import InputError, format_suggestions
from kgdb.utils import paths

PARAMETER_PATTERN = re.compile(r"^// \$(\w+) \((\w+)(?:, default (.+?))?\): (.+)$", re.MULTILINE)
# Cypher accepts no parameter for most labels and index names.
PLACEHOLDER_PATTERN = re.compile(r"\b__([a-z]+)__\b")
# In an internal query, `{{name}}` includes the text of another query.
INCLUDE_PATTERN = re.compile(r"\{\{([a-z-]+)\}\}")


@dataclass(frozen=True)
class QueryParameter:
    """A query parameter, as declared in the header of a `.cypher` file."""

    name: str
    # "text", "integer", "number", "side" or "relations". Internal queries take other kinds too.
    kind: str
    summary: str
    # None if the parameter has no default.
    default: Any = None


@dataclass(frozen=True)
class NamedQuery:
    """A `.cypher` file: its stem, the summary and parameters in its header, and its text."""

    name: str
    summary: str
    parameters: tuple[QueryParameter, ...]
    text: str


def parse_query_file(path: Path) -> NamedQuery:
    """Read the `.cypher` file at `path` and parse its header."""
    text = path.read_text(encoding="utf-8")
    parameters = tuple(
        QueryParameter(name, kind, summary, json.loads(default) if default else None)
        for name, kind, default, summary in PARAMETER_PATTERN.findall(text)
    )
    return NamedQuery(path.stem, text.splitlines()[0].removeprefix("// "), parameters, text)


def list_named_queries() -> list[NamedQuery]:
    """Return the queries that users can run by name, sorted by filename."""
    return [
        parse_query_file(path)
        for path in sorted(paths.get_bundled_directory("cypher").glob("*.cypher"))
    ]


@cache
def get_named_query(name: str) -> NamedQuery:
    """Return the user-facing query called `name`, or raise `InputError`."""
    queries_by_name = {query.name: query for query in list_named_queries()}
    if name not in queries_by_name:
        raise InputError(
            f"There is no query named {name!r}.{format_suggestions(name, queries_by_name)} "
            f"Give Cypher, or one of: {', '.join(queries_by_name)}."
        )
    return queries_by_name[name]


def quote_identifier(identifier: str) -> str:
    """Escape `identifier` for use as a label, relationship type, property or index name."""
    # Neo4j decodes \uXXXX even between backticks, where \u0060 would close the identifier.
    return "`" + identifier.replace("`", "``").replace("\\", "\\u005C") + "`"


def render_query(query_name: str, /, language: str = "5", **identifiers: str) -> str:
    """Render a query of `cypher/internal/`.

    Args:
        query_name: The filename without its suffix.
        language: The Cypher version, "5" or "25".
        **identifiers: The unescaped identifier that replaces each `__placeholder__`.
    """
    # Pinning the language makes the server's default irrelevant.
    return f"CYPHER {language}\n{render_fragment(query_name, **identifiers)}"


def render_fragment(query_name: str, /, **identifiers: str) -> str:
    """Like `render_query`, without the version prefix, so that it can follow other Cypher."""
    return PLACEHOLDER_PATTERN.sub(
        lambda match: quote_identifier(identifiers[match[1]]), _read_internal_query(query_name)
    )


@cache
def _read_internal_query(query_name: str) -> str:
    """Return the text of `cypher/internal/<query_name>.cypher`, with its includes expanded."""
    text = parse_query_file(
        paths.get_bundled_directory("cypher") / "internal" / f"{query_name}.cypher"
    ).text
    return INCLUDE_PATTERN.sub(lambda match: _read_internal_query(match[1]), text)
