"""The corpus as flat arrays: its sessions, and which of them hold each item and belong to each user."""

from typing import NamedTuple

import numpy as np

from tagnn.graphs.kernel import Array, first_at_least, kernel, looping

ANONYMOUS = -1


class Index(NamedTuple):
    """Sessions are numbered in the order of their ends, so every list of them is sorted by end time."""

    session_user: Array
    session_end: Array
    session_distinct: Array  # distinct items among its latest ``max_session`` events
    session_offsets: Array  # into ``items`` and ``times``
    items: Array
    times: Array
    item_offsets: Array  # into ``postings`` and ``posting_places``
    postings: Array  # the sessions that hold an item and may be neighbours
    posting_places: Array  # where in that session the item last occurs
    user_offsets: Array  # into ``user_sessions``
    user_sessions: Array


class History(NamedTuple):
    """A user's latest events, oldest first."""

    items: Array
    times: Array
    sessions_ago: Array  # 0 for the latest session


@looping
def is_sound(index: Index) -> bool:
    """Whether every number leads where it should. Kernels check no bounds, so a stored index must pass this first."""
    sessions, items, users = len(index.session_end), len(index.item_offsets) - 1, len(index.user_offsets) - 1
    if not (
        sessions > 0
        and len(index.times) == len(index.items)
        and len(index.posting_places) == len(index.postings)
        and _are_offsets(index.session_offsets, len(index.items), 1)
        and _are_offsets(index.item_offsets, len(index.postings), 0)
        and _are_offsets(index.user_offsets, len(index.user_sessions), 0)
        and _lie_within(index.items, 0, items)
        and _lie_within(index.session_user, ANONYMOUS, users)
        and _lie_within(index.session_distinct, 1, items + 1)
        and _lie_within(index.postings, 0, sessions)
        and _lie_within(index.user_sessions, 0, sessions)
    ):
        return False
    for item in range(items):
        for posting in range(index.item_offsets[item], index.item_offsets[item + 1]):
            start, stop = latest_events(index, index.postings[posting], len(index.items))
            event = start + index.posting_places[posting]
            if not start <= event < stop or index.items[event] != item:
                return False
    return True


@looping
def _are_offsets(offsets: Array, total: int, shortest: int) -> bool:
    fits = offsets[0] == 0 and offsets[-1] == total
    for place in range(1, len(offsets)):
        fits &= offsets[place] - offsets[place - 1] >= shortest
    return bool(fits)


@looping
def _lie_within(values: Array, low: int, high: int) -> bool:
    fits = True
    for value in values:
        fits &= low <= value < high
    return fits


@looping
def ended_before(index: Index, cutoff: int) -> int:
    """The horizon of a cut-off: sessions numbered below it ended strictly earlier, and only they may be seen."""
    return first_at_least(index.session_end, 0, len(index.session_end), cutoff)


@looping
def visible_postings(index: Index, item: int, horizon: int) -> tuple[int, int]:
    start = index.item_offsets[item]
    return start, first_at_least(index.postings, start, index.item_offsets[item + 1], horizon)


@looping
def latest_events(index: Index, session: int, limit: int) -> tuple[int, int]:
    stop = index.session_offsets[session + 1]
    return max(index.session_offsets[session], stop - limit), stop


@kernel
def history_of(index: Index, user: int, horizon: int, limit: int, recent_items: Array, recent_ago: Array) -> History:
    """The recent events come after the stored ones, and have no times."""
    items, times, sessions_ago = np.empty(limit, np.int32), np.empty(limit, np.float64), np.empty(limit, np.int32)
    free, unstored = limit, recent_ago[0] + 1 if len(recent_ago) else 0
    for event in range(len(recent_items) - 1, max(0, len(recent_items) - limit) - 1, -1):
        free -= 1
        items[free], times[free], sessions_ago[free] = recent_items[event], np.nan, recent_ago[event]
    if user != ANONYMOUS:
        oldest = index.user_offsets[user]
        latest = first_at_least(index.user_sessions, oldest, index.user_offsets[user + 1], horizon) - 1
        place = latest
        while place >= oldest and free > 0:
            start, stop = latest_events(index, index.user_sessions[place], free)
            ago = unstored + latest - place
            for event in range(stop - 1, start - 1, -1):
                free -= 1
                items[free], times[free], sessions_ago[free] = index.items[event], index.times[event], ago
            place -= 1
    return History(items[free:], times[free:], sessions_ago[free:])
