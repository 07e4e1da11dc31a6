"""The best items of a whole catalogue."""

import math
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tagnn.errors import UserError

_CHUNK_SCORES = 1 << 21
_SMALL_CATALOGUE = 2048


class Ranking(NamedTuple):
    log_probabilities: Tensor  # [samples, k], best first; -inf where no item is left
    items: Tensor  # [samples, k]


class Bonus(NamedTuple):
    """Added to the logits of a few distinct items for each sample. Negative items are padding."""

    items: Tensor
    values: Tensor


class Scores(NamedTuple):
    queries: Tensor
    bonus: Bonus | None = None


class Barred(NamedTuple):
    """Items that may not be recommended. The others keep their probabilities."""

    always: Tensor | None = None  # [items], true where barred
    pairs: Tensor | None = None  # sample << 32 | item

    def among(self, samples: Tensor, items: Tensor) -> Tensor | None:
        mask = None if self.always is None else self.always[items]
        if self.pairs is None:
            return mask
        paired = torch.isin(samples[:, None] << 32 | items, self.pairs)
        return paired if mask is None else mask | paired


class Catalogue:
    def __init__(self, vectors: Tensor) -> None:
        self.vectors = vectors

    def __len__(self) -> int:
        return len(self.vectors)

    @cached_property
    def longest(self) -> float:
        return float(torch.linalg.vector_norm(self.vectors, dim=1).max())

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        some = self.vectors[:: max(1, len(self) // 8192)]
        return some.mean(0), torch.atleast_2d(some.T.cov()) / 2

    def log_total(self, queries: Tensor) -> Tensor:
        """The logsumexp of each query's products with all items, taking those as normally distributed."""
        mean, half_covariance = self._moments
        return (torch.addmm(mean, queries, half_covariance) * queries).sum(1, keepdim=True) + math.log(len(self))


@torch.no_grad()
def best_items(scores: Scores, catalogue: Catalogue, k: int, barred: Barred | None = None) -> Ranking:
    """The order is exact. With a bonus in a large catalogue, the probabilities' normaliser is an estimate."""
    k, samples = min(k, len(catalogue)), torch.arange(len(scores.queries), device=scores.queries.device)
    search = _shortlisted if scores.bonus and len(catalogue) > _SMALL_CATALOGUE else _exhaustive
    logits, items, total = search(scores, samples, catalogue, k, barred)
    if not math.isfinite(total.sum()):
        raise UserError(
            "the model gives scores that are not numbers. Train it again, with a lower train.learning_rate."
        )
    return Ranking(logits - total, items)


def _shortlisted(
    scores: Scores, samples: Tensor, catalogue: Catalogue, k: int, barred: Barred | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Where k items with a bonus beat all that a product alone can reach, no other item needs a look."""
    assert scores.bonus
    queries, (listed, values) = scores.queries, scores.bonus
    logits = (F.embedding(listed.clamp(min=0), catalogue.vectors) * queries[:, None]).sum(2) + values
    logits.masked_fill_(listed < 0, -torch.inf)
    total = torch.cat([logits, catalogue.log_total(queries)], 1).logsumexp(1, keepdim=True)
    if barred and (mask := barred.among(samples, listed)) is not None:
        logits.masked_fill_(mask, -torch.inf)
    if k > listed.shape[1]:
        logits, listed = F.pad(logits, (0, k), value=-torch.inf), F.pad(listed, (0, k))
    best, places = logits.topk(k)
    items, reach = listed.gather(1, places), torch.linalg.vector_norm(queries, dim=1) * catalogue.longest
    if len(unsure := samples[best[:, -1] <= reach]):
        part = Scores(queries[unsure], Bonus(scores.bonus.items[unsure], values[unsure]))
        best[unsure], items[unsure], _ = _exhaustive(part, unsure, catalogue, k, barred)
    return best, items, total.maximum(best[:, :1])


def _exhaustive(
    scores: Scores, samples: Tensor, catalogue: Catalogue, k: int, barred: Barred | None
) -> tuple[Tensor, Tensor, Tensor]:
    values, items, totals = [], [], []
    width = max(k, _CHUNK_SCORES // len(samples))
    for number, vectors in enumerate(catalogue.vectors.split(width)):
        logits, first = scores.queries @ vectors.T, number * width
        if scores.bonus:
            places = scores.bonus.items - first
            inside = places.clamp(0, len(vectors) - 1)
            logits.scatter_add_(1, inside, scores.bonus.values.where(inside == places, 0))
        totals.append(logits.logsumexp(1, keepdim=True))
        if barred:
            _bar(logits, samples, first, barred)
        best = logits.topk(min(k, len(vectors)))
        values.append(best.values)
        items.append(best.indices + first)
    best = torch.cat(values, 1).topk(k)
    return best.values, torch.cat(items, 1).gather(1, best.indices), torch.cat(totals, 1).logsumexp(1, keepdim=True)


def _bar(logits: Tensor, samples: Tensor, first: int, barred: Barred) -> None:
    """``logits`` has a row for each of the sorted ``samples``, and columns for the items from ``first``."""
    if barred.always is not None:
        logits.masked_fill_(barred.always[first : first + logits.shape[1]], -torch.inf)
    if barred.pairs is not None:
        owners, places = barred.pairs >> 32, (barred.pairs & 0xFFFFFFFF) - first
        here = torch.isin(owners, samples) & (places >= 0) & (places < logits.shape[1])
        logits[torch.searchsorted(samples, owners[here]), places[here]] = -torch.inf
