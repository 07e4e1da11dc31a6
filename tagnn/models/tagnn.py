"""TA-GNN (Guo, Ling and Chen, 2020)."""

import torch
from torch import Tensor, nn

from tagnn.config import ModelSettings
from tagnn.models.batch import Batch, Graph, Prefixes
from tagnn.models.layers import GatedGraph, ReadOut
from tagnn.models.ranking import Ranking, best_items


class Branch(nn.Module):
    def __init__(self, settings: ModelSettings, matrices: int) -> None:
        super().__init__()
        self.propagate = GatedGraph(settings.dim, matrices, settings.steps)
        self.read_out = ReadOut(settings.dim)

    def forward(self, vectors: Tensor, graph: Graph, prefixes: Prefixes) -> Tensor:
        states = self.propagate(vectors, graph).index_select(0, graph.places)
        return self.read_out.forward(states, prefixes)


class TAGNN(nn.Module):
    def __init__(self, settings: ModelSettings, items: int) -> None:
        super().__init__()
        self.settings, dim = settings, settings.dim
        self.embedding = nn.Parameter(torch.empty(items, dim))
        self.profile = Branch(settings, matrices=4 if settings.time_aware else 2)
        self.neighbourhood = Branch(settings, matrices=1) if settings.neighbours else None
        self.project = nn.Linear((4 if settings.neighbours else 2) * dim, dim, bias=False)  # B
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(dim**-0.5), dim**-0.5)

    def forward(self, batch: Batch) -> Tensor:
        """B s of Eq. 18 and 19, as [samples, d]. An item's score is its vector's product with this."""
        vectors = self.embedding.index_select(0, batch.items)
        parts = [self.profile(vectors, batch.user, batch.prefixes)]
        if self.neighbourhood:
            parts.append(self.neighbourhood(vectors, batch.neighbour, batch.prefixes))
        return self.project.forward(torch.cat(parts, 1))

    def catalogue(self) -> Tensor:
        """All items' vectors, as [items, d]."""
        return self.embedding

    def rank(self, batch: Batch, catalogue: Tensor, k: int) -> Ranking:
        """Eq. 19 and 20."""
        return best_items(self(batch), catalogue, k)
