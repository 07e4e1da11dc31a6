"""The best items of a whole catalogue, a chunk at a time."""

from typing import NamedTuple

import torch
from torch import Tensor

from tagnn.errors import UserError

_CHUNK_SCORES = 1 << 21


class Ranking(NamedTuple):
    log_probabilities: Tensor  # [samples, k], best first
    items: Tensor  # [samples, k]


class Bonus(NamedTuple):
    """Added to the logits of a few items for each sample."""

    items: Tensor
    values: Tensor


def best_items(queries: Tensor, catalogue: Tensor, k: int, bonus: Bonus | None = None) -> Ranking:
    scores, items, totals = [], [], []
    width = max(k, _CHUNK_SCORES // len(queries))
    for number, vectors in enumerate(catalogue.split(width)):
        logits = queries @ vectors.T
        if bonus is not None:
            places = bonus.items - number * width
            inside = places.clamp(0, len(vectors) - 1)
            logits.scatter_add_(1, inside, bonus.values.where(inside == places, 0))
        best = logits.topk(min(k, len(vectors)))
        scores.append(best.values)
        items.append(best.indices + number * width)
        totals.append(logits.logsumexp(1, keepdim=True))
    total = torch.cat(totals, 1).logsumexp(1, keepdim=True)
    if not total.isfinite().all():
        raise UserError(
            "the model gives scores that are not numbers. Train it again, with a lower train.learning_rate."
        )
    best = torch.cat(scores, 1).topk(min(k, len(catalogue)))
    return Ranking(best.values - total, torch.cat(items, 1).gather(1, best.indices))
