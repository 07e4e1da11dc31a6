"""TA-GNN (Guo, Ling and Chen, 2020). With the settings of ``model=tagnn_plus``, TA-GNN+."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tagnn.config import ModelSettings
from tagnn.data.store import Store
from tagnn.graphs.evidence import NO_ITEM
from tagnn.graphs.samples import Samples
from tagnn.models.base import Model
from tagnn.models.batch import Batch, collate
from tagnn.models.head import EvidenceHead, evidence_loss
from tagnn.models.layers import Branch
from tagnn.models.ranking import Bonus, Scores

_FIRST_SCALE = 12.0


class TAGNN(Model):
    OPTIONS = ()
    graph_weight: Tensor

    def __init__(self, settings: ModelSettings, store: Store) -> None:
        super().__init__(settings, store)
        dim = settings.dim
        self.profile = Branch(settings, matrices=4 if settings.time_aware else 2)
        self.neighbourhood = Branch(settings, matrices=1) if settings.neighbours else None
        self.project = nn.Linear((4 if settings.neighbours else 2) * dim, dim, bias=False)  # B
        self.initialise()
        self.positions = nn.Parameter(torch.zeros(settings.positions, dim)) if settings.positions else None
        self.log_scale = nn.Parameter(torch.tensor(math.log(_FIRST_SCALE))) if settings.normalised else None
        self.head = EvidenceHead(settings.evidence_dim) if settings.evidence_dim else None
        self.register_buffer("graph_weight", torch.tensor(1.0))  # against the head; fitted on validation

    def collate(self, samples: Samples, training: bool = False) -> Batch:
        return collate(samples, self.settings, training)

    def forward(self, batch: Batch) -> Tensor:
        """B s of Eq. 18 and 19."""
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

    def scores(self, batch: Batch) -> Scores:
        """Eq. 19 and 20. With a head, its probabilities and the graph model's are multiplied, each to its weight."""
        if self.head is None or batch.evidence is None:
            return Scores(self(batch))
        logits, candidates = self.head(batch.evidence), batch.evidence.candidates
        others = len(self.embedding) - (candidates != NO_ITEM).sum(1, keepdim=True)
        each_other = logits[:, -1:] - others.clamp(min=1).log()  # 'None of them' is shared out evenly.
        bonus = Bonus(candidates, (1 - self.graph_weight) * (logits[:, :-1] - each_other))
        return Scores(self.graph_weight * self(batch), bonus)

    def own_loss(self, batch: Batch, targets: Tensor) -> Tensor | float:
        """The head shares no weights with the graph model."""
        if self.head is None or batch.evidence is None:
            return 0.0
        return evidence_loss(self.head(batch.evidence), batch.evidence.candidates, targets)

    def scaled(self, vectors: Tensor) -> Tensor:
        if not self.settings.normalised:
            return vectors
        return vectors * ((vectors * vectors).sum(-1, keepdim=True) + 1e-12).rsqrt()
