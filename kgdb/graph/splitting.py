"""Generation of validation and test splits."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from kgdb.errors import InputError
from kgdb.graph.collectives import SINGLE_PROCESS, Collectives
from kgdb.graph.core import SPLITS, TRIPLE_COLUMNS, Graph, Triples, isin_triples
from kgdb.graph.inverse_relations import (
    find_redundant_relations,
    find_reverse_partners,
    match_redundant_triples,
)
from kgdb.graph.triple_index import IdArray

MIN_TRIPLES = 100
# Triples in each generated split. A small graph exceeds the default fraction to reach the target.
MIN_SPLIT_SIZE, TARGET_SPLIT_SIZE, MAX_SPLIT_SIZE = 5, 500, 20_000
# The default and maximum fraction of the triples in each generated split.
GRAPH_SPLIT_FRACTIONS = (0.05, 0.10)
RELATION_SPLIT_FRACTIONS = (0.10, 0.15)
# The maximum fraction of a split that comes from entities whose triples are all held out.
WHOLE_ENTITY_FRACTION = 0.25
# Such an entity has an attribute value that at least this many entities have.
MIN_SHARED_VALUE_COUNT = 3


def split_graph(
    graph: Graph,
    *,
    seed: int,
    relation: int | None = None,
    collectives: Collectives = SINGLE_PROCESS,
) -> Graph:
    """Generate the missing validation and test splits from the training triples.

    Every entity and relation keeps at least one training triple, unless the graph has entities
    with attributes and no triple, which then get counterparts. Accepted links are never held out.
    With `Graph.recency`, the newest triples go to the test split, the next newest to
    validation, and undated triples stay in training.

    Args:
        graph: The graph to split. Its existing splits are kept.
        seed: Seeds the choice of held-out triples.
        relation: If given, only triples of this relation and their inverse triples are held out,
            and a split without this relation counts as missing.
        collectives: Combines the counts if `graph` is one shard.

    Returns:
        A graph with all three splits, which is `graph` itself if none is missing.

    Raises:
        InputError: If the graph or the relation has too few triples that can be held out.
    """
    codes = np.zeros(len(graph.triples), np.int8) if graph.split is None else graph.split.copy()
    is_training = codes == 0
    triple_count, training_count = (
        collectives.all_reduce_count(len(codes)),
        collectives.all_reduce_count(is_training.sum()),
    )
    if triple_count < MIN_TRIPLES or not training_count:
        raise InputError(
            f"{graph.name!r} is too small to train on: it has {triple_count:,} triples, "
            f"{training_count:,} of them for training. Give at least {MIN_TRIPLES}."
        )
    is_target = (
        np.ones(len(codes), np.bool_) if relation is None else graph.triples[:, 1] == relation
    )
    missing_codes = [
        code
        for code in range(1, len(SPLITS))
        if not collectives.all_reduce_count(is_target[codes == code].sum())
    ]
    if not missing_codes:
        return graph

    triples, is_target = graph.get_triples("train"), is_target[is_training]
    group_ids = _assign_shuffled_groups(triples, len(graph.relations), relation, seed, collectives)
    is_undated = np.zeros(len(triples), np.bool_)
    if graph.recency is not None:
        recency = graph.recency[is_training]
        group_ids, is_undated = _sort_groups_newest_first(group_ids, recency), np.isnan(recency)
        is_target, missing_codes = is_target & ~is_undated, missing_codes[::-1]
    # A group of size 0 is never held out.
    sizes = np.bincount(group_ids[is_target], minlength=group_ids.max() + 1).astype(np.int32)
    sizes[group_ids[is_undated | isin_triples(triples, graph.accepted)]] = 0
    stripped = np.zeros(0, np.int64)
    if graph.recency is None and not collectives.is_sharded:
        max_count = WHOLE_ENTITY_FRACTION * _get_split_size(int(is_target.sum()), relation)
        stripped = _select_stripped_entities(graph, triples, is_target, max_count, seed)
    sizes[_find_coverage_groups(graph, triples, group_ids, stripped, collectives)] = 0
    eligible_count, target_count = (
        collectives.all_reduce_count(sizes.sum()),
        collectives.all_reduce_count(is_target.sum()),
    )
    split_size = min(_get_split_size(target_count, relation), eligible_count // len(missing_codes))
    # Each shard contributes in proportion to its eligible triples, rounded up.
    local_size = -(-split_size * int(sizes.sum()) // max(eligible_count, 1))
    code_by_group = np.zeros(len(sizes), np.int8)
    for index, code in enumerate(missing_codes):
        is_selected = np.zeros(len(sizes), np.bool_)
        if len(entities := stripped[index :: len(missing_codes)]):
            is_selected[group_ids[np.isin(triples[:, ::2], entities).any(1)]] = True
        remaining_size = local_size - sizes[is_selected].sum()
        is_selected |= sizes.cumsum(dtype=np.int32) - sizes < remaining_size
        is_selected &= sizes > 0
        if collectives.all_reduce_count(sizes[is_selected].sum()) < MIN_SPLIT_SIZE:
            raise _create_too_sparse_error(graph, relation, target_count, eligible_count)
        code_by_group[is_selected] = code
        sizes[is_selected] = 0
    codes[is_training] = code_by_group[group_ids]
    return replace(graph, split=codes, database_statistics=None)


def attach_recency(graph: Graph, dated_triples: pl.DataFrame) -> Graph:
    """Return `graph` with `Graph.recency` set, so that it is split by time.

    Args:
        graph: The graph to annotate.
        dated_triples: String columns `head`, `relation` and `tail`, and a float column `recency`.
            A triple with several rows gets the oldest value, and one with none gets NaN.
    """
    oldest = dated_triples.group_by(TRIPLE_COLUMNS).agg(pl.col("recency").nan_min())
    triples = graph.decode_triples(pl.DataFrame(graph.triples, TRIPLE_COLUMNS, orient="row"))
    recency = triples.join(oldest, TRIPLE_COLUMNS, "left", maintain_order="left")["recency"]
    return replace(graph, recency=recency.fill_null(np.nan).to_numpy())


def _sort_groups_newest_first(group_ids: IdArray, recency: NDArray[np.float64]) -> IdArray:
    """Renumber the groups by the recency of their oldest triple. Ties keep their random order."""
    oldest = np.full(group_ids.max() + 1, np.inf)
    np.minimum.at(oldest, group_ids, np.where(np.isnan(recency), -np.inf, recency))
    return np.argsort(np.argsort(-oldest, kind="stable"))[group_ids]


def _get_split_size(triple_count: int, relation: int | None) -> int:
    """Return the target size of one held-out split, for a whole graph or for one `relation`."""
    fraction, max_fraction = GRAPH_SPLIT_FRACTIONS if relation is None else RELATION_SPLIT_FRACTIONS
    size = max(fraction * triple_count, min(TARGET_SPLIT_SIZE, max_fraction * triple_count))
    return min(round(size), MAX_SPLIT_SIZE)


def _assign_shuffled_groups(
    triples: Triples, relation_count: int, relation: int | None, seed: int, collectives: Collectives
) -> IdArray:
    """Return a group id per triple, in random order. A group is held out as a unit.

    A fact that the graph stores in both directions is one group, since a missing fact lacks both.
    Where relations overlap only in part, half of the triples are grouped with their inverse
    triples, so that metrics can be computed on triples that are not leaked. The rest give link
    discovery examples of missing inverses.
    """
    pairs = find_redundant_relations(triples, relation_count, collectives)
    if relation is not None:
        pairs = pairs.filter(pl.col("relation") == relation)
    rows, matched_rows = match_redundant_triples(triples, triples, pairs, relation_count)
    rng = np.random.default_rng(seed)
    is_grouped = (rng.random(len(triples)) < 0.5)[np.minimum(rows, matched_rows)]
    partners, _ = find_reverse_partners(triples, relation_count, collectives)
    is_grouped |= partners[triples[rows, 1]] == triples[matched_rows, 1]
    adjacency = sparse.coo_array(
        (is_grouped[is_grouped], (rows[is_grouped], matched_rows[is_grouped])),
        shape=(len(triples),) * 2,
    )
    group_count, group_ids = sparse.csgraph.connected_components(adjacency, directed=False)
    return np.asarray(rng.permutation(np.arange(group_count, dtype=np.int32))[group_ids])


def _select_stripped_entities(
    graph: Graph, triples: Triples, is_target: NDArray[np.bool_], max_count: float, seed: int
) -> NDArray[np.int64]:
    """Choose entities to hold out whole, as examples of those with attributes and no triple.

    Args:
        graph: Supplies the attributes.
        triples: The training triples, shape (n, 3).
        is_target: Which of them may be held out, shape (n,).
        max_count: The maximum number of these entities' triples in each of two splits.
        seed: Seeds the choice.

    Returns:
        Ids in random order, at most as many as there are such entities.
    """
    # A value that is unique, such as a name, predicts nothing.
    shared = graph.attributes.filter(pl.len().over("name", "value") >= MIN_SHARED_VALUE_COUNT)
    described = shared["entity"].unique().sort().to_numpy().astype(np.int64)
    if not len(described):
        return described
    degrees, target_degrees = (
        np.bincount(rows[:, ::2].ravel(), minlength=len(graph.entities))
        for rows in (triples, triples[is_target])
    )
    isolated_count = np.count_nonzero(degrees[described] == 0)
    eligible = described[(target_degrees == degrees)[described] & (degrees[described] > 0)]
    if len(eligible):
        eligible = eligible[degrees[eligible] <= np.median(degrees[eligible])]
    entities = np.random.default_rng(seed).permutation(eligible)[:isolated_count]
    return np.asarray(entities[degrees[entities].cumsum() <= 2 * max_count])


def _find_coverage_groups(
    graph: Graph,
    triples: Triples,
    group_ids: IdArray,
    exempt_entities: IdArray,
    collectives: Collectives,
) -> IdArray:
    """Return the groups that stay in training so that it covers every entity and relation.

    Each keeps its last group, which is the least likely to be held out anyway.
    """
    coverage_groups = []
    for columns, names in (((0, 2), graph.entities), ((1,), graph.relations)):
        last = np.full(len(names), -1, group_ids.dtype)
        for column in columns:
            np.maximum.at(last, triples[:, column], group_ids)
        if names is graph.entities:
            last[exempt_entities] = -1
        coverage_groups.append(last[(last >= 0) & (last == collectives.all_reduce_max(last))])
    return np.concatenate(coverage_groups)


def _create_too_sparse_error(
    graph: Graph, relation: int | None, triple_count: int, eligible_count: int
) -> InputError:
    subject, remedy = repr(graph.name), "Add triples that link its entities to one another."
    if relation is not None:
        subject = f"The relation {graph.relations[relation]!r} of {graph.name!r}"
        remedy = "Choose a relation with more triples, or the whole graph."
    kind = "training" if graph.recency is None else "dated"
    return InputError(
        f"{subject} is too small or too sparse to train on: of its {triple_count:,} {kind} "
        f"triples, {eligible_count:,} link entities that have other triples, which is too few "
        f"for validation and test splits. {remedy}"
    )
