"""The one builder of samples, for Spark, batch jobs and single requests.

A sample sees its own prefix, and sessions that ended before its cut-off. Nothing else.
"""

import threading
from typing import NamedTuple

import numpy as np

from tagnn.config import GraphSettings
from tagnn.graphs.edges import distinct_items
from tagnn.graphs.evidence import Evidence, backdrop_of, evidence_for
from tagnn.graphs.index import Index, ended_before, history_of
from tagnn.graphs.kernel import Array, kernel
from tagnn.graphs.neighbour_graph import neighbour_graph
from tagnn.graphs.neighbours import extended, nearest, new_search
from tagnn.graphs.samples import Ragged, Samples, one_each, ranges
from tagnn.graphs.user_graph import tally, transitions_of, user_graph
from tagnn.graphs.votes import NEIGHBOURS, new_ballot

WHOLE_COLUMNS = (
    "places",
    "user_nodes",
    "user_degrees",
    "user_ends",
    "neighbour_nodes",
    "neighbour_degrees",
    "neighbour_ends",
    "candidates",
    "prefix",
    "user",
    "horizon",
    "recent_items",
    "recent_ago",
)
REAL_COLUMNS = ("user_time", "user_share")
BYTE_COLUMNS = ("evidence", "context")


class Queries(NamedTuple):
    """Sessions to make samples of: one for each prefix from length ``shortest`` up to the whole."""

    offsets: Array  # into ``items`` and ``times``
    items: Array
    times: Array  # in milliseconds; NaN where unknown
    user: Array
    cutoff: Array
    shortest: Array

    def take(self, rows: Array) -> "Queries":
        events, offsets = ranges(self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows])
        own = (column[rows] for column in (self.user, self.cutoff, self.shortest))
        return Queries(offsets, self.items[events], self.times[events], *own)


class Recent(NamedTuple):
    """Sessions of the queries' user that the index lacks, end to end and oldest first."""

    items: Array
    sessions_ago: Array  # 0 for the latest


NOTHING_RECENT = Recent(np.empty(0, np.int32), np.empty(0, np.int32))


class Limits(NamedTuple):
    """``GraphSettings``, in a form that Numba takes."""

    neighbours: int
    candidates: int
    min_similarity: float
    hops: int
    evidence: int
    max_positions: int
    max_session: int
    max_history: int


class Builder:
    """Builds samples against one index. Threads may share it."""

    def __init__(self, index: Index, settings: GraphSettings) -> None:
        self.index = index
        self.limits = Limits(*(getattr(settings, name) for name in Limits._fields))
        self._local = threading.local()

    def build(self, queries: Queries, recent: Recent = NOTHING_RECENT) -> Samples:
        if not hasattr(self._local, "marks"):
            self._local.marks = np.zeros(len(self.index.item_offsets) - 1, np.int32)
        types = (np.int64, np.int32, np.float64, np.int64, np.int64, np.int64)
        typed = Queries(*(np.array(values, dtype) for values, dtype in zip(queries, types, strict=True)))
        whole, real, coded = _build(self.index, typed, recent, self.limits, self._local.marks)
        columns = zip(WHOLE_COLUMNS + REAL_COLUMNS + BYTE_COLUMNS, (*whole, *real, *coded), strict=True)
        unused: tuple[str, ...] = () if self.limits.evidence else ("candidates", *BYTE_COLUMNS)
        unused += () if len(recent.items) else ("recent_items", "recent_ago")
        return {name: column for name, column in columns if name not in unused}


def stored_samples(builder: Builder, sessions: Array, shortest: Array, longest: Array, cutoff: Array) -> Samples:
    """Samples of stored sessions' prefixes, with their targets. The builder is never shown the last target."""
    index = builder.index
    events, offsets = ranges(index.session_offsets[sessions], longest)
    queries = Queries(offsets, index.items[events], index.times[events], index.session_user[sessions], cutoff, shortest)
    owners, lengths = np.repeat(sessions, longest - shortest + 1), ranges(shortest, longest - shortest + 1).values
    targets = index.items[index.session_offsets[owners] + lengths]
    return builder.build(queries) | {
        "session": one_each(owners),
        "length": one_each(lengths),
        "target": one_each(targets),
    }


@kernel
def _build(index: Index, queries: Queries, recent: Recent, limits: Limits, marks: Array) -> tuple[list[Ragged], ...]:
    whole: list[Array] = []
    real: list[Array] = []
    coded: list[Array] = []
    ballot = new_ballot(marks, limits.max_history + limits.max_session, limits.evidence)
    found = Evidence(np.empty(0, np.int32), np.empty(0, np.uint8), np.empty(0, np.uint8))
    for query in range(len(queries.user)):
        skipped = max(0, queries.shortest[query] - limits.max_session)
        events = slice(queries.offsets[query] + skipped, queries.offsets[query + 1])
        items, times, user = queries.items[events], queries.times[events], queries.user[query]
        horizon = ended_before(index, queries.cutoff[query])
        history = history_of(index, user, horizon, limits.max_history, recent.items, recent.sessions_ago)
        who, when = np.full(1, user, np.int32), np.full(1, horizon, np.int32)
        backdrop = backdrop_of(index, history, horizon, limits.evidence, marks)
        pairs, search = transitions_of(history, items), new_search()
        for stop in range(1, len(items) + 1):
            start = max(0, stop - limits.max_session)
            prefix = items[start:stop]
            if stop > 1:
                tally(pairs, items, times, stop - 1, 1.0)
            if start > 0:  # The oldest event has left the window. A merge can't be undone, so search anew.
                tally(pairs, items, times, start, -1.0)
                search = new_search()
                for length in range(1, len(prefix)):
                    search = extended(search, index, prefix[:length], user, horizon, limits.candidates)
            search = extended(search, index, prefix, user, horizon, limits.candidates)
            if stop + skipped < queries.shortest[query]:
                continue
            nodes, places = distinct_items(prefix[-limits.max_positions :], marks)
            neighbours = nearest(search, index, limits.neighbours, limits.min_similarity)
            own = user_graph(pairs, nodes, limits.hops, marks)
            near = neighbour_graph(index, neighbours, prefix, nodes, limits.hops, limits.max_session, marks)
            if limits.evidence:
                voters = nearest(search, index, NEIGHBOURS, 0.0)
                gap = times[stop - 1] - times[stop - 2] if len(prefix) > 1 else np.nan
                found = evidence_for(ballot, index, backdrop, prefix, gap, voters, limits.max_session, limits.evidence)
            for values in (places, own.nodes, own.degrees, own.ends, near.nodes, near.degrees, near.ends):
                whole.append(values)
            for values in (found.candidates, prefix, who, when, recent.items, recent.sessions_ago):
                whole.append(values)
            coded.append(found.features)
            coded.append(found.context)
            real.append(own.time)
            real.append(own.share)
    return (
        columns_of(whole, len(WHOLE_COLUMNS)),
        columns_of(real, len(REAL_COLUMNS)),
        columns_of(coded, len(BYTE_COLUMNS)),
    )


@kernel
def columns_of(cells: list[Array], width: int) -> list[Ragged]:
    """Turn cells, listed sample by sample, into columns."""
    columns = []
    for column in range(width):
        offsets = np.zeros(len(cells) // width + 1, np.int64)
        for row in range(len(offsets) - 1):
            offsets[row + 1] = offsets[row] + len(cells[row * width + column])
        values = np.empty(offsets[-1], cells[0].dtype)
        for row in range(len(offsets) - 1):
            cell, place = cells[row * width + column], values[offsets[row] : offsets[row + 1]]
            for entry in range(len(cell)):
                place[entry] = cell[entry]
        columns.append(Ragged(values, offsets))
    return columns
