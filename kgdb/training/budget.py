"""Divides the time budget of a run among its stages. Every time fraction is defined here."""

from dataclasses import dataclass

import numpy as np

from kgdb.graph.holdout import Holdout
from kgdb.graph.size_thresholds import LARGE_GRAPH_TRIPLES

# The default budget is one second per this many training triples, clipped to this range.
TRIPLES_PER_DEFAULT_SECOND, DEFAULT_SECONDS_RANGE = 2500, (60, 600)
# The papers' hyperparameters need hundreds of epochs, so they get a multiple of the default.
PAPER_BUDGET_FACTOR = 5
# The default pipeline's embeddings are sized as if they had this fraction of the budget.
ENSEMBLE_SIZING_FRACTION = 0.5

# Fractions of the whole budget, and upper limits in seconds, for a single model and an ensemble.
SINGLE_CALIBRATION_FRACTION, MAX_SINGLE_CALIBRATION_SECONDS = 0.1, 15
ENSEMBLE_CALIBRATION_FRACTION, MAX_ENSEMBLE_CALIBRATION_SECONDS = 0.15, 40
SINGLE_HELD_OUT_FRACTION, ENSEMBLE_HELD_OUT_FRACTION = 0.2, 0.12
LARGE_GRAPH_HELD_OUT_FACTOR = 1 / 3
# The two embeddings' fractions of the time for training on held-out triples.
HELD_OUT_FRACTIONS = (0.7, 0.3)

# Fractions of the time before calibration. Cross-fitting gets what these stages leave.
FIRST_EMBEDDING_FRACTION, LARGE_GRAPH_FIRST_EMBEDDING_FRACTION = 0.45, 0.75
SECOND_EMBEDDING_FRACTION = 0.12
MINING_FRACTION, MAX_MINING_SECONDS = 0.1, 20
SHORTLIST_FRACTION = 0.1
RERANKER_FRACTION, MIN_RERANKER_SECONDS = 0.12, 0.5
# For a model that consists of rules, which gains little from longer mining.
RULE_MODEL_MINING_FRACTION, MAX_RULE_MODEL_MINING_SECONDS = 0.5, 60
# A fold's embeddings each train for at most this fraction of the time left for cross-fitting.
FOLD_TRAINING_FRACTION = 0.5

# Triples whose shortlists are built per second, measured on a modest two-core laptop.
SHORTLIST_TRIPLES_PER_SECOND, LARGE_GRAPH_SHORTLIST_TRIPLES_PER_SECOND = 1800, 450
MIN_SHORTLIST_TRIPLES, MAX_SHORTLIST_TRIPLES = 300, 20_000
# Later folds add little, so a small graph gets many only under a large budget.
SECONDS_PER_FOLD, MIN_FOLDS, MAX_FOLDS = 12, 2, 10


@dataclass(frozen=True, kw_only=True)
class BudgetAllocation:
    """The seconds, and the amounts of work derived from them, that each stage may use."""

    # Calibration, training on held-out triples, and everything before them. They sum to the budget.
    calibration_seconds: float
    held_out_seconds: float
    scorer_seconds: float
    # The minimum time for training on held-out triples, even if earlier stages overran.
    min_held_out_seconds: float
    # The part of `scorer_seconds` that the first embedding must leave to the rest of an ensemble.
    ensemble_seconds: float
    rule_model_mining_seconds: float
    # The remaining fields apply to an ensemble.
    second_embedding_seconds: float
    # Mining plans its work for `mining_seconds`, and is cut off after `mining_timeout_seconds`.
    mining_seconds: float
    mining_timeout_seconds: float
    # Reserved for all reranker candidates, and the minimum for each.
    reranker_seconds: float
    min_reranker_seconds: float
    # The number of triples for which the validation split, or one fold, builds shortlists.
    max_shortlist_triples: int
    max_fold_count: int
    # Whether there is time for a second embedding and for cross-fitting.
    trains_additional_models: bool


def allocate_budget(
    seconds: float,
    *,
    training_triple_count: int,
    is_ensemble: bool,
    calibrates: bool,
    trains_on_held_out: bool,
) -> BudgetAllocation:
    """Divide a time budget among the stages of a run.

    Args:
        seconds: The whole budget.
        training_triple_count: The size of the training split.
        is_ensemble: Whether the run trains the default pipeline, as opposed to a single model.
        calibrates: Whether the run fits probabilities.
        trains_on_held_out: Whether the serving model is finally trained on the held-out triples.

    Returns:
        The allocation. A stage that does not run gets no time.
    """
    is_large = training_triple_count > LARGE_GRAPH_TRIPLES
    if is_ensemble:
        calibration = min(ENSEMBLE_CALIBRATION_FRACTION * seconds, MAX_ENSEMBLE_CALIBRATION_SECONDS)
        held_out_fraction = ENSEMBLE_HELD_OUT_FRACTION
    else:
        calibration = min(SINGLE_CALIBRATION_FRACTION * seconds, MAX_SINGLE_CALIBRATION_SECONDS)
        held_out_fraction = SINGLE_HELD_OUT_FRACTION
    if is_large:
        held_out_fraction *= LARGE_GRAPH_HELD_OUT_FACTOR
        first_fraction = LARGE_GRAPH_FIRST_EMBEDDING_FRACTION
        shortlist_rate = LARGE_GRAPH_SHORTLIST_TRIPLES_PER_SECOND
    else:
        first_fraction, shortlist_rate = FIRST_EMBEDDING_FRACTION, SHORTLIST_TRIPLES_PER_SECOND
    calibration *= calibrates
    held_out = held_out_fraction * seconds * trains_on_held_out
    scorer = seconds - calibration - held_out
    shortlist_triples = round(shortlist_rate * SHORTLIST_FRACTION * scorer) + MIN_SHORTLIST_TRIPLES
    return BudgetAllocation(
        calibration_seconds=calibration,
        held_out_seconds=held_out,
        scorer_seconds=scorer,
        min_held_out_seconds=held_out / 2,
        ensemble_seconds=(1 - first_fraction) * scorer * is_ensemble,
        rule_model_mining_seconds=min(
            RULE_MODEL_MINING_FRACTION * scorer, MAX_RULE_MODEL_MINING_SECONDS
        ),
        second_embedding_seconds=SECOND_EMBEDDING_FRACTION * scorer,
        mining_seconds=min(MINING_FRACTION * scorer, MAX_MINING_SECONDS),
        mining_timeout_seconds=MINING_FRACTION * scorer,
        reranker_seconds=RERANKER_FRACTION * scorer,
        min_reranker_seconds=max(RERANKER_FRACTION * scorer / 4, MIN_RERANKER_SECONDS),
        max_shortlist_triples=min(shortlist_triples, MAX_SHORTLIST_TRIPLES),
        max_fold_count=int(np.clip(scorer / SECONDS_PER_FOLD, MIN_FOLDS, MAX_FOLDS)),
        trains_additional_models=not is_large,
    )


def get_default_seconds(holdout: Holdout) -> int:
    """Return the time budget of a run that sets no `time`."""
    seconds = round(holdout.training_triple_count / TRIPLES_PER_DEFAULT_SECOND)
    return int(np.clip(seconds, *DEFAULT_SECONDS_RANGE))
