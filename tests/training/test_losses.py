import pytest
import torch
import torch.nn.functional as F

from tagnn.training.losses import full_loss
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
