"""I3GN (Zheng et al., 2019): the session's own graph, and attention over its neighbours' graph."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tagnn.config import ModelSettings
from tagnn.data.store import Store
from tagnn.graphs.samples import Samples
from tagnn.graphs.timelines import timelines_of, whole_graphs
from tagnn.models.base import Model
from tagnn.models.batch import Batch, Graph, collate
from tagnn.models.layers import Branch, Dropout, ReadOut, grouped_softmax


class GraphAttention(nn.Module):
    """Each node attends to itself and its edges' ends. The heads' results are joined."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        size = -(-dim // heads)
        self.project = nn.Linear(dim, heads * size, bias=False)
        self.near, self.far = (nn.Parameter(torch.empty(heads, size)) for _ in range(2))

    def forward(self, vectors: Tensor, graph: Graph) -> Tensor:
        """[items, d] -> [nodes, heads * size]"""
        values, count = self.project(vectors).unflatten(1, self.near.shape), len(graph.nodes)
        edges, own = (torch.arange(size, device=vectors.device) for size in (len(graph.ends), count))
        rows = torch.cat([torch.searchsorted(graph.offsets, edges, right=True) - 1, own])
        ends = torch.cat([graph.ends, graph.nodes])
        near, far = ((values * side).sum(2) for side in (self.near, self.far))
        logits = F.leaky_relu(near.index_select(0, graph.nodes[rows]) + far.index_select(0, ends), 0.2)
        messages = grouped_softmax(logits, rows, count)[..., None] * values.index_select(0, ends)
        return F.elu(messages.new_zeros(count, *self.near.shape).index_add(0, rows, messages)).flatten(1)


class I3GN(Model):
    OPTIONS = ("heads",)

    def __init__(self, settings: ModelSettings, store: Store) -> None:
        super().__init__(settings, store)
        self._layout, dim = ModelSettings(steps=settings.steps, time_aware=False), settings.dim
        self.own, self.from_own = Branch(settings, matrices=2), nn.Linear(2 * dim, dim, bias=False)
        self.attend, self.dropout = GraphAttention(dim, settings.option("heads")), Dropout(settings.dropout)
        wide = self.attend.project.out_features
        self.read_out, self.from_neighbours = ReadOut(wide), nn.Linear(2 * wide, dim, bias=False)
        self.gate = nn.Linear(2 * dim, dim)
        self.initialise()

    def collate(self, samples: Samples, training: bool = False) -> Batch:
        own = whole_graphs(samples, timelines_of(samples, self.store.index, 0), len(self.embedding))
        return collate(samples | own, self._layout, training)

    def forward(self, batch: Batch) -> Tensor:
        assert batch.neighbour
        vectors = self.item_vectors(batch.items)
        own: Tensor = self.from_own(self.own(vectors, batch.user, batch.prefixes))
        states = self.dropout(self.attend(vectors, batch.neighbour)).index_select(0, batch.neighbour.places)
        theirs: Tensor = self.from_neighbours(self.read_out(states, batch.prefixes))
        return theirs + torch.sigmoid(self.gate(torch.cat([own, theirs], 1))) * (own - theirs)
