"""Pop, and what all baselines share that count instead of descending a gradient."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tagnn.config import ModelSettings
from tagnn.data.store import Store
from tagnn.graphs.evidence import NO_ITEM
from tagnn.graphs.kernel import Array, kernel, largest, looping
from tagnn.graphs.samples import Ragged, Samples
from tagnn.models.base import Model
from tagnn.models.ranking import Bonus, Scores

HIDDEN = (1, 0, 200)  # The items of this many latest events get no votes.
_TIE_BREAK = 1e-4
_LEAD = 16  # of the item with most votes over those with none, as a logit


class Counting(Model):
    """Its one-number item vectors are log counts. Of ``CHOICES``, validation picks one value for each name."""

    CHOICES: ClassVar[dict[str, tuple[float, ...]]] = {}
    chosen: Tensor

    def __init__(self, settings: ModelSettings, store: Store) -> None:
        super().__init__(settings.model_copy(update={"dim": 1}), store)
        self.requires_grad_(False)
        self.register_buffer("chosen", torch.zeros(len(self.CHOICES), dtype=torch.float64))

    @property
    def choice(self) -> dict[str, float]:
        return dict(zip(self.CHOICES, self.chosen.tolist(), strict=True))

    def count(self, sessions: Ragged, choice: dict[str, float]) -> None:
        self.chosen.copy_(torch.tensor([choice[name] for name in self.CHOICES], dtype=torch.float64))
        counts = np.bincount(sessions.values, minlength=len(self.embedding))
        self.embedding.copy_(torch.from_numpy(np.log(counts + 0.5))[:, None])


class Pop(Counting):
    def collate(self, samples: Samples, training: bool = False) -> Tensor:
        return torch.ones(len(samples["prefix"].lengths), 1)

    def forward(self, batch: Tensor) -> Tensor:
        return batch


class Votes(NamedTuple):
    items: Array  # [rows, width], padded with NO_ITEM
    scores: Array


class Voting(Counting):
    """Scores a few items for each sample. Popularity breaks ties, and orders the rest."""

    def votes(self, samples: Samples) -> Votes:
        raise NotImplementedError

    def collate(self, samples: Samples, training: bool = False) -> Bonus:
        items, scores = self.votes(samples)
        hidden = samples["prefix"].latest(int(self.choice["hidden"]))
        kept = (scores > 0) & ~np.isin(
            np.arange(len(items))[:, None] << 32 | items, hidden.owners << 32 | hidden.values
        )
        scores = np.where(kept, scores, 0).astype(np.float64)
        logits = np.log1p(scores / scores.max(1, keepdims=True).clip(1e-300) * np.exp(_LEAD))
        return Bonus(torch.from_numpy(np.where(kept, items, NO_ITEM)).long(), torch.from_numpy(logits).float())

    def scores(self, batch: Bonus) -> Scores:
        return Scores(batch.values.new_full((len(batch.items), 1), _TIE_BREAK), batch)


class Tally(NamedTuple):
    scores: Array  # by item
    voters: Array  # by item, who voted for it last; 0 for none
    items: Array  # those with votes, from place 1; place 0 holds their number


def new_tally(items: int) -> Tally:
    return Tally(np.zeros(items), np.zeros(items, np.int64), np.zeros(items + 1, np.int32))


def new_votes(rows: int, width: int) -> Votes:
    return Votes(np.full((rows, width), NO_ITEM, np.int32), np.zeros((rows, width), np.float32))


@looping
def vote(tally: Tally, item: int, voter: int, weight: float) -> None:
    """Voters are numbered from 1, and only the first of a voter's votes for an item counts."""
    if tally.voters[item] == 0:
        tally.items[0] += 1
        tally.items[tally.items[0]] = item
    if tally.voters[item] != voter:
        tally.voters[item] = voter
        tally.scores[item] += weight


@kernel
def move_best(tally: Tally, votes: Votes, row: int) -> None:
    """Fill a row of ``votes``, and empty the tally."""
    items = tally.items[1 : 1 + tally.items[0]]
    for column, place in enumerate(largest(tally.scores[items], votes.items.shape[1])):
        votes.items[row, column], votes.scores[row, column] = items[place], tally.scores[items[place]]
    for item in items:
        tally.scores[item], tally.voters[item] = 0, 0
    tally.items[0] = 0
