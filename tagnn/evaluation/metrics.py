"""Ranking metrics over the full catalogue."""

import torch
from torch import Tensor

from tagnn.models.ranking import Ranking

CUTOFFS = (5, 10, 20)
DEPTH = CUTOFFS[-1] + 1  # One more than is scored, to see a tie that crosses the last cut-off.
CHOSEN_BY = "ndcg@20"
Metrics = dict[str, float]


def ranks_of(targets: Tensor, ranking: Ranking) -> Tensor:
    """From 1, and ``DEPTH`` for all that rank lower. Items that tie with the target rank above it.

    >>> tied = Ranking(torch.tensor([[3.0, 2.0, 2.0]] * 3), torch.tensor([[7, 8, 9]] * 3))
    >>> ranks_of(torch.tensor([7, 8, 1]), tied).tolist()
    [1, 3, 21]
    """
    found = ranking.items == targets[:, None]
    score = ranking.log_probabilities.where(found, -torch.inf).amax(1, keepdim=True)
    return (ranking.log_probabilities >= score).sum(1).where(found.any(1), DEPTH)


def summarise(rank_counts: Tensor, recommended: Tensor) -> Metrics:
    """Recall is the mean of [rank <= k], MRR of [rank <= k] / rank, NDCG of [rank <= k] / log2(1 + rank).

    Coverage is the share of the catalogue that was in some sample's top 20.

    >>> counts = torch.bincount(torch.tensor([1, 3, 7, DEPTH]) - 1)
    >>> metrics = summarise(counts, torch.tensor([1, 0]))
    >>> metrics["recall@5"], round(metrics["mrr@5"], 4), metrics["ndcg@5"], metrics["coverage@20"]
    (0.5, 0.3333, 0.375, 0.5)
    """
    samples = int(rank_counts.sum())
    shares, ranks = rank_counts.cpu().double() / samples, torch.arange(1, DEPTH + 1).double()
    gains = {"recall": shares, "mrr": shares / ranks, "ndcg": shares / torch.log2(1 + ranks)}
    metrics = {f"{name}@{k}": float(gain[:k].sum()) for name, gain in gains.items() for k in CUTOFFS}
    return metrics | {f"coverage@{CUTOFFS[-1]}": int((recommended > 0).sum()) / len(recommended), "samples": samples}
