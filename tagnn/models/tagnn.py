"""TA-GNN (Guo, Ling and Chen, 2020). With the settings of ``model=tagnn_plus``, TA-GNN+."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tagnn.config import ModelSettings
from tagnn.graphs.evidence import NO_ITEM
from tagnn.models.batch import Batch, Graph, Prefixes
from tagnn.models.head import EvidenceHead
from tagnn.models.layers import GatedGraph, ReadOut
from tagnn.models.ranking import Bonus, Ranking, best_items

_FIRST_SCALE = 12.0


class Branch(nn.Module):
    def __init__(self, settings: ModelSettings, matrices: int) -> None:
        super().__init__()
        self.propagate = GatedGraph(settings.dim, matrices, settings.steps)
        self.dropout = nn.Dropout(settings.dropout)
        self.read_out = ReadOut(settings.dim)

    def forward(self, vectors: Tensor, graph: Graph, prefixes: Prefixes, positions: Tensor | None) -> Tensor:
        states = self.dropout(self.propagate(vectors, graph)).index_select(0, graph.places)
        return self.read_out.forward(states if positions is None else states + positions, prefixes)


class TAGNN(nn.Module):
    graph_weight: Tensor

    def __init__(self, settings: ModelSettings, items: int) -> None:
        super().__init__()
        self.settings, dim = settings, settings.dim
        self.sparse = False  # Whether the embedding's gradient lists only the rows that were looked up.
        self.embedding = nn.Parameter(torch.empty(items, dim))
        self.profile = Branch(settings, matrices=4 if settings.time_aware else 2)
        self.neighbourhood = Branch(settings, matrices=1) if settings.neighbours else None
        self.project = nn.Linear((4 if settings.neighbours else 2) * dim, dim, bias=False)  # B
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(dim**-0.5), dim**-0.5)
        self.positions = nn.Parameter(torch.zeros(settings.positions, dim)) if settings.positions else None
        self.log_scale = nn.Parameter(torch.tensor(math.log(_FIRST_SCALE))) if settings.normalised else None
        self.head = EvidenceHead(settings.evidence_dim) if settings.evidence_dim else None
        self.register_buffer("graph_weight", torch.tensor(1.0))  # against the head; fitted on validation

    def forward(self, batch: Batch) -> Tensor:
        """B s of Eq. 18 and 19, as [samples, d]. An item's score is its vector's product with this."""
        vectors, positions = self.item_vectors(batch.items), None
        if self.settings.normalised:
            vectors = vectors * (self.settings.dim**0.5 / 2)  # Entries of about 1/2, where the gates respond best.
        if self.positions is not None:
            positions = self.positions.index_select(0, batch.prefixes.back.clamp(max=len(self.positions) - 1))
        parts = [self.profile(vectors, batch.user, batch.prefixes, positions)]
        if self.neighbourhood:
            parts.append(self.neighbourhood(vectors, batch.neighbour, batch.prefixes, positions))
        query: Tensor = self.project(torch.cat(parts, 1))
        return query if self.log_scale is None else F.normalize(query.float()) * self.log_scale.exp()

    def item_vectors(self, items: Tensor) -> Tensor:
        return self._scaled(F.embedding(items, self.embedding, sparse=self.sparse))

    def catalogue(self) -> Tensor:
        """All items' vectors, as [items, d]."""
        return self._scaled(self.embedding)

    def rank(self, batch: Batch, catalogue: Tensor, k: int) -> Ranking:
        """Eq. 19 and 20. With a head, its probabilities and the graph model's are multiplied, each to its weight."""
        if self.head is None or batch.evidence is None:
            return best_items(self(batch), catalogue, k)
        logits, candidates = self.head(batch.evidence), batch.evidence.candidates
        others = len(catalogue) - (candidates != NO_ITEM).sum(1, keepdim=True)
        each_other = logits[:, -1:] - others.clamp(min=1).log()  # 'None of them' is shared out evenly.
        bonus = Bonus(candidates, (1 - self.graph_weight) * (logits[:, :-1] - each_other))
        return best_items(self.graph_weight * self(batch), catalogue, k, bonus)

    def _scaled(self, vectors: Tensor) -> Tensor:
        if not self.settings.normalised:
            return vectors
        return vectors * ((vectors * vectors).sum(-1, keepdim=True) + 1e-12).rsqrt()
