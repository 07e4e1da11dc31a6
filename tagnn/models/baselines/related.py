"""Item-KNN and sequential rules: a table of related items, looked up by the prefix's last."""

import numpy as np
import torch
from torch import Tensor

from tagnn.config import ModelSettings
from tagnn.data.store import Store
from tagnn.graphs.kernel import Array, kernel
from tagnn.graphs.samples import Ragged, Samples, offsets_of
from tagnn.models.baselines.counting import HIDDEN, Tally, Votes, Voting, move_best, new_tally, new_votes, vote

_KEPT = 64
_SHARED_REACH = 200  # In a longer session, items farther apart than this don't count as sharing it.


class _Related(Voting):
    related: Tensor
    strengths: Tensor

    def __init__(self, settings: ModelSettings, store: Store) -> None:
        super().__init__(settings, store)
        for name, table in zip(("related", "strengths"), new_votes(len(store.items), _KEPT), strict=True):
            self.register_buffer(name, torch.from_numpy(table))

    def count(self, sessions: Ragged, choice: dict[str, float]) -> None:
        super().count(sessions, choice)
        size, items = len(self.related), sessions.values
        events = Ragged(np.argsort(items, kind="stable"), offsets_of(np.bincount(items, minlength=size)))
        self.relate(sessions, events, new_tally(size), table := new_votes(size, _KEPT))
        self.related, self.strengths = map(torch.from_numpy, table)

    def relate(self, sessions: Ragged, events: Ragged, tally: Tally, table: Votes) -> None:
        """``events`` lists the places in ``sessions`` of each item."""
        raise NotImplementedError

    def votes(self, samples: Samples) -> Votes:
        last = samples["prefix"].latest(1).values
        return Votes(self.related.numpy()[last], self.strengths.numpy()[last])


class ItemKNN(_Related):
    """Sessions shared with the last item, over the other item's count to the power of ``damping``."""

    CHOICES = {"damping": (0.5, 0, 0.25, 0.75), "hidden": HIDDEN}

    def relate(self, sessions: Ragged, events: Ragged, tally: Tally, table: Votes) -> None:
        weights = events.lengths.clip(1).astype(float) ** -self.choice["damping"]
        _share(sessions, sessions.owners, events, weights, tally, table)


class SequentialRules(_Related):
    """How often an item came within ``reach`` steps after the last one, each time weighted by 1 / distance."""

    CHOICES = {"reach": (10, 5, 20), "hidden": HIDDEN}

    def relate(self, sessions: Ragged, events: Ragged, tally: Tally, table: Votes) -> None:
        _follow(sessions, sessions.owners, events, int(self.choice["reach"]), tally, table)


@kernel
def _share(sessions: Ragged, owners: Array, events: Ragged, weights: Array, tally: Tally, table: Votes) -> None:
    for item in range(len(table.items)):
        for event in events.values[events.offsets[item] : events.offsets[item + 1]]:
            start, stop = sessions.offsets[owners[event]], sessions.offsets[owners[event] + 1]
            for other in sessions.values[max(start, event - _SHARED_REACH) : min(stop, event + _SHARED_REACH + 1)]:
                vote(tally, other, 1 + owners[event], weights[other])
        move_best(tally, table, item)


@kernel
def _follow(sessions: Ragged, owners: Array, events: Ragged, reach: int, tally: Tally, table: Votes) -> None:
    voter = 0
    for item in range(len(table.items)):
        for event in events.values[events.offsets[item] : events.offsets[item + 1]]:
            for later in range(event + 1, min(sessions.offsets[owners[event] + 1], event + reach + 1)):
                voter += 1
                vote(tally, sessions.values[later], voter, 1 / (later - event))
        move_best(tally, table, item)
