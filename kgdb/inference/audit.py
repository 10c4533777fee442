"""Finds the triples most likely to be wrong, scoring each with a model not trained on it."""

import math
from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import expit

from kgdb.errors import InputError
from kgdb.evaluation.triple_classification import corrupt_triples
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.triple_index import TripleIndex
from kgdb.inference.calibration.link_classifier import train_link_classifier
from kgdb.inference.learners import EmbeddingLearner, find_convergence_point
from kgdb.inference.link_features import LinkFeatureExtractor
from kgdb.inference.trained_model import TrainedModel
from kgdb.utils import progress

FOLD_COUNT = 5
MIN_EXAMPLE_COUNT = 30
MAX_NEGATIVES_PER_FOLD = 4000
FEATURE_BATCH_SIZE = 10_000
# The limit on the number of audited triples times the cost of scoring all entities.
MAX_AUDIT_SCORES = 2 * 10**12


def audit_triples(model: TrainedModel, relation: int | None, seconds: float | None) -> pl.DataFrame:
    """Score every triple by cross-validation, with a classifier of triples and corrupted triples.

    A source's own test split is not audited.

    Args:
        model: The trained model, whose settings each fold reuses.
        relation: The id of the only relation to audit, or None for all.
        seconds: The time limit for training all folds. Defaults to the model's time budget.

    Returns:
        Columns `head`, `relation`, `tail` (ids) and `suspicion`, most suspicious first.

    Raises:
        InputError: There are too few or too many triples to audit.
    """
    holdout, scorer, seed = model.holdout, model.serving_scorer, model.plan.budget.seed
    rng = np.random.default_rng(seed)
    triples = rng.permutation(holdout.known_triples)
    audited = np.flatnonzero((triples[:, 1] == relation) | (relation is None))
    if len(audited) < MIN_EXAMPLE_COUNT:
        raise InputError(
            f"There are {len(audited)} triples to check, and detecting outliers takes at least "
            f"{MIN_EXAMPLE_COUNT}. Check all relations."
        )
    if len(audited) * scorer.scan_cost > MAX_AUDIT_SCORES:
        raise InputError(
            f"Checking {len(audited):,} triples among {len(holdout.graph.entities):,} entities "
            "would take many hours. Choose a --relation of up to "
            f"{MAX_AUDIT_SCORES // scorer.scan_cost:,} triples, or give a file of the triples to "
            "check."
        )
    max_seconds = (seconds or model.plan.budget.time or math.inf) / FOLD_COUNT / len(model.plans)
    link_batches, feature_batches, label_batches = [], [], []
    with progress.task("Scoring each triple without its own edge", FOLD_COUNT) as task:
        for fold_indices in np.array_split(audited, FOLD_COUNT):
            training_triples = np.delete(triples, fold_indices, 0)
            positives = triples[np.sort(fold_indices)]
            known_triples = TripleIndex(holdout.graph, training_triples)
            learners = [
                EmbeddingLearner(plan, holdout, scorer.embedding.device) for plan in model.plans
            ]
            for learner, history in zip(learners, model.histories, strict=True):
                epochs, _ = find_convergence_point(history)
                learner.learn_subset(training_triples, known_triples, epochs, max_seconds)
            fold_scorer = replace(
                scorer,
                embeddings=tuple(learner.embedding for learner in learners),
                plugins=scorer.bind_plugins(holdout.graph, known_triples),
            )
            corrupted = positives[:MAX_NEGATIVES_PER_FOLD]
            negatives = corrupt_triples(corrupted, holdout.known_index, holdout.known_index, rng)
            fold_links = np.concatenate([positives, negatives])
            # In this order, the links of one batch have most of their queries in common.
            order = np.lexsort((fold_links[:, 0], fold_links[:, 1]))
            extractor = LinkFeatureExtractor(
                fold_scorer.with_neighbor_index(known_triples), known_triples, known_triples
            )
            for batch in np.array_split(order, len(order) // FEATURE_BATCH_SIZE + 1):
                link_batches.append(fold_links[batch])
                feature_batches.append(extractor.compute_features(fold_links[batch]))
                label_batches.append(batch < len(positives))
            task.advance()
    links, features, labels = map(np.concatenate, (link_batches, feature_batches, label_batches))
    weights = np.where(labels, max((~labels).sum(), 1) / labels.sum(), 1)
    classifier = train_link_classifier(links, features, labels, weights, seed)
    suspicion = expit(-classifier.predict_log_odds(links[labels], features[labels]))
    frame = pl.DataFrame(links[labels], TRIPLE_COLUMNS, orient="row").with_columns(
        suspicion=suspicion
    )
    return frame.sort("suspicion", *TRIPLE_COLUMNS, descending=[True, False, False, False])
