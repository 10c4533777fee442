"""Initializes the rows of new entities and relations."""

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from kgdb.graph.triple_index import IdArray, add_inverse_triples, expand_ranges
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.training.delta import TrainingDelta
from kgdb.training.state import copy_parameters

MAX_SIBLINGS_PER_EDGE = 32
# The weight of a direct neighbour. The only sibling on an edge has a weight of about 1.
NEIGHBOUR_WEIGHT = 0.02


def initialize_new_entities(embedding: EmbeddingModel, delta: TrainingDelta) -> None:
    """Set each new entity's rows to a weighted mean of its old siblings and neighbours.

    Siblings answer the same (neighbour, relation) query. A query with fewer answers weighs more.
    """
    known_index, is_new = delta.known_index, delta.new_fraction_by_entity == 1
    queries = add_inverse_triples(delta.added, known_index.relation_count)
    neighbours, directed_relation_ids, new_entities = queries[is_new[queries[:, 2]]].T
    starts, stops = known_index.get_answer_ranges(neighbours, directed_relation_ids)
    answer_counts = stops - starts
    sample_sizes = answer_counts.clip(max=MAX_SIBLINGS_PER_EDGE)
    edges, sample_indices = expand_ranges(np.zeros_like(sample_sizes), sample_sizes)
    answer_offsets = sample_indices * answer_counts[edges] // sample_sizes[edges]
    siblings = known_index.answers[starts[edges] + answer_offsets]

    # Entity `sources[i]` contributes to the mean of `targets[i]` with `weights[i]`.
    sources = np.concatenate([siblings, neighbours]).astype(np.int64)
    sibling_weights = (answer_counts**-0.5 / sample_sizes)[edges]
    weights = np.concatenate([sibling_weights, np.full(len(new_entities), NEIGHBOUR_WEIGHT)])
    targets = np.concatenate([new_entities[edges], new_entities])
    order = np.flatnonzero(~is_new[sources])
    order = order[np.argsort(targets[order], kind="stable")]
    if not len(order):
        return
    sources, targets, weights = sources[order], targets[order], weights[order]
    rows, offsets = np.unique(targets, return_index=True)
    fractions = weights / np.bincount(targets, weights)[targets]
    bag_ids, bag_offsets, bag_weights = map(
        embedding.to_tensor, (sources, offsets, fractions.astype(np.float32))
    )
    for name in embedding.get_table_names("entity"):
        table, constrain = embedding.tables[name], embedding.table_specs[name].constrain
        means = embedding_bag(
            bag_ids, table.flatten(1), bag_offsets, mode="sum", per_sample_weights=bag_weights
        )
        means = means.view(-1, *table.shape[1:])
        table[rows] = constrain(means) if constrain else means


def initialize_new_relations(embedding: EmbeddingModel, rows: IdArray) -> None:
    """Fill `rows` of the frozen relation tables by the model's `prepare` hook, and nothing else."""
    frozen_names = [
        name
        for name in embedding.get_table_names("relation")
        if not embedding.table_specs[name].rate
    ]
    if not (frozen_names and len(rows)):
        return
    state = copy_parameters(embedding)
    with torch.no_grad():
        embedding.model.prepare(embedding.context, warm=True)
    for name in frozen_names:
        state[name][rows] = embedding.tables[name][rows]
    embedding.load_state_dict(state)
