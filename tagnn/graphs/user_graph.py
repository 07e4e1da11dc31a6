"""The user behaviour graph (Eq. 1-7): a user's history and prefix, as weighted rows of its four matrices."""

from typing import NamedTuple

import numpy as np

from tagnn.graphs.edges import edge_key, edges_at, far_end, flipped, widened
from tagnn.graphs.index import History
from tagnn.graphs.kernel import Array, first_at_least, kernel, looping, sorted_distinct


class Transitions(NamedTuple):
    """Tallies for each pair of consecutive items. A pair that the prefix has not reached yet counts zero."""

    keys: Array  # sorted by source
    reversed_keys: Array  # sorted by destination
    reversed_pairs: Array  # their places in ``keys``
    counts: Array
    timed: Array  # occurrences whose interval is known
    total: Array  # the sum of those intervals
    mean: Array  # NaN where the pair stays out of Eq. 1's range


class UserGraph(NamedTuple):
    """Each node has a row of outgoing edges, then a row of incoming ones. The diagonal is left out."""

    nodes: Array
    degrees: Array
    ends: Array
    time: Array  # Eq. 1
    share: Array  # Eq. 4 and 5


@kernel
def transitions_of(history: History, items: Array) -> Transitions:
    """The history's tallies, with room for those of the session ``items``."""
    keys = np.empty(len(history.items) + len(items), np.int64)
    size = 0
    for events in (history.items, items):
        for event in range(1, len(events)):
            keys[size] = edge_key(events[event - 1], events[event])
            size += 1
    keys = sorted_distinct(keys[:size])
    size = len(keys)
    reversed_keys, reversed_pairs = np.empty(size, np.int64), np.empty(size, np.int64)
    for pair in range(size):
        reversed_keys[pair] = flipped(keys[pair])
    reversed_keys = sorted_distinct(reversed_keys)
    for place in range(size):
        reversed_pairs[place] = first_at_least(keys, 0, size, flipped(reversed_keys[place]))
    pairs = Transitions(
        keys, reversed_keys, reversed_pairs, np.zeros(size), np.zeros(size), np.zeros(size), np.full(size, np.nan)
    )
    for event in range(1, len(history.items)):
        if history.sessions_ago[event] == history.sessions_ago[event - 1]:
            tally(pairs, history.items, history.times, event, 1.0)
    return pairs


@looping
def tally(pairs: Transitions, items: Array, times: Array, event: int, sign: float) -> None:
    """Add the transition into ``event``, or take it away."""
    source, destination, interval = items[event - 1], items[event], times[event] - times[event - 1]
    pair = first_at_least(pairs.keys, 0, len(pairs.keys), edge_key(source, destination))
    pairs.counts[pair] += sign
    if source != destination and not np.isnan(interval):
        pairs.timed[pair] += sign
        pairs.total[pair] += sign * interval
        pairs.mean[pair] = pairs.total[pair] / pairs.timed[pair] if pairs.timed[pair] else np.nan


@kernel
def user_graph(pairs: Transitions, nodes: Array, hops: int, marks: Array) -> UserGraph:
    """The rows that ``hops`` steps need to compute ``nodes``."""
    graph = _rows(pairs, nodes)
    for _ in range(hops - 1):
        graph = _rows(pairs, widened(graph.nodes, graph.ends, marks))
    return graph


@kernel
def _rows(pairs: Transitions, nodes: Array) -> UserGraph:
    shortest, longest = np.inf, -np.inf
    for mean in pairs.mean:
        shortest = mean if mean < shortest else shortest
        longest = mean if mean > longest else longest
    room = 2 * len(pairs.keys)
    degrees, ends = np.empty(2 * len(nodes), np.int32), np.empty(room, np.int32)
    time, share = np.empty(room, np.float32), np.empty(room, np.float32)
    size = 0
    for row in range(len(degrees)):
        node, incoming = nodes[row // 2], row % 2
        keys = pairs.reversed_keys if incoming else pairs.keys
        first, total = size, 0.0
        start, stop = edges_at(keys, node)
        for place in range(start, stop):
            pair = pairs.reversed_pairs[place] if incoming else place
            total += pairs.counts[pair]
            if pairs.counts[pair] and far_end(keys[place]) != node:
                ends[size], share[size] = far_end(keys[place]), pairs.counts[pair]
                ranged = pairs.timed[pair] > 0 and longest > shortest
                time[size] = (longest - pairs.mean[pair]) / (longest - shortest) if ranged else 1.0
                size += 1
        for edge in range(first, size):
            share[edge] /= total
        degrees[row] = size - first
    return UserGraph(nodes, degrees, ends[:size].copy(), time[:size].copy(), share[:size].copy())
