"""Which columns of a log hold its users, sessions, items and times, judged by their names and their first rows."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.config import Columns
from tagnn.data.ids import as_text
from tagnn.data.rows import Rows
from tagnn.data.times import DAY_MS, calendar_times
from tagnn.errors import UserError
from tagnn.graphs.kernel import Array

ABSENT = "none"
# Each role has two lists, in order of preference. The second counts only if the first finds nothing.
USUAL_NAMES = {
    "user": ("user userid uid customer customerid visitor visitorid clientid memberid", ""),
    "session": (
        "session sessionid sid usersession visitid",
        "domainsessionid gasessionid gasessionidintvalue invoice invoiceno basketid orderid",
    ),
    "item": (
        "itemid productid item iid product sku stockcode songid trackid movieid articleid clickarticleid",
        "aid tisku itemids productids items products",
    ),
    "time": (
        "timestamp time ts datetime date eventtime eventtimestamp eventdate createdat invoicedate clicktimestamp",
        "eventts derivedtstamp collectortstamp",
    ),
    "device": ("anonymousid domainuserid userpseudoid", ""),  # of Segment, Snowplow and GA4
    "order": ("timeframe addtocartorder", ""),  # of Diginetica and Instacart
}
_BASKETS = "invoice invoiceno basketid orderid".split()
_LOOKED_AT = 300  # columns and rows, in search of times


@lru_cache(1 << 14)
def folded(name: str) -> str:
    """Without RecBole's type, or the number of a repeated name.

    >>> folded(" User_ID:token ")
    'userid'
    """
    return re.sub(r":(token|float)(_seq)?\s*$|#\d+$|[\W_]", "", name).lower()


def candidates(role: str, names: Sequence[str], wanted: str | None = None) -> list[str]:
    """The columns with the ``wanted`` name or else with a usual one, best first. Inner names count if no outer does."""
    if wanted is not None:
        return [name for name in names if name == wanted] or [name for name in names if folded(name) == folded(wanted)]
    for depth in (0, 1, 2):
        for usual in map(str.split, USUAL_NAMES[role]):
            keys = {name: folded("".join(name.split(".")[-depth:])) for name in names}
            if found := [name for name in names if keys[name] in usual]:
                return sorted(found, key=lambda name: (name.count("."), usual.index(keys[name])))
    return []


def parts_of(name: str | None, names: Sequence[str]) -> list[str]:
    """The columns that a role's setting joins with a plus."""
    return [] if name in (None, ABSENT) else [name] if candidates("", names, name) else str(name).split("+")


def values_of(rows: Rows, name: str) -> pa.Array:
    """A column's cells, with lists laid end to end."""
    cells = rows.cells(name)
    return pc.list_flatten(cells) if cells.type.num_fields else cells


def find_columns(rows: Rows, chosen: Columns, source: str) -> Columns:
    """Name a column, or ``ABSENT``, for each role. One message gives every setting that is needed.

    The user stays None if these rows show none, since later ones may.
    """
    found: dict[str, str | None] = {}
    problems = []
    for role, wanted in chosen:
        if wanted is not None:
            matches = [candidates(role, rows.names, part) for part in parts_of(wanted, rows.names)]
            options = ["+".join(match[0] for match in matches) or ABSENT] if all(matches) else []
        else:
            options = {"user": _users, "session": _sessions, "item": _items, "time": _times}[role](rows, found)
        if len(options) > 1:
            problems.append(
                f"the {role} could be in column {' or '.join(options)}: choose, as in data.columns.{role}={options[0]}"
            )
        elif not options and (wanted or role == "item"):
            missing = f"no column {wanted!r}" if wanted else "no item column under a usual name"
            problems.append(f"it has {missing}: set data.columns.{role}=NAME")
        found[role] = options[0] if options else None if role == "user" else ABSENT
    if (
        found["user"] in (None, ABSENT)
        and found["session"] == ABSENT
        and {chosen.user, chosen.session} <= {None, ABSENT}
    ):
        problems.append(
            "it has no usual user or session column: set data.columns.user=NAME or data.columns.session=NAME"
        )
    if problems:
        raise UserError(f"{source}: {'; '.join(problems)}. Its columns are: {', '.join(rows.names)[:500]}.")
    return Columns(**found)


def is_stream(names: Sequence[str]) -> bool:
    """Whether this is an analytics export, where events about no item are normal."""
    return bool(candidates("device", names))


def is_tmall(names: Sequence[str]) -> bool:
    """The IJCAI-15 layout: days as MMDD, and action 0 for a click."""
    return {"userid", "itemid", "catid", "brandid", "timestamp", "actiontype"} <= set(map(folded, names))


def _filled(rows: Rows, name: str) -> float:
    return float(1 - as_text(cells).null_count / len(cells)) if len(cells := values_of(rows, name)) else 0.0


def _usual(role: str, rows: Rows, every: bool = False) -> list[str]:
    """Empty columns give way to filled ones. An analytics export has several for a role, and the first is right."""
    names = candidates(role, rows.names)
    names = [name for name in names if len(names) == 1 or _filled(rows, name)] or names
    return names[:1] if is_stream(rows.names) and not every else names


def _users(rows: Rows, found: dict[str, str | None]) -> list[str]:
    """With an account's id and a device's, the fuller column counts, and the other fills its gaps."""
    names = _usual("user", rows) + _usual("device", rows)
    return ["+".join(sorted(names, key=lambda name: -_filled(rows, name)))] if is_stream(rows.names) else names


def _sessions(rows: Rows, found: dict[str, str | None]) -> list[str]:
    """A column that only some of a user's rows have, such as a purchase's order, would cut sessions."""
    names = _usual("session", rows)
    if not any(_filled(rows, user) >= 0.5 for user in parts_of(found["user"], rows.names)):
        return names
    shares = {name: _filled(rows, name) for name in names}
    return [
        name
        for name, share in shares.items()
        if (share >= 0.9 if folded(name.rpartition(".")[2]) in _BASKETS else not 0 < share < 0.5)
    ]


def _items(rows: Rows, found: dict[str, str | None]) -> list[str]:
    return _usual("item", rows)


def _times(rows: Rows, found: dict[str, str | None]) -> list[str]:
    """The finest time counts. One under an unusual name is offered as an option, and never passed over in silence."""
    usual, order = _usual("time", rows, every=True), candidates("order", rows.names)[:1]
    days, clocks = ([name for name in usual if _calendar(rows, name)[0] == kind] for kind in ("day", "clock"))
    fine = [name for name in usual if name not in days + clocks]
    taken = {*usual, *(part for name in found.values() for part in parts_of(name, rows.names))}
    others = [name for name in rows.names[:_LOOKED_AT] if name not in taken]
    if fine := fine or (candidates("time", others) if days and not clocks else []):
        readable = [name for name in fine if len(fine) == 1 or _calendar(rows, name)[0]] or fine
        if not days or _calendar(rows, readable[0])[0] == "moment":
            return readable[:1] if is_stream(rows.names) else readable
        return [f"{days[0]}+{readable[0]}", days[0]]
    if days and (clocks or order):
        return [f"{day}+{finer}" for day in days for finer in clocks or order]
    kinds = {name: _calendar(rows, name) for name in others}
    if clocks:
        return [f"{name}+{clocks[0]}" for name in others if kinds[name][0] == "day"] or clocks
    if not days:
        hinted = [name for name in others if kinds[name][0] or re.search(r"(?i)time|date|(\b|_)ts\b", name)]
        return [*hinted, ABSENT] if hinted and not order else order
    dates, finer = _calendar(rows, days[0])[1], []
    for name, (kind, times) in kinds.items():
        if kind == "clock":
            finer.append(f"{days[0]}+{name}")
        elif kind == "moment" and len(times) == len(dates) and np.mean(abs(times - dates) < 2 * DAY_MS) > 0.9:
            finer.append(name)
    return finer + days


def _calendar(rows: Rows, name: str) -> tuple[str | None, Array]:
    return calendar_times(as_text(values_of(rows, name)[:_LOOKED_AT]))
