"""From the rows of a log to events. Spark's executors and the local reader both run this."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.config import Columns, LogSettings
from tagnn.data.columns import ABSENT, as_text, as_users, find_columns, folded, is_tmall
from tagnn.data.location import Location
from tagnn.data.tables import Rows, Table, open_table
from tagnn.data.times import date_order_in, guess_format, to_ms
from tagnn.errors import UserError

ROW_BITS = 40  # An event's ``order`` is its file's number, then its row's.
EVENTS = pa.schema(
    [
        ("order", pa.int64()),
        ("user", pa.string()),
        ("session", pa.string()),
        ("item", pa.string()),
        ("time_ms", pa.int64()),
        ("status", pa.int8()),
        ("reason", pa.string()),
    ]
)
_ROUNDED = r"^\d[.,]\d+E\+\d\d$"


class Status(IntEnum):
    EVENT = 0
    BAD_CELL = 1  # Only rows up to here have cells for ``data.where`` to judge.
    MALFORMED = 2
    EMPTY = 3
    NOT_CLICK = 4
    NOT_WANTED = 5


UNREADABLE = (Status.BAD_CELL.value, Status.MALFORMED.value)
REMOVALS = {
    "empty rows": (Status.EMPTY.value,),
    "not clicks": (Status.NOT_CLICK.value,),
    "data.where": (Status.NOT_WANTED.value,),
    "unreadable rows": UNREADABLE,
}


class Layout(NamedTuple):
    """What holds for all files of a log."""

    settings: LogSettings  # with the columns and the date order decided
    time_format: str  # of the first file
    tmall: bool
    extra: pa.Schema  # the columns that ``data.where`` mentions

    def describe(self) -> str:
        columns = ", ".join(f"{role}={name}" for role, name in self.settings.columns)
        order = f" ({self.settings.date_order})" if self.settings.date_order else ""
        tmall = " Tmall's layout: a session is a user's clicks of one day." * self.tmall
        return f"Columns: {columns}. Times: {self.time_format}{order}.{tmall}"

    @property
    def schema(self) -> pa.Schema:
        """Of ``events_of``. The extra columns are prefixed, since a log may have a ``status`` of its own."""
        return pa.schema([*EVENTS, *(field.with_name(f"raw_{number}") for number, field in enumerate(self.extra))])


def find_layout(files: Sequence[Location], settings: LogSettings) -> Layout:
    for number, file in enumerate(files):
        if table := open_table(file, settings):
            columns = find_columns(table.schema.names, settings.columns, str(file))
            for rows in table.rows([str(columns.time)]):
                if len(times := rows.cells.column(0)) > as_text(times).null_count:
                    layout = layout_of(table.schema, times, settings, str(file))
                    if layout.time_format == "date" and not settings.date_order and date_order_in(times):
                        order = _date_order(files[number:], layout.settings)
                        return layout._replace(settings=layout.settings.model_copy(update={"date_order": order}))
                    return layout
                if reason := next(filter(None, rows.malformed.values()), None):
                    raise UserError(f"{file} has no readable row. The first has {reason}")
    raise UserError(f"{files[0]}{' and the files beside it' * (len(files) > 1)}: there is no row with a time.")


def layout_of(schema: pa.Schema, times: pa.Array, settings: LogSettings, source: str) -> Layout:
    columns = find_columns(schema.names, settings.columns, source)
    tmall = is_tmall(schema.names) and (pc.max(pc.utf8_length(as_text(times))).as_py() or 0) <= 4
    mentioned = [
        field
        for field in schema
        if field.name and re.search(rf"(?<!\w){re.escape(field.name)}(?!\w)", settings.where or "", re.IGNORECASE)
    ]
    time_format = settings.time_format or ("mmdd" if tmall else guess_format(times, source))
    return Layout(settings.model_copy(update={"columns": columns}), time_format, tmall, pa.schema(mentioned))


def _date_order(files: Sequence[Location], settings: LogSettings) -> str:
    for file in files:
        if table := open_table(file, settings):
            for rows in table.rows([str(find_columns(table.schema.names, settings.columns, str(file)).time)]):
                if (order := date_order_in(rows.cells.column(0))) in ("dmy", "mdy"):
                    return str(order)
    raise UserError(
        f"{files[0]}: every date could be day first or month first, as in 03/04/2024. "
        "Set data.date_order=dmy or data.date_order=mdy."
    )


def read_events(file: Location, number: int, layout: Layout) -> Iterator[pa.RecordBatch]:
    """Every row of the log's ``number``-th file, with its status."""
    if table := open_table(file, layout.settings):
        yield from events_of(table, number, layout, str(file))


def events_of(table: Table, number: int, layout: Layout, source: str) -> Iterator[pa.RecordBatch]:
    settings, names = layout.settings, {folded(name): name for name in table.schema.names}
    columns = find_columns(table.schema.names, settings.columns, source)
    others = [*layout.extra.names, *["action_type"] * layout.tmall]
    if missing := [name for name in others if folded(name) not in names]:
        raise UserError(f"{source} lacks the column {missing[0]}, which the log's first file has.")
    others = [names[folded(name)] for name in others]
    time_format = "mmdd" if layout.tmall else settings.time_format
    for rows in table.rows(list(dict.fromkeys([name for _, name in columns if name != ABSENT] + others))):
        times = rows.cells.column(columns.time)
        if not time_format and len(times) > as_text(times).null_count:
            time_format = guess_format(times, source)
        try:
            events = _events(rows, columns, layout, time_format or "date", others)
        except pa.ArrowException as error:
            raise UserError(f"{source} has a column of a type that can't hold ids or times: {error}") from None
        yield pa.record_batch([pa.array(number << ROW_BITS | rows.numbers), *events], schema=layout.schema)
        if rows.malformed:
            yield _malformed(rows, number, layout)


def _events(rows: Rows, columns: Columns, layout: Layout, time_format: str, others: list[str]) -> list[pa.Array]:
    nothing = pa.nulls(len(rows.cells), pa.string())
    cells = {role: nothing if name == ABSENT else rows.cells.column(name) for role, name in columns}
    user = as_users(cells["user"], layout.settings.anonymous_users)
    session, item = as_text(cells["session"]), as_text(cells["item"])
    time = to_ms(cells["time"], time_format, layout.settings.date_order)
    reason, status = nothing, np.zeros(len(time), np.int8)
    rounded = [pc.match_substring_regex(ids, _ROUNDED) for ids in (user, session, item)]
    if time.null_count or item.null_count or any(found.true_count for found in rounded):
        spelt = as_text(cells["time"])
        faults = [spelt.is_null(), time.is_null(), item.is_null(), *rounded]
        reasons = [
            "no time",
            pc.binary_join_element_wise("can't read the time '", spelt, "' (data.time_format takes a pattern)", ""),
            "no item",
            *(
                pc.binary_join_element_wise("a spreadsheet has rounded the id ", ids, "")
                for ids in (user, session, item)
            ),
        ]
        reason = pc.case_when(pc.make_struct(*faults), *reasons)
        status[np.asarray(reason.is_valid())] = Status.BAD_CELL
        status[np.asarray(pc.coalesce(user, session, item, spelt).is_null())] = Status.EMPTY
    if layout.tmall:
        action = as_text(rows.cells.column(others[-1]))
        status[np.asarray(pc.not_equal(action, "0").fill_null(False))] = Status.NOT_CLICK
        session = pc.utf8_lpad(as_text(cells["time"]), 4, "0") if columns.session == ABSENT else session
    extra = [rows.cells.column(name) for name in others[: len(layout.extra)]]
    extra = [
        as_text(values) if field.type == pa.string() else values.cast(field.type)
        for values, field in zip(extra, layout.extra, strict=True)
    ]
    return [user, session, item, time, pa.array(status), reason, *extra]


def _malformed(rows: Rows, number: int, layout: Layout) -> pa.RecordBatch:
    records = [
        {"order": number << ROW_BITS | row, "status": Status.MALFORMED if reason else Status.EMPTY, "reason": reason}
        for row, reason in rows.malformed.items()
    ]
    return pa.RecordBatch.from_pylist(records, layout.schema)


def too_many_bad_rows(count: int, order: int, reason: str, sources: Sequence[object]) -> UserError:
    number, row = divmod(order, 1 << ROW_BITS)
    return UserError(
        f"{sources[min(number, len(sources) - 1)]}, row {row}: {reason}. {count:,} unreadable in all. "
        f"Mend the log, or set such rows aside with data.max_bad_rows={count}."
    )
