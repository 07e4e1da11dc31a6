"""Which columns of a log hold its users, sessions, items and times, judged by their names and their cells."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.config import Columns
from tagnn.data.ids import as_text
from tagnn.data.names import ABSENT, BASKETS, ITEM_LISTS, folded, is_analytics, matching, parts_of, usual
from tagnn.data.rows import Rows
from tagnn.data.times import DAY_MS, UNITS, calendar_times, guess_format
from tagnn.errors import UserError
from tagnn.graphs.kernel import Array

_LOOKED_AT = 300  # columns and rows, in search of times
_ORDERING_NAME = r"(?i)time|date|(\b|_)(ts|day|when|pos|position|step|seq|sequence|rank)(\b|_)"


def find_columns(rows: Rows, chosen: Columns, source: str, sample: Iterable[Rows] = ()) -> Columns:
    """Name a column, or ``ABSENT``, for each role. One message gives every setting that is needed.

    A user or time that these rows lack stays None, since later ones may have it. ``sample`` is more of the log.
    """
    found: dict[str, str | None] = {}
    problems = []
    for role in ("item", "user", "session", "time"):
        if (wanted := getattr(chosen, role)) is not None:
            matches = [matching(part, rows.names) for part in parts_of(wanted, rows.names)]
            options = ["+".join(match[0] for match in matches) or ABSENT] if all(matches) else []
        elif role == "session":
            options = _sessions(rows, found, sample)
        else:
            options = {"item": _items, "user": _users, "time": _times}[role](rows, found)
        if len(options) > 1:
            example = f"data.columns.{role}={options[0]}"
            problems.append(f"the {role} could be in column {' or '.join(options)}: choose, as in {example}")
        elif not options and (wanted or role == "item"):
            missing = f"no column {wanted!r}" if wanted else "no item column under a usual name"
            problems.append(f"it has {missing}: set data.columns.{role}=NAME")
        found[role] = options[0] if options else ABSENT if role == "session" else None
    if {found["user"], found["session"], chosen.user, chosen.session} <= {None, ABSENT}:
        problems.append("it has no usual user or session column: set data.columns.user or data.columns.session")
    if problems:
        raise UserError(f"{source}: {'; '.join(problems)}. Its columns are: {', '.join(rows.names)[:500]}.")
    if found["session"] != ABSENT and found["user"] and not chosen.user:  # A row without one joins its session's user.
        found["user"] = parts_of(found["user"], rows.names)[0]
    return Columns(**found)


def values_of(rows: Rows, name: str) -> pa.Array:
    """A column's cells, with lists laid end to end."""
    cells = rows.cells(name)
    return pc.list_flatten(cells) if cells.type.num_fields else cells


def _filled(name: str, *batches: Rows) -> float:
    columns = [as_text(values_of(rows, match)) for rows in batches for match in matching(name, rows.names)[:1]]
    return sum(len(column) - int(column.null_count) for column in columns) / max(1, sum(map(len, columns)))


def _named(role: str, rows: Rows, found: dict[str, str | None]) -> list[str]:
    """Of the columns with a usual name, empty ones give way to filled ones."""
    names = usual(role, rows.names, found.get("item") or "")
    return [name for name in names if len(names) == 1 or _filled(name, rows)] or names


def _decided(names: list[str], rows: Rows) -> list[str]:
    return names[:1] if is_analytics(rows.names) else names


def _items(rows: Rows, found: dict[str, str | None]) -> list[str]:
    names = _named("item", rows, found)
    return _decided([n for n in names if folded(n) not in ITEM_LISTS.split() or rows.cells(n).type.num_fields], rows)


def _users(rows: Rows, found: dict[str, str | None]) -> list[str]:
    """With an account's id and a device's, the fuller column counts, and the other fills its gaps."""
    names = _decided(_named("user", rows, found), rows) + _named("device", rows, found)[:1]
    return ["+".join(sorted(names, key=lambda name: -_filled(name, rows)))] if is_analytics(rows.names) else names


def _sessions(rows: Rows, found: dict[str, str | None], sample: Iterable[Rows]) -> list[str]:
    """A column that only some of a user's rows have, such as a purchase's order, would cut sessions."""
    names = _decided(_named("session", rows, found), rows)
    if all(_filled(name, rows) == 1 and len(rows.numbers) > _LOOKED_AT for name in names):
        return names
    batches = list(sample) or [rows]
    if all(_filled(user, *batches) < 0.5 for user in parts_of(found["user"], rows.names)):
        return names

    def is_session(name: str) -> bool:
        share = _filled(name, *batches)
        return share >= 0.9 if folded(name.rpartition(".")[2]) in BASKETS.split() else not 0 < share < 0.5

    return list(filter(is_session, names))


def _times(rows: Rows, found: dict[str, str | None]) -> list[str]:
    """The finest time counts. One under an unusual name is offered as an option, and never passed over in silence."""
    named = _named("time", rows, found)
    order = [name for name in usual("order", rows.names) if guess_format(values_of(rows, name)) in UNITS][:1]
    taken = {*named, *(part for name in found.values() for part in parts_of(name, rows.names))}
    others = [name for name in rows.names[:_LOOKED_AT] if name not in taken]
    days, clocks = ([name for name in named if _calendar(rows, name)[0] == kind] for kind in ("day", "clock"))
    if days:
        return _finer(rows, days, [name for name in named if name not in days], others, order)
    if fine := [name for name in named if name not in clocks]:
        return _decided([name for name in fine if len(fine) == 1 or _calendar(rows, name)[0]] or fine, rows)
    if clocks:
        return [f"{name}+{clocks[0]}" for name in others if _calendar(rows, name)[0] == "day"] or clocks
    hinted = [name for name in others if re.search(_ORDERING_NAME, name) or _may_be_times(rows, name)]
    return order or ([*hinted, ABSENT] if hinted else [])


def _finer(rows: Rows, days: list[str], named: list[str], others: list[str], order: list[str]) -> list[str]:
    """The options for a log with whole ``days``. The other columns have a usual name for a time, or not."""
    day, dates = days[0], _calendar(rows, days[0])[1]

    def refined(name: str) -> str | None:
        kind, times = _calendar(rows, name)
        agrees = len(times) == len(dates) and np.mean(abs(times - dates) < 2 * DAY_MS) > 0.9
        return f"{day}+{name}" if kind == "clock" else name if kind == "moment" and agrees else None

    if finer := list(filter(None, map(refined, named or usual("time", others)))):
        return _decided(finer, rows)
    if named:
        return [*(name if _calendar(rows, name)[0] else f"{day}+{name}" for name in named), *days]
    return [f"{day}+{order[0]}"] if order else [*filter(None, map(refined, others)), *days]


def _calendar(rows: Rows, name: str) -> tuple[str | None, Array]:
    return calendar_times(as_text(values_of(rows, name)[:_LOOKED_AT]))


def _may_be_times(rows: Rows, name: str) -> bool:
    spelt = pc.match_substring_regex(as_text(values_of(rows, name)[:_LOOKED_AT]), r"^\d+[-/.]\d+[-/.]\d+\W+\d+:\d")
    return bool(_calendar(rows, name)[0] or spelt.true_count > spelt.false_count)
