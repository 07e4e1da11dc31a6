"""What holds for all files of a log, decided from its first rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.config import LogSettings
from tagnn.data.columns import ABSENT, candidates, find_columns, folded, is_stream, is_tmall, parts_of, values_of
from tagnn.data.ids import as_text
from tagnn.data.location import Location
from tagnn.data.rows import Rows
from tagnn.data.tables import read_rows
from tagnn.data.times import ORDER, date_order_in, guess_format, to_ms
from tagnn.errors import UserError


class Layout(NamedTuple):
    settings: LogSettings  # with the columns and the date order decided
    time_format: str  # of the first file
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
        names = [
            *self.others,
            *(part for _, name in self.settings.columns if name for part in (name, *name.split("+"))),
        ]
        tops = {folded(top) for name in names for top in (name, name.partition(".")[0])}
        return folded(column) in tops or bool(candidates("user", [column]))


def batches_of(files: Sequence[Location], settings: LogSettings) -> Iterator[tuple[Location, Rows]]:
    """Those that hold rows."""
    for file in files:
        for rows in read_rows(file, settings):
            if len(rows.numbers):
                yield file, rows
            elif reason := next(filter(None, rows.malformed.values()), None):
                raise UserError(f"{file} has no readable row. The first has {reason}")


def first_rows(files: Sequence[Location], settings: LogSettings) -> tuple[Location, Rows]:
    for found in batches_of(files, settings):
        return found
    raise UserError(f"{files[0]}{' and the files beside it' * (len(files) > 1)}: there is no row.")


def find_layout(files: Sequence[Location], settings: LogSettings) -> Layout:
    file, rows = first_rows(files, settings)
    return layout_of(rows, settings, str(file), (rows for _, rows in batches_of(files, settings)))


def layout_of(rows: Rows, settings: LogSettings, source: str, later: Iterator[Rows] | None = None) -> Layout:
    """``later`` rows are read only as far as it takes to tell day from month."""
    columns, others = find_columns(rows, settings.columns, source), []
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
    if name and time_format == "date" and not settings.date_order and date_order_in(times):
        orders = (
            date_order_in(values_of(more, match))
            for more in later or [rows]
            for match in candidates("", more.names, name)
        )
        if not (order := next((order for order in orders if order in ("dmy", "mdy")), None)):
            raise UserError(
                f"{source}: every date could be day first or month first, as in 03/04/2024. "
                "Set data.date_order=dmy or data.date_order=mdy."
            )
        settings = settings.model_copy(update={"date_order": order})
    if len(text := as_text(times).drop_null()) and not len(to_ms(times, time_format, settings.date_order).drop_null()):
        raise UserError(
            f"{source}: can't read the times in {name}, such as {text[0].as_py()[:100]!r}. Give their pattern, as in "
            "data.time_format='%d.%m.%Y %H:%M', or name another column with data.columns.time=NAME."
        )
    if list(map(folded, map(str, finer))) == ["timeframe"]:  # Diginetica writes NA for no user.
        settings = settings.model_copy(update={"anonymous_users": [*settings.anonymous_users, "NA"]})
    has_other_events = is_stream(rows.names) or (rows.sparse and "." in str(columns.item))
    return Layout(settings, time_format, tmall, has_other_events, others + ["action_type"] * tmall)


def _are_positions(rows: Rows, settings: LogSettings, name: str) -> bool:
    """Whether the times count from 0 or 1 in each session anew."""
    if candidates("order", [name]):
        return True
    owners = [part for role in ("user", "session") for part in parts_of(getattr(settings.columns, role), rows.names)]
    keys, times = {owner: as_text(values_of(rows, owner)) for owner in owners}, values_of(rows, name)
    if guess_format(times) != "s" or any(len(ids) != len(times) for ids in keys.values()):
        return False
    if settings.columns.session == ABSENT and np.nanmax(np.asarray(to_ms(times, ORDER), float)) > len(times):
        return False  # Such as seconds since each user's first event, whose gaps cut sessions.
    starts = pa.table(keys | {"": to_ms(times, ORDER)}).group_by(list(keys)).aggregate([("", "min")])["_min"].to_numpy()
    return len(starts) > 1 and any(np.mean(starts == first) > 0.9 for first in (0, 1))
