"""Updates both scorers of a trained model for a changed graph."""

from dataclasses import replace

import numpy as np

from kgdb.graph.core import isin_triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.id_mapping import IdMapping
from kgdb.inference.features.base import UpdateContext
from kgdb.inference.trained_model import TrainedModel
from kgdb.training.delta import TrainingDelta, get_training_triples


def update_scorers(model: TrainedModel, holdout: Holdout, id_mapping: IdMapping) -> TrainedModel:
    """Return a copy of `model` that has learned the changes to its graph.

    Args:
        model: The model to update, which stays unchanged.
        holdout: The changed graph and its splits.
        id_mapping: From the ids of `model` to those of `holdout`.
    """

    def create_context(*, includes_held_out: bool) -> UpdateContext:
        delta = _compute_delta(model.holdout, holdout, id_mapping, includes_held_out)
        return UpdateContext(holdout, model.plans, id_mapping, delta)

    old, context = model.evaluation_scorer, create_context(includes_held_out=False)
    evaluation_scorer = serving_scorer = replace(
        old,
        plugins=tuple(plugin.update(context) for plugin in old.plugins),
        reranker=old.reranker and old.reranker.remap_relations(id_mapping),
        embeddings=old.update_embeddings(context),
    )
    if model.serving_scorer is not old:
        context = create_context(includes_held_out=True)
        serving_scorer = replace(
            evaluation_scorer,
            embeddings=model.serving_scorer.update_embeddings(context),
            plugins=evaluation_scorer.bind_plugins(holdout.graph, context.delta.known_index),
        )
    return replace(
        model, holdout=holdout, evaluation_scorer=evaluation_scorer, serving_scorer=serving_scorer
    )


def _compute_delta(
    old: Holdout, new: Holdout, id_mapping: IdMapping, includes_held_out: bool
) -> TrainingDelta:
    """Return the training triples of `new`, and those added and removed since `old`, in new ids.

    Newly rejected links count as removed. With `includes_held_out`, the held-out triples count as
    training triples.
    """
    old_triples = id_mapping.map_triples(
        get_training_triples(old, includes_held_out=includes_held_out)[0]
    )
    triples, index = get_training_triples(new, includes_held_out=includes_held_out)
    rejected = new.source.rejected
    rejected = rejected[~isin_triples(rejected, id_mapping.map_triples(old.source.rejected))]
    removed = np.concatenate([old_triples[~index.contains(*old_triples.T)], rejected])
    return TrainingDelta(triples, index, triples[~isin_triples(triples, old_triples)], removed)
