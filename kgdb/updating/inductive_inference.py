"""Inductive inference: a temporary copy of a model that also knows the edges of a queried node."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.errors import InputError
from kgdb.formats.tabular.in_memory import read_any_triples
from kgdb.graph import Graph, Triples
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.id_mapping import IdMapping
from kgdb.graph.triple_index import TripleIndex
from kgdb.inference.features.base import UpdateContext
from kgdb.inference.trained_model import TrainedModel
from kgdb.training.delta import TrainingDelta, get_training_triples


def extend_model_with_edges(
    model: TrainedModel, endpoints: Iterable[str | None], edges: object
) -> TrainedModel:
    """Return a copy of `model`, for prediction only, that has also learned `edges`.

    Args:
        model: The trained model, which stays unchanged.
        endpoints: The head and tail of the query. Only these may be new entity names.
        edges: Triples of names, in any form that `kgdb.load` reads. Each touches an endpoint.

    Raises:
        InputError: An edge has an unknown name or touches no endpoint, or a new entity has no edge.
    """
    if isinstance(edges, list | tuple) and not edges:
        return model
    old, names = model.holdout, [str(name) for name in endpoints if name is not None]
    find_matches = old.source.entity_names.find_matches
    new_names = [name for name in dict.fromkeys(names) if not find_matches(name)]
    added = _encode_edges(old.source, names, new_names, read_any_triples(edges, old.source))
    added = added[~_is_known(old.known_index, added)]
    if not len(added):
        return model
    source, graph = (_extend_graph(graph, new_names, added) for graph in (old.source, old.graph))
    holdout, scorer = replace(old, source=source, graph=graph), model.serving_scorer
    delta = TrainingDelta(
        *get_training_triples(holdout, includes_held_out=scorer is not model.evaluation_scorer),
        added,
    )
    context = UpdateContext(holdout, model.plans, IdMapping.from_graphs(old.source, source), delta)
    scorer = replace(
        scorer,
        embeddings=scorer.update_embeddings(context),
        plugins=tuple(plugin.extend_graph(context) for plugin in scorer.plugins),
    )
    return replace(model, holdout=holdout, evaluation_scorer=scorer, serving_scorer=scorer)


def _encode_edges(
    graph: Graph, endpoints: list[str], new_names: list[str], edges: pl.DataFrame
) -> Triples:
    """Return the distinct edges as ids. `new_names` are numbered after the existing entities."""

    def resolve_entity(name: str) -> int:
        if name in new_names:
            return len(graph.entities) + new_names.index(name)
        return graph.entity_names.resolve_name(name)

    rows, endpoint_ids = [], set(map(resolve_entity, endpoints))
    for edge in edges.select(TRIPLE_COLUMNS).iter_rows():
        head, relation, tail = edge
        rows.append(
            (
                resolve_entity(head),
                graph.relation_names.resolve_name(relation),
                resolve_entity(tail),
            )
        )
        if endpoint_ids.isdisjoint(rows[-1][::2]):
            raise InputError(
                f"The edge {edge!r} does not touch the query's head or tail. "
                "Remove it from `edges`, or add it with `kgdb update`."
            )
    triples = np.unique(np.array(rows, np.int32).reshape(-1, 3), axis=0)
    for name in new_names:
        if resolve_entity(name) not in triples[:, ::2]:
            raise InputError(
                f"The graph has no entity {name!r}, and `edges` does not contain it. "
                "Give at least one edge of it."
            )
    return triples


def _is_known(index: TripleIndex, triples: Triples) -> NDArray[np.bool_]:
    """Return a mask of the `triples` (n, 3) in `index`. One with a new entity id is False."""
    return (triples[:, ::2] < index.entity_count).all(1) & index.contains(*triples.T)


def _extend_graph(graph: Graph, entities: list[str], triples: Triples) -> Graph:
    """Return a copy of `graph` with `entities` and training `triples` appended, and no recency."""
    return replace(
        graph,
        entities=graph.entities + entities,
        triples=np.concatenate([graph.triples, triples]),
        split=None if graph.split is None else np.pad(graph.split, (0, len(triples))),
        recency=None,
    )
