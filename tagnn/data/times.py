"""Times in their usual spellings, as milliseconds since 1970. Those without an offset are UTC."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.data.columns import as_text
from tagnn.errors import UserError
from tagnn.graphs.kernel import Array

DAY_MS = 86_400_000
UNITS = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_MS, _LAST_MS = -62_135_596_800_000, 253_402_300_799_999  # the years 1 to 9999
_EXCEL_1970 = 25_569
_MONTHS = "january february march april may june july august september october november december".split()

# An exponent after few digits is what a spreadsheet leaves of a time that it has rounded away.
_NUMBER = r"^-?\d+(\.\d*|\.\d{6,}[eE]\+?\d+)?$"
_CLOCK = (
    r"(?:(?:t|,? +|:)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_WEEKDAY = r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR_LAST = r"^(?P<one>\d\d?)[-/.](?P<two>\d\d?)[-/.](?P<year>\d{4}|\d\d)"
_DATES = (
    r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    _YEAR_LAST,
    _WEEKDAY + r"(?P<day>\d\d?)[-/ ](?P<name>[a-z]{3,9})\.?[-/ ](?P<year>\d{4}|\d\d)",
    _WEEKDAY + r"(?P<name>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
)
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?:T?(\d\d)(\d\d)(\d\d)Z?)?$"


def guess_format(cells: pa.Array, source: str) -> str:
    """A unit for numbers, told from their size; 'compact' for 20240131; otherwise 'date'."""
    if pa.types.is_temporal(cells.type):
        return "date"
    numbers = _numbers(cells)
    numbers = np.abs(numbers[~np.isnan(numbers)])
    if not (_is_numeric(cells) and len(numbers) and 1e8 <= numbers[0] < 1e13):  # A compact date has 8 or 14 digits.
        text = as_text(cells).drop_null()
        if pc.all(pc.match_substring_regex(text, _COMPACT)).as_py():
            return "compact"
        if 2 * len(numbers) <= len(text):
            return "date"
    if numbers.min() > 30_000 and numbers.max() < 60_000:
        raise UserError(
            f"{source}: times such as {numbers[0]:g} could be a spreadsheet's day numbers or seconds. "
            "Set data.time_format=excel or data.time_format=s."
        )
    return list(UNITS)[int(np.searchsorted([1e11, 1e14, 1e17], np.median(numbers)))]


def date_order_in(cells: pa.Array) -> str | None:
    """'dmy' or 'mdy' if a date such as 13/04/2024 decides it, 'either' if none does, None if no date is so written."""
    if pa.types.is_temporal(cells.type):
        return None
    parts = pc.extract_regex(as_text(cells), _YEAR_LAST + r"(?:\D|$)").drop_null()
    if not len(parts):
        return None
    one, two = (pc.max(parts.field(name).cast(pa.int32())).as_py() for name in ("one", "two"))
    return "dmy" if one > 12 else "mdy" if two > 12 else "either"


def to_ms(cells: pa.Array, time_format: str, date_order: str | None = None) -> pa.Array:
    """Null where a cell is no time.

    >>> to_ms(pa.array(["1970-01-01T01:00:01.5+01:00", "2 Jan 1970", "1970-02-30"]), "date").to_pylist()
    [1500, 86400000, None]
    """
    if pa.types.is_timestamp(cells.type):
        times = _floats(cells.cast(pa.int64())) * UNITS[cells.type.unit]
    elif pa.types.is_date(cells.type):
        times = _floats(cells.cast(pa.date64()).cast(pa.int64()))
    elif time_format in UNITS:
        times = _numbers(cells) * UNITS[time_format]
    elif time_format == "excel":
        times = np.rint((_numbers(cells) - _EXCEL_1970) * DAY_MS)
    else:
        coded = as_text(cells).dictionary_encode()
        times = _floats(pa.array(_spelt(coded.dictionary, time_format, date_order)).take(coded.indices))
    valid = (times >= _FIRST_MS) & (times <= _LAST_MS)
    return pa.array(np.rint(np.where(valid, times, 0)).astype(np.int64), mask=~valid)


def iso(time_ms: int) -> str:
    """
    >>> iso(86_400_000)
    '1970-01-02 00:00:00'
    """
    return (_EPOCH + timedelta(milliseconds=time_ms)).replace(tzinfo=None).isoformat(" ", "seconds")


def _floats(numbers: pa.Array) -> Array:
    return np.asarray(numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _is_numeric(cells: pa.Array) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def _numbers(cells: pa.Array) -> Array:
    if _is_numeric(cells):
        return _floats(cells)
    text = as_text(cells)
    return _floats(pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None))


def _spelt(text: pa.Array, time_format: str, date_order: str | None) -> Array:
    if time_format == "mmdd":  # Tmall's days carry no year. Any leap year holds them all.
        text = pc.replace_substring_regex(pc.utf8_lpad(text, 4, "0"), r"^(\d\d)(\d\d)$", r"2016-\1-\2")
    elif time_format == "compact":
        text = pc.replace_substring(pc.replace_substring_regex(text, _COMPACT, r"\1-\2-\3 \4:\5:\6"), " ::", "")
    elif time_format != "date":
        return np.array([_by_pattern(cell, time_format) for cell in text.to_pylist()], np.float64)
    text, times = pc.utf8_lower(text), np.full(len(text), np.nan)
    for pattern in _DATES:
        if (left := np.flatnonzero(np.isnan(times))).size and (date_order or pattern is not _YEAR_LAST):
            times[left] = _from_parts(pc.extract_regex(text.take(left), pattern + _CLOCK), date_order)
    return times


def _by_pattern(cell: str, pattern: str) -> float:
    try:
        moment = datetime.strptime(cell, pattern)
    except ValueError:
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000


def _from_parts(matches: pa.StructArray, date_order: str | None) -> Array:
    parts = dict(zip(matches.type.names, matches.flatten(), strict=True))
    if "one" in parts:
        parts["day"], parts["month"] = (parts["one"], parts["two"])[:: 1 if date_order == "dmy" else -1]
    parts["fraction"] = pc.binary_join_element_wise("0.", parts["fraction"], "")

    def number(name: str) -> Array:
        return _floats(pc.if_else(pc.equal(parts[name], ""), "0", parts[name]))

    def equals(name: str, text: str) -> Array:
        return np.asarray(pc.equal(parts[name], text).fill_null(False))

    year, day, hour, minute, second = map(number, ("year", "day", "hour", "minute", "second"))
    if "name" in parts:
        month = _floats(pc.index_in(parts["name"], pa.array(_MONTHS + [name[:3] for name in _MONTHS]))) % 12 + 1
    else:
        month = number("month")
    year = year + np.where(_floats(pc.utf8_length(parts["year"])) == 2, np.where(year < 69, 2000, 1900), 0)
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    first, following = (start.astype("datetime64[D]").astype(np.int64) for start in (months, months + 1))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    valid &= (hour < np.where(equals("half", ""), 24, 13)) & (minute < 60) & (second < 61)
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "pm"))
    zone = np.where(equals("sign", "-"), -1, 1) * (number("zone_hour") * 60 + number("zone_minute"))
    seconds = (hour * 60 + minute - zone) * 60 + second + number("fraction")
    return np.where(valid, (first + day - 1) * DAY_MS + seconds * 1000, np.nan)
