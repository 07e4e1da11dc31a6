"""What holds for all files of a log, decided from a sample of its rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.config import LogSettings
from tagnn.data.columns import find_columns, values_of
from tagnn.data.ids import as_text
from tagnn.data.location import Location
from tagnn.data.names import ABSENT, folded, has_role, is_analytics, is_tmall, matching, parts_of, usual
from tagnn.data.rows import Rows
from tagnn.data.tables import read_rows
from tagnn.data.times import ORDER, date_order_in, guess_format, guess_offsets, to_ms
from tagnn.errors import UserError

_SAMPLE_BATCHES = 16
# Reads the log again: all of it, or given a number, at most so many batches from files all over it.
Reread = Callable[[int | None], Iterable[Rows]]


class Layout(NamedTuple):
    settings: LogSettings  # with the columns and the date order decided
    time_format: str  # of the first file
    offset_format: str  # of the column that is added to a date
    tmall: bool
    has_other_events: bool  # Whether a row with no item is another kind of event, rather than a bad row.
    others: list[str]  # further columns to read

    @property
    def has_one_format(self) -> bool:
        """Otherwise each file's times tell their own."""
        return bool(self.settings.time_format) or self.time_format in ("mmdd", ORDER)

    def describe(self) -> str:
        columns = ", ".join(f"{role}={name or ABSENT}" for role, name in self.settings.columns)
        times = "none, so only the order counts" if self.time_format == ORDER else self.time_format
        order = f" ({self.settings.date_order})" if self.settings.date_order else ""
        where = f" Rows: {self.settings.where}." if self.settings.where else ""
        tmall = " Tmall's layout: a session is a user's clicks of one day." * self.tmall
        return f"Columns: {columns}. Times: {times}{order}.{where}{tmall}"

    def wants(self, column: str) -> bool:
        """Whether a top-level column is read."""
        chosen = [part for _, name in self.settings.columns if name for part in (name, *name.split("+"))]
        tops = {folded(top) for name in chosen + self.others for top in (name, name.partition(".")[0])}
        return folded(column) in tops or has_role(column)


def first_rows(files: Sequence[Location], settings: LogSettings) -> tuple[Location, Rows]:
    for found in _batches(files, settings):
        return found
    raise UserError(f"{files[0]}{' and the files beside it' * (len(files) > 1)}: there is no row.")


def _batches(
    files: Sequence[Location], settings: LogSettings, each: int | None = None
) -> Iterator[tuple[Location, Rows]]:
    """Those that hold rows, and at most ``each`` of a file."""
    for file in files:
        for rows in islice(read_rows(file, settings), each):
            if len(rows.numbers):
                yield file, rows
            elif reason := next(filter(None, rows.malformed.values()), None):
                raise UserError(f"{file} has no readable row. The first has {reason}")


def find_layout(files: Sequence[Location], settings: LogSettings) -> Layout:
    def reread(limit: int | None) -> Iterator[Rows]:
        some = files[:: -(-len(files) // limit)] if limit else files
        yield from (rows for _, rows in _batches(some, settings, limit and limit // len(some)))

    file, rows = first_rows(files, settings)
    try:
        return layout_of(rows, settings, str(file), reread)
    except UserError:
        for later in reread(_SAMPLE_BATCHES) if rows.sparse else ():  # These may have the fields that the first lack.
            if set(later.names) - set(rows.names):
                with suppress(UserError):
                    return layout_of(later, settings, str(file), reread)
        raise


def layout_of(rows: Rows, settings: LogSettings, source: str, reread: Reread | None = None) -> Layout:
    reread = reread or (lambda _: [rows])
    columns, others = find_columns(rows, settings.columns, source, reread(_SAMPLE_BATCHES)), []
    settings = settings.model_copy(update={"columns": columns})
    if settings.where:
        from tagnn.data.condition import columns_in

        others = columns_in(settings.where, rows.names)
    name, *finer = parts_of(columns.time, rows.names) or [""]
    times = values_of(rows, name) if name else pa.array([0])
    tmall = is_tmall(rows.names) and (pc.max(pc.utf8_length(as_text(times))).as_py() or 0) <= 4
    if not name or (not settings.time_format and not tmall and _are_positions(rows, settings, name)):
        time_format = ORDER
    else:
        time_format = settings.time_format or ("mmdd" if tmall else guess_format(times, source))
    if time_format == "date" and not settings.date_order and date_order_in(times):
        settings = settings.model_copy(update={"date_order": _date_order(reread(None), name, source)})
    if len(text := as_text(times).drop_null()) and not len(to_ms(times, time_format, settings.date_order).drop_null()):
        raise UserError(
            f"{source}: can't read the times in {name}, such as {text[0].as_py()[:100]!r}. Give their pattern, as in "
            "data.time_format='%d.%m.%Y %H:%M', or name another column with data.columns.time=NAME."
        )
    if folded(str(columns.time)) == "eventdatetimeframe":  # Diginetica writes NA for no user.
        settings = settings.model_copy(update={"anonymous_users": [*settings.anonymous_users, "NA"]})
    offset_format = guess_offsets(values_of(rows, finer[0])) if finer and not usual("order", finer) else "ms"
    has_other_events = is_analytics(rows.names) or (rows.sparse and "." in str(columns.item))
    return Layout(settings, time_format, offset_format, tmall, has_other_events, others + ["action_type"] * tmall)


def _date_order(batches: Iterable[Rows], name: str, source: str) -> str:
    for cells in (values_of(rows, match) for rows in batches for match in matching(name, rows.names)):
        if (order := date_order_in(cells)) in ("dmy", "mdy"):
            return str(order)
    raise UserError(
        f"{source}: every date could be day first or month first, as in 03/04/2024. "
        "Set data.date_order=dmy or data.date_order=mdy."
    )


def _are_positions(rows: Rows, settings: LogSettings, name: str) -> bool:
    """Whether the times count from 0 or 1 in each session anew."""
    if usual("order", [name]):
        return True
    if guess_format(times := values_of(rows, name)) != "s":
        return False
    owners = [part for role in ("user", "session") for part in parts_of(getattr(settings.columns, role), rows.names)]
    keys, numbers = {owner: as_text(values_of(rows, owner)) for owner in owners}, to_ms(times, ORDER)
    # Without a session column, large numbers are such as seconds since a user's first event, whose gaps cut sessions.
    are_large = settings.columns.session == ABSENT and (pc.max(numbers).as_py() or 0) > len(times)
    if are_large or any(len(ids) != len(times) for ids in keys.values()):
        return False
    starts = pa.table(keys | {"": numbers}).group_by(list(keys)).aggregate([("", "min")])["_min"].to_numpy()
    return len(starts) > 1 and any(np.mean(starts == first) > 0.9 for first in (0, 1))
