"""Batchwise categorical encoding of entity names, at a cost independent of the vocabulary size."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.graph.core import cast_to_categorical
from kgdb.graph.vocabulary import ENTITY_DTYPE

# Up to this many names, Polars' own hash table fits in the CPU cache.
MIN_CACHED_NAMES = 100_000
SLOTS_PER_NAME = 8


class CategoricalEncoder:
    """A faster equivalent of `cast_to_categorical` for consecutive batches of one large table.

    Polars looks up names one at a time, with several CPU cache misses each. This class looks up a
    whole column in a direct-mapped hash table, and passes only the mismatches to Polars.
    """

    def __init__(self) -> None:
        self._codes, self._names = pl.Series(dtype=ENTITY_DTYPE), pl.Series(dtype=pl.String)
        self._slot_rows = np.zeros(1, np.uint32)
        self._cache_misses: list[pl.Series] = []

    def __call__(self, triples: pl.DataFrame) -> pl.DataFrame:
        """Return the batch `triples` with categorical name columns."""
        if sum(map(len, self._cache_misses)) > max(MIN_CACHED_NAMES, len(self._names)):
            self._rebuild_cache()
        return cast_to_categorical(
            triples.with_columns(
                self._encode_names(triples[column_name]) for column_name in ("head", "tail")
            )
        )

    def _encode_names(self, names: pl.Series) -> pl.Series:
        """Cast `names` to `ENTITY_DTYPE` through the hash table, and record its misses."""
        if self._names.is_empty():
            self._cache_misses.append(names.cast(ENTITY_DTYPE))
            return self._cache_misses[-1]
        candidate_rows = pl.Series(self._slot_rows.take(self._compute_slots(names)))
        miss_indices = (self._names.gather(candidate_rows) != names).arg_true()
        self._cache_misses.append(names.gather(miss_indices).cast(ENTITY_DTYPE))
        return (
            self._codes.gather(candidate_rows)
            .scatter(miss_indices, self._cache_misses[-1])
            .alias(names.name)
        )

    def _rebuild_cache(self) -> None:
        """Rebuild the hash table from the cached names and the recorded misses."""
        parts = [part.alias("") for part in (self._codes, *self._cache_misses)]
        self._codes, self._cache_misses = pl.concat(parts).unique().rechunk(), []
        self._names = self._codes.cast(pl.String)
        self._slot_rows = np.zeros(1 << (SLOTS_PER_NAME * len(self._names)).bit_length(), np.uint32)
        self._slot_rows[self._compute_slots(self._names)] = np.arange(len(self._names))

    def _compute_slots(self, names: pl.Series) -> NDArray[np.int64]:
        """Return the hash table slot of each of `names`."""
        return names.hash().to_numpy().view(np.int64) & (len(self._slot_rows) - 1)
