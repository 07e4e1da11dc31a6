"""A step's batch, from the step's number alone: so a run resumes exactly, on any number of ranks."""

from typing import NamedTuple

from torch.utils.data import Dataset

from tagnn.config import ModelSettings
from tagnn.data.stream import SampleStream
from tagnn.models.batch import Batch, collate


class Step(NamedTuple):
    batch: Batch
    samples: int  # of all ranks together
    weight: float  # of each sample's loss, such that the mean over ranks is the mean over those samples


class Steps(Dataset[Step]):
    """Ranks read slices of one global batch."""

    def __init__(
        self, stream: SampleStream, batch_size: int, model: ModelSettings, rank: int = 0, ranks: int = 1
    ) -> None:
        self.stream, self.batch_size, self.model, self.rank, self.ranks = stream, batch_size, model, rank, ranks

    def __getitem__(self, step: int) -> Step:
        epoch, place = divmod(step, steps_an_epoch(self.stream, self.batch_size))
        first = place * self.batch_size
        size = min(self.batch_size, len(self.stream) - first)
        start, stop = (first + size * rank // self.ranks for rank in (self.rank, self.rank + 1))
        # With fewer samples than ranks, an idle rank keeps step with one of another's, at weight 0.
        samples = self.stream.read(epoch, start, max(stop, start + 1))
        return Step(collate(samples, self.model, bucketed=True), size, self.ranks / size if stop > start else 0.0)


def steps_an_epoch(stream: SampleStream, batch_size: int) -> int:
    return -(-len(stream) // batch_size)
