"""The one rule that turns a value into an id, for logs, data frames, calls and HTTP alike."""

import re
import uuid
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_ID_BYTES = 4096
GARBLED = "\0"  # stands, with the reason after it, for a cell that could not be parsed
_NO_TEXT = pa.scalar(None, pa.string())  # Making one costs more than a small kernel does.
_FLOAT = r"^-?(\d+\.0+|\d\.\d+E([7-9]|1\d)|\de\+0\d)$"  # as pandas, Java and R write one
_MISSING = pa.array(["", "NULL", "\\N"])
_NOT_SET = pa.scalar("(not set)")  # GA4's


def text_of(value: object) -> str | None:
    """A float too large to be exact keeps its exponent, which marks it as rounded.

    >>> [text_of(value) for value in (7.0, float("nan"), 2.0**60, Decimal("0E-3"), b"ab")]
    ['7', None, '1.1529215046068470e+18', '0.000', 'ab']
    """
    match value:
        case bool():
            return str(value).lower()
        case float() | np.floating() if float(value).is_integer():
            return str(int(value)) if abs(np.spacing(value)) <= 1 else f"{value:.16e}"
        case Decimal():
            return f"{value:f}"
        case bytes() if not re.search("[\0-\x1f\ufffd]", value.decode(errors="replace")):
            return value.decode()
        case bytes():
            return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()
    return str(value) if isinstance(value, str) or str(value) not in ("None", "nan", "<NA>", "NaT") else None


def texts_of(values: Iterable[object]) -> pa.Array:
    texts = [value if type(value) is str else text_of(value) for value in values]
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:
        mark = f"{GARBLED}it holds text that is not valid Unicode"
        return texts_of(mark if text and re.search("[\ud800-\udfff]", text) else text for text in texts)


def as_text(cells: pa.Array) -> pa.Array:
    """Cells as trimmed text, and null where a database or a data frame would see none."""
    if pa.types.is_dictionary(kind := cells.type):
        return as_text(cells.dictionary).take(cells.indices)
    if pa.types.is_floating(kind):
        numbers, codes = np.unique(cells.to_numpy(zero_copy_only=False), return_inverse=True)
        return texts_of(numbers).take(codes)
    if not (pa.types.is_integer(kind) or pa.types.is_temporal(kind) or "string" in str(kind)):
        cells = texts_of(cells.to_pylist())
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(text, _MISSING), _NO_TEXT, text)


def as_ids(cells: pa.Array, missing: Sequence[str] = ()) -> pa.Array:
    """A column with gaps is exported as floats, so 17850.0 is 17850.

    >>> as_ids(pa.array(["17850.0", "007", "1.50", "NULL", "NA", "-1", "1.2E7"]), missing=["-1.0"]).to_pylist()
    ['17850', '007', '1.50', None, 'NA', None, '12000000']
    """
    ids = as_text(cells)
    ids = pc.if_else(pc.equal(ids, _NOT_SET), _NO_TEXT, ids) if _may_hold(ids, b"(") else ids
    if _may_hold(ids, b".+") and (floats := pc.match_substring_regex(ids, _FLOAT).fill_null(False)).true_count:
        ids = pc.replace_substring_regex(ids, r"^(-?\d+)\.0+$", r"\1")
        if (floats := pc.and_(floats, pc.match_substring(ids, "e", ignore_case=True).fill_null(False))).true_count:
            ids = pc.replace_with_mask(ids, floats, as_text(ids.filter(floats).cast(pa.float64())))
    return pc.if_else(pc.is_in(ids, as_ids(texts_of(missing))), _NO_TEXT, ids) if missing else ids


def flaws(ids: pa.Array) -> pa.Array:
    """Why an id can't be trusted; null for the others."""
    if not _may_hold(ids, b"\0+") and (pc.max(pc.binary_length(ids)).as_py() or 0) <= MAX_ID_BYTES:
        return pa.nulls(len(ids), pa.string())
    spoilt = pc.match_substring_regex(ids, r"^(\x00|-?\d[.,]\d+[eE]\+\d+$)")
    return pc.case_when(
        pc.make_struct(pc.greater(pc.binary_length(ids), MAX_ID_BYTES), pc.starts_with(ids, GARBLED), spoilt),
        f"an id is longer than the limit of {MAX_ID_BYTES:,} bytes",
        pc.utf8_slice_codeunits(ids, 1),
        pc.binary_join_element_wise("a spreadsheet has rounded the id ", ids, ", or a column of floats has", ""),
    )


def _may_hold(text: pa.Array, characters: bytes) -> bool:
    """One look at all the bytes, which spares most columns a pattern."""
    content = bytes(text.buffers()[2] or b"")
    return any(character in content for character in characters)
