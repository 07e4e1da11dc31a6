"""A-PGNN (Zhang et al., 2019): a personalised graph network, whose prefix attends to the user's earlier sessions."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tagnn.config import ModelSettings
from tagnn.data.store import Store
from tagnn.graphs.samples import Samples, offsets_of, ranges
from tagnn.graphs.timelines import IN_PREFIX, timelines_of, whole_graphs
from tagnn.models.base import Model
from tagnn.models.batch import Batch, collate
from tagnn.models.layers import Dropout, GatedGraph, ReadOut, grouped_softmax


class PersonalBatch(NamedTuple):
    graphs: Batch
    users: Tensor  # [samples]; negative if unknown
    node_owners: Tensor  # [nodes]
    row_sums: Tensor  # [nodes, 2, 1], of the two matrices
    event_nodes: Tensor  # [history events]
    event_sessions: Tensor  # [history events]
    session_owners: Tensor  # [history sessions]
    pair_positions: Tensor  # [pairs]: each position of a prefix, with each session of its history
    pair_sessions: Tensor


class APGNN(Model):
    OPTIONS = ("user_dim", "sessions", "history")
    ROWS_BY_ID = Model.ROWS_BY_ID | {"users": "users"}

    def __init__(self, settings: ModelSettings, store: Store) -> None:
        super().__init__(settings, store)
        self._layout = ModelSettings(steps=settings.steps, time_aware=False, neighbours=False)
        dim, user_dim = settings.dim, settings.option("user_dim")
        self.propagate, self.from_user = GatedGraph(dim, 2, settings.steps), nn.Linear(user_dim, 2 * dim, bias=False)
        self.query, self.key, self.value = (nn.Linear(dim, dim, bias=False) for _ in range(3))
        self.dropout, self.read_out = Dropout(settings.dropout), ReadOut(dim)
        self.project = nn.Linear(2 * dim + user_dim, dim, bias=False)
        self.initialise()
        self.users = nn.Parameter(torch.zeros(max(1, len(store.users)), user_dim))  # An untrained user stays zero.

    def collate(self, samples: Samples, training: bool = False) -> PersonalBatch:
        option = self.settings.option
        lines = timelines_of(samples, self.store.index, option("history"), option("sessions"))
        own = whole_graphs(samples, lines, len(self.embedding))
        nodes, degrees = own["user_nodes"], own["user_degrees"].values
        sums = 1 + np.bincount(np.repeat(np.arange(len(degrees)), degrees), own["user_share"].values, len(degrees))
        past = lines.sessions_ago != IN_PREFIX
        owners, ago = lines.items.owners[past], lines.sessions_ago[past]
        opens = np.diff(owners << 32 | ago, prepend=-1) != 0
        counts, positions = np.bincount(owners[opens], minlength=len(nodes.lengths)), samples["places"].owners
        pairs = ranges(offsets_of(counts)[positions], counts[positions])
        columns = (
            samples["user"].values.astype(np.int64),
            nodes.owners,
            sums.astype(np.float32).reshape(-1, 2, 1),
            own["event_places"].values[past] + nodes.offsets[owners],
            np.cumsum(opens) - 1,
            owners[opens],
            pairs.owners,
            pairs.values,
        )
        return PersonalBatch(collate(samples | own, self._layout), *map(torch.from_numpy, columns))

    def forward(self, batch: PersonalBatch) -> Tensor:
        graphs, dim = batch.graphs, self.settings.dim
        users = F.embedding(batch.users.clamp(min=0), self.users) * (batch.users >= 0)[:, None]
        carried = self.from_user(users).view(-1, 2, dim).index_select(0, batch.node_owners) * batch.row_sums
        nodes = self.dropout(self.propagate(self.item_vectors(graphs.items), graphs.user, carried))
        states, events = (nodes.index_select(0, places) for places in (graphs.user.places, batch.event_nodes))
        sessions = events.new_zeros(len(batch.session_owners), dim).scatter_reduce(
            0, batch.event_sessions[:, None].expand_as(events), events, "amax", include_self=False
        )
        queries = self.query(states).relu().index_select(0, batch.pair_positions)
        keys, values = (layer(sessions).relu().index_select(0, batch.pair_sessions) for layer in (self.key, self.value))
        weights = grouped_softmax((queries * keys).sum(1, keepdim=True) / dim**0.5, batch.pair_positions, len(states))
        states = states.index_add(0, batch.pair_positions, (weights * values).to(states.dtype))
        query: Tensor = self.project(torch.cat([self.read_out(states, graphs.prefixes), users], 1))
        return query
