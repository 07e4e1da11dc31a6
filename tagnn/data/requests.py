"""Events as requests, one for each of their sessions. The command, data frames and Spark's executors all use this."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.config import LogSettings
from tagnn.data.layout import Layout, layout_of
from tagnn.data.log import Status, events_of
from tagnn.data.names import has_role, matching, parts_of
from tagnn.data.rows import Rows
from tagnn.data.times import ORDER
from tagnn.errors import UserError
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import offsets_of


class Requests(NamedTuple):
    sessions: pa.Array
    users: pa.Array
    offsets: Array  # into ``items`` and ``times``
    items: pa.Array
    times: Array  # in milliseconds; NaN where unknown


def requests_in(rows: Rows, settings: LogSettings) -> Requests:
    """Of a data frame, whose every row is an event. Without a time column, the rows' order is the events'."""
    source, chosen = "the data frame", [part for _, name in settings.columns for part in parts_of(name, rows.names)]
    # A call can't choose among further columns, so they are not offered.
    rows = rows._replace(names=[name for name in rows.names if has_role(name) or matching(name, chosen)] or rows.names)
    layout = layout_of(rows, settings.model_copy(update={"where": None}), source)
    [events] = events_of([rows], 0, layout, source)
    if len(bad := events.filter(pc.field("status") == Status.UNREADABLE.value)):
        raise UserError(f"row {bad['row'][0]} of {source}, counting from 0: {bad['reason'][0]}.")
    return requests_of(pa.table(events).filter(pc.field("status") == Status.EVENT.value), layout)


def requests_of(events: pa.Table, layout: Layout) -> Requests:
    """In the order of their first rows. Rows that agree in coalesce(session, user) must come in one call."""
    events = events.sort_by("order")
    users, sessions, items = (events[name].combine_chunks() for name in ("user", "session", "item"))
    times, order = events["time_ms"].to_numpy(), events["order"].to_numpy()
    if users.null_count:
        users = _adopted(users, sessions)
    if sessions.null_count:
        loose, gap = np.asarray(sessions.is_null()), layout.settings.session_gap
        sessions = pc.coalesce(sessions, _cut_at_gaps(users, loose, times, order, gap))
    numbers = _codes(pa.array(_codes(users) << 32 | _codes(sessions))) - 1
    places, offsets = np.lexsort((times, numbers)), offsets_of(np.bincount(numbers))
    firsts = places[offsets[:-1]]
    times = np.full(len(times), np.nan) if layout.time_format == ORDER else times[places].astype(float)
    return Requests(sessions.take(firsts), users.take(firsts), offsets, items.take(places), times)


def _codes(ids: pa.Array) -> Array:
    """Equal ids get equal numbers from 1, and nulls 0."""
    return np.asarray(ids.dictionary_encode().indices.fill_null(-1).to_numpy() + 1, np.int64)


def _adopted(users: pa.Array, sessions: pa.Array) -> pa.Array:
    """Rows with no user join their session's user, if it has exactly one."""
    owners = pa.table({"session": sessions, "user": users}).drop_null().group_by("session")
    ends = owners.aggregate([("user", "min"), ("user", "max")]).filter(pc.field("user_min") == pc.field("user_max"))
    return pc.coalesce(users, ends["user_min"].take(pc.index_in(sessions, ends["session"])).combine_chunks())


def _cut_at_gaps(users: pa.Array, loose: Array, times: Array, order: Array, gap: float) -> pa.Array:
    """Names for the ``loose`` rows' sessions, as the Spark job gives them."""
    owners = np.where(loose, _codes(users), -1)
    places = np.lexsort((order, times, owners))
    new_user = np.diff(owners[places], prepend=-2) != 0
    opened = np.cumsum(new_user | (np.diff(times[places], prepend=0) > gap * 1000))
    numbers = np.empty_like(opened)
    numbers[places] = opened - np.maximum.accumulate(np.where(new_user, opened - 1, 0))
    suffixes = pa.array(np.where(owners == 0, order, numbers)).cast(pa.string())
    return pc.binary_join_element_wise(users.fill_null(""), suffixes, "#")
