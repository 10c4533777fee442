"""Rewrites a user-supplied Cypher query so that it cannot match predicted links."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kgdb.db import layout
from kgdb.db.cypher import quote_identifier
from kgdb.errors import InputError

PREDICTED_TYPE = "PREDICTED"
QUOTED_OR_COMMENT_PATTERN = re.compile(
    r"""`[^`]*`|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|//[^\n]*|/\*.*?\*/""", re.DOTALL
)
# The parts of a relationship pattern before and after its optional brackets.
RELATIONSHIP_START_PATTERN = re.compile(r"\)\s*<?\s*-\s*(?=[-\[])")
RELATIONSHIP_END_PATTERN = re.compile(r"\s*-\s*>?\s*[({+*]")
VARIABLE_AND_TYPES_PATTERN = re.compile(
    r"\[\s*(?:(?:`_*`)+|(?!WHERE\b|IS\b)\w+)?\s*(?:(?::|IS\b)((?:(?!\bWHERE\b)[^\]{*])*))?",
    re.IGNORECASE,
)
# Syntax that can reach relationships without a visible pattern: most procedures, APOC's traversal
# functions, dynamic types, and arrows or keywords that are not plain ASCII.
UNSUPPORTED_SYNTAX_PATTERN = re.compile(
    r"\bCALL\s+(?!db\.index\.\w+\.queryNodes\b)[\w.`]+"
    r"|\bapoc\.(?:algo|cypher|neighbors|node|nodes|path|rel)\.\w+|\$\w*\s*\(|\\|[^\w\s -~]",
    re.IGNORECASE,
)


class TypeExpressionSpan(NamedTuple):
    """The offsets of a relationship pattern's type expression. They are equal if it has none."""

    start: int
    end: int
    has_brackets: bool


def exclude_predictions(query: str, types: Iterable[str]) -> str:
    """Restrict each wildcard or negated relationship pattern to the unreserved `types`.

    Raises:
        InputError: `query` names the type PREDICTED.
    """
    allowed_types = (
        "|".join(
            quote_identifier(type_name)
            for type_name in types
            if not layout.is_reserved_type(type_name)
        )
        or "KGDB_NONE"
    )
    masked_query = _mask_quotes_and_comments(query)
    for start, end, has_brackets in reversed(list(_find_type_expressions(masked_query))):
        type_expression = query[start:end]
        if start == end:
            type_expression = f":{allowed_types} " if has_brackets else f"[:{allowed_types}]"
        elif re.search("[!%]", masked_query[start:end]):
            type_expression = f"({type_expression})&({allowed_types}) "
        elif PREDICTED_TYPE in re.split(r"[\s|:&()`]+", type_expression):
            raise InputError(
                f"The query follows {PREDICTED_TYPE} relationships, which are never facts. "
                "Omit that type. To accept a prediction, create a relationship of its relation."
            )
        query = query[:start] + type_expression + query[end:]
    return query


def find_unsupported_syntax(query: str) -> str | None:
    """Return the first construct in `query` that `exclude_predictions` cannot restrict."""
    match = UNSUPPORTED_SYNTAX_PATTERN.search(_mask_quotes_and_comments(query))
    return match[0] if match else None


def _mask_quotes_and_comments(query: str) -> str:
    """Mask quoted text and comments, preserving all offsets."""

    def mask_match(match: re.Match[str]) -> str:
        """Return spaces for a comment, or underscores within the quotes for quoted text."""
        delimiter, length = match[0][0], len(match[0])
        return " " * length if delimiter == "/" else delimiter + "_" * (length - 2) + delimiter

    return QUOTED_OR_COMMENT_PATTERN.sub(mask_match, query)


def _find_type_expressions(masked_query: str) -> Iterator[TypeExpressionSpan]:
    """Yield the span of each relationship pattern's type expression, empty if it has none."""
    for opening in RELATIONSHIP_START_PATTERN.finditer(masked_query):
        offset = opening.end()
        bracket_match = VARIABLE_AND_TYPES_PATTERN.match(masked_query, offset)
        # Otherwise it is a subtraction.
        if not RELATIONSHIP_END_PATTERN.match(
            masked_query, _skip_brackets(masked_query, offset) if bracket_match else offset
        ):
            continue
        if not bracket_match:
            yield TypeExpressionSpan(offset, offset, has_brackets=False)
        elif bracket_match[1] is None:
            yield TypeExpressionSpan(bracket_match.end(), bracket_match.end(), has_brackets=True)
        else:
            yield TypeExpressionSpan(*bracket_match.span(1), has_brackets=True)


def _skip_brackets(masked_query: str, start: int) -> int:
    """Return the offset after the "]" that closes the "[" at `start`, or the query's length."""
    depth = 0
    for offset in range(start, len(masked_query)):
        depth += (masked_query[offset] == "[") - (masked_query[offset] == "]")
        if not depth:
            return offset + 1
    return len(masked_query)
