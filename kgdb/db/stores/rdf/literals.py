"""Convert literals to native Neo4j property values and back, without loss."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any

from kgdb.formats.rdf.namespaces import XSD

# Lexical form, form and named graph, as in a frame of quads.
LiteralTuple = tuple[str, str, str | None]

_ZONE = r"(Z|[+-](0\d|1[0-4]):[0-5]\d)?"
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d:\d\d(\.\d+)?"
_DECIMAL = r"[+-]?(\d+\.?\d*|\.\d+)"
_INTEGERS = (
    "integer long int short byte nonNegativeInteger positiveInteger nonPositiveInteger "
    "negativeInteger unsignedLong unsignedInt unsignedShort unsignedByte gYear"
)


def _parse_integer(text: str) -> int | float:
    """Parse `text` as an int, or as a float if it does not fit in 64 bits."""
    return number if -(2**63) <= (number := int(text)) < 2**63 else float(text)


_CONVERSIONS: list[tuple[str, str, Callable[[str], Any]]] = [
    (_INTEGERS, r"[+-]?\d+", _parse_integer),
    ("decimal", _DECIMAL, float),
    ("double float", rf"{_DECIMAL}([eE][+-]?\d+)?|[+-]?INF|NaN", float),
    ("boolean", "true|false|1|0", lambda text: text in ("true", "1")),
    ("date", _DATE + _ZONE, lambda text: date.fromisoformat(text[:10])),
    # A zone would move a time of the first or the last year out of Python's range.
    ("dateTime dateTimeStamp", rf"(?!0001|9999){_DATE}T{_TIME}{_ZONE}", datetime.fromisoformat),
    # The driver cannot send a time of day that has one of the standard library's zones.
    ("time", _TIME, time.fromisoformat),
]
_BY_DATATYPE = {
    XSD + name: (re.compile(pattern, re.ASCII), convert)
    for names, pattern, convert in _CONVERSIONS
    for name in names.split()
}
_DATATYPES = {datetime: "dateTime", date: "date", time: "time"}


def encode_literals(key: str, literals: Sequence[LiteralTuple]) -> tuple[Any, list[str]]:
    """Convert the literals of one subject and predicate to a property value.

    Returns:
        The scalar or list to store under `key`, and the entries for `EXACT_LITERALS`. These are
            empty if the value alone determines the literals.
    """
    if len(literals) == 1 and literals[0][1:] == ("", None):
        return literals[0][0], []
    values = _convert_literals(literals)
    is_exact = [(*_format_value(value), None) for value in values] == list(literals)
    exact_literals = (
        []
        if is_exact
        else [f"{key} {form} {context or ''} {text}" for text, form, context in literals]
    )
    return values[0] if len(values) == 1 else values, exact_literals


def decode_literals(key: str, value: Any, exact_literals: Sequence[str] = ()) -> list[LiteralTuple]:
    """Convert a property value back to literals.

    Args:
        key: The property key.
        value: The stored scalar or list.
        exact_literals: The node's `EXACT_LITERALS`, for all keys. They are ignored if the user has
            changed `value`.
    """
    formatted = [_format_value(item) for item in (value if isinstance(value, list) else [value])]
    parts = [entry.split(" ", 3) for entry in exact_literals if entry.startswith(f"{key} ")]
    recorded = [(text, form, context or None) for _, form, context, text in parts]
    if recorded and list(map(_format_value, _convert_literals(recorded))) == formatted:
        return recorded
    return [(text, form, None) for text, form in formatted]


def _convert_literals(literals: Sequence[LiteralTuple]) -> list[Any]:
    """Convert to one type, as Neo4j's lists require. A literal in several graphs counts once."""
    distinct = dict.fromkeys(literal[:2] for literal in literals)
    values = [_convert_literal(text, form) for text, form in distinct]
    value_types = {(type(value), getattr(value, "tzinfo", None) is None) for value in values}
    if len(value_types) == 1:
        return values
    if {value_type for value_type, _ in value_types} == {int, float}:
        return list(map(float, values))
    return [text for text, _ in distinct]


def _convert_literal(text: str, form: str) -> Any:
    """Convert `text` to the Python type of the datatype `form`, or return it if that fails."""
    if (conversion := _BY_DATATYPE.get(form)) and conversion[0].fullmatch(text):
        with suppress(ValueError):
            return conversion[1](text)
    return text


def _format_value(value: Any) -> tuple[str, str]:
    """Return the lexical form and the datatype of a property value."""
    match value.to_native() if hasattr(value, "to_native") else value:
        case str(text):
            return text, ""
        case bool(flag):
            return str(flag).lower(), f"{XSD}boolean"
        case int(number):
            return str(number), f"{XSD}integer"
        case float(number):
            return repr(number).replace("inf", "INF").replace("nan", "NaN"), f"{XSD}double"
        case date() | time() as temporal:
            return temporal.isoformat(), XSD + _DATATYPES[type(temporal)]
    return str(value), ""
