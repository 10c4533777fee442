"""Builds the frames and mappings of `Graph.from_frame` from other libraries' lists and arrays."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.errors import InputError
from kgdb.graph.attributes import build_literal_frame
from kgdb.graph.core import TRIPLE_COLUMNS

# The relation name of edges that have no type.
DEFAULT_RELATION = "linked_to"
NAMED_TRIPLE_SCHEMA = pl.Schema(dict.fromkeys((*TRIPLE_COLUMNS, "split"), pl.String))


def decode_triples(
    triples: NDArray[np.integer],
    entities: Sequence[str],
    relations: Sequence[str],
    split: str = "train",
) -> pl.DataFrame:
    """Convert id triples (n, 3) to a frame of names, with a `split` column."""
    vocabularies = [pl.Series(names, dtype=pl.String) for names in (entities, relations, entities)]
    columns = {column: vocabularies[i][triples[:, i]] for i, column in enumerate(TRIPLE_COLUMNS)}
    return pl.DataFrame(columns).with_columns(split=pl.lit(split))


def build_negative_frame(rows: Sequence[Sequence[str]] | None) -> pl.DataFrame | None:
    """Convert rows of head, relation, tail and split to a frame, or return None without rows."""
    return pl.DataFrame(rows, NAMED_TRIPLE_SCHEMA, orient="row") if rows else None


def flatten_attributes(
    names: Sequence[str], attributes: Iterable[Mapping[str, object]]
) -> pl.DataFrame:
    """Convert one attribute mapping per entity in `names` to rows of (entity, name, value)."""
    return build_literal_frame(
        (entity, name, value)
        for entity, values in zip(names, attributes, strict=False)
        for name, value in values.items()
    )


def flatten_types(names: Sequence[str], types: Iterable[Iterable[str]]) -> pl.DataFrame:
    """Convert one list of types per entity in `names` to rows of (entity, type)."""
    rows = [
        (entity, type_name)
        for entity, type_names in zip(names, types, strict=False)
        for type_name in type_names
    ]
    return pl.DataFrame(rows, {"entity": pl.String, "type": pl.String}, orient="row")


def to_distinct_names(values: Iterable[object], description: str) -> list[str]:
    """Convert `values` to strings, and raise `InputError` if two are equal."""
    names = [str(value) for value in values]
    if len(set(names)) < len(names):
        duplicate = Counter(names).most_common(1)[0][0]
        raise InputError(f"Two of the {description} have the name {duplicate!r}. Rename one.")
    return names


def zip_labels(names: Sequence[str], labels: Iterable[object]) -> dict[str, str]:
    """Return a mapping from each name to its label, omitting empty labels."""
    return {name: str(label) for name, label in zip(names, labels, strict=False) if label}
