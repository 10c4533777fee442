"""Converts a query's scores, of any scale, to each answer's share of the missing ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from kgdb.graph.triple_index import IdArray
from kgdb.inference.link_features import PADDING_SCORE

# Queries with several answers, functional queries, and those whose anchor has no observed edge.
QUERY_CLASS_COUNT = 3
PARAMETER_COUNT = 3
# The precisions of the Gaussian priors: of all queries' parameters, and of one class's difference.
POOLED_PRECISION, CLASS_PRECISION = 0.3, 10.0
MAX_PARAMETER = 10.0

type Parameters = tuple[float, float, float]


class ScoredAnswers(NamedTuple):
    """Answers, each with the best unknown answers to its query.

    Attributes:
        scores: Shape (n,).
        top_scores: Descending, with -inf for padding, shape (n, k).
        is_listed: Whether `top_scores` includes the answer itself.
        answer_counts: The query's number of known answers.
        classes: The query's class, below `QUERY_CLASS_COUNT`.
    """

    scores: NDArray[np.float32]
    top_scores: NDArray[np.float32]
    is_listed: NDArray[np.bool_]
    answer_counts: NDArray[np.float32]
    classes: IdArray

    @property
    def is_retrieved(self) -> NDArray[np.bool_]:
        """Whether each answer is among the best, or would be if it were unknown."""
        return self.is_listed | (self.scores > self.top_scores[:, -1])


@dataclass(frozen=True)
class AnswerShares:
    """A softmax over a query's best answers and one more outcome, which stands for all the rest.

    Attributes:
        parameters: For each query class: the log of the inverse temperature; and the logit of the
            rest above that of the last listed answer, as an intercept and a slope in the log of
            the number of known answers. A hub has many missing answers outside any list.
    """

    parameters: tuple[Parameters, ...] = ((0.0, 0.0, 0.0),) * QUERY_CLASS_COUNT

    def compute_log_shares(self, answers: ScoredAnswers) -> NDArray[np.float64]:
        """Return each answer's log share, as if it were listed."""
        parameters = np.array(self.parameters)[answers.classes]
        logits, _, totals = _compute_logits(parameters, answers)
        return logits - totals

    def compute_listed_log_shares(
        self, top_scores: NDArray[np.float32], answer_counts: NDArray[np.float32], classes: IdArray
    ) -> NDArray[np.float64]:
        """Return the log shares of all `top_scores`, shape (queries, k), with -inf for padding."""
        is_listed = np.ones(len(classes), np.bool_)
        best = ScoredAnswers(top_scores[:, 0], top_scores, is_listed, answer_counts, classes)
        parameters = np.array(self.parameters)[classes]
        _, _, totals = _compute_logits(parameters, best)
        return np.asarray(np.exp(parameters[:, :1]) * top_scores - totals[:, None])


def fit_answer_shares(held_out: ScoredAnswers) -> AnswerShares:
    """Maximize the likelihood of the `held_out` answers. A class with few follows the others."""

    def fit_parameters(
        answers: ScoredAnswers, mean: NDArray[np.float64], precision: float
    ) -> NDArray[np.float64]:
        is_retrieved = answers.is_retrieved

        def compute_loss(parameters: NDArray[np.float64]) -> float:
            logits, rest_logits, totals = _compute_logits(parameters[None], answers)
            likelihood = (np.where(is_retrieved, logits, rest_logits) - totals).sum()
            return float(precision / 2 * np.square(parameters - mean).sum() - likelihood)

        bounds = [(-MAX_PARAMETER, MAX_PARAMETER)] * PARAMETER_COUNT
        return np.asarray(scipy.optimize.minimize(compute_loss, mean, bounds=bounds, tol=1e-5).x)

    pooled = fit_parameters(held_out, np.zeros(PARAMETER_COUNT), POOLED_PRECISION)
    subsets = (
        ScoredAnswers(*(array[held_out.classes == index] for array in held_out))
        for index in range(QUERY_CLASS_COUNT)
    )
    fitted = (fit_parameters(subset, pooled, CLASS_PRECISION).tolist() for subset in subsets)
    return AnswerShares(tuple(map(tuple, fitted)))


def _compute_logits(
    parameters: NDArray[np.float64], answers: ScoredAnswers
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Return the logit of each answer, that of its query's rest, and the query's logsumexp."""
    scales, (intercepts, slopes) = np.exp(parameters[:, 0]), parameters.T[1:]
    top_logits = scales[:, None] * np.maximum(answers.top_scores, PADDING_SCORE)
    logits = scales * np.maximum(answers.scores, PADDING_SCORE)
    rest_logits = top_logits[:, -1] + intercepts + slopes * np.log1p(answers.answer_counts)
    totals = top_logits[:, 0] + np.log(np.exp(top_logits - top_logits[:, :1]).sum(1))
    totals = np.logaddexp(totals, rest_logits)
    return logits, rest_logits, np.where(answers.is_listed, totals, np.logaddexp(totals, logits))
