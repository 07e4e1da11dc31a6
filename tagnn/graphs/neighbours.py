"""Neighbour search (Eq. 15).

A session's prefixes share one cut-off, so each longer prefix merges one more posting list into the last
one's candidates. A session among the m latest of the union is among the m latest of each list that holds
it, so the overlap counts stay exact.
"""

from typing import NamedTuple

import numpy as np

from tagnn.graphs.index import ANONYMOUS, Index, visible_postings
from tagnn.graphs.kernel import Array, kernel, largest


class Search(NamedTuple):
    """The latest sessions that share an item with a prefix, latest first."""

    sessions: Array
    shared: Array  # distinct items in common with the prefix
    distinct: int  # in the prefix


@kernel
def new_search() -> Search:
    return Search(np.empty(0, np.int32), np.empty(0, np.int32), 0)


@kernel
def extended(search: Search, index: Index, prefix: Array, user: int, horizon: int, limit: int) -> Search:
    """The search for ``prefix``, given the one for all but its last item."""
    item = prefix[-1]
    for earlier in prefix[:-1]:
        if earlier == item:
            return search
    start, stop = visible_postings(index, item, horizon)
    room = min(limit, len(search.sessions) + stop - start)
    sessions, shared = np.empty(room, np.int32), np.empty(room, np.int32)
    count, old, posting = 0, 0, stop - 1
    while count < room:
        kept = search.sessions[old] if old < len(search.sessions) else -1
        found = index.postings[posting] if posting >= start else -1
        session = max(kept, found)
        if session < 0:
            break
        sessions[count] = session
        shared[count] = (search.shared[old] if kept == session else 0) + (found == session)
        count += user == ANONYMOUS or index.session_user[session] != user
        old += kept == session
        posting -= found == session
    return Search(sessions[:count], shared[:count], search.distinct + 1)


@kernel
def nearest(search: Search, index: Index, count: int, min_similarity: float) -> Array:
    """The ``count`` most similar sessions that reach the threshold. Ties go to the later session."""
    sessions, squares = np.empty(len(search.sessions), np.int32), np.empty(len(search.sessions), np.float64)
    kept = 0
    for place, session in enumerate(search.sessions):
        # One division of whole numbers, so that equal similarities are equal floats.
        squares[kept] = search.shared[place] ** 2 / (search.distinct * index.session_distinct[session])
        sessions[kept] = session
        kept += squares[kept] >= min_similarity**2 - 1e-12
    places = largest(squares[:kept], count)
    for taken, place in enumerate(places):
        sessions[taken] = sessions[place]
    return sessions[: len(places)]
