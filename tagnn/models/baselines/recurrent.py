"""NARM (Li et al., 2017) and BINN (Li et al., 2018)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tagnn.config import ModelSettings
from tagnn.data.store import Store
from tagnn.graphs.samples import Ragged, Samples, offsets_of
from tagnn.graphs.timelines import IN_PREFIX, timelines_of
from tagnn.models.base import Model
from tagnn.models.batch import Prefixes, prefixes_of
from tagnn.models.layers import Dropout, ReadOut

_NARROWEST = 8


class Sequences(NamedTuple):
    """Lists of similar length share a grid, so that little of it is padding."""

    grids: list[Tensor]  # [steps, lists] of items
    cells: Tensor  # [events], each one's place in the grids laid end to end


def sequences_of(lists: Ragged) -> Sequences:
    lengths, owners = lists.lengths, lists.owners
    steps = np.arange(len(owners)) - lists.offsets[owners]
    octaves = np.ceil(np.log2(lengths.clip(_NARROWEST)))
    grids, cells, filled = [], np.empty(len(owners), np.int64), 0
    for octave in np.unique(octaves):
        members = octaves == octave
        grid, own = np.zeros((max(1, lengths[members].max()), members.sum()), np.int64), members[owners]
        places = steps[own] * grid.shape[1] + (np.cumsum(members) - 1)[owners[own]]
        grid.flat[places], cells[own] = lists.values[own], filled + places
        grids.append(torch.from_numpy(grid))
        filled += grid.size
    return Sequences(grids, torch.from_numpy(cells))


class _Recurrent(Model):
    def __init__(self, settings: ModelSettings, store: Store) -> None:
        super().__init__(settings, store)
        self.dropout = Dropout(settings.dropout)

    def states(self, network: nn.RNNBase, sequences: Sequences) -> Tensor:
        """[events, d]"""
        vectors = self.dropout(self.item_vectors(torch.cat([grid.flatten() for grid in sequences.grids])))
        parts = zip(vectors.split([grid.numel() for grid in sequences.grids]), sequences.grids, strict=True)
        states = [network(part.view(*grid.shape, -1))[0].flatten(0, 1) for part, grid in parts]
        return torch.cat(states).index_select(0, sequences.cells)


class NARM(_Recurrent):
    """A GRU over the prefix. Its last state, joined with an attention-weighted sum of all, is decoded bilinearly."""

    OPTIONS = ("events", "joined_dropout")

    def __init__(self, settings: ModelSettings, store: Store) -> None:
        super().__init__(settings, store)
        self.gru, self.read_out = nn.GRU(settings.dim, settings.dim), ReadOut(settings.dim)
        self.joined_dropout = Dropout(settings.option("joined_dropout"))
        self.decode = nn.Linear(2 * settings.dim, settings.dim, bias=False)
        self.initialise()

    def collate(self, samples: Samples, training: bool = False) -> tuple[Sequences, Prefixes]:
        prefixes = samples["prefix"].latest(self.settings.option("events"))
        return sequences_of(prefixes), prefixes_of(prefixes, bucketed=False)

    def forward(self, batch: tuple[Sequences, Prefixes]) -> Tensor:
        query: Tensor = self.decode(self.joined_dropout(self.read_out(self.states(self.gru, batch[0]), batch[1])))
        return query


class BINNBatch(NamedTuple):
    prefixes: Sequences
    last: Tensor
    forwards: Sequences
    backwards: Sequences
    owners: Tensor  # [history events]
    lengths: Tensor  # [samples, 1]


class BINN(_Recurrent):
    """An LSTM over the latest events, joined with the mean of a bidirectional LSTM over the history."""

    OPTIONS = ("events", "history")

    def __init__(self, settings: ModelSettings, store: Store) -> None:
        super().__init__(settings, store)
        self.session, self.forwards, self.backwards = (nn.LSTM(settings.dim, settings.dim) for _ in range(3))
        self.decode = nn.Linear(3 * settings.dim, settings.dim, bias=False)

    def collate(self, samples: Samples, training: bool = False) -> BINNBatch:
        prefixes = samples["prefix"].latest(self.settings.option("events"))
        lines = timelines_of(samples, self.store.index, self.settings.option("history"))
        lengths = lines.items.lengths - samples["prefix"].lengths
        history = Ragged(lines.items.values[lines.sessions_ago != IN_PREFIX], offsets_of(lengths))
        owners = history.owners
        mirrored = history.offsets[owners] + history.offsets[owners + 1] - 1 - np.arange(len(owners))
        return BINNBatch(
            sequences_of(prefixes),
            torch.from_numpy(prefixes.offsets[1:] - 1),
            sequences_of(history),
            sequences_of(history._replace(values=history.values[mirrored])),
            torch.from_numpy(owners),
            torch.from_numpy(lengths.clip(1))[:, None],
        )

    def forward(self, batch: BINNBatch) -> Tensor:
        now = self.states(self.session, batch.prefixes).index_select(0, batch.last)
        past = torch.cat([self.states(self.forwards, batch.forwards), self.states(self.backwards, batch.backwards)], 1)
        taste = past.new_zeros(len(now), past.shape[1]).index_add(0, batch.owners, past) / batch.lengths
        query: Tensor = self.decode(self.dropout(torch.cat([now, taste], 1)))
        return query
