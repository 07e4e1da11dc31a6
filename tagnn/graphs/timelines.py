"""A sample's raw events, and the whole graph over them. These are read from the index, not stored with the sample."""

from typing import NamedTuple

import numpy as np

from tagnn.graphs.builder import columns_of
from tagnn.graphs.edges import distinct_items
from tagnn.graphs.index import History, Index, history_of
from tagnn.graphs.kernel import Array, kernel
from tagnn.graphs.samples import Ragged, Samples
from tagnn.graphs.user_graph import transitions_of, user_graph

IN_PREFIX = -1


class Timelines(NamedTuple):
    """Each sample's history and then its prefix, oldest first."""

    items: Ragged
    sessions_ago: Array  # 0 for the history's latest session, and IN_PREFIX for the prefix


def timelines_of(samples: Samples, index: Index, events: int, sessions: int = 2**31 - 1) -> Timelines:
    """Of the history, at most the latest ``events`` and ``sessions``."""
    users, horizons = (samples[name].values.copy() for name in ("user", "horizon"))
    nothing = Ragged(np.empty(0, np.int32), np.zeros(len(users) + 1, np.int64))
    recent = [samples.get(name, nothing).copy() for name in ("recent_items", "recent_ago")]
    items, ago = _timelines(index, users, horizons, samples["prefix"].copy(), recent[0], recent[1], events, sessions)
    return Timelines(items, ago.values)


def whole_graphs(samples: Samples, timelines: Timelines, item_count: int) -> Samples:
    """The user graph's columns with a row for every item of the timelines, and ``event_places``: each event's node."""
    read_out = np.diff(samples["places"].offsets)
    whole, (share,) = _graphs(timelines, read_out, np.zeros(item_count, np.int32))
    names = ("user_nodes", "user_degrees", "user_ends", "event_places")
    return dict(zip(names, whole, strict=True)) | {"user_share": share}


@kernel
def _timelines(
    index: Index,
    users: Array,
    horizons: Array,
    prefixes: Ragged,
    recent_items: Ragged,
    recent_ago: Ragged,
    events: int,
    sessions: int,
) -> list[Ragged]:
    cells = []
    for sample in range(len(users)):
        own = slice(recent_items.offsets[sample], recent_items.offsets[sample + 1])
        past = history_of(
            index, users[sample], horizons[sample], events, recent_items.values[own], recent_ago.values[own]
        )
        prefix = prefixes.values[prefixes.offsets[sample] : prefixes.offsets[sample + 1]]
        first = np.sum(past.sessions_ago >= sessions)
        cells.append(np.concatenate((past.items[first:], prefix)))
        cells.append(np.concatenate((past.sessions_ago[first:], np.full(len(prefix), IN_PREFIX, np.int32))))
    return columns_of(cells, 2)


@kernel
def _graphs(timelines: Timelines, read_out: Array, marks: Array) -> tuple[list[Ragged], list[Ragged]]:
    whole, real = [], []
    for sample, count in enumerate(read_out):
        own = slice(timelines.items.offsets[sample], timelines.items.offsets[sample + 1])
        items = timelines.items.values[own]
        # The nodes that are read out come first, as in stored graphs, so that the stored ``places`` still hold.
        nodes, places = distinct_items(np.concatenate((items[len(items) - count :], items)), marks)
        pairs = transitions_of(History(items, np.full(len(items), np.nan), timelines.sessions_ago[own]), items[:0])
        graph = user_graph(pairs, nodes, 1, marks)
        for values in (nodes, graph.degrees, graph.ends, places[count:]):
            whole.append(values)
        real.append(graph.share)
    return columns_of(whole, 4), columns_of(real, 1)
