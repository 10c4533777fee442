"""Answers queries that give all or part of a link by name."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.errors import InputError
from kgdb.formats.tabular.in_memory import read_any_triples
from kgdb.graph import Graph, Triples
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.triple_index import to_forward_triples
from kgdb.inference.anchor_types import AnchorChecker
from kgdb.inference.link_scorer import INTERNAL_COLUMNS, LinkScorer, drop_internal_columns
from kgdb.inference.trained_model import TrainedModel
from kgdb.models import Side

# The shortlists of this many links' queries fit in the scorer's cache.
LINK_BATCH_SIZE = 10_000


def answer_queries(
    link_scorer: LinkScorer,
    anchor_checker: AnchorChecker,
    queries: Iterable[Mapping[str, Any]],
    k: int,
    *,
    with_probabilities: bool,
) -> pl.DataFrame:
    """Return the top answers to queries.

    Args:
        link_scorer: Scores the links, and supplies the model.
        anchor_checker: A query whose anchor it refuses gets no rows.
        queries: Each has two of `head`, `relation` and `tail`, and optionally `without`, the
            names to omit from its answers.
        k: The maximum number of answers per query.
        with_probabilities: Whether to compute the `probability` column.

    Returns:
        The links, with the index of their `query` and their `rank` within it.

    Raises:
        InputError: A query is malformed or has an unknown name.
    """
    model = link_scorer.model
    graph, frames = model.holdout.source, []
    query_indices, entity_queries, excluded_answers = [], [], []
    for index, query in enumerate(queries):
        if not isinstance(query, Mapping) or query.keys() - {*TRIPLE_COLUMNS, "without"}:
            raise InputError(f"Query {index} must be a dict of head, relation, tail and without.")
        head, relation, tail = values = [query.get(column) for column in TRIPLE_COLUMNS]
        if values.count(None) != 1:
            raise InputError("Give exactly two of head, relation and tail: kgdb finds the third.")
        ends = [graph.entity_names.resolve_name(end) for end in (head, tail) if end is not None]
        relation_id = resolve_relation(model, relation)
        relation_ids = link_scorer.all_triples.get_directed_relation_ids(relation_id).reshape(2, -1)
        names = graph.relation_names if relation is None else graph.entity_names
        excluded = names.get_indices(query.get("without") or ())
        if relation is None:
            candidates = np.setdiff1d(relation_ids[0], excluded)
            links = drop_internal_columns(
                link_scorer.predict_relations(ends[0], ends[1], candidates, k)
            )
            links = links if with_probabilities else links.drop("probability")
            frames.append(links.select(pl.lit(index, pl.Int64).alias("query"), pl.all()))
        else:
            query_indices.append(index)
            entity_queries.append((ends[0], relation_ids[int(head is None), 0]))
            excluded_answers.append(excluded)
    batch_size = max(1, LINK_BATCH_SIZE // k)
    ids = np.array(entity_queries, np.int64).reshape(-1, 2)
    rows_to_answer = np.flatnonzero(~anchor_checker.is_mismatched(ids[:, 0], ids[:, 1]))
    # Without any query, one empty batch supplies the schema.
    for start in range(0, max(len(rows_to_answer), not frames), batch_size):
        batch = rows_to_answer[start : start + batch_size]
        links = link_scorer.predict_answers(
            ids[batch, 0],
            ids[batch, 1],
            k,
            [excluded_answers[row] for row in batch],
            with_probabilities=with_probabilities,
        )
        indices = np.array(query_indices, np.int64)[batch][links["query"].to_numpy()]
        frames.append(drop_internal_columns(links.replace_column(0, pl.Series("query", indices))))
    rows = pl.concat(frames).sort("query", maintain_order=True) if frames[1:] else frames[0]
    indices = rows["query"].to_numpy()
    positions = pl.Series(np.arange(len(indices)) - np.searchsorted(indices, indices))
    query_column = rows.drop_in_place("query")
    return decode_ranked_links(graph, rows, positions).insert_column(0, query_column)


def check_triples(link_scorer: LinkScorer, model: TrainedModel, triples: object) -> pl.DataFrame:
    """Return the `score`, `probability` and `known` flag of named triples, in their order."""
    links, holdout = encode_triples(model, triples), model.holdout
    is_known = pl.Series("known", holdout.full_index.contains(*links.T))
    is_learned = pl.Series(holdout.known_index.contains(*links.T))
    frame = drop_internal_columns(link_scorer.score_links(links))
    # The probability of a triple that the model was trained on would be overconfident.
    return holdout.source.decode_triples(
        frame.with_columns(is_known, probability=pl.when(~is_learned).then("probability"))
    )


def rerank_candidates(
    model: TrainedModel,
    candidates: Iterable[str],
    head: str | None,
    relation: str,
    tail: str | None,
) -> pl.DataFrame:
    """Sort `candidates` for the missing one of `head` and `tail` by score, scoring no others.

    Returns:
        One row per candidate, with `score`, `known` and `rank`. Ties keep their order and share
        a rank.

    Raises:
        InputError: Not exactly one of `head` and `tail` is given, or a name is unknown.
    """
    if (head is None) == (tail is None):
        raise InputError("Give a relation and one of head and tail: candidates are the other.")
    resolve_relation(model, relation)
    graph = model.holdout.source
    names, relation_count = graph.entity_names, len(graph.relations)
    anchor = names.resolve_name(tail if head is None else head)  # type: ignore[arg-type]
    relation_id = graph.relation_names.resolve_name(relation) + (head is None) * relation_count
    columns = np.broadcast_arrays(anchor, relation_id, names.resolve_names(candidates))
    directed_triples = np.column_stack(columns).astype(np.int64)
    triples = to_forward_triples(directed_triples, relation_count)
    rows = pl.DataFrame(dict(zip(TRIPLE_COLUMNS, triples.T, strict=True))).with_columns(
        score=model.serving_scorer.score(*directed_triples.T),
        known=model.holdout.full_index.contains(*directed_triples.T),
    )
    rows = rows.sort("score", descending=True, maintain_order=True)
    return graph.decode_triples(
        rows.with_columns(rank=pl.col("score").rank("min", descending=True))
    )


def score_all_entities(
    model: TrainedModel, anchors: Iterable[str], relations: Iterable[str], side: Side
) -> NDArray[np.float32]:
    """Score every entity as the `side` of each (anchor, relation), shape (queries, entities)."""
    graph = model.holdout.source
    anchor_ids = graph.entity_names.resolve_names(anchors)
    relation_ids = graph.relation_names.resolve_names(relations)
    if len(anchor_ids) != len(relation_ids):
        raise InputError(
            f"Got {len(anchor_ids)} entities and {len(relation_ids)} relations. "
            "Give as many of each."
        )
    scores = np.empty((len(anchor_ids), len(graph.entities)), np.float32)
    relation_ids += side * len(graph.relations)
    for rows, batch_scores in model.serving_scorer.scan_entities(anchor_ids, relation_ids):
        scores[rows] = batch_scores.cpu().numpy()
    return scores


def encode_triples(model: TrainedModel, triples: object) -> Triples:
    """Convert named triples, in any form that `kgdb.load` reads, to ids of shape (n, 3)."""
    graph = model.holdout.source
    rows = read_any_triples(triples, graph)
    heads, tails = (graph.entity_names.resolve_names(rows[end]) for end in ("head", "tail"))
    for name in rows["relation"].unique():
        resolve_relation(model, name)
    relations = graph.relation_names.resolve_names(rows["relation"])
    return np.column_stack([heads, relations, tails]).astype(np.int32)


def resolve_relation(model: TrainedModel, name: str | None) -> int | None:
    """Return a relation's id. With None, return the model's target relation, if it has one.

    Raises:
        InputError: `name` is unknown, or the model was trained for another relation.
    """
    graph, target = model.holdout.source, model.holdout.relation
    relation = target if name is None else graph.relation_names.resolve_name(name)
    if target is not None and relation != target:
        raise InputError(
            f"This model was trained to predict {graph.relations[target]!r} alone. "
            f"For {name!r}, train again with that relation or with none."
        )
    return relation


def decode_ranked_links(graph: Graph, links: pl.DataFrame, positions: pl.Series) -> pl.DataFrame:
    """Replace ids by names and the internal columns by `rank`, from zero-based `positions`."""
    columns = (column for column in links if column.name not in INTERNAL_COLUMNS)
    return graph.decode_triples(pl.DataFrame([*columns, (positions + 1).alias("rank")]))
