"""The one rule that turns a value into a time, in milliseconds since 1970. Times without an offset are UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.data.ids import as_text
from tagnn.errors import UserError
from tagnn.graphs.kernel import Array

DAY_MS = 86_400_000
ORDER = "order"  # the format of numbers that only order a session's events
UNITS = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
_UNIT_STEPS = [1e11, 1e14, 1e17]  # A number past one of these has the next finer unit.
_FIRST_MS, _LAST_MS = -62_135_596_800_000, 253_402_300_799_999  # the years 1 to 9999
_EXCEL_1970 = 25_569

# An exponent after few digits is what a spreadsheet leaves of a time that it has rounded away.
_NUMBER = r"^-?(\d+(\.\d*|\.\d{6,}[eE]\+?\d+)?|\d{4,},\d+)$"
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?:[T _]?([0-2]\d)(?:([0-5]\d)(?:([0-5]\d)\.?(\d{3})?)?)?Z?)?$"
_MOMENT = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>(?:(?:\d{1,4}|[a-z]{3,9})[-/., ]+){2}\d{1,4})"
    r"(?:(?:t|,? +|:)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_DAYS = ["%Y %m %d", "%d %b %Y", "%d %b %y", "%d %B %Y", "%d %B %y", "%b %d %Y", "%B %d %Y"]
_YEAR_LAST = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"]}
_PAIRS = {"half": ["am", "pm"], "sign": ["+", "-"]}


def guess_format(cells: pa.Array, source: str | None = None) -> str:
    """What most cells are: a 'date', a 'compact' one, 'unix' times in any units, or other numbers of one unit.

    Numbers that could be a spreadsheet's days are refused in a named ``source``, and are seconds in a call.
    """
    text, numbers = as_text(cells).drop_null(), np.abs(_numbers(cells))
    compact = text.filter(pc.or_(pc.starts_with(text, "19"), pc.starts_with(text, "20")))
    compact = compact.filter(pc.match_substring_regex(compact, _COMPACT)) if len(compact) else compact
    if len(compact) >= len(text) * (0.9 if len(compact) and len(compact[0].as_py()) == 10 else 0.5) > 0:
        return "compact"  # Ten digits could be seconds, too.
    if 2 * np.isfinite(numbers).sum() <= len(text):
        return "date"
    numbers = np.sort(numbers[numbers > 0] if (numbers > 0).any() else [0])
    typical = numbers[len(numbers) // 2]
    if source and np.mean((numbers > 30_000) & (numbers < 60_000)) >= 0.75:
        raise UserError(
            f"{source}: times such as {typical:g} could be a spreadsheet's day numbers or seconds. "
            "Set data.time_format=excel or data.time_format=s."
        )
    unit = list(UNITS)[int(np.searchsorted(_UNIT_STEPS, typical))]
    return "unix" if 6e11 < typical * UNITS[unit] < 4e12 else unit  # from 1989 to 2096


def guess_offsets(cells: pa.Array) -> str:
    """The format of a column that is added to a date: a 'clock' time, a spreadsheet's 'day_share', or else 'ms'."""
    numbers = (numbers := _numbers(cells))[np.isfinite(numbers)]
    if not len(numbers) or (numbers.max() >= 10_000 and np.all(np.isfinite(_times_of_day(pa.array(numbers))))):
        return "clock"  # such as 141500
    return "day_share" if numbers.max() < 1 else "ms"


def date_order_in(cells: pa.Array) -> str | None:
    """'dmy' or 'mdy' if dates such as 13/04/2024 decide it, 'either' if none does, None if no date is so written."""
    parts = pc.extract_regex(as_text(cells), r"^(?P<dmy>\d\d?)[-/.](?P<mdy>\d\d?)[-/.](?:\d{4}|\d\d)\b").drop_null()
    votes = {order: pc.greater(parts.field(order).cast(pa.int32()), 12).true_count for order in _YEAR_LAST}
    return None if not len(parts) else max(votes, key=votes.__getitem__) if any(votes.values()) else "either"


def to_ms(cells: pa.Array, time_format: str, date_order: str | None = None) -> pa.Array:
    """Null where a cell is no time.

    >>> to_ms(pa.array(["1970-01-01T01:00:01.5+01:00", "2 Jan 1970", "1970-02-30"]), "date").to_pylist()
    [1500, 86400000, None]
    """
    if pa.types.is_timestamp(cells.type):
        times = _floats(cells.cast(pa.int64())) * UNITS[cells.type.unit]
    elif pa.types.is_date(cells.type):
        times = _floats(cells.cast(pa.date64()).cast(pa.int64()))
    elif time_format in (*UNITS, ORDER):
        times = _numbers(cells) * UNITS.get(time_format, 1)
    elif time_format == "unix":
        times = (numbers := _numbers(cells)) * np.take([*UNITS.values()], np.searchsorted(_UNIT_STEPS, abs(numbers)))
    elif time_format == "clock":
        times = _times_of_day(cells)
    elif time_format == "day_share":
        times = _numbers(cells) * DAY_MS
    elif time_format == "excel":
        times = (_numbers(cells) - _EXCEL_1970) * DAY_MS
    else:
        times = _spelt(as_text(cells), time_format, date_order)
    valid = (times >= _FIRST_MS) & (times <= _LAST_MS)
    return pa.array(np.rint(np.where(valid, times, 0)).astype(np.int64), mask=~valid)


def calendar_times(cells: pa.Array) -> tuple[str | None, Array]:
    """Whether most cells are a 'moment', a 'day' or a 'clock' time, and their values."""
    time_format, order = guess_format(cells), "mdy" if date_order_in(cells) == "mdy" else "dmy"
    times, half = _floats(to_ms(cells, time_format, order)), len(as_text(cells).drop_null()) / 2
    if time_format == "date" and np.isfinite(_times_of_day(cells)).sum() > half:
        return "clock", times
    if time_format not in UNITS and np.isfinite(times).sum() > half:
        return "moment" if np.any(times % DAY_MS > 0) else "day", times
    return None, times


def iso(time_ms: int) -> str:
    """
    >>> iso(86_400_000)
    '1970-01-02 00:00:00'
    """
    return (datetime(1970, 1, 1) + timedelta(milliseconds=time_ms)).isoformat(" ", "seconds")


def _floats(numbers: pa.Array) -> Array:
    return np.asarray(numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _numbers(cells: pa.Array) -> Array:
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return _floats(cells)
    text = as_text(cells)
    return _floats(pc.replace_substring(pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None), ",", "."))


def _times_of_day(cells: pa.Array) -> Array:
    """Spreadsheets and data frames put a day of their own before them."""
    text = pc.replace_substring_regex(as_text(cells), r"^(1899-12-3[01]|1900-01-01|1970-01-01)[T ]", "")
    digits = pc.replace_substring_regex(pc.utf8_lpad(text, 6, "0"), r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3")
    text = pc.if_else(pc.utf8_is_digit(text), digits, text)
    return _spelt(pc.binary_join_element_wise("1970-01-01", text, " "), "date", None)


def _spelt(text: pa.Array, time_format: str, date_order: str | None) -> Array:
    if time_format == "mmdd":  # Tmall's days carry no year. Any leap year holds them all.
        return _by_patterns(pc.binary_join_element_wise("2016", pc.utf8_lpad(text, 4, "0"), ""), ["%Y%m%d"])
    if time_format == "compact":
        text = pc.replace_substring_regex(text, _COMPACT, r"\1-\2-\3 \4:\5:\6.\7")
        text = pc.replace_substring_regex(pc.replace_substring(text, "::.", ":00"), r" :00$|:?\.$", "")
    elif time_format != "date":
        return _by_patterns(text, [time_format])
    matches = pc.extract_regex(pc.utf8_lower(text), _MOMENT)
    parts = dict(zip(matches.type.names, matches.flatten(), strict=True))
    days = _by_patterns(
        pc.replace_substring_regex(parts["day"], r"\W+", " "), _DAYS + _YEAR_LAST.get(date_order or "", [])
    )
    parts["fraction"] = pc.binary_join_element_wise(".", parts["fraction"], "")
    hour, minute, second, fraction, zone_hour, zone_minute = (
        _floats(pc.binary_join_element_wise("0", parts[name], ""))
        for name in ("hour", "minute", "second", "fraction", "zone_hour", "zone_minute")
    )
    half, sign = (_floats(pc.index_in(parts[name], pa.array(pair))) for name, pair in _PAIRS.items())
    valid = (hour < np.where(np.isnan(half), 24, 13)) & (minute < 60) & (second < 61)
    hour = np.where(np.isnan(half), hour, hour % 12 + 12 * half)
    minutes = hour * 60 + minute + np.where(sign == 1, 1, -1) * (zone_hour * 60 + zone_minute)
    return np.where(valid, days + (minutes * 60 + second + fraction) * 1000, np.nan)


def _by_patterns(text: pa.Array, patterns: list[str]) -> Array:
    def parsed(cell: str) -> float:
        for pattern in patterns:
            with suppress(ValueError, re.error):
                moment = datetime.strptime(cell, pattern)
                return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000
        return np.nan

    coded = text.dictionary_encode()
    return _floats(pa.array(map(parsed, coded.dictionary.to_pylist()), pa.float64()).take(coded.indices))
