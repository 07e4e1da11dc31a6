"""What training, scoring and serving ask of a model."""

from collections.abc import Collection
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tagnn.config import ModelSettings
from tagnn.data.store import Store
from tagnn.graphs.samples import Samples
from tagnn.models.ranking import Catalogue, Scores


class Model(nn.Module):
    """An item's score is its vector's product with a sample's query. Subclasses write ``collate`` and ``forward``."""

    ROWS_BY_ID: ClassVar = {"embedding": "items"}  # The weights that a warm start matches by id, and whose ids.
    OPTIONS: ClassVar[Collection[str] | None] = None  # The names of model.options; None for whichever are read.

    def __init__(self, settings: ModelSettings, store: Store) -> None:
        super().__init__()
        self.settings, self.store = settings, store
        self.sparse = False  # Whether the embedding's gradient lists only the rows that were looked up.
        self.embedding = nn.Parameter(torch.empty(len(store.items), settings.dim))
        self.initialise()

    def initialise(self) -> None:
        """Draw all weights so far uniformly, within 1/sqrt(d) of zero."""
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(self.settings.dim**-0.5), self.settings.dim**-0.5)

    def collate(self, samples: Samples, training: bool = False) -> Any:
        """Tensors for ``forward``, alone or in tuples. It runs beside the steps, so it must not use the weights."""
        raise NotImplementedError

    def forward(self, batch: Any) -> Tensor:
        """The queries, as [samples, d]."""
        raise NotImplementedError

    def item_vectors(self, items: Tensor) -> Tensor:
        return self.scaled(F.embedding(items, self.embedding, sparse=self.sparse))

    def all_vectors(self) -> Tensor:
        return self.scaled(self.embedding)

    def scaled(self, vectors: Tensor) -> Tensor:
        return vectors

    def catalogue(self) -> Catalogue:
        return Catalogue(self.all_vectors().detach())

    def scores(self, batch: Any) -> Scores:
        return Scores(self(batch))

    def own_loss(self, batch: Any, targets: Tensor) -> Tensor | float:
        """Added to the loss of the queries."""
        return 0.0
