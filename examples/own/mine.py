"""A model and a loss from outside the package. See docs/extending.md."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tagnn.config import ModelSettings
from tagnn.data.store import Store
from tagnn.graphs.samples import Samples
from tagnn.models.base import Model


class LatestItems(Model):
    """The mean vector of the prefix's latest items, through one layer."""

    def __init__(self, settings: ModelSettings, store: Store) -> None:
        super().__init__(settings, store)
        self.layer = nn.Linear(settings.dim, settings.dim)

    def collate(self, samples: Samples, training: bool = False) -> tuple[Tensor, Tensor]:
        latest = samples["prefix"].latest(self.settings.option("events"))
        return torch.tensor(latest.values).long(), torch.tensor(latest.offsets[:-1])

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        items, starts = batch
        means = F.embedding_bag(torch.arange(len(items), device=items.device), self.item_vectors(items), starts)
        return self.layer(means)


def smoothed(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=0.1)
