"""The evidence head: scores a sample's candidates from their counts. It knows no item by name."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tagnn.graphs.evidence import CONTEXT, FEATURES, NO_ITEM
from tagnn.models.shortlist import Evidence

_NONE_AT_FIRST = 3.0  # Untrained, 'none of them' is as likely as 20 candidates.


class EvidenceHead(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.overview = nn.Sequential(
            nn.Linear(CONTEXT + 2 * FEATURES, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim + 1)
        )
        self.first = nn.Linear(FEATURES, dim, bias=False)
        self.second = nn.Linear(dim, dim)
        self.score = nn.Linear(dim, 1, bias=False)

    def forward(self, evidence: Evidence) -> Tensor:
        """Logits as [samples, slots + 1]. The last is for a target that is none of the candidates."""
        overview = self.overview(evidence.overview)
        hidden = self.first(evidence.features) + overview[:, None, :-1]
        hidden = self.second(hidden.relu_().flatten(0, 1)).relu_()
        logits = self.score(hidden).view(evidence.candidates.shape).float() + evidence.log_sizes
        none = overview[:, -1:].float() + _NONE_AT_FIRST
        return torch.cat([logits.masked_fill(evidence.candidates == NO_ITEM, -1e4), none], 1)


def evidence_loss(logits: Tensor, candidates: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy over the candidates and one more class: none of them."""
    found, place = (candidates == targets[:, None]).max(1)
    return F.cross_entropy(logits, place.where(found, candidates.shape[1]), reduction="sum")
