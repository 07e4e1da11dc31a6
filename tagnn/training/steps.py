"""A step's batch, from the step's number alone: so a run resumes exactly, on any number of ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from tagnn.data.stream import SampleStream
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import Samples


class Step(NamedTuple):
    batch: Any
    targets: Tensor
    samples: int  # of all ranks together
    weight: float  # of each sample's loss, such that the mean over ranks is the mean over those samples
    negatives: Tensor  # the same on all ranks
    log_expected: Tensor


class Negatives:
    """Draws items in proportion to the square root of their counts."""

    def __init__(self, counts: Array, size: int, seed: int) -> None:
        self.size, self.seed, self.weights = size, seed, np.sqrt(counts)
        self.bounds = np.cumsum(self.weights)

    def draw(self, step: int) -> tuple[Tensor, Tensor]:
        points = np.random.default_rng([self.seed, step]).uniform(0, self.bounds[-1], self.size)
        items = np.searchsorted(self.bounds, points, "right")
        expected = self.size * self.weights[items] / self.bounds[-1]
        return torch.from_numpy(items), torch.from_numpy(np.log(expected)).float()


@dataclass(frozen=True)
class Steps(Dataset[Step]):
    """Ranks read slices of one global batch."""

    stream: SampleStream
    batch_size: int
    collate: Callable[[Samples, bool], Any]
    negatives: Negatives | None = None
    rank: int = 0
    ranks: int = 1

    @property
    def an_epoch(self) -> int:
        return -(-len(self.stream) // self.batch_size)

    def __getitem__(self, step: int) -> Step:
        epoch, place = divmod(step, self.an_epoch)
        first = place * self.batch_size
        size = min(self.batch_size, len(self.stream) - first)
        start, stop = (first + size * rank // self.ranks for rank in (self.rank, self.rank + 1))
        # With fewer samples than ranks, an idle rank keeps step with one of another's, at weight 0.
        samples = self.stream.read(epoch, start, max(stop, start + 1))
        negatives = self.negatives.draw(step) if self.negatives else (torch.empty(0), torch.empty(0))
        weight = self.ranks / size if stop > start else 0.0
        targets = torch.from_numpy(samples["target"].values.astype(np.int64))
        return Step(self.collate(samples, True), targets, size, weight, *negatives)
