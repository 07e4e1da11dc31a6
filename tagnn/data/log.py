"""From the rows of a log to events. Spark's executors and the local reader both run this."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.data.ids import as_ids, as_text, flaws
from tagnn.data.layout import Layout
from tagnn.data.location import Location
from tagnn.data.names import ABSENT, is_analytics, matching, parts_of, usual
from tagnn.data.rows import Rows
from tagnn.data.tables import read_rows
from tagnn.data.times import guess_format, to_ms
from tagnn.errors import UserError
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import offsets_of

ROW_BITS = 40  # An event's ``order`` is its file's number, then its place in the file.
EVENTS = pa.schema(
    {"order": pa.int64(), "row": pa.int64(), "user": pa.string(), "session": pa.string(), "item": pa.string()}
    | {"time_ms": pa.int64(), "status": pa.int8(), "reason": pa.string()}
)


class Status(IntEnum):
    EVENT = 0
    UNREADABLE = 1
    EMPTY = 2
    NO_ITEM = 3
    NOT_CLICK = 4
    NOT_WANTED = 5


REMOVALS = {
    Status.EMPTY: "empty rows",
    Status.NO_ITEM: "events without an item",
    Status.NOT_CLICK: "not clicks",
    Status.NOT_WANTED: "data.where",
    Status.UNREADABLE: "unreadable rows",
}


def read_events(file: Location, number: int, layout: Layout) -> Iterator[pa.RecordBatch]:
    """Every row of the log's ``number``-th file, with its status."""
    return events_of(read_rows(file, layout.settings, layout.wants), number, layout, str(file))


def events_of(batches: Iterable[Rows], number: int, layout: Layout, source: str) -> Iterator[pa.RecordBatch]:
    """A row with lists is so many events."""
    added, time_format = 0, layout.time_format if layout.has_one_format else None
    for rows in batches:
        roles = _roles(rows, layout, source)
        names = [*(name for parts in roles.values() for name in parts), *layout.others]
        columns = {name: _column(rows, name, source) for name in names}
        parents, cells, uneven = _unnested(columns, roles["item"], len(rows.numbers))
        if not time_format and len(times := cells[roles["time"][0]]) > times.null_count:
            time_format = guess_format(times, source)
        order = number << ROW_BITS | rows.numbers[parents] + added + np.arange(len(parents)) - parents
        added += len(parents) - len(rows.numbers)
        events = _events(roles, cells, uneven, layout, time_format or "date")
        yield pa.record_batch([order, rows.numbers[parents], *events], schema=EVENTS)
        if rows.malformed:
            yield _malformed(number, rows.malformed)


def _roles(rows: Rows, layout: Layout, source: str) -> dict[str, list[str]]:
    """Each role's columns in these rows. A role's column under another name is never passed over."""
    roles = {}
    for role, name in layout.settings.columns:
        roles[role], own = parts_of(name, rows.names), usual(role, rows.names) if name != ABSENT else []
        if name is None and role == "user":
            roles[role] = own[:1]
        elif own and not any(matching(part, rows.names) for part in roles[role]) and not is_analytics(rows.names):
            first = f"no column {name!r}, which the log's first rows have" if name else "times, and the first rows none"
            raise UserError(f"{source} has {first}. It has {own[0]}. Give all files the same columns.")
    return roles


def _malformed(file: int, reasons: dict[int, str | None]) -> pa.RecordBatch:
    rows, reason, nothing = np.array(list(reasons)), pa.array(reasons.values(), pa.string()), pa.nulls(len(reasons))
    status = np.where(reason.is_valid(), Status.UNREADABLE, Status.EMPTY)
    return pa.record_batch([file << ROW_BITS | rows, rows, *[nothing] * 4, status, reason], schema=EVENTS)


def _column(rows: Rows, name: str, source: str) -> pa.Array:
    if not (matches := matching(name, rows.names)) and not rows.sparse:
        raise UserError(f"{source} has no column {name!r}, which the log's first file has.")
    return rows.cells((matches or [name])[0])


def _unnested(columns: dict[str, pa.Array], leading: list[str], size: int) -> tuple[Array, dict[str, pa.Array], Array]:
    """Each event's row, its cells, and whether its row's lists differ in length. The ``leading`` lists set that."""
    lengths = {
        name: pc.list_value_length(cells).fill_null(0).to_numpy()
        for name, cells in columns.items()
        if cells.type.num_fields
    }
    if not lengths:
        return np.arange(size), columns, np.zeros(size, bool)
    counts = np.max([np.ones(size, int), *(lengths[name] for name in leading if name in lengths)], 0)
    parents, uneven, cells = np.repeat(np.arange(size), counts), np.zeros(size, bool), {}
    steps = np.arange(len(parents)) - offsets_of(counts)[parents]
    for name, column in columns.items():
        if (own := lengths.get(name)) is None:
            cells[name] = column.take(parents)
        else:
            cells[name] = pc.list_flatten(column).take(
                pa.array(offsets_of(own)[parents] + steps, mask=steps >= own[parents])
            )
            uneven |= (own > 0) & (own != counts)
    return parents, cells, uneven[parents]


def _events(
    roles: dict[str, list[str]], cells: dict[str, pa.Array], uneven: Array, layout: Layout, time_format: str
) -> list[pa.Array]:
    settings, nothing = layout.settings, pa.nulls(len(uneven), pa.string())
    user, session, item = (
        pc.coalesce(*(as_ids(cells[name], missing) for name in roles[role]), nothing)
        for role, missing in (("user", settings.anonymous_users), ("session", []), ("item", []))
    )
    spelt, *offsets = [cells[name] for name in roles["time"]] or [pa.repeat(0, len(uneven))]
    time = to_ms(spelt, time_format, settings.date_order)
    time = pc.add(time, to_ms(offsets[0], layout.offset_format)) if offsets else time
    reason = pc.coalesce(flaws(user), flaws(session), flaws(item))
    status = np.zeros(len(time), np.int8)
    if time.null_count or item.null_count or uneven.any() or reason.null_count < len(reason):
        text = pc.utf8_slice_codeunits(pc.binary_join_element_wise(*map(as_text, [spelt, *offsets]), " "), 0, 100)
        reason = pc.case_when(
            pc.make_struct(uneven, text.is_null(), time.is_null(), item.is_null()),
            "its lists differ in length",
            "no time",
            pc.binary_join_element_wise("can't read the time '", text, "' (data.time_format takes a pattern)", ""),
            "no item",
            reason,
        )
        status[np.asarray(reason.is_valid())] = Status.UNREADABLE
        if layout.has_other_events:
            status[np.asarray(item.is_null())] = Status.NO_ITEM
        anything = pc.coalesce(user, session, item, text if roles["time"] else nothing)
        status[np.asarray(anything.is_null())] = Status.EMPTY
    if layout.tmall:
        status[np.asarray(pc.not_equal(as_text(cells["action_type"]), "0").fill_null(False))] = Status.NOT_CLICK
        session = pc.utf8_lpad(as_text(spelt), 4, "0") if settings.columns.session == ABSENT else session
    if settings.where:
        from tagnn.data.condition import holds

        status[~holds(settings.where, cells, len(status)) & (status <= Status.UNREADABLE)] = Status.NOT_WANTED
    return [user, session, item, time, pa.array(status), reason]


def too_many_bad_rows(count: int, file: int, row: int, reason: str, sources: Sequence[object]) -> UserError:
    return UserError(
        f"{sources[min(file, len(sources) - 1)]}, row {row}: {reason}. {count:,} unreadable in all. "
        f"Mend the log, or set such rows aside with data.max_bad_rows={count}."
    )
