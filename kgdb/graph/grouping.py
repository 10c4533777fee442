"""Grouping of integer ids by key, as a sparse matrix or one group at a time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


def build_membership_matrix(
    group_ids: NDArray[np.integer], member_ids: NDArray[np.integer], shape: tuple[int, ...]
) -> csr_array:
    """Build a boolean CSR matrix of `shape` that is true at each (group id, member id)."""
    return csr_array((np.ones(len(group_ids), np.bool_), (group_ids, member_ids)), shape=shape)


def sample_members(
    membership: csr_array, group_ids: NDArray[np.integer], rng: np.random.Generator
) -> NDArray[np.integer]:
    """Sample one member uniformly from each of the given groups.

    Args:
        membership: A matrix from `build_membership_matrix`.
        group_ids: Rows of `membership`, shape (n,). None may be empty.
        rng: The source of randomness.

    Returns:
        Member ids, shape (n,).
    """
    starts, stops = membership.indptr[group_ids], membership.indptr[group_ids + 1]
    member_ids: NDArray[np.integer] = membership.indices[rng.integers(starts, stops)]
    return member_ids


def group_indices(keys: NDArray[np.integer]) -> Iterator[tuple[int, NDArray[np.integer]]]:
    """Yield each distinct key in ascending order, with the indices at which it occurs."""
    if not len(keys):
        return
    order = np.argsort(keys, kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield int(keys[indices[0]]), indices
