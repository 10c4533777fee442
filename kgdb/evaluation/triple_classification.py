"""Triple classification: a triple is predicted true if its score reaches a threshold."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kgdb.evaluation.evaluation_set import EvaluationSet
from kgdb.evaluation.metrics import BoolArray, FloatArray, MetricReport, compute_confidence_interval
from kgdb.evaluation.scorers import build_answer_count_matrix, compute_triple_scores
from kgdb.graph import SPLITS, Triples
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.grouping import group_indices
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import TripleIndex, to_forward_triples
from kgdb.scoring.ranking import TripleScorer
from kgdb.utils import progress

# Attempts among the relation's observed heads or tails, followed by as many among all entities.
MAX_CORRUPTION_ATTEMPTS = 20


def corrupt_triples(
    triples: Triples, train_index: TripleIndex, filter_index: TripleIndex, rng: np.random.Generator
) -> Triples:
    """Replace the head or the tail of each triple with an entity seen in that position.

    Args:
        triples: The positives, shape (n, 3).
        train_index: Supplies the observed heads and tails of each relation.
        filter_index: The true triples, which are never returned.
        rng: The source of randomness.

    Returns:
        At most n negatives, in input order. A triple is skipped if every attempt gives a true one.
    """
    observed, relation_count = build_answer_count_matrix(train_index), train_index.relation_count
    negatives, pending = triples.copy(), np.arange(len(triples))
    for attempt in range(2 * MAX_CORRUPTION_ATTEMPTS):
        heads, relations, tails = triples[pending].T
        corrupts_head = rng.random(len(pending)) < 0.5
        anchors = np.where(corrupts_head, tails, heads)
        directed_relation_ids = relations + corrupts_head * relation_count
        answers = rng.integers(train_index.entity_count, size=len(pending))
        starts = observed.indptr[directed_relation_ids]
        stops = observed.indptr[directed_relation_ids + 1]
        is_typed = (stops > starts) & (attempt < MAX_CORRUPTION_ATTEMPTS)
        answers[is_typed] = observed.indices[rng.integers(starts[is_typed], stops[is_typed])]
        directed_triples = np.column_stack([anchors, directed_relation_ids, answers])
        negatives[pending] = to_forward_triples(directed_triples, relation_count)
        pending = pending[filter_index.contains(anchors, directed_relation_ids, answers)]
    return np.delete(negatives, pending, axis=0)


@dataclass(frozen=True, eq=False)
class LabeledTriples:
    """The positive triples of a split, followed by its negatives.

    Attributes:
        triples: Shape (n, 3).
        labels: True for a positive, shape (n,).
        negative_source: "source" if the dataset supplies the negatives, otherwise "generated".
    """

    triples: Triples
    labels: BoolArray
    negative_source: str


def build_labeled_triples(holdout: Holdout, split: str, seed: int) -> LabeledTriples:
    """Pair the triples of `split` with the dataset's negatives, or with one corruption each."""
    graph, positives = holdout.graph, EvaluationSet.from_holdout(holdout, split).triples
    negatives, source = (
        holdout.filter_by_relation(graph.negatives.get(split, positives[:0])),
        "source",
    )
    if not len(negatives):
        # Validation must not use test triples, not even to filter its negatives.
        split_code = SPLITS.index(split)
        filter_index = TripleIndex(graph, graph.get_triples(*SPLITS[: split_code + 1]))
        rng = np.random.default_rng([seed, split_code])
        negatives, source = (
            corrupt_triples(positives, holdout.train_index, filter_index, rng),
            "generated",
        )
    labels = np.repeat([True, False], [len(positives), len(negatives)])
    return LabeledTriples(np.concatenate([positives, negatives]), labels, source)


def find_best_threshold(scores: FloatArray, labels: BoolArray) -> float:
    """Return the threshold that maximizes accuracy, or the median one if several tie.

    The candidates are the midpoints between consecutive distinct `scores`, -inf and inf.
    """
    values, value_indices = np.unique(scores, return_inverse=True)
    # Raising the threshold past a value makes its negatives correct and its positives wrong.
    gains = np.cumsum([0, *np.bincount(value_indices, np.where(labels, -1, 1))])
    thresholds = np.concatenate([[-np.inf], (values[:-1] + values[1:]) / 2, [np.inf]])
    best = thresholds[gains == gains.max()]
    return float(best[len(best) // 2])


def compute_classification_metrics(predictions: BoolArray, labels: BoolArray) -> MetricReport:
    """Return accuracy, precision, recall, F1 and the class sizes. Division by zero gives 0."""
    true_positives, predicted_positives, positives = (
        int(mask.sum()) for mask in (predictions & labels, predictions, labels)
    )
    return {
        "accuracy": float((predictions == labels).mean()),
        "precision": true_positives / max(predicted_positives, 1),
        "recall": true_positives / max(positives, 1),
        "f1": 2 * true_positives / max(predicted_positives + positives, 1),
        "facts": positives,
        "false_triples": len(labels) - positives,
    }


class TripleClassifier:
    """Classifies triples with one score threshold per relation, fitted on the validation split.

    Args:
        scorer: The trained model.
        holdout: Supplies the validation and test triples.
        seed: Seeds the generated negatives.

    Attributes:
        thresholds: Shape (num_relations,). A relation without validation triples gets the
            threshold that is best for all of them together.
        validation_accuracy: The accuracy of `thresholds` on the validation split.
    """

    def __init__(self, scorer: TripleScorer, holdout: Holdout, seed: int) -> None:
        self._scorer, self._holdout, self._seed = scorer, holdout, seed
        valid = build_labeled_triples(holdout, "valid", seed)
        with progress.task("Choosing thresholds"):
            scores, relations = compute_triple_scores(scorer, valid.triples), valid.triples[:, 1]
        self._global_threshold = find_best_threshold(scores, valid.labels)
        self.thresholds = np.full(len(holdout.graph.relations), self._global_threshold)
        for relation, rows in group_indices(relations):
            self.thresholds[relation] = find_best_threshold(scores[rows], valid.labels[rows])
        is_correct = (scores >= self.thresholds[relations]) == valid.labels
        self.validation_accuracy = float(is_correct.mean())
        self._validation_negative_source = valid.negative_source

    def classify(self, triples: Triples) -> pl.DataFrame:
        """Return the ids of `triples`, shape (n, 3), with `score`, `threshold` and `verdict`."""
        scores = compute_triple_scores(self._scorer, triples)
        thresholds = self.thresholds[triples[:, 1]]
        columns = dict(zip(TRIPLE_COLUMNS, triples.T, strict=True))
        return pl.DataFrame(
            columns | {"score": scores, "threshold": thresholds, "verdict": scores >= thresholds}
        )

    def compute_margins(self, triples: Triples) -> FloatArray:
        """Return score minus threshold, shape (n,), which is comparable across relations."""
        fallback = self._global_threshold if np.isfinite(self._global_threshold) else 0
        thresholds = np.where(np.isfinite(self.thresholds), self.thresholds, fallback)
        return np.asarray(compute_triple_scores(self._scorer, triples) - thresholds[triples[:, 1]])

    def evaluate(self, relation: int | None = None) -> MetricReport:
        """Classify the test triples and their negatives.

        Args:
            relation: The only relation to evaluate. Defaults to that of the holdout, or to all.

        Returns:
            The result of `compute_classification_metrics`, overall and `by_relation`, with the
            confidence interval of the accuracy and the source of the negatives.

        Raises:
            InputError: If `relation` has no test triple.
        """
        holdout = self._holdout
        evaluation_set = EvaluationSet.from_holdout(holdout, "test", relation)
        # Negatives are sampled for all relations, so a relation's metrics ignore the filter.
        test = build_labeled_triples(holdout, "test", self._seed)
        selected = slice(None) if relation is None else test.triples[:, 1] == relation
        triples, labels = test.triples[selected], test.labels[selected]
        with progress.task("Classifying the test triples"):
            predictions = self.classify(triples)["verdict"].to_numpy()
        return {
            **compute_classification_metrics(predictions, labels),
            "relation": evaluation_set.relation,
            "accuracy_interval": np.clip(
                compute_confidence_interval(1.0 * (predictions == labels)), 0, 1
            ).tolist(),
            "negatives": test.negative_source,
            "validation_accuracy": self.validation_accuracy,
            "validation_negatives": self._validation_negative_source,
            "all_given_away": evaluation_set.all_leaked,
            "facts_given_away": len(evaluation_set.leaked_triples),
            "by_relation": [
                {
                    "relation": holdout.graph.relations[relation_id],
                    **compute_classification_metrics(predictions[rows], labels[rows]),
                    "threshold": _to_json_number(self.thresholds[relation_id]),
                }
                for relation_id, rows in group_indices(triples[:, 1])
            ],
        }


def _to_json_number(value: float) -> float | None:
    """Replace infinity, which JSON cannot represent, with None."""
    return float(value) if np.isfinite(value) else None
