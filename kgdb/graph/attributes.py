"""Entity attributes: RDF literals and node properties, which are stored apart from the triples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real

import polars as pl

from kgdb.errors import InputError, format_suggestions

# `Graph.attributes` identifies an entity by its index, and a literal frame by its name.
ATTRIBUTE_SCHEMA = pl.Schema({"entity": pl.Int32, "name": pl.String, "value": pl.String})
LITERAL_SCHEMA = pl.Schema(dict.fromkeys(ATTRIBUTE_SCHEMA, pl.String))


def encode_literals(literals: pl.DataFrame, entities: Sequence[str]) -> pl.DataFrame:
    """Replace the entity names of a literal frame with their indices in `entities`.

    Returns:
        Distinct, sorted rows in `ATTRIBUTE_SCHEMA`. Rows of unknown entities are dropped.
    """
    ids = pl.col("entity").cast(pl.Enum(entities), strict=False).to_physical().cast(pl.Int32)
    return (
        literals.select(ids, "name", "value").drop_nulls().unique().sort(ATTRIBUTE_SCHEMA.names())
    )


def build_literal_frame(rows: Iterable[tuple[str, str, object]]) -> pl.DataFrame:
    """Build a frame in `LITERAL_SCHEMA`, converting each value to text.

    Args:
        rows: (entity name, attribute name, value). A collection yields one row per item; None,
            NaN and blank text yield none.

    Raises:
        InputError: If a value is a mapping or bytes.
    """
    text_rows = [
        (entity, name, text)
        for entity, name, value in rows
        for text in _format_value(value, entity, name)
        if text.strip()
    ]
    return pl.DataFrame(text_rows, LITERAL_SCHEMA, orient="row")


def check_properties(requested: Iterable[str], available: Iterable[str]) -> None:
    """Raise `InputError` if a `requested` node property is not among the `available` ones."""
    known = sorted(available)
    for name in requested:
        if name not in known:
            listing = f"The nodes have: {', '.join(known)}." if known else "The nodes have none."
            raise InputError(
                f"No node has a property {name!r} that can be an attribute."
                f"{format_suggestions(name, known)} {listing}"
            )


def _format_value(value: object, entity: str, name: str) -> Iterator[str]:
    """Yield the canonical text of each scalar in `value`."""
    # Converts arrays, tensors and numpy scalars to Python values.
    value = value.tolist() if hasattr(value, "tolist") else value
    match value:
        case None:
            pass
        case str():
            yield value
        case bool():
            yield str(value).lower()
        case Integral():
            yield str(value)
        case Real():
            # pandas stores an integer column with missing values as floats and NaN.
            if value == value:
                yield str(value).removesuffix(".0")
        case list() | tuple() | set() | frozenset():
            for item in value:
                yield from _format_value(item, entity, name)
        case Mapping() | bytes():
            raise InputError(
                f"The attribute {name!r} of {entity!r} is {value!r:.80}. "
                "Give text, a number, a date or a list of those."
            )
        case _:
            yield value.isoformat() if hasattr(value, "isoformat") else str(value)
