"""Detection of inverse and duplicate relations, and of the triples that they leak."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.graph.collectives import SINGLE_PROCESS, Collectives
from kgdb.graph.core import TRIPLE_COLUMNS, Triples
from kgdb.graph.entity_pairs import has_duplicate_pair
from kgdb.graph.triple_index import add_inverse_triples

# A single reversed triple may be a coincidence.
MIN_SUPPORT = 2
# The overlap at which a relation counts as the inverse or the duplicate of another.
DEFAULT_MIN_OVERLAP = 0.8
# A model exploits a partial inverse at a far lower overlap.
MIN_LEAKAGE_OVERLAP = 0.3
# The overlap, in both directions, at which two relations state the same facts. It is below
# `DEFAULT_MIN_OVERLAP`, because either direction of a fact may be missing.
MIN_PARTNER_OVERLAP = 0.7


def find_inverse_relations(
    triples: Triples,
    relation_count: int,
    threshold: float = DEFAULT_MIN_OVERLAP,
    collectives: Collectives = SINGLE_PROCESS,
) -> pl.DataFrame:
    """Find the relation pairs for which (t, inverse, h) implies (h, relation, t).

    Mutual inverses have one row in each direction, a symmetric relation is its own inverse, and
    self-loops are ignored.

    Args:
        triples: Shape (n, 3).
        relation_count: The number of relations in the graph.
        threshold: The minimum `share` of a returned pair.
        collectives: Combines the counts if `triples` is one shard of a graph.

    Returns:
        Sorted columns `relation`, `inverse` and `share`, the fraction of the triples of `inverse`
        for which the implication holds.
    """
    triple_counts = _count_triples_by_relation(triples, relation_count)
    return _measure_overlap(
        triples[has_duplicate_pair(triples)], triple_counts, threshold, collectives
    )


def find_reverse_partners(
    triples: Triples, relation_count: int, collectives: Collectives = SINGLE_PROCESS
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Match the relations whose facts the graph stores in both directions.

    A symmetric relation is its own partner. No relation has two, and the highest overlap wins.

    Returns:
        Each relation's partner or -1, and the fraction of the partner's triples whose reverse the
        relation has. Both have shape (relation_count,).
    """
    pairs = find_inverse_relations(triples, relation_count, MIN_PARTNER_OVERLAP, collectives)
    mutual = pairs.join(pairs, left_on=["relation", "inverse"], right_on=["inverse", "relation"])
    overlap = pl.min_horizontal("share", "share_right")
    partners, overlaps = np.full(relation_count, -1, np.int32), np.zeros(relation_count)
    for first, second, *shares in mutual.sort(-overlap, "relation", "inverse").iter_rows():
        if partners[first] < 0 and partners[second] < 0:
            partners[[first, second]], overlaps[[first, second]] = (second, first), shares
    return partners, overlaps


def _count_triples_by_relation(triples: Triples, relation_count: int) -> NDArray[np.int64]:
    """Return the number of triples of each relation, excluding self-loops."""
    return np.bincount(triples[:, 1][triples[:, 0] != triples[:, 2]], minlength=relation_count)


def _measure_overlap(
    triples: Triples, triple_counts: NDArray[np.int64], threshold: float, collectives: Collectives
) -> pl.DataFrame:
    """Join `triples` with their reverses, and divide the matches by `triple_counts`."""
    edges, totals = _to_edge_frame(triples), pl.Series(collectives.all_reduce_sum(triple_counts))
    local_support = (
        edges.lazy()
        .join(_reverse_edges(edges).lazy(), on=["head", "tail"])
        .group_by("relation", "inverse")
        .len()
        .collect()
    )
    gathered = collectives.all_gather(local_support.to_numpy().astype(np.int64))
    support = (
        pl.DataFrame(gathered, local_support.schema, orient="row")
        .group_by("relation", "inverse")
        .sum()
        .filter(pl.col("len") >= MIN_SUPPORT)
    )
    return (
        support.select("relation", "inverse", share=pl.col("len") / totals[support["inverse"]])
        .filter(pl.col("share") >= threshold)
        .sort("relation", "inverse")
    )


def match_inverse_triples(
    triples: Triples, known_triples: Triples, relation_pairs: pl.DataFrame
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Join each triple (h, relation, t) with the known triples (t, inverse, h).

    Args:
        triples: Shape (n, 3).
        known_triples: Shape (m, 3).
        relation_pairs: The result of `find_inverse_relations`.

    Returns:
        For each match, its row index in `triples` and its row index in `known_triples`.
    """
    pairs = relation_pairs.select("relation", "inverse").cast(pl.Int32)
    matches = (
        _to_edge_frame(triples, pairs["relation"])
        .join(_reverse_edges(_to_edge_frame(known_triples, pairs["inverse"])), on=["head", "tail"])
        .join(pairs, on=["relation", "inverse"], how="semi")
    )
    return matches["row"].to_numpy(), matches["inverse_row"].to_numpy()


def find_leaked_triples(
    triples: Triples, known_triples: Triples, relation_pairs: pl.DataFrame
) -> NDArray[np.bool_]:
    """Return a mask (n,) of the `triples` for which `match_inverse_triples` finds a match."""
    leaked = np.zeros(len(triples), np.bool_)
    leaked[match_inverse_triples(triples, known_triples, relation_pairs)[0]] = True
    return leaked


def find_redundant_relations(
    triples: Triples, relation_count: int, collectives: Collectives = SINGLE_PROCESS
) -> pl.DataFrame:
    """Find the relation pairs that leak held-out triples: partial inverses and duplicates.

    Returns:
        The columns of `find_inverse_relations`, with `inverse` a directed relation id: the value
        `r + relation_count` means that `relation` duplicates r.
    """
    directed_triples = add_inverse_triples(triples[has_duplicate_pair(triples)], relation_count)
    triple_counts = np.tile(_count_triples_by_relation(triples, relation_count), 2)
    pairs = _measure_overlap(directed_triples, triple_counts, MIN_LEAKAGE_OVERLAP, collectives)
    relation, inverse = pl.col("relation"), pl.col("inverse")
    is_duplicate = (inverse != relation + relation_count) & (pl.col("share") >= DEFAULT_MIN_OVERLAP)
    return pairs.filter(relation < relation_count, (inverse < relation_count) | is_duplicate)


def match_redundant_triples(
    triples: Triples, known_triples: Triples, relation_pairs: pl.DataFrame, relation_count: int
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Like `match_inverse_triples`, for `relation_pairs` from `find_redundant_relations`."""
    leaking_relations = relation_pairs["inverse"] % relation_count
    known_rows = np.flatnonzero(np.isin(known_triples[:, 1], leaking_relations))
    directed_triples = add_inverse_triples(known_triples[known_rows], relation_count)
    rows, directed_rows = match_inverse_triples(triples, directed_triples, relation_pairs)
    return rows, np.tile(known_rows.astype(np.uint32), 2)[directed_rows]


def _to_edge_frame(triples: Triples, relations: pl.Series | None = None) -> pl.DataFrame:
    """Return the triples of `relations` (default all) with their `row` index, less self-loops."""
    mask = triples[:, 0] != triples[:, 2]
    if relations is not None:
        mask &= np.isin(triples[:, 1], relations)
    rows = np.flatnonzero(mask)
    edges = pl.DataFrame(dict(zip(TRIPLE_COLUMNS, triples.take(rows, 0).T, strict=True)))
    return edges.cast(pl.Int32).with_columns(row=rows.astype(np.uint32))


def _reverse_edges(edges: pl.DataFrame) -> pl.DataFrame:
    """Swap `head` and `tail`, and rename `relation` to `inverse` and `row` to `inverse_row`."""
    return edges.select(head="tail", inverse="relation", tail="head", inverse_row="row")
