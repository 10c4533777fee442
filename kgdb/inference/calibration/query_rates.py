"""How many answers a query is expected to lack, from the numbers of known answers alone.

A rate is a number of missing facts per unit of the missing fraction. Every known fact is an
example: without it, its query would lack an answer. Among similar queries, the rate is the number
of such examples per actual query (Robbins, 1956). No link model and no held-out fact is needed.
"""

import numpy as np
from numpy.typing import NDArray

from kgdb.graph.triple_index import IdArray
from kgdb.inference.calibration.boosting import Examples, train_fold_classifiers
from kgdb.inference.calibration.trees import BoostedTrees
from kgdb.inference.structure.graph_evidence import GraphEvidence, select_column
from kgdb.inference.structure.strata import MAX_ANSWER_COUNT, QUERY_FEATURES
from kgdb.utils.isolation import call_isolated

MAX_QUERY_COUNT, MIN_QUERY_COUNT, MAX_TREE_COUNT = 60_000, 200, 80
# With more directed triples than the first number, entities are subsampled to the second.
MAX_UNSAMPLED_TRIPLES, SAMPLED_TRIPLES = 800_000, 200_000
# A query is sampled with this multiple of its fill as the probability, and at least the minimum.
FILL_SAMPLING_FACTOR, MIN_SAMPLING_PROBABILITY = 4, 0.02
# Scales the positive examples, so that the logistic loss of a typical rate is nearly Poisson's.
POSITIVE_WEIGHT = 0.2
VALIDATION_STRIDE = 5
# The anchor is subtracted from the statistics of its strata, which lowers them for an anchor with
# more answers. Trees would read the label from that, unless they must increase with them.
_UNCONSTRAINED_FEATURES = {
    "best_determination",
    "stratum_count",
    "answer_count",
    "mean_answer_count",
    "anchor_count",
    "other_degree",
}
PARAMETERS = {
    "learning_rate": 0.2,
    "num_leaves": 24,
    "min_data_in_leaf": 40,
    "min_sum_hessian_in_leaf": 3,
    "lambda_l2": 5,
    "max_delta_step": 2,
    "monotone_constraints": [int(name not in _UNCONSTRAINED_FEATURES) for name in QUERY_FEATURES],
}


def predict_log_query_rates(
    trees: BoostedTrees, features: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Return the log rate of each row of `QUERY_FEATURES`: that of its strata, corrected."""
    corrections = trees.predict_log_odds(features[:, : len(QUERY_FEATURES)])
    return select_column(features, "mean_log_rate") + corrections


def sample_entities(
    graph: GraphEvidence, triple_count: int, rng: np.random.Generator
) -> tuple[IdArray, float]:
    """Sample this worker's entities uniformly, so that few of `triple_count` triples are theirs.

    Returns:
        The ids, and their inclusion probability.
    """
    probability = SAMPLED_TRIPLES / triple_count if triple_count > MAX_UNSAMPLED_TRIPLES else 1.0
    entities = graph.local_entities
    is_sampled = rng.random(graph.known_triples.entity_count)[entities] < probability
    return entities[is_sampled], probability


def fit_query_rates(graph: GraphEvidence, seed: int) -> BoostedTrees:
    """Train the trees of `predict_log_query_rates` on the known triples of `graph`."""
    rng, group = np.random.default_rng(seed), graph.holdout.collectives
    entities, entity_probability = sample_entities(graph, graph.triple_counts.sum(), rng)
    scale = min(1, MAX_QUERY_COUNT / (2 * entity_probability * graph.anchor_counts.sum()))
    blocks = []
    for anchors, roles, fills in graph.strata.iter_queries(entities):
        probabilities = scale * np.clip(FILL_SAMPLING_FACTOR * fills, MIN_SAMPLING_PROBABILITY, 1)
        is_sampled = rng.random(len(fills)) < probabilities
        blocks.append((anchors[is_sampled], roles[is_sampled], 1 / probabilities[is_sampled]))
    anchors, roles, weights = map(np.concatenate, zip(*blocks, strict=True))
    is_kept = rng.random(len(anchors)) * len(anchors) < MAX_QUERY_COUNT
    anchors, roles, weights = anchors[is_kept], roles[is_kept], weights[is_kept]
    counts = graph.known_triples.count_answers(anchors, roles)
    rows = np.r_[np.flatnonzero(counts), np.arange(len(counts))]
    labels = np.arange(len(rows)) < np.count_nonzero(counts)
    assumed_counts = counts[rows] - labels
    features = graph.strata.compute_features(anchors[rows], roles[rows], assumed_counts)
    # A hub counts as a query with `MAX_ANSWER_COUNT` answers, or it would dominate the loss.
    hub_factors = np.maximum(assumed_counts / MAX_ANSWER_COUNT, 1)
    weights = weights[rows] * np.where(labels, POSITIVE_WEIGHT * counts[rows] / hub_factors, 1)
    offsets = select_column(features, "mean_log_rate") + np.log(POSITIVE_WEIGHT / hub_factors)
    folds = (anchors[rows] % VALIDATION_STRIDE > 0).astype(np.int32)
    examples = Examples._make(map(group.all_gather, (features, labels, weights, offsets, folds)))
    if min(np.bincount(examples.folds, minlength=2)) < MIN_QUERY_COUNT / VALIDATION_STRIDE:
        return BoostedTrees()
    return BoostedTrees(
        call_isolated(train_fold_classifiers, PARAMETERS, MAX_TREE_COUNT, examples, 1)
    )
