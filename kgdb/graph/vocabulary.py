"""Memory-efficient encoding of named triples as sorted, distinct id triples."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

# These store each name once and 4 bytes per row. The names are freed with the last such column.
ENTITY_DTYPE = pl.Categorical(pl.Categories("entity", "kgdb"))
RELATION_DTYPE = pl.Categorical(pl.Categories("relation", "kgdb"))
CATEGORICAL_DTYPES = {"head": ENTITY_DTYPE, "relation": RELATION_DTYPE, "tail": ENTITY_DTYPE}
CHUNK_SIZE = 1 << 16
MAX_KEY = 2**63 - 1


class Vocabulary:
    """Assigns consecutive ids to names in sorted order.

    Args:
        columns: Categorical columns of one dtype, whose values are the names.
        extra_names: Names to include even if no column contains them.

    Attributes:
        names: The sorted names. An id is an index into them.
    """

    def __init__(self, columns: Sequence[pl.Series], extra_names: Iterable[str]) -> None:
        extra = pl.Series(extra_names, dtype=pl.String).cast(columns[0].dtype)
        distinct = pl.concat([extra, *columns]).unique()
        rows = pl.DataFrame({"name": distinct.cast(pl.String), "code": distinct.to_physical()})
        # Sorting by two columns makes polars copy the names contiguously, which is faster.
        self.names, sorted_codes = rows.sort("name", "code")
        codes = sorted_codes.to_numpy()
        self._id_by_code = np.zeros(codes.max(initial=0) + 1, np.int32)
        self._id_by_code[codes] = np.arange(len(codes))

    def get_ids(self, column: pl.Series) -> NDArray[np.int32]:
        """Return the id of each value of a categorical `column`. All must be in `names`."""
        return self._id_by_code.take(column.to_physical().to_numpy())


def build_id_triples(
    frame: pl.DataFrame, entities: Vocabulary, relations: Vocabulary
) -> tuple[NDArray[np.int32], NDArray[np.int8]]:
    """Encode, sort and deduplicate the triples of `frame`.

    Args:
        frame: Columns `head`, `relation` and `tail` in `CATEGORICAL_DTYPES`, and an enum `split`.
        entities: The vocabulary of the heads and tails.
        relations: The vocabulary of the relations.

    Returns:
        The triples, shape (n, 3), and their split codes, shape (n,). A triple that occurs in
        several splits gets the highest code.
    """
    split_count = len(frame["split"].dtype.categories)  # type: ignore[attr-defined]
    radixes = len(entities.names), len(relations.names), len(entities.names), split_count

    def encode_columns(rows: pl.DataFrame) -> list[NDArray[np.integer]]:
        """Return the head, relation and tail ids and the split codes of `rows`."""
        vocabularies = zip((entities, relations, entities), CATEGORICAL_DTYPES, strict=True)
        id_columns = [vocabulary.get_ids(rows[column]) for vocabulary, column in vocabularies]
        return [*id_columns, rows["split"].to_physical().to_numpy()]

    if math.prod(radixes) > MAX_KEY:
        rows = pl.DataFrame(encode_columns(frame), [*CATEGORICAL_DTYPES, "split"])
        rows = rows.group_by(*CATEGORICAL_DTYPES).max().sort(*CATEGORICAL_DTYPES)
        triples = rows.select(*CATEGORICAL_DTYPES).to_numpy(order="c", writable=True)
        return triples, rows["split"].to_numpy().astype(np.int8)

    # One mixed-radix int64 key per row sorts in place, several times faster than four columns.
    keys = np.zeros(len(frame), np.int64)
    for start in range(0, len(keys), CHUNK_SIZE):
        chunk = keys[start : start + CHUNK_SIZE]
        columns = encode_columns(frame.slice(start, CHUNK_SIZE))
        for radix, column in zip(radixes, columns, strict=True):
            chunk *= radix
            chunk += column
    keys.sort()
    triples, split_codes = np.empty((len(keys), 3), np.int32), np.empty(len(keys), np.int8)
    row_count = 0
    for start in range(0, len(keys), CHUNK_SIZE):
        chunk = keys[start : start + CHUNK_SIZE + 1]
        is_last_duplicate = np.diff(chunk // split_count, append=-1)[:CHUNK_SIZE] != 0
        chunk = chunk[:CHUNK_SIZE][is_last_duplicate]
        output_rows = slice(row_count, row_count := row_count + len(chunk))
        for radix, column in zip(radixes[::-1], (split_codes, *triples.T[::-1]), strict=True):
            quotient = chunk // radix
            column[output_rows], chunk = chunk - quotient * radix, quotient
    if row_count < len(keys):
        return triples[:row_count].copy(), split_codes[:row_count].copy()
    return triples, split_codes
