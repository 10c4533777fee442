"""Membership tests on the (head, tail) pairs of triples, regardless of their relation."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.graph.core import Triples


def encode_entity_pairs(triples: Triples, *, directed: bool = True) -> NDArray[np.int64]:
    """Encode the head and tail of each triple as one sortable int64 key.

    Args:
        triples: Shape (n, 3).
        directed: If false, (a, b) and (b, a) have the same key.

    Returns:
        Keys of shape (n,).
    """
    first, _, second = triples.T
    if not directed:
        first, second = np.minimum(first, second), np.maximum(first, second)
    keys: NDArray[np.int64] = first.astype(np.int64)
    keys <<= 32
    keys += second
    return keys


def is_pair_linked(triples: Triples, known_triples: Triples) -> NDArray[np.bool_]:
    """Return a mask of the `triples` whose entities a known triple links in either direction."""
    keys = encode_entity_pairs(triples, directed=False)
    known_keys = encode_entity_pairs(known_triples, directed=False)
    if len(keys) < len(known_keys):
        # Keeps the hash tables as small as the smaller input.
        known_keys = known_keys[_isin_hashed(known_keys, keys)]
    return _isin_hashed(keys, known_keys)


def has_duplicate_pair(triples: Triples) -> NDArray[np.bool_]:
    """Return a mask of the `triples` whose entities another one links in either direction."""
    keys = encode_entity_pairs(triples, directed=False)
    sorted_keys = np.sort(keys)
    return _isin_hashed(keys, sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]])


def _isin_hashed(keys: NDArray[np.int64], test_keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Like `np.isin(keys, test_keys)`, using a hash table instead of sorting."""
    return pl.Series(keys).is_in(pl.Series(test_keys).implode()).to_numpy()
