"""A log read without Spark, as one request for each of its sessions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.config import Columns, LogSettings
from tagnn.data.columns import ABSENT, candidates
from tagnn.data.location import Location
from tagnn.data.log import EVENTS, REMOVALS, UNREADABLE, Layout, Status, find_layout, read_events, too_many_bad_rows
from tagnn.data.tables import open_table
from tagnn.errors import UserError
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import offsets_of


class Requests(NamedTuple):
    sessions: pa.Array
    users: pa.Array
    offsets: Array  # into ``items`` and ``times``
    items: pa.Array
    times: Array  # in milliseconds; NaN where unknown

    def slice(self, start: int, count: int) -> "Requests":
        offsets = self.offsets[start : start + count + 1]
        own, events = slice(start, start + count), slice(offsets[0], offsets[-1])
        return Requests(
            self.sessions[own], self.users[own], offsets - offsets[0], self.items[events], self.times[events]
        )


def with_trained_columns(settings: LogSettings, trained: Columns, file: Location) -> LogSettings:
    """Where ``file`` has a column of the training log, it plays the same role."""
    table = open_table(file, settings)
    names = table.schema.names if table else []
    same = {
        role: name
        for role, name in trained
        if getattr(settings.columns, role) is None and name != ABSENT and candidates(role, names, trained)
    }
    return settings.model_copy(update={"columns": settings.columns.model_copy(update=same)})


def read_requests(files: Sequence[Location], settings: LogSettings) -> tuple[Requests, str]:
    """The sessions in the order of their first rows, and a report on how the log was read."""
    layout = find_layout(files, settings)
    batches = [
        _judged(batch, layout) for number, file in enumerate(files) for batch in read_events(file, number, layout)
    ]
    rows = pa.Table.from_batches(batches, EVENTS)
    bad = rows.filter(pc.field("status").isin(UNREADABLE)).sort_by("order")
    if len(bad) > settings.max_bad_rows:
        raise too_many_bad_rows(len(bad), bad["order"][0].as_py(), bad["reason"][0].as_py(), files)
    events = rows.filter(pc.field("status") == Status.EVENT.value)
    counts = np.bincount(rows["status"], minlength=len(Status))
    removed = {name: counts[list(statuses)].sum() for name, statuses in REMOVALS.items()}
    report = ", ".join([f"{len(rows):,} rows read", *(f"{n:,} removed ({name})" for name, n in removed.items() if n)])
    if not len(events):
        raise UserError(f"no event is left: {report}.")
    return _sessions(events, settings.session_gap), f"{layout.describe()} {report}."


def _judged(batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    """Apply ``data.where``, unless the log has none of the columns that it names."""
    events = batch.select(EVENTS.names)
    if not layout.settings.where or not layout.extra:
        return events
    from tagnn.data.condition import holds

    wanted = holds(layout.settings.where, batch.drop_columns(EVENTS.names).rename_columns(layout.extra.names))
    status = np.where(wanted | (batch["status"].to_numpy() > Status.BAD_CELL), batch["status"], Status.NOT_WANTED.value)
    return events.set_column(EVENTS.get_field_index("status"), "status", pa.array(status, pa.int8()))


def _codes(ids: pa.Array) -> Array:
    """Equal ids get equal numbers from 1, and nulls 0."""
    return np.asarray(ids.dictionary_encode().indices.fill_null(-1).to_numpy() + 1, np.int64)


def _sessions(events: pa.Table, gap: float) -> Requests:
    users, sessions, items = (events[name].combine_chunks() for name in ("user", "session", "item"))
    times, order = events["time_ms"].to_numpy(), events["order"].to_numpy()
    if users.null_count:
        users = _adopted(users, sessions)
    if sessions.null_count:
        sessions = pc.coalesce(sessions, _cut_at_gaps(users, np.asarray(sessions.is_null()), times, order, gap))
    numbers = _codes(pa.array(_codes(users) << 32 | _codes(sessions))) - 1
    places, offsets = np.lexsort((order, times, numbers)), offsets_of(np.bincount(numbers))
    firsts = places[offsets[:-1]]
    return Requests(sessions.take(firsts), users.take(firsts), offsets, items.take(places), times[places].astype(float))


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
