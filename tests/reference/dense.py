"""TA-GNN as the paper prints it, with m x m matrices. It borrows the parameters of a fast model."""

from typing import NamedTuple

import torch


class DenseGraph(NamedTuple):
    nodes: torch.Tensor  # [samples, m]
    matrices: torch.Tensor  # [samples, kinds, m, m]
    places: torch.Tensor  # [samples, positions], padded on the left with -1


def dense_graph(prefixes, weights):
    """``weights`` holds, for each sample, one dict by (row item, column item) for each matrix."""
    nodes = [
        sorted({*prefix, *(item for edge in w[0] for item in edge)})
        for prefix, w in zip(prefixes, weights, strict=True)
    ]
    size, length = max(map(len, nodes)), max(map(len, prefixes))
    matrices = torch.eye(size).repeat(len(nodes), len(weights[0]), 1, 1)
    places = torch.full((len(nodes), length), -1)
    cells = matrices.numpy()
    for sample, items in enumerate(nodes):
        place = {item: number for number, item in enumerate(items)}
        places[sample, length - len(prefixes[sample]) :] = torch.tensor([place[item] for item in prefixes[sample]])
        for kind, entries in enumerate(weights[sample]):
            for (row, column), weight in entries.items():
                cells[sample, kind, place[row], place[column]] = weight
    return DenseGraph(torch.tensor([items + [0] * (size - len(items)) for items in nodes]), matrices, places)


def dense_batch(samples, settings):
    def flipped(entries):
        return {(b, a): weight for (a, b), weight in entries.items()}

    prefixes = [sample.prefix for sample in samples]
    user = [
        [s.time, flipped(s.time), s.out, flipped(s.into)][0 if settings.time_aware else 2 :] for s in samples
    ]  # Eq. 2-7
    near = [[dict.fromkeys(s.links, 1) | flipped(dict.fromkeys(s.links, 1))] for s in samples]
    return dense_graph(prefixes, user), dense_graph(prefixes, near)


def propagate(layer, embedding, graph, carried=(None,) * 4):
    w_z, w_r, w_o = layer.from_message.flatten(0, 1).chunk(3, 1)
    (u_z, u_r), u_o = layer.gates_from_state.weight.T.chunk(2, 1), layer.new_from_state.weight.T
    h = embedding[graph.nodes]
    for _ in range(layer.steps):
        parts = zip(graph.matrices.unbind(1), layer.message_weight, layer.message_bias, carried, strict=False)
        a = torch.cat(
            [matrix @ ((h + more if torch.is_tensor(more) else h) @ w) + b for matrix, w, b, more in parts], -1
        )  # Eq. 8, 9
        z, r = torch.sigmoid(a @ w_z + h @ u_z), torch.sigmoid(a @ w_r + h @ u_r)  # Eq. 10
        h = (1 - z) * h + z * torch.tanh(a @ w_o + (r * h) @ u_o)
    return h


def read_out(read, h, present):
    local = h[:, -1]  # Eq. 13
    alpha = torch.sigmoid(read.from_last(local)[:, None] + read.from_each(h)) @ read.attention  # Eq. 12
    return torch.cat([((alpha * present)[..., None] * h).sum(1), local], -1)  # Eq. 11, 14


def represent(branch, embedding, graph):
    h = propagate(branch.propagate, embedding, graph)
    return read_out(branch.read_out, h[torch.arange(len(h))[:, None], graph.places], graph.places >= 0)


def dense_scores(model, user, near):
    s = represent(model.profile, model.embedding, user)
    if model.settings.neighbours:
        s = torch.cat([s, represent(model.neighbourhood, model.embedding, near)], -1)  # Eq. 18
    return (s @ model.project.weight.T) @ model.embedding.T  # Eq. 19


def printed_loss(scores, targets):
    """Eq. 20 and 21."""
    p, y = scores.softmax(1), torch.nn.functional.one_hot(targets, scores.shape[1])
    return -(y * p.log() + (1 - y) * (1 - p).log()).sum()
