"""Losses, implemented as closed-form gradients, which saves autograd's passes over the scores.

The functions in `LOSSES` take positive scores (queries,), negative scores (queries, n) and query
weights (queries,). They overwrite the negative scores, in which -inf marks an entry to ignore. They
return the gradients of the weighted sum of the losses with respect to both sets of scores.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, threshold_

from kgdb.config import Hyperparameters
from kgdb.kernels.cpu.softmax import MIN_PROBABILITY, compute_row_softmax
from kgdb.utils import device

type ScoreGradients = tuple[Tensor, Tensor]


def compute_softmax_gradients(
    positive_scores: Tensor,
    negative_scores: Tensor,
    weights: Tensor,
    hyperparameters: Hyperparameters,
) -> ScoreGradients:
    """Cross-entropy. The caller corrects sampled negatives for their sampling probability."""
    positive_probabilities, negative_gradients = _compute_softmax(
        positive_scores, negative_scores, weights
    )
    return (positive_probabilities - 1) * weights, negative_gradients


def compute_margin_gradients(
    positive_scores: Tensor,
    negative_scores: Tensor,
    weights: Tensor,
    hyperparameters: Hyperparameters,
) -> ScoreGradients:
    """Margin ranking loss: the mean over negatives of max(0, margin - positive + negative)."""
    violations = negative_scores.add_((hyperparameters.margin - positive_scores)[:, None]).relu_()
    negative_gradients = violations.sign_().mul_(weights[:, None] / negative_scores.shape[1])
    return -negative_gradients.sum(1), negative_gradients


def compute_logistic_gradients(
    positive_scores: Tensor,
    negative_scores: Tensor,
    weights: Tensor,
    hyperparameters: Hyperparameters,
) -> ScoreGradients:
    """Binary cross-entropy of margin + score. All negatives weigh as much as the answer."""
    negative_gradients = _compute_sigmoid(negative_scores, hyperparameters).mul_(
        weights[:, None] / negative_scores.shape[1]
    )
    positive_gradients = (_compute_sigmoid(positive_scores.clone(), hyperparameters) - 1) * weights
    return positive_gradients, negative_gradients


def compute_adversarial_gradients(
    positive_scores: Tensor,
    negative_scores: Tensor,
    weights: Tensor,
    hyperparameters: Hyperparameters,
) -> ScoreGradients:
    """Self-adversarial loss: logistic, with softmax weights on the negatives (Sun et al., 2019)."""
    scaled_scores = negative_scores.clamp(min=-1e30).mul_(hyperparameters.temperature)
    _, probabilities = _compute_softmax(
        torch.full_like(positive_scores, -torch.inf), scaled_scores, weights
    )
    positive_gradients = (_compute_sigmoid(positive_scores.clone(), hyperparameters) - 1) * weights
    return positive_gradients, _compute_sigmoid(negative_scores, hyperparameters).mul_(
        probabilities
    )


def compute_one_to_all_gradients(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor,
    entity_count: int,
    hyperparameters: Hyperparameters,
) -> ScoreGradients:
    """1-N loss: the binary cross-entropy of every candidate against smoothed labels.

    Args:
        scores: Shape (queries, n). Overwritten.
        labels: 1 for known answers and 0 otherwise, shape (queries, n).
        weights: Query weights, shape (queries,).
        entity_count: The number of entities over which label smoothing is spread.
        hyperparameters: Supplies `margin` and `smoothing`.

    Returns:
        Zeros for the positive scores, and the gradient with respect to `scores`.
    """
    errors = _compute_sigmoid(scores, hyperparameters).sub_(
        labels, alpha=1 - hyperparameters.smoothing
    )
    return torch.zeros_like(weights), errors.sub_(hyperparameters.smoothing / entity_count).mul_(
        weights[:, None]
    )


def _compute_softmax(
    positive_scores: Tensor, negative_scores: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the softmax probabilities of the answer, and of the negatives times `weights`."""
    if not device.supports_cpu_kernels(negative_scores):
        probabilities = torch.cat([negative_scores, positive_scores[:, None]], 1).softmax(1)
        return probabilities[:, -1], probabilities[:, :-1] * weights[:, None]
    positive_probabilities = torch.empty_like(weights)
    negative_probabilities = negative_scores.contiguous()
    compute_row_softmax(
        positive_scores.contiguous().numpy(),
        negative_probabilities.numpy(),
        weights.numpy(),
        positive_probabilities.numpy(),
    )
    return positive_probabilities, negative_probabilities


def _compute_sigmoid(scores: Tensor, hyperparameters: Hyperparameters) -> Tensor:
    """Return sigmoid(scores + margin) in place, with values below MIN_PROBABILITY set to 0."""
    logits = scores.add_(hyperparameters.margin).clamp_(math.log(MIN_PROBABILITY) - 1, 30)
    return threshold_(logits.sigmoid_(), MIN_PROBABILITY, 0)


LOSSES: dict[str, Callable[[Tensor, Tensor, Tensor, Hyperparameters], ScoreGradients]] = {
    "softmax": compute_softmax_gradients,
    "margin": compute_margin_gradients,
    "logistic": compute_logistic_gradients,
    "adversarial": compute_adversarial_gradients,
}
