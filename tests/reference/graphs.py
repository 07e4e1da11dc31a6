"""The graphs in plain Python, whole and in the log's own ids, straight from their definitions."""

from collections import Counter, defaultdict
from fractions import Fraction
from itertools import pairwise
from statistics import mean
from typing import NamedTuple


class Session(NamedTuple):
    id: str
    user: str | None
    items: list
    times: list  # None where unknown
    searchable: bool = True


class Sample(NamedTuple):
    prefix: list  # the positions that are read out
    time: dict  # by (from, to), for from != to
    out: dict
    into: dict
    links: set  # of the neighbour graph, as sorted pairs


def build(corpus, user, items, times, cutoff, settings):
    """``corpus`` is in the order of the sessions' ends."""
    past = [session for session in corpus if session.times[-1] < cutoff]
    items, times = items[-settings.max_session :], times[-settings.max_session :]
    own = [session for session in past if user is not None and session.user == user]
    history = [(n, *event) for n, s in enumerate(own) for event in zip(s.items, s.times, strict=True)]
    events = history[max(0, len(history) - settings.max_history) :]
    events += [("prefix", *event) for event in zip(items, times, strict=True)]
    others = [s.items[-settings.max_session :] for s in past if s.searchable and (user is None or s.user != user)]
    links = {
        tuple(sorted(pair))
        for sequence in [*neighbours(others, items, settings), items]
        for pair in pairwise(sequence)
        if pair[0] != pair[1] and set(pair) & set(items)
    }
    return Sample(items[-settings.max_positions :], *user_weights(events), links)


def user_weights(events):
    counts, intervals = Counter(), defaultdict(list)
    for (session, a, before), (next_session, b, after) in pairwise(events):
        if session == next_session:
            counts[a, b] += 1
            if a != b and before is not None:
                intervals[a, b].append(after - before)
    means = {edge: mean(known) for edge, known in intervals.items()}
    low, high = min(means.values(), default=0), max(means.values(), default=0)
    leaving, arriving = Counter(), Counter()
    for (a, b), count in counts.items():
        leaving[a] += count
        arriving[b] += count
    edges = [edge for edge in counts if edge[0] != edge[1]]
    time = {edge: (high - means[edge]) / (high - low) if edge in means and high > low else 1 for edge in edges}
    return time, {e: counts[e] / leaving[e[0]] for e in edges}, {e: counts[e] / arriving[e[1]] for e in edges}


def neighbours(others, prefix, settings):
    def squared_similarity(items):
        return Fraction(len(set(items) & set(prefix)) ** 2, len(set(items)) * len(set(prefix)))

    latest_first = [items for items in reversed(others) if not set(prefix).isdisjoint(items)][: settings.candidates]
    similar = [s for s in latest_first if squared_similarity(s) >= Fraction(str(settings.min_similarity)) ** 2]
    return sorted(similar, key=squared_similarity, reverse=True)[: settings.neighbours]
