"""Small seeded corpora, and their index built without Spark."""

import random
from types import SimpleNamespace

import numpy as np
import torch

from tagnn.cli import parse
from tagnn.config import GraphSettings, Settings
from tagnn.graphs.builder import Builder, stored_samples
from tagnn.graphs.index import ANONYMOUS, Index
from tagnn.graphs.samples import offsets_of
from tagnn.models.registry import new_model
from tests.reference import graphs
from tests.reference.graphs import Session

ITEMS, USERS = 14, 5


def random_corpus(seed, sessions=40):
    """With overlapping sessions, equal times, repeats and anonymous sessions. In the order of the sessions' ends."""
    rng, corpus = random.Random(seed), []
    for number in range(sessions):
        times = [1_700_000_000_000 + 1000 * rng.randrange(300)]
        for _ in range(rng.randint(1, 9)):
            times.append(times[-1] + 1000 * rng.choice([0, 1, 2, 7, 30]))
        user = rng.choice([None, *range(USERS)])
        corpus.append(Session(f"s{number}", user, rng.choices(range(ITEMS), k=len(times)), times, rng.random() < 0.9))
    return sorted(corpus, key=lambda session: session.times[-1])


def random_settings(seed, **fixed):
    rng = random.Random(seed)
    choices = {
        "neighbours": [1, 3, 120],
        "candidates": [2, 6, 1000],
        "min_similarity": [0, 0.3, 0.5],
        "hops": [1, 2, 3],
        "evidence": [5, 20],
        "max_positions": [2, 200],
        "max_session": [3, 5, 200],
        "max_history": [0, 7, 2000],
    }
    return GraphSettings(**{name: rng.choice(values) for name, values in choices.items()} | fixed)


def index_of(corpus, max_session):
    def flat(lists, dtype=np.int32):
        return np.array([value for values in lists for value in values], dtype)

    def offsets(lists):
        return offsets_of(np.array([len(values) for values in lists]))

    numbered = list(enumerate(corpus))
    postings = [[n for n, s in numbered if s.searchable and item in s.items[-max_session:]] for item in range(ITEMS)]
    places = [
        [max(p for p, i in enumerate(corpus[n].items) if i == item) for n in postings[item]] for item in range(ITEMS)
    ]
    owned = [[n for n, s in numbered if s.user == user] for user in range(USERS)]
    index = Index(
        session_user=np.array([ANONYMOUS if s.user is None else s.user for s in corpus], np.int32),
        session_end=np.array([s.times[-1] for s in corpus]),
        session_distinct=np.array([len(set(s.items[-max_session:])) for s in corpus], np.int32),
        session_offsets=offsets([s.items for s in corpus]),
        items=flat(s.items for s in corpus),
        times=flat((s.times for s in corpus), np.int64),
        item_offsets=offsets(postings),
        postings=flat(postings),
        posting_places=flat(places),
        user_offsets=offsets(owned),
        user_sessions=flat(owned),
    )
    for array in index:
        array.flags.writeable = False
    return index


def model_for(corpus, *arguments):
    torch.manual_seed(0)
    store = SimpleNamespace(items=range(ITEMS), users=range(USERS), index=index_of(corpus, 200))
    return new_model(parse(Settings, arguments).model, store)


def fast_samples(corpus, settings, sessions=None):
    """Of every prefix of the sessions with these numbers."""
    sessions = np.arange(len(corpus)) if sessions is None else np.array(sessions)
    longest = np.array([len(corpus[number].items) - 1 for number in sessions])
    cutoffs = np.array([corpus[number].times[0] for number in sessions])
    builder = Builder(index_of(corpus, settings.max_session), settings)
    return stored_samples(builder, sessions, np.ones_like(longest), longest, cutoffs)


def plain_samples(corpus, settings):
    return [
        graphs.build(corpus, s.user, s.items[:length], s.times[:length], s.times[0], settings)
        for s in corpus
        for length in range(1, len(s.items))
    ]


def row(samples, number, without=()):
    return {name: column.row(number).tolist() for name, column in samples.items() if name not in without}


def assert_same_graphs(fast, plain, hops):
    """``fast`` is a ``row``. It must hold whole rows for all nodes within ``hops - 1`` of the prefix, and no others."""
    assert [fast["user_nodes"][place] for place in fast["places"]] == plain.prefix
    assert [fast["neighbour_nodes"][place] for place in fast["places"]] == plain.prefix
    nodes = _within(plain.prefix, plain.time, hops - 1)
    assert sorted(fast["user_nodes"]) == sorted(nodes)
    expected = {(a, 0, b): (plain.time[a, b], plain.out[a, b]) for a, b in plain.time if a in nodes}
    expected |= {(b, 1, a): (plain.time[a, b], plain.into[a, b]) for a, b in plain.time if b in nodes}
    rows = np.repeat(np.arange(len(fast["user_degrees"])), fast["user_degrees"])
    edges = [(fast["user_nodes"][r // 2], r % 2, end) for r, end in zip(rows, fast["user_ends"], strict=True)]
    assert sorted(edges) == sorted(expected)
    weights = list(zip(fast["user_time"], fast["user_share"], strict=True))
    np.testing.assert_allclose(weights, [expected[edge] for edge in edges], atol=1e-6)

    nodes = _within(plain.prefix, plain.links, hops - 1)
    links = zip(np.repeat(fast["neighbour_nodes"], fast["neighbour_degrees"]), fast["neighbour_ends"], strict=True)
    assert sorted(links) == sorted((a, b) for link in plain.links for a, b in (link, link[::-1]) if a in nodes)


def _within(items, edges, hops):
    reached = set(items)
    for _ in range(hops):
        reached |= {item for edge in edges if reached & set(edge) for item in edge}
    return reached
