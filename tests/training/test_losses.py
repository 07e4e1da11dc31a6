import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tagnn.training.losses import full_loss, sampled_softmax
from tagnn.training.steps import Negatives
from tests.reference.dense import printed_loss

LITERAL = {
    "binary_cross_entropy": printed_loss,
    "cross_entropy": lambda logits, targets: F.cross_entropy(logits, targets, reduction="sum"),
}


@pytest.mark.parametrize("name", LITERAL)
@pytest.mark.parametrize(("items", "spread"), [(2, 1), (5, 4), (20_000, 3)])
def test_losses_and_gradients_equal_the_literal_ones(name, items, spread):
    torch.manual_seed(0)
    logits, targets = (spread * torch.randn(40, items)).requires_grad_(), torch.randint(items, (40,))
    targets[:10] = logits[:10].argmax(1)
    losses = full_loss(name, logits, targets) / 3, LITERAL[name](logits.double(), targets).float() / 3
    torch.testing.assert_close(*losses, rtol=1e-5, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in losses))


def test_equation_21_stays_finite_when_the_model_is_sure_and_wrong():
    logits = torch.tensor([[200.0, 0.0, -200.0]], requires_grad=True)
    loss = full_loss("binary_cross_entropy", logits, torch.tensor([1]))
    loss.backward()
    assert loss.item() == pytest.approx(400)
    assert logits.grad[0].tolist() == pytest.approx([2, -2, 0])


def test_sampled_softmax_estimates_the_full_normaliser():
    torch.manual_seed(0)
    logits, targets, counts = torch.randn(8, 30), torch.randint(30, (8,)), np.arange(1, 31) ** 2
    negatives, log_expected = Negatives(counts, 50_000, seed=0).draw(step=3)
    own = logits[torch.arange(8), targets]
    sampled = sampled_softmax(own, logits[:, negatives], log_expected, negatives == targets[:, None])
    assert sampled.item() == pytest.approx(F.cross_entropy(logits, targets, reduction="sum").item(), rel=0.01)


def test_items_outside_the_fitted_period_are_never_negatives():
    assert set(Negatives(np.array([0, 3, 0, 0, 9, 0]), 1000, seed=0).draw(step=0)[0].tolist()) == {1, 4}
