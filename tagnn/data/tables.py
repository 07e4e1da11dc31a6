"""The rows of a delimited, JSON Lines or Parquet file, each with its number. None is lost on the way."""

import codecs
import csv
import io
import itertools
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tagnn.config import LogSettings
from tagnn.data.columns import candidates
from tagnn.data.files import decompressed
from tagnn.data.location import Location
from tagnn.errors import UserError
from tagnn.graphs.kernel import Array

BATCH_ROWS = 100_000
_HEAD_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 22
_TITLE_LINES = 50
_SEPARATORS = ",;\t|"


class Rows(NamedTuple):
    cells: pa.RecordBatch
    numbers: Array
    malformed: dict[int, str | None] = {}  # rows that have no cells: the reason, or None if blank


class Table(Protocol):
    schema: pa.Schema

    def rows(self, names: Sequence[str]) -> Iterator[Rows]: ...


class Held:
    """Rows that are in memory, as a ``Table``."""

    def __init__(self, cells: pa.RecordBatch, numbers: Array) -> None:
        self.cells, self.numbers, self.schema = cells, numbers, cells.schema

    def rows(self, names: Sequence[str]) -> Iterator[Rows]:
        yield Rows(self.cells.select(names), self.numbers)


def open_table(file: Location, settings: LogSettings) -> Table | None:
    """None for a file with nothing in it."""
    with _explained(file), decompressed(file) as stream:
        head = bytes(stream.read(_HEAD_BYTES))
        if head.startswith(b"PAR1"):
            return Parquet(file)
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise UserError(f"{file} is a workbook or an archive. Save the log as CSV, JSON Lines or Parquet.")
        text = codecs.getincrementaldecoder(settings.encoding)().decode(head).removeprefix("\ufeff")
        if "\0" in text:
            raise UnicodeError("it holds zero bytes")
        if not text.strip():
            return None
        lines = re.split(r"\r\n|\r|\n", text)
        return JsonLines(file, lines, settings) if text.lstrip()[0] == "{" else Delimited(file, lines, settings)


class Parquet:
    def __init__(self, file: Location) -> None:
        self.file = file
        with file.open() as stream:
            self.schema = pq.read_schema(stream)

    def rows(self, names: Sequence[str]) -> Iterator[Rows]:
        number = 1
        with _explained(self.file), self.file.open() as stream:
            reader = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            for cells in reader.iter_batches(BATCH_ROWS, columns=names, use_threads=False):
                yield Rows(cells, np.arange(number, number + len(cells)))
                number += len(cells)


class JsonLines:
    """Values are kept as text, so that no id is rounded."""

    _decode = json.JSONDecoder(parse_int=str, parse_float=str).decode

    def __init__(self, file: Location, head: list[str], settings: LogSettings) -> None:
        self.file, self.encoding = file, settings.encoding
        names = dict.fromkeys(name for line in head for name in self._record(line) or ())
        self.schema = pa.schema([(name, pa.string()) for name in names])

    def _record(self, line: str) -> dict[str, object] | None:
        try:
            record = self._decode(line.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            return None
        return record if isinstance(record, dict) else None

    def rows(self, names: Sequence[str]) -> Iterator[Rows]:
        with _explained(self.file), decompressed(self.file) as stream:
            lines = enumerate(io.TextIOWrapper(stream, self.encoding), 1)
            while chunk := list(itertools.islice(lines, BATCH_ROWS)):
                records: dict[int, dict[str, object]] = {}
                malformed: dict[int, str | None] = {}
                for number, line in chunk:
                    if (record := self._record(line)) is not None:
                        records[number] = record
                    else:
                        malformed[number] = f"not a JSON object: {line.strip()[:200]}" if line.strip() else None
                cells = [pa.array([_text(row.get(name)) for row in records.values()], pa.string()) for name in names]
                yield Rows(pa.record_batch(cells, names), np.array(list(records), np.int64), malformed)


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


class Delimited:
    """The header is the first line that names an item and a time column; lines above it are a title."""

    def __init__(self, file: Location, head: list[str], settings: LogSettings) -> None:
        def likeness(number: int) -> tuple[int, bool]:
            words = re.split(f"[{_SEPARATORS}]", head[number])
            found = sum(bool(candidates(role, words, settings.columns)) for role in ("item", "time"))
            return found, sum(bool(word.strip()) for word in words) > 1

        self.file, self.encoding = file, settings.encoding
        self.header_row = max(range(len(head[:_TITLE_LINES])), key=likeness) + 1
        header = head[self.header_row - 1]
        try:
            self.separator = csv.Sniffer().sniff(header, _SEPARATORS).delimiter
        except csv.Error:
            raise UserError(
                f"{file} has no header with commas, semicolons, tabs or bars between its names: {header[:200]!r}"
            ) from None
        names = next(csv.reader([header], delimiter=self.separator, skipinitialspace=True))
        self.schema = pa.schema([(name.strip(), pa.string()) for name in names])

    def rows(self, names: Sequence[str]) -> Iterator[Rows]:
        odd: dict[int, pyarrow.csv.InvalidRow] = {}

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            odd[row.number] = row
            return "skip"

        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=self.header_row,
            column_names=self.schema.names,
            encoding=self.encoding,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        )
        converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.schema.names, pa.string()))
        number = self.header_row + 1
        with _explained(self.file), decompressed(self.file) as stream:
            try:
                for cells in pyarrow.csv.open_csv(stream, reading, parsing, converting):
                    skipped = list(odd)
                    numbers = np.arange(number, number + len(cells) + len(skipped))
                    numbers = numbers[~np.isin(numbers, skipped)][: len(cells)]
                    number = int(numbers.max(initial=number - 1)) + 1
                    self._check_quotes(cells, numbers)
                    malformed = {row: self._reason(odd.pop(row)) for row in skipped if row < number}
                    yield Rows(cells.select(names), numbers, malformed)
            except pa.ArrowInvalid as error:
                if "straddl" in str(error):
                    raise self._stray_quote(f"row {number} or soon after") from None
                if not re.search("Empty CSV|Could not skip", str(error)):  # Those mean a header and no more.
                    raise
        nothing = pa.record_batch([pa.array([], pa.string()) for _ in names], names)
        yield Rows(nothing, np.arange(0), {row: self._reason(odd[row]) for row in odd})

    def _reason(self, row: pyarrow.csv.InvalidRow) -> str | None:
        if self._holds_rows(row.text):
            raise self._stray_quote(f"row {row.number}")
        if not row.text.replace(self.separator, "").strip():
            return None
        return f"{row.actual_columns} cells where the header has {row.expected_columns}: {row.text[:200]}"

    def _check_quotes(self, cells: pa.RecordBatch, numbers: Array) -> None:
        for column in cells.columns:
            text = column.buffers()[2].to_pybytes()
            if b"\n" in text or b"\r" in text:
                for place in pc.indices_nonzero(pc.match_substring_regex(column, "[\r\n]")).to_pylist():
                    if self._holds_rows(column[place].as_py()):
                        raise self._stray_quote(f"row {numbers[place]}")

    def _holds_rows(self, text: str) -> bool:
        """A quoted cell may span lines, but not lines with a row's worth of separators."""
        return len(text.strip().splitlines()) > 1 and text.count(self.separator) >= len(self.schema) - 1

    def _stray_quote(self, place: str) -> UserError:
        return UserError(f"{self.file}, {place}: a quote opens and swallows the rows after it. Close or remove it.")


@contextmanager
def _explained(file: Location) -> Iterator[None]:
    try:
        yield
    except (
        UnicodeError,
        pa.ArrowException,
        OSError,
        EOFError,
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise UserError(
                f"{file} can't be decoded ({error}). Name its encoding, such as data.encoding=cp1252 or utf-16."
            ) from None
        raise UserError(f"{file} can't be read: {error}") from None
