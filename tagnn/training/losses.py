"""Losses over the whole catalogue, summed over a batch."""

import torch
import torch.nn.functional as F
from torch import Tensor


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), targets, reduction="sum")


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Eq. 21: -log p of the target, and -log(1 - p) of every other item.

    Only the likeliest item can have p near 1, so its 1 - p is taken as the sum of the others' p.
    """
    log_p = logits.float().log_softmax(1)
    targets, likeliest = targets[:, None], log_p.argmax(1, keepdim=True)
    others = log_p.scatter(1, likeliest, -1e30)
    log_not_p = torch.log1p(-others.exp()).scatter(1, likeliest, others.logsumexp(1, keepdim=True))
    return -log_not_p.scatter(1, targets, log_p.gather(1, targets)).sum()


LOSSES = {"cross_entropy": cross_entropy, "binary_cross_entropy": binary_cross_entropy}
