"""Which columns of a log hold its users, sessions, items and times, and how their cells become ids."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tagnn.config import Columns
from tagnn.errors import UserError

_EMPTY, _NO_TEXT = pa.scalar(""), pa.scalar(None, pa.string())  # Making one costs more than a small kernel does.
ABSENT = "none"
USUAL_NAMES = {
    "user": "user userid uid customer customerid visitor visitorid clientid memberid",
    "session": "session sessionid sid usersession visitid invoice invoiceno basketid orderid",
    "item": "item itemid iid product productid sku stockcode songid trackid movieid articleid clickarticleid",
    "time": "time timestamp ts datetime date eventtime eventtimestamp eventdate createdat invoicedate clicktimestamp",
}


def folded(name: str) -> str:
    """
    >>> folded(" User_ID ")
    'userid'
    """
    return re.sub(r"[\W_]", "", name).lower()


def candidates(role: str, names: Sequence[str], chosen: Columns) -> list[str]:
    wanted = getattr(chosen, role)
    if wanted is None:
        return [name for name in names if folded(name) in USUAL_NAMES[role].split()]
    return [name for name in names if name == wanted] or [name for name in names if folded(name) == folded(wanted)]


def find_columns(names: Sequence[str], chosen: Columns, source: str) -> Columns:
    """Name a column, or ``ABSENT``, for each role."""
    found = {}
    listed = f"Its columns are: {', '.join(names)[:500]}"
    for role, wanted in chosen:
        matches = [] if wanted == ABSENT else candidates(role, names, chosen)
        if len(matches) > 1:
            raise UserError(
                f"{source}: the {role} could be in column {' or '.join(matches)}. Choose with data.columns.{role}=NAME."
            )
        if not matches and (role in ("item", "time") or wanted not in (None, ABSENT)):
            missing = f"no column {wanted!r}" if wanted else f"no {role} column under a usual name"
            raise UserError(f"{source} has {missing}. Set data.columns.{role}=NAME. {listed}.")
        found[role] = matches[0] if matches else ABSENT
    if found["user"] == found["session"] == ABSENT:
        raise UserError(
            f"{source} has neither a user nor a session column under a usual name. "
            f"Set data.columns.user=NAME or data.columns.session=NAME. {listed}."
        )
    return Columns(**found)


def is_tmall(names: Sequence[str]) -> bool:
    """The IJCAI-15 layout: days as MMDD, and action 0 for a click."""
    return {"userid", "itemid", "catid", "brandid", "timestamp", "actiontype"} <= set(map(folded, names))


def as_text(cells: pa.Array) -> pa.Array:
    """Cells as trimmed text, and null where empty. Whole floats, as data frames store ids with gaps, are integers.

    >>> as_text(pa.array([17850.0, float("nan"), 1e15])).to_pylist()
    ['17850', None, '1000000000000000']
    """
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 9e18))
        integers = pc.if_else(whole, cells, None).cast(pa.int64(), safe=False)
        cells = pc.coalesce(integers.cast(pa.string()), cells.cast(pa.string()))
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.equal(text, _EMPTY), _NO_TEXT, text)


def as_users(cells: pa.Array, anonymous: Sequence[str] = ()) -> pa.Array:
    """Users are often missing, so one export writes 17850 and the next 17850.0: these are one user."""
    users = as_text(cells)
    if pc.any(pc.ends_with(users, ".0")).as_py():
        users = pc.replace_substring_regex(users, r"^(-?\d+)\.0$", r"\1")
    return pc.if_else(pc.is_in(users, pa.array(anonymous, pa.string())), _NO_TEXT, users) if anonymous else users
