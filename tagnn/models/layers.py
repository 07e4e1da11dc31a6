"""The layers that TA-GNN's two branches and the baselines share."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tagnn.config import ModelSettings
from tagnn.models.batch import Graph, Prefixes


class Dropout(nn.Dropout):
    """A CPU draws random numbers one at a time, so each is cut into four."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu):
            return super().forward(values)
        draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = draws[: values.numel()].view(values.shape) >= round((self.p - 0.5) * 65535)
        return values * kept.view(torch.uint8).to(values.dtype).mul_(1 / (1 - self.p))


class GatedGraph(nn.Module):
    """Eq. 8-10 and 16, over ``matrices`` adjacency matrices whose diagonals are 1."""

    def __init__(self, dim: int, matrices: int, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.message_weight = nn.Parameter(torch.empty(matrices, dim, dim))  # W_T, W_G or W_N
        self.message_bias = nn.Parameter(torch.empty(matrices, dim))
        self.from_message = nn.Parameter(torch.empty(matrices, dim, 3 * dim))  # W_z, W_r, W_o
        self.gates_from_state = nn.Linear(dim, 2 * dim, bias=False)  # U_z, U_r
        self.new_from_state = nn.Linear(dim, dim, bias=False)  # U_o

    def forward(self, vectors: Tensor, graph: Graph, carried: Tensor | None = None) -> Tensor:
        """[items, d] -> [nodes, d]. ``carried`` is [nodes, matrices, d], and joins each matrix's sum."""
        weight, bias = self._folded() if self.message_weight.requires_grad else self._frozen
        state = vectors.index_select(0, graph.nodes).to(weight.dtype)  # Under autocast, cast once.
        for step in range(self.steps):
            sources, ends = (torch.cat([vectors, state]), graph.later_ends) if step else (vectors, graph.ends)
            sums = [
                F.embedding_bag(ends, sources, graph.offsets, mode="sum", per_sample_weights=weights).to(state.dtype)
                for weights in (graph.weights if len(graph.weights) else [None])
            ]
            rows = torch.cat([total.view(len(state), -1, state.shape[1]) for total in sums], 1) + state[:, None]
            rows = rows if carried is None else rows + carried
            state = self._gated(torch.addmm(bias, rows.flatten(1), weight), state)
        return state

    def _folded(self) -> tuple[Tensor, Tensor]:
        """(A H W + b) W_z = (A H)(W W_z) + b W_z: aggregate first, and multiply once."""
        weight = (self.message_weight @ self.from_message).flatten(0, 1)
        return weight, self.message_bias.flatten() @ self.from_message.flatten(0, 1)

    @cached_property
    def _frozen(self) -> tuple[Tensor, Tensor]:
        return self._folded()

    def _gated(self, message: Tensor, state: Tensor) -> Tensor:
        """Eq. 10. Unlike ``nn.GRUCell``, it resets before U_o and has no biases."""
        gates, new = message.split([2 * state.shape[1], state.shape[1]], 1)
        update, reset = torch.sigmoid(gates + self.gates_from_state(state)).chunk(2, 1)
        new = torch.tanh(new + self.new_from_state(reset * state))
        return state + update * (new - state)


class ReadOut(nn.Module):
    """Eq. 11-14 and 17: an attention-weighted sum over the positions, joined with the last state."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.from_last = nn.Linear(dim, dim)  # W_1, b_c
        self.from_each = nn.Linear(dim, dim, bias=False)  # W_2
        self.attention = nn.Parameter(torch.empty(dim))  # W_0

    def forward(self, states: Tensor, prefixes: Prefixes) -> Tensor:
        """[positions, d] -> [samples, 2d]"""
        last = states.index_select(0, prefixes.last)
        query = F.pad(self.from_last(last), (0, 0, 0, 1)).index_select(0, prefixes.owner)
        alpha = (torch.sigmoid(query + self.from_each(states)) * self.attention.to(query.dtype)).sum(1, keepdim=True)
        pooled = self.attention.new_zeros(len(last) + 1, last.shape[1]).index_add(
            0, prefixes.owner, (alpha * states).float()
        )
        return torch.cat([pooled[:-1], last], 1)


class Branch(nn.Module):
    def __init__(self, settings: ModelSettings, matrices: int) -> None:
        super().__init__()
        self.propagate = GatedGraph(settings.dim, matrices, settings.steps)
        self.dropout = Dropout(settings.dropout)
        self.read_out = ReadOut(settings.dim)

    def forward(self, vectors: Tensor, graph: Graph, prefixes: Prefixes, positions: Tensor | None = None) -> Tensor:
        states = self.dropout(self.propagate(vectors, graph)).index_select(0, graph.places)
        return self.read_out.forward(states if positions is None else states + positions.to(states.dtype), prefixes)


def grouped_softmax(logits: Tensor, groups: Tensor, count: int) -> Tensor:
    """Over the rows of each of ``count`` groups, in each column.

    >>> grouped_softmax(torch.tensor([[900.0], [1.0], [900.0]]), torch.tensor([1, 0, 1]), 2).tolist()
    [[0.5], [1.0], [0.5]]
    """
    logits = logits.float()
    zeros, spread = logits.new_zeros(count, logits.shape[1]), groups[:, None].expand_as(logits)
    peaks = zeros.scatter_reduce(0, spread, logits.detach(), "amax", include_self=False)
    weights = (logits - peaks.index_select(0, groups)).exp()
    return weights / zeros.index_add(0, groups, weights).index_select(0, groups)
