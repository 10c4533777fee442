"""Fine-tunes a copy of an embedding on the triples that an update changed."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from kgdb.errors import TrainingError
from kgdb.graph import Graph, Triples
from kgdb.graph.core import create_empty_triples
from kgdb.graph.id_mapping import IdMapping
from kgdb.graph.triple_index import IdArray, TripleIndex, add_inverse_triples
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.models import Side
from kgdb.scoring.embedding import EmbeddingModel, TableKind
from kgdb.training.delta import TrainingDelta
from kgdb.training.masked_adagrad import MaskedRowAdagrad
from kgdb.training.plan import TrainingPlan
from kgdb.training.replay_sampling import ReplaySampler
from kgdb.training.row_initialization import initialize_new_entities, initialize_new_relations
from kgdb.training.step import TrainingStep
from kgdb.training.trainer import use_torch_seed

FINE_TUNING_EPOCHS = 6
# A new relation has no informed initialization, so it is first trained alone.
NEW_RELATION_EPOCHS = 16
# A removed triple's score is lowered until it does not stand out among this many random answers.
UNLEARNING_NEGATIVE_COUNT = 32


def fine_tune_embedding(
    old: EmbeddingModel, plan: TrainingPlan, id_mapping: IdMapping, delta: TrainingDelta
) -> EmbeddingModel:
    """Return a copy of `old` for the updated graph, with only the affected rows trained.

    Args:
        old: The trained embedding, which is not modified.
        plan: The settings that it was trained with.
        id_mapping: Maps its ids to those of the updated graph.
        delta: The triples to learn and to unlearn.

    Raises:
        TrainingError: The result has non-finite parameters.
    """
    new = plan.create_embedding(id_mapping.target_graph, old.device)
    with use_torch_seed(plan.budget.seed, new.device), torch.no_grad():
        new_weight_rows = [
            (weights, rows) for weights, rows in new.model.inherit(old.model) if len(rows)
        ]
        _copy_rows(old, new, "entity", id_mapping.entity_ids)
        _copy_rows(old, new, "relation", id_mapping.directed_relation_ids[: old.relation_row_count])
        new.set_known_triples(delta.known_index)
        initialize_new_entities(new, delta)
        is_new_relation = np.resize(delta.new_fraction_by_relation == 1, new.relation_row_count)
        initialize_new_relations(new, np.flatnonzero(is_new_relation))
        new.model.admit(new.context)
        _train_changed_rows(new, plan, id_mapping.target_graph, delta, new_weight_rows)
        if new.encoder:
            # Predictions use the encoder's output table, which was trained without the encoder.
            new.encoder.init_inputs(new.tables["entity"])
    if not all(tensor.sum().isfinite() for tensor in new.state_dict().values()):
        raise TrainingError("The update gave non-finite parameters. Train the model again.")
    return new


def _copy_rows(old: EmbeddingModel, new: EmbeddingModel, kind: TableKind, new_ids: IdArray) -> None:
    """Copy old row i to `new_ids[i]`, unless that is -1. Other trainable rows get the mean."""
    kept_ids = np.flatnonzero(new_ids >= 0)
    sources, targets = new.to_tensor(kept_ids), new.to_tensor(new_ids[kept_ids])
    for name in new.get_table_names(kind):
        table, old_table, spec = new.tables[name], old.tables[name], new.table_specs[name]
        if spec.rate or kind == "entity":
            mean = old_table.mean(0, keepdim=True)
            table[:] = spec.constrain(mean) if spec.constrain else mean
        table.index_copy_(0, targets, old_table.index_select(0, sources))


def _train_changed_rows(
    embedding: EmbeddingModel,
    plan: TrainingPlan,
    graph: Graph,
    delta: TrainingDelta,
    new_weight_rows: Sequence[tuple[Tensor, IdArray]],
) -> None:
    """Train the rows with a nonzero learning rate scale, replaying a sample of the old triples."""
    entity_scales, relation_scales = delta.entity_lr_scales, delta.relation_lr_scales
    hyperparameters, seed = plan.hyperparameters, plan.budget.seed
    has_trainable_tables = any(spec.rate for spec in embedding.table_specs.values())
    has_changed_rows = entity_scales.any() or relation_scales.any()
    if not ((has_trainable_tables or new_weight_rows) and has_changed_rows):
        return
    # The network stays in evaluation mode, which preserves its batch statistics.
    embedding.model.requires_grad_(not has_trainable_tables)
    rng = np.random.default_rng(seed)

    def train_epochs(
        triples: Triples,
        entity_scales: Float32Array,
        added: Triples,
        removed: Triples,
        epoch_count: int,
    ) -> None:
        row_scales = np.resize(relation_scales, embedding.relation_row_count)
        optimizer = MaskedRowAdagrad(
            embedding,
            hyperparameters,
            {"entity": entity_scales, "relation": row_scales},
            new_weight_rows,
        )
        training_step = TrainingStep(embedding, hyperparameters, optimizer)
        sampler = ReplaySampler(
            embedding,
            triples,
            delta.known_index,
            hyperparameters,
            seed,
            added=TripleIndex(graph, added),
            entities=entity_scales > 0,
            relations=relation_scales > 0,
        )
        for epoch in range(epoch_count):
            optimizer.lr_scale = 1 - epoch / epoch_count
            for batch in sampler.iter_batches(epoch):
                training_step.step(batch)
            for side, queries in _iter_removed_batches(embedding, removed, hyperparameters.batch):
                shape = (*queries.shape[:2], UNLEARNING_NEGATIVE_COUNT)
                negatives = rng.integers(embedding.entity_count, size=shape)
                training_step.unlearn_triples(side, queries, negatives)

    with torch.enable_grad():
        new_relation_triples = delta.added[relation_scales[delta.added[:, 1]] == 1]
        if len(new_relation_triples):
            empty = create_empty_triples()
            train_epochs(new_relation_triples, 0 * entity_scales, empty, empty, NEW_RELATION_EPOCHS)
        train_epochs(delta.triples, entity_scales, delta.added, delta.removed, FINE_TUNING_EPOCHS)
    embedding.model.requires_grad_().zero_grad()


def _iter_removed_batches(
    embedding: EmbeddingModel, removed: Triples, batch_size: int
) -> Iterator[tuple[Side, IdArray]]:
    """Yield both directions of `removed`, batched by side, for `unlearn_triples`."""
    queries = add_inverse_triples(removed, embedding.relation_count)
    sides, _ = embedding.get_sides_and_rows(queries[:, 1])
    for side in Side:
        side_queries = queries[sides == side]
        for start in range(0, len(side_queries), batch_size):
            batch = side_queries[start : start + batch_size]
            yield side, np.expand_dims(batch, int(embedding.groups_by_relation))
