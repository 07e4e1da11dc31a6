"""The baselines one sample at a time, from their definitions. The learnt ones borrow a fast model's weights."""

import math
from collections import Counter
from typing import NamedTuple

import torch
import torch.nn.functional as F

from tests.reference import graphs
from tests.reference.dense import dense_graph, propagate, read_out


class Case(NamedTuple):
    user: int | None
    prefix: list
    past: list  # the sessions that had ended
    graphs: graphs.Sample

    def history(self, events, sessions=10**9):
        own = [s.items for s in self.past if self.user is not None and s.user == self.user][-sessions:]
        return [(number, item) for number, items in enumerate(own) for item in items][-events:]


def cases(corpus, settings):
    return [
        Case(
            s.user,
            s.items[:length][-settings.max_session :],
            [other for other in corpus if other.times[-1] < s.times[0]],
            graphs.build(corpus, s.user, s.items[:length], s.times[:length], s.times[0], settings),
        )
        for s in corpus
        for length in range(1, len(s.items))
    ]


def narm(model, case):
    states = model.gru(model.embedding[case.prefix[-model.settings.options["events"] :]])[0]
    return model.decode(_read(model.read_out, states))


def binn(model, case):
    now = model.session(model.embedding[case.prefix[-model.settings.options["events"] :]])[0][-1]
    past = model.embedding[[item for _, item in case.history(model.settings.options["history"])]]
    taste = torch.zeros(2 * len(now))
    if len(past):
        taste = torch.cat([model.forwards(past)[0], model.backwards(past.flip(0))[0].flip(0)], 1).mean(0)
    return model.decode(torch.cat([now, taste]))


def i3gn(model, case):
    states = _gated(model.own.propagate, model.embedding, [], case.prefix)
    own = model.from_own(_read(model.own.read_out, torch.stack([states[item] for item in case.graphs.prefix])))
    layer, attended = model.attend, []
    values = layer.project(model.embedding).unflatten(1, layer.near.shape)
    for item in case.graphs.prefix:
        around = values[[item, *(b for link in case.graphs.links for a, b in (link, link[::-1]) if a == item)]]
        alpha = F.leaky_relu((values[item] * layer.near).sum(1) + (around * layer.far).sum(2), 0.2).softmax(0)
        attended.append(F.elu((alpha[..., None] * around).sum(0)).flatten())
    theirs = model.from_neighbours(_read(model.read_out, torch.stack(attended)))
    gate = model.gate(torch.cat([own, theirs])).sigmoid()
    return gate * own + (1 - gate) * theirs


def a_pgnn(model, case):
    options = model.settings.options
    user = torch.zeros(options["user_dim"]) if case.user is None else model.users[case.user]
    history = case.history(options["history"], options["sessions"])
    nodes = _gated(model.propagate, model.embedding, history, case.prefix, model.from_user(user).chunk(2))
    states = torch.stack([nodes[item] for item in case.graphs.prefix])
    if history:
        pooled = [torch.stack([nodes[i] for n, i in history if n == session]).amax(0) for session in dict(history)]
        keys, values = (layer(torch.stack(pooled)).relu() for layer in (model.key, model.value))
        states = states + (model.query(states).relu() @ keys.T / math.sqrt(states.shape[1])).softmax(1) @ values
    return model.project(torch.cat([_read(model.read_out, states), user]))


def _read(layer, states):
    return read_out(layer, states[None], torch.ones(1, len(states)))[0]


def _gated(layer, embedding, history, prefix, carried=(None, None)):
    _, out, into = graphs.user_weights([(*event, None) for event in history] + [("now", i, None) for i in prefix])
    items = [item for _, item in history] + prefix
    graph = dense_graph([items], [[out, {(b, a): weight for (a, b), weight in into.items()}]])
    return dict(zip(graph.nodes[0].tolist(), propagate(layer, embedding, graph, carried)[0], strict=True))


def vstan(case, choice):
    back = {item: len(case.prefix) - 1 - place for place, item in enumerate(case.prefix)}
    shared = [s for s in reversed(case.past) if s.searchable and set(s.items) & set(back)]

    def similarity(s):
        overlap = sum(math.exp(-choice["position"] * back[item]) for item in set(s.items) & set(back))
        days = (shared[0].times[-1] - s.times[-1]) / 86_400_000
        return overlap / math.sqrt(len(set(s.items))) * math.exp(-choice["age"] * days)

    scores = Counter()
    for s in sorted(shared, key=similarity, reverse=True)[: choice["neighbours"]]:
        places = {item: place for place, item in enumerate(s.items)}
        anchor = min(set(s.items) & set(back), key=back.get)
        for item, place in places.items():
            decay = choice["anchor"] * back[anchor] + choice["distance"] * abs(place - places[anchor])
            scores[item] += similarity(s) * math.exp(-decay)
    return scores
