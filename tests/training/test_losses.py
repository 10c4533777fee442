import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from kgdb.config import Hyperparameters
from kgdb.training import losses

HYPERPARAMETERS = Hyperparameters(margin=1.5, temperature=0.7, smoothing=0.2)
REFERENCE_LOSSES = {
    "softmax": lambda s, n: -s + torch.cat([s[:, None], n], 1).logsumexp(1),
    "margin": lambda s, n: (1.5 - s[:, None] + n).relu().sum(1) / 6,
    "logistic": lambda s, n: -logsigmoid(s + 1.5) - logsigmoid(-n - 1.5).sum(1) / 6,
    "adversarial": lambda s, n: (
        -logsigmoid(s + 1.5) - ((0.7 * n).softmax(1).detach() * logsigmoid(-n - 1.5)).sum(1)
    ),
}


@pytest.mark.parametrize("name", losses.LOSSES)
def test_loss_gradients_match_autograd_and_ignore_masked_negatives(name):
    torch.manual_seed(0)
    positive, negative = torch.randn(9, requires_grad=True), torch.randn(9, 5, requires_grad=True)
    weights = torch.rand(9)
    expected = REFERENCE_LOSSES[name](positive, negative) @ weights
    expected.backward()
    masked = torch.cat([negative.detach(), torch.full((9, 1), -torch.inf)], 1)
    positive_gradients, negative_gradients = losses.LOSSES[name](
        positive.detach(), masked, weights, HYPERPARAMETERS
    )
    torch.testing.assert_close(
        [positive_gradients, negative_gradients[:, :5]], [positive.grad, negative.grad]
    )
    assert not negative_gradients[:, 5].any()


@pytest.mark.parametrize("name", losses.LOSSES)
def test_loss_gradients_are_finite_if_all_negatives_are_masked(name):
    gradients = losses.LOSSES[name](
        torch.zeros(1), torch.full((1, 3), -torch.inf), torch.ones(1), HYPERPARAMETERS
    )
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("shift", [-300, 0, 300])
def test_softmax_kernel_is_accurate_over_wide_score_range(shift):
    scores = 8 * torch.randn(20, 101, generator=torch.Generator().manual_seed(0)) + shift
    _, negative_gradients = losses.compute_softmax_gradients(
        scores[:, 0], scores[:, 1:].clone(), torch.ones(20), HYPERPARAMETERS
    )
    torch.testing.assert_close(negative_gradients, scores.softmax(1)[:, 1:], atol=2e-9, rtol=1e-4)


def test_one_to_all_loss_applies_label_smoothing():
    torch.manual_seed(0)
    scores, labels = torch.randn(4, 10, requires_grad=True), (torch.rand(4, 10) < 0.3).float()
    expected = binary_cross_entropy_with_logits(scores + 1.5, 0.8 * labels + 0.02, reduction="none")
    expected.sum().backward()
    _, negative_gradients = losses.compute_one_to_all_gradients(
        scores.detach().clone(), labels, torch.ones(4), 10, HYPERPARAMETERS
    )
    torch.testing.assert_close(negative_gradients, scores.grad)
