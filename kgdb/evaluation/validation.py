"""The validation metric for early stopping. It uses no test triple, not even for filtering."""

import math
from collections.abc import Callable
from time import monotonic

import numpy as np

from kgdb.evaluation.evaluation_set import EvaluationSet
from kgdb.evaluation.triple_classification import TripleClassifier
from kgdb.graph import Triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import TripleIndex, add_inverse_triples
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.scoring.ranking import Ranks, compute_ranks

# One validation run ranks as many triples as cost SCORE_BUDGET scores, within these bounds.
MIN_VALIDATION_TRIPLES, MAX_VALIDATION_TRIPLES, SCORE_BUDGET = 150, 3000, 3e8
# The cost of training on one triple, in scores.
SCORES_PER_TRAINING_TRIPLE = 10_000
# The training between two validation runs costs about this many times as much as one run.
TRAINING_COST_RATIO = 10
# Limits relations times entities for a model that projects all entities once per relation.
PROJECTION_BUDGET = 3e6
# `estimate_seconds` times one query in this many.
TIMING_SAMPLE_DIVISOR = 8


class ValidationEvaluator:
    """Evaluates a model on the validation split during training.

    Args:
        embedding: The model in training.
        holdout: The splits.
        goal: "classification" for accuracy, otherwise filtered MRR on a fixed sample.
        seed: Seeds the sample, or the negatives for classification.
        compute_ranks: Returns the raw and filtered ranks of directed triples, given a filter index.

    Attributes:
        epoch_interval: The recommended number of epochs between validation runs.
    """

    def __init__(
        self,
        embedding: EmbeddingModel,
        holdout: Holdout,
        goal: str,
        seed: int,
        compute_ranks: Callable[
            [EmbeddingModel, Triples, TripleIndex], tuple[Ranks, Ranks]
        ] = compute_ranks,
    ) -> None:
        self._compute_ranks = compute_ranks
        self._embedding, self._holdout, self._goal, self._seed = embedding, holdout, goal, seed
        self.epoch_interval = 1
        if goal == "classification":
            return
        graph, triples = holdout.graph, EvaluationSet.from_holdout(holdout, "valid").triples
        budgeted_size = SCORE_BUDGET / 2 / embedding.scan_cost
        sample_size = int(np.clip(budgeted_size, MIN_VALIDATION_TRIPLES, MAX_VALIDATION_TRIPLES))
        sample = np.random.default_rng(seed).permutation(triples)[:sample_size]
        if embedding.model.projects:
            first_rows = np.sort(np.unique(sample[:, 1], return_index=True)[1])
            max_relations = int(PROJECTION_BUDGET / len(graph.entities))
            if max_relations < len(first_rows):
                sample = sample[: max(MIN_VALIDATION_TRIPLES, first_rows[max_relations])]
        self._queries = add_inverse_triples(sample, len(graph.relations))
        known, is_anchor = (
            graph.get_triples("train", "valid"),
            np.zeros(len(graph.entities), np.bool_),
        )
        is_anchor[self._queries[:, 0]] = True
        self._known = holdout.build_index(known[is_anchor[known[:, 0]] | is_anchor[known[:, 2]]])
        validation_cost = min(len(self._queries) * embedding.scan_cost, 2 * SCORE_BUDGET)
        epoch_cost = SCORES_PER_TRAINING_TRIPLE * holdout.training_triple_count
        self.epoch_interval = math.ceil(TRAINING_COST_RATIO * validation_cost / epoch_cost)

    def estimate_seconds(self) -> float:
        """Estimate the duration of `compute_metric` by timing a subset of its queries."""
        if self._goal == "classification":
            return 0.0
        # A warm-up query keeps one-time computations out of the timing.
        self._rank_queries(self._queries[:1])
        order = np.argsort(self._queries[:, 1], kind="stable")
        timed_queries = self._queries[order[: len(order) // TIMING_SAMPLE_DIVISOR + 1]]
        start_time = monotonic()
        self._rank_queries(timed_queries)
        return (monotonic() - start_time) * len(self._queries) / len(timed_queries)

    def compute_metric(self) -> float:
        """Return the current validation accuracy or filtered MRR. Higher is better."""
        if self._goal == "classification":
            return TripleClassifier(self._embedding, self._holdout, self._seed).validation_accuracy
        return float((1 / self._rank_queries(self._queries).realistic).mean())

    def _rank_queries(self, queries: Triples) -> Ranks:
        """Return the filtered ranks of directed triples, shape (n, 3)."""
        return self._compute_ranks(self._embedding, queries, self._known)[1]
