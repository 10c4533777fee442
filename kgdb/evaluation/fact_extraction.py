"""Relational fact extraction: fusion of a text extractor's scores with an embedding's."""

import numpy as np
import polars as pl
import scipy

from kgdb.errors import InputError
from kgdb.evaluation.extraction_candidates import ExtractionCandidates, build_candidates
from kgdb.evaluation.metrics import BoolArray, FloatArray, MetricReport
from kgdb.evaluation.relation_prediction import RelationScorer, compute_realistic_ranks
from kgdb.evaluation.triple_classification import TripleClassifier
from kgdb.graph import Triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import expand_ranges
from kgdb.scoring.ranking import TripleScorer

# In logits per standard deviation. A positive slope preserves the order of the scores.
MIN_PLATT_SLOPE = 1e-3


def compute_precision_recall_curve(scores: FloatArray, labels: BoolArray) -> pl.DataFrame:
    """Return `threshold`, `precision` and `recall` at each distinct score that raises recall."""
    negated_scores, score_indices = np.unique(-scores, return_inverse=True)
    new_positives = np.bincount(score_indices, labels)
    true_positives = new_positives.cumsum()
    points = {
        "threshold": -negated_scores,
        "precision": true_positives / np.bincount(score_indices).cumsum(),
        "recall": true_positives / true_positives[-1],
    }
    return pl.DataFrame(points).filter(new_positives > 0)


def compute_average_precision(curve: pl.DataFrame) -> float:
    """Return the area under the steps of `curve`, which the trapezoidal rule would overstate."""
    return float(curve["precision"].to_numpy() @ np.diff(curve["recall"].to_numpy(), prepend=0))


def apply_platt_scaling(
    scores: FloatArray, fit_scores: FloatArray, fit_labels: BoolArray
) -> FloatArray:
    """Convert scores to probabilities with a fitted sigmoid (Platt, 1999).

    Args:
        scores: The scores to convert, shape (n,).
        fit_scores: The scores to fit the sigmoid on, shape (m,).
        fit_labels: Their labels, shape (m,).

    Returns:
        Probabilities of shape (n,), increasing in `scores`.
    """
    mean, std = fit_scores.mean(), fit_scores.std() or 1
    standardized = (fit_scores - mean) / std
    positives, negatives = fit_labels.sum(), (~fit_labels).sum()
    # Smoothed targets keep the slope finite if the classes are separable.
    targets = np.where(fit_labels, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
        logits = parameters[0] * standardized + parameters[1]
        errors = scipy.special.expit(logits) - targets
        loss = (np.logaddexp(0, logits) - targets * logits).mean()
        return loss, np.array([(errors * standardized).mean(), errors.mean()])

    bounds = [(MIN_PLATT_SLOPE, None), (None, None)]
    slope, bias = scipy.optimize.minimize(
        compute_loss_and_gradient, [1, 0], jac=True, bounds=bounds
    ).x
    return np.asarray(scipy.special.expit(slope * (scores - mean) / std + bias))


# Weston et al. (2013) add 1 to the score of a relation that is in its entity pair's top ten.
TOP_RELATIONS = 10
# Descending, so that a tie goes to the weight that changes the text score least.
TEXT_WEIGHTS = np.arange(20, -1, -1) / 20


def evaluate_fact_extraction(
    scorer: TripleScorer, holdout: Holdout, mentions: pl.DataFrame, top: int, seed: int
) -> MetricReport:
    """Compare the text score, the embedding score and two fusions of them by average precision.

    The "bonus" method adds 1 to the text score of a relation that ranks in the `top` for its
    entity pair. The "weighted" method interpolates the two Platt-scaled scores with the weight
    that is best on validation. A candidate with an untrained name keeps its text score.

    Args:
        scorer: The trained model.
        holdout: The splits that `scorer` was trained with.
        mentions: The extractor's output, from `read_mentions`.
        top: The rank cutoff of the "bonus" method.
        seed: Seeds the split of the candidates and the negatives for the thresholds.

    Returns:
        The average precision of each method under `areas`, the candidate counts, and the data
        frames `curves` and `scores` for the test candidates.

    Raises:
        InputError: If validation lacks a scorable positive or negative, or test lacks a positive.
    """
    candidates = build_candidates(mentions, holdout, seed)
    text_scores, labels, is_test = (
        candidates.rows[column].to_numpy() for column in ("text", "true", "is_test")
    )
    is_valid, is_scorable = ~is_test, candidates.is_scorable
    _check_candidate_counts(candidates, labels, is_test)

    text_probabilities = apply_platt_scaling(text_scores, text_scores[is_valid], labels[is_valid])
    margins = TripleClassifier(scorer, holdout, seed).compute_margins(
        candidates.triples[is_scorable]
    )
    embedding_probabilities = text_probabilities.copy()
    embedding_probabilities[is_scorable] = apply_platt_scaling(
        margins, margins[is_valid[is_scorable]], labels[is_valid & is_scorable]
    )

    def interpolate_scores(weight: float) -> FloatArray:
        return embedding_probabilities + weight * (text_probabilities - embedding_probabilities)

    validation_areas = [
        compute_average_precision(
            compute_precision_recall_curve(interpolate_scores(weight)[is_valid], labels[is_valid])
        )
        for weight in TEXT_WEIGHTS
    ]
    text_weight = float(TEXT_WEIGHTS[np.argmax(validation_areas)])
    bonus, is_ranked = np.zeros(len(text_scores)), is_test & is_scorable
    bonus[is_ranked] = _rank_relations(scorer, candidates.triples[is_ranked]) <= top
    scores_by_method = {
        "text": text_scores,
        "embedding": embedding_probabilities,
        "bonus": text_scores + bonus,
        "weighted": interpolate_scores(text_weight),
    }
    curves = {
        method: compute_precision_recall_curve(scores[is_test], labels[is_test])
        for method, scores in scores_by_method.items()
    }
    return {
        "areas": {method: compute_average_precision(curve) for method, curve in curves.items()},
        "text_weight": text_weight,
        "top": top,
        "truth": candidates.label_source,
        "candidates": int(is_test.sum()),
        "true_candidates": int(labels[is_test].sum()),
        "text_only_candidates": int((is_test & ~is_scorable).sum()),
        "validation_candidates": int(is_valid.sum()),
        "validation_area": max(validation_areas),
        "left_out": candidates.excluded_counts,
        "curves": pl.concat(
            curve.select(pl.lit(name).alias("method"), pl.all()) for name, curve in curves.items()
        ),
        "scores": (
            candidates.rows.with_columns(**scores_by_method).filter("is_test").drop("is_test")
        ),
    }


def _rank_relations(scorer: TripleScorer, triples: Triples) -> FloatArray:
    """Return the rank of each triple's relation among all relations for its entity pair."""
    pairs, pair_indices = np.unique(triples[:, [0, 2]], axis=0, return_inverse=True)
    order, stops = np.argsort(pair_indices), np.bincount(pair_indices).cumsum()
    starts, ranks = np.concatenate([[0], stops[:-1]]), np.empty(len(triples))
    for batch, scores in RelationScorer(scorer).iter_scores(pairs):
        score_rows, sorted_indices = expand_ranges(starts[batch], stops[batch])
        # An extractor may score every relation of a pair, so copy the score rows in chunks.
        chunk_count = -(-len(score_rows) // len(scores))
        for chunk in np.array_split(np.arange(len(score_rows)), chunk_count):
            indices = order[sorted_indices[chunk]]
            ranks[indices] = compute_realistic_ranks(scores[score_rows[chunk]], triples[indices, 1])
    return ranks


def _check_candidate_counts(
    candidates: ExtractionCandidates, labels: BoolArray, is_test: BoolArray
) -> None:
    """Raise `InputError` unless validation has both labels and the test split a true one."""
    valid_labels = labels[~is_test & candidates.is_scorable]
    if valid_labels.any() and not valid_labels.all() and labels[is_test].any():
        return
    has_labels = candidates.label_source == "labels"
    source = "the label column" if has_labels else "the graph's held-out triples"
    raise InputError(
        "Too few candidates: validation needs a true and a false one whose names occur in "
        f"training, and the test split a true one. By {source}, validation has "
        f"{valid_labels.sum():,} true and {(~valid_labels).sum():,} false, and the test split "
        f"{labels[is_test].sum():,} true. Another {(~candidates.is_scorable).sum():,} have a name "
        f"that does not occur in training, and {candidates.excluded_counts['trained_pair']:,} were "
        "excluded because their entity pair does. Use the graph's ids, add candidates to both "
        "splits, or train without their pairs."
    )
