"""Losses, summed over a batch."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tagnn.models.registry import imported

# From logits [rows, items] and targets [rows, 1]: the loss, and its gradient by the logits.
Kernel = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
_CPU_CHUNK_LOGITS = 1 << 19
_NEGLIGIBLE = 60.0  # Logits this far below the best would give denormal floats, which are slow.


def _softmax(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The probabilities, and the logarithm of their normaliser. Overwrites ``logits``."""
    peak = logits.amax(1, keepdim=True)
    p = logits.sub_(peak).clamp_(min=-_NEGLIGIBLE).softmax(1)
    return p, peak - p.amax(1, keepdim=True).log()


def cross_entropy(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    own = logits.gather(1, targets)
    p, log_total = _softmax(logits)
    return (log_total - own).sum(), p.scatter_add_(1, targets, torch.full_like(own, -1))


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 21: -log p of the target, and -log(1 - p) of every other item.

    Only the likeliest item can have p near 1. So it is set apart, and its 1 - p is the sum of the others' p.
    """
    own, (peak, best) = logits.gather(1, targets), logits.max(1, keepdim=True)
    wrong = best != targets
    rest, log_total = _softmax(logits.scatter_(1, best, -torch.inf))
    margin = peak - log_total
    p_best, log_p_rest = margin.sigmoid(), F.logsigmoid(-margin)
    p = (rest * log_p_rest.exp()).scatter_(1, targets, 0)  # Those of neither kind.
    not_p = 1 - p
    odds = p.div_(not_p)
    loss = (peak - own - F.logsigmoid(margin) - wrong * log_p_rest - not_p.prod(1, keepdim=True).log()).sum()
    # The gradient is p - y, plus odds - p * sum(odds) over the wrong items; the best one's odds are written out.
    pull = 1 - odds.sum(1, keepdim=True)
    gradient = odds.addcmul_(rest, pull * log_p_rest.exp() - wrong * p_best)
    gradient.scatter_(1, best, p_best * (pull + wrong))
    return loss, gradient.scatter_add_(1, targets, torch.full_like(own, -1))


KERNELS: dict[str, Kernel] = {"cross_entropy": cross_entropy, "binary_cross_entropy": binary_cross_entropy}


def full_loss(name: str, logits: Tensor, targets: Tensor) -> Tensor:
    """A loss over the whole catalogue: one of ours, or the function that ``name`` imports."""
    loss: Tensor
    if name in KERNELS:
        loss = _Chunked.apply(logits, targets, KERNELS[name])  # type: ignore[no-untyped-call]
    else:
        loss = imported(name)(logits.float(), targets)
    return loss


def sampled_softmax(own: Tensor, others: Tensor, log_expected: Tensor, is_target: Tensor) -> Tensor:
    """Cross-entropy, with the other items' part of the normaliser estimated from a sample of them (logQ).

    ``own`` is [samples]; ``others`` and ``is_target`` are [samples, negatives]; ``log_expected`` is the
    logarithm of how often each negative is expected in the draw.
    """
    corrected = (others.float() - log_expected).masked_fill_(is_target, -1e4)
    return F.softplus(corrected.logsumexp(1) - own.float()).sum()


class _Chunked(torch.autograd.Function):
    """Takes the loss and its gradient together, on as many rows at a time as stay in a CPU's cache."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor, kernel: Kernel) -> Tensor:
        rows = max(1, _CPU_CHUNK_LOGITS // logits.shape[1]) if logits.is_cpu else len(logits)
        context.gradient, losses = torch.empty_like(logits), []
        for chunk, own, out in zip(logits.split(rows), targets.split(rows), context.gradient.split(rows), strict=True):
            loss, gradient = kernel(chunk.to(torch.float32, copy=True), own[:, None])
            out.copy_(gradient)
            losses.append(loss)
        return torch.stack(losses).sum()

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor, None, None]:
        return context.gradient * outer[0], None, None
