"""Chooses a consistent and varied list from scored links, which are sorted by probability."""

from collections import Counter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.triple_index import add_inverse_triples
from kgdb.inference.structure.constraints import LinkConstraints
from kgdb.inference.structure.graph_evidence import GraphEvidence

# The links of one query may make up this fraction of any prefix of a list, plus a few.
MAX_QUERY_FRACTION, FREE_LINKS_PER_QUERY = 0.2, 3
# A query that has a large fraction of the known facts may have this multiple of that fraction.
KNOWN_FRACTION_FACTOR = 3


def drop_conflicts(
    links: pl.DataFrame, graph: GraphEvidence, constraints: LinkConstraints
) -> pl.DataFrame:
    """Keep the first answer to a functional query, and one direction of an acyclic relation."""
    relations = links["relation"].unique().to_list()
    acyclic = [
        index for index in relations if constraints.get_hierarchy_constraints(index).is_acyclic
    ]
    pair = pl.struct(
        "relation", low=pl.min_horizontal("head", "tail"), high=pl.max_horizontal("head", "tail")
    )
    links = links.filter(~pl.col("relation").is_in(acyclic) | pair.is_first_distinct())
    keys = _encode_both_queries(links, graph)
    is_functional = graph.is_functional[graph.known_triples.decode_queries(keys)[1]]
    answered: set[int] = set()
    is_kept, rows = np.ones(len(links), np.bool_), np.flatnonzero(is_functional.any(1))
    for row, row_keys in zip(rows, np.where(is_functional, keys, -1)[rows].tolist(), strict=True):
        queries = set(row_keys) - {-1}
        is_kept[row] = answered.isdisjoint(queries)
        if is_kept[row]:
            answered |= queries
    return links.filter(is_kept)


def diversify_links(
    links: pl.DataFrame, graph: GraphEvidence, count: int
) -> tuple[pl.DataFrame, int]:
    """Keep `count` links, skipping those whose query already has too many of the list so far.

    A link that fills a mandatory slot is never skipped.

    Returns:
        The links, and how many were skipped.
    """
    keys, known = _encode_both_queries(links, graph), graph.known_triples
    fractions = known.count_answers(*known.decode_queries(keys.ravel())) / (len(known.answers) / 2)
    limits = np.maximum(KNOWN_FRACTION_FACTOR * fractions, MAX_QUERY_FRACTION).reshape(keys.shape)
    limits[links["fills_slot"].to_numpy()] = 1
    counts: Counter[int] = Counter()
    kept: list[int] = []
    for row, (row_keys, row_limits) in enumerate(zip(keys.tolist(), limits.tolist(), strict=True)):
        if len(kept) < count and all(
            counts[key] < FREE_LINKS_PER_QUERY + limit * len(kept)
            for key, limit in zip(row_keys, row_limits, strict=True)
        ):
            counts.update(row_keys)
            kept.append(row)
    if len(kept) < count:
        # Too few other links would leave the list short.
        skipped = np.setdiff1d(np.arange(len(links)), kept)
        kept = sorted([*kept, *skipped[: count - len(kept)].tolist()])
    return links[kept], max(kept, default=-1) + 1 - len(kept)


def _encode_both_queries(links: pl.DataFrame, graph: GraphEvidence) -> NDArray[np.int64]:
    """Return the keys of each link's tail query and head query, shape (links, 2)."""
    known = graph.known_triples
    triples = add_inverse_triples(links.select(TRIPLE_COLUMNS).to_numpy(), known.relation_count)
    return known.encode_queries(triples[:, 0], graph.reverses.roles[triples[:, 1]]).reshape(2, -1).T
