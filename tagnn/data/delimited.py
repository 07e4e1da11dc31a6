"""The rows of delimited text. Lines above the header are a title."""

import csv
import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.config import LogSettings
from tagnn.data.files import BLOCK_SIZE, MAX_ROW_SIZE
from tagnn.data.ids import GARBLED
from tagnn.data.names import has_role, matching, usual
from tagnn.data.rows import Rows, distinct
from tagnn.data.times import calendar_times
from tagnn.errors import UserError

_TITLE_LINES, _MAX_COLUMNS = 50, 10_000
_SEPARATORS = (",", ";", "\t", "|", "::")


class _Dialect(NamedTuple):
    separator: str
    quoting: str | None
    names: list[str]


def delimited_rows(blocks: Iterator[str], settings: LogSettings) -> Iterator[Rows]:
    """Each of the ``blocks`` ends where a line does."""
    csv.field_size_limit(2 * MAX_ROW_SIZE)
    block = next(blocks)
    done, dialect = _header(block.split("\n", _TITLE_LINES)[:_TITLE_LINES], settings)
    block = "".join(block.split("\n", done)[done:]) or next(blocks, "")
    while block:
        records, unfinished = _records(block.removesuffix("\n"), dialect, done, bool(following := next(blocks, "")))
        yield _rows(records, dialect, done)
        done, block = done + len(records), unfinished + following


def _records(text: str, dialect: _Dialect, done: int, goes_on: bool) -> tuple[pa.ListArray, str]:
    """Each row's cells, and the text of a row that ends in the next block. Only quotes that matter need a parser."""
    block, mark = pa.array([text], pa.string()), re.escape(dialect.separator)
    if '"' in text and dialect.quoting != "none" and len(dialect.separator) == 1:
        plain = rf'[^"\\\n{mark}]*'
        if not pc.match_substring_regex(block, rf'^(("{plain}"|{plain})([\n{mark}]|$))*$').true_count:
            return _quoted(text.split("\n"), dialect, done, goes_on)
        block = pa.array([text.encode().translate(None, b'"')], pa.binary()).view(pa.string())
    return pc.split_pattern(pc.split_pattern(block, "\n").values, dialect.separator), ""


def _rows(records: pa.ListArray, dialect: _Dialect, done: int) -> Rows:
    names, counts = dialect.names, pc.list_value_length(records).to_numpy()
    header = dialect.separator.join(names)
    numbers, whole = done + 1 + np.arange(len(records)), counts == len(names)
    if len(names) > 1 and pc.equal(records.values, names[0]).true_count:  # Files that were joined repeat their header.
        whole &= np.asarray(pc.not_equal(pc.binary_join(records, dialect.separator), header))
    malformed: dict[int, str | None] = {}
    texts = pc.binary_join(records.filter(~whole), dialect.separator).to_pylist()
    for number, count, text in zip(numbers[~whole].tolist(), counts[~whole], texts, strict=True):
        is_blank = text == header or not text.replace(dialect.separator, "").strip()
        malformed[number] = None if is_blank else f"{count} cells where the header has {len(names)}: {text[:200]}"
    kept = records.filter(whole) if malformed else records
    return Rows(names, lambda name: pc.list_element(kept, names.index(name)), numbers[whole], malformed)


def _header(lines: list[str], settings: LogSettings) -> tuple[int, _Dialect]:
    """The header is the first line that names an item and a time column. Also returns its number, or 0 for none."""

    def roles_in(words: list[str]) -> int:
        chosen = dict(settings.columns)
        return sum(
            bool(usual(role, words) or (chosen[role] and matching(chosen[role], words))) for role in ("item", "time")
        )

    def likeness(place: int, separator: str) -> tuple[int, bool, int, bool, int]:
        words = lines[place][: 1 << 18].split(separator)
        has_several = sum(bool(word.strip()) for word in words) > 1
        return roles_in(words), has_several, -place, len(words) == len(settings.names), len(words)

    separators = [settings.separator] if settings.separator else _SEPARATORS
    places = [n for n, line in enumerate(lines) if line.strip()][: 1 if settings.names else None] or [0]
    place, separator = max(product(places, separators), key=lambda option: likeness(*option))
    if (line := lines[place]).count(separator) >= _MAX_COLUMNS:
        raise UserError(f"it has more than the limit of {_MAX_COLUMNS:,} columns.")
    quoted = csv.reader([line], delimiter=separator[0], skipinitialspace=True)
    cells = [cell.strip() for cell in (next(quoted) if len(separator) == 1 else line.split(separator))]
    if len(cells) < 2 and len(settings.names) != 1:
        raise UserError(f"it has no usual separator between its cells: {line[:200]!r}. Set data.separator.")
    times = [n for n, cell in enumerate(cells[:200]) if re.search(r"\d", cell) and calendar_times(pa.array([cell]))[0]]
    is_row = bool(times) or all(re.fullmatch(r"[\d.-]+", cell) for cell in cells)
    if settings.names and (is_row or not roles_in(cells) or sum(map(has_role, cells)) < min(2, len(settings.names))):
        return 0, _Dialect(separator, settings.quoting, distinct(settings.names))
    if is_row and roles_in(cells) < 2:
        roles = iter(["session" if times[:1] == [1] else "user", "item"])  # Yoochoose's order, or the usual one
        time = min(times, key=lambda n: (cells[n].isdigit(), -n), default=None)
        guess = ",".join("time" if n == time else next(roles, f"column{n + 1}") for n in range(len(cells)))
        raise UserError(f"it has no header. Name its columns: data.names=[{guess}] if that fits {line[:200]!r}.")
    return place + 1, _Dialect(separator, settings.quoting, distinct(cells))


def _quoted(lines: list[str], dialect: _Dialect, done: int, goes_on: bool) -> tuple[pa.ListArray, str]:
    """The records in these lines, and the text of one that ends in the next block."""
    separator = dialect.separator

    def tidied(line: str) -> str:
        line = re.sub(r'\\(\\)|\\(")', r"\1\2\2", line) if dialect.quoting == "backslash" and '"' in line else line
        return line + "\n"

    reader = csv.reader(map(tidied, lines), delimiter=separator, skipinitialspace=True, strict=True)
    records: list[list[str]] = []
    unfinished = ""
    while (start := reader.line_num) < len(lines):
        try:
            cells: list[str] | None = next(reader)
            if reader.line_num > start + 1 and _are_rows(lines[start : reader.line_num], dialect):
                cells = None
        except csv.Error as error:
            is_open = "end of data" in str(error)
            if is_open and goes_on and len(unfinished := "\n".join([*lines[start:], ""])) < BLOCK_SIZE:
                break
            cells = None if is_open or reader.line_num > start + 1 else _salvaged(tidied(lines[start]), separator)
        if cells is None:
            raise UserError(
                f"in row {done + len(records) + 1}, a quote opens and swallows the rows after it. Close or remove it, "
                f"or {_advice(lines[start])}. If one cell does hold those lines, set data.quoting=double."
            )
        records.append(cells)
    return pa.array(records, pa.list_(pa.string())), unfinished


def _are_rows(lines: list[str], dialect: _Dialect) -> bool:
    """A quoted cell may span lines, but not lines that would each be a row, unless the quoting was given."""
    first, *later = (line.count(dialect.separator) >= len(dialect.names) - 1 for line in lines)
    return not dialect.quoting and first and any(later)


def _salvaged(line: str, separator: str) -> list[str]:
    """The cells of a line whose quotes don't pair. Those that the line doesn't spell as they were read are marked."""
    line = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line)
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    mark = f"{GARBLED}a cell's quotes don't pair. Mend it, or {_advice(line)}"
    return [cell if cell in line or cell.replace('"', '""') in line else mark for cell in cells]


def _advice(line: str) -> str:
    if '\\"' in line:
        return "set data.quoting=backslash if the file escapes quotes so"
    return "set data.quoting=none if the file's quotes are plain text"
