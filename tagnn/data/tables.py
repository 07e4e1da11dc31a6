"""The rows of a delimited, JSON or Parquet file, each with its number. None is lost on the way."""

import csv
import io
import itertools
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tagnn.config import LogSettings
from tagnn.data.delimited import delimited_rows
from tagnn.data.files import BLOCK_SIZE, MAX_ROW_SIZE, decompressed, too_long
from tagnn.data.location import Location
from tagnn.data.rows import BATCH_ROWS, MAX_NESTING, Rows, rows_of_records, rows_of_table
from tagnn.errors import UserError

_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)  # So no id is rounded.
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")
_UNREADABLE = (
    pa.ArrowException,
    OSError,
    EOFError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    RuntimeError,
    csv.Error,
)


def read_rows(file: Location, settings: LogSettings, wanted: Callable[[str], bool] = bool) -> Iterator[Rows]:
    """Batches are bounded in bytes. Of a Parquet file, only the ``wanted`` top-level columns are read."""
    try:
        with file.open() as stream:
            if stream.read(4) == b"PAR1":
                yield from _parquet_rows(stream, wanted)
                return
        with decompressed(file) as stream:
            text = io.TextIOWrapper(stream, "utf-8-sig" if settings.encoding == "utf-8" else settings.encoding)
            head = text.read(BLOCK_SIZE).removeprefix("\ufeff")
            if "\0" in head[:1000]:
                raise UnicodeError("it holds zero bytes")
            if re.match(r"\s*(\[\s*[{\]]|\{\s*\n)", head):
                yield from _json_rows(_documents(head, text))
            elif re.match(r"\s*((#|//|```).*\n\s*)*\{\s*[\"}]", head):
                yield from _json_rows(map(_lines, _blocks(head, text)))
            elif head.strip() or len(head) == BLOCK_SIZE:
                yield from delimited_rows(_blocks(head, text), settings)
    except UnicodeError as error:
        raise UserError(
            f"{file} can't be decoded ({error}). Name its encoding, such as data.encoding=cp1252 or utf-16."
        ) from None
    except RecursionError:
        raise UserError(f"{file} is nested deeper than the limit of {MAX_NESTING} levels.") from None
    except (UserError, *_UNREADABLE) as error:
        raise UserError(f"{file} can't be read: {error}") from None


def _blocks(block: str, text: io.TextIOWrapper) -> Iterator[str]:
    """Each ends where a line does."""
    while block:
        block += (rest := text.readline(MAX_ROW_SIZE))
        if len(rest) == MAX_ROW_SIZE:
            raise too_long("a line")
        yield block
        block = text.read(BLOCK_SIZE)


def _parquet_rows(stream: pa.NativeFile, wanted: Callable[[str], bool]) -> Iterator[Rows]:
    meta, number = pq.read_metadata(stream), 1
    names = [name for name in meta.schema.to_arrow_schema().names if wanted(name)]
    # Read as a dictionary, a long text that is stored once stays one text.
    flat = [column.path for column in meta.schema if column.path in names]
    reader = pq.ParquetFile(stream, metadata=meta, read_dictionary=flat, coerce_int96_timestamp_unit="us")
    for place, group in enumerate(map(meta.row_group, range(meta.num_row_groups))):
        chunks = [c for c in map(group.column, range(meta.num_columns)) if wanted(c.path_in_schema.partition(".")[0])]
        row_size = sum(c.total_uncompressed_size + 8 * c.num_values for c in chunks) / max(1, group.num_rows)
        if row_size > MAX_ROW_SIZE:
            raise too_long("a row")
        size = max(1, min(BATCH_ROWS, int(BLOCK_SIZE / max(1, row_size))))
        for table in reader.iter_batches(size, [place], list(dict.fromkeys(names)), use_threads=False):
            yield rows_of_table(table, np.arange(number, number := number + len(table)))


def _json_rows(batches: Iterator[list[Any]]) -> Iterator[Rows]:
    """A value that is no object is the text of a malformed row."""
    numbers = itertools.count(1)
    for batch in batches:
        rows = dict(zip(itertools.islice(numbers, len(batch)), batch, strict=True))
        odd = {number: str(rows.pop(number)).strip() for number in list(rows) if type(rows[number]) is not dict}
        malformed = {number: f"not a JSON object: {text[:200]}" if text else None for number, text in odd.items()}
        yield rows_of_records(list(rows.values()), np.array(list(rows), np.int64), malformed)


def _lines(block: str) -> list[Any]:
    return list(map(_line, block.removesuffix("\n").split("\n")))


def _line(line: str) -> Any:
    try:
        return record if type(record := _JSON.decode(line.removeprefix("\ufeff"))) is dict else line
    except ValueError:
        return line


def _documents(held: str, text: io.TextIOWrapper) -> Iterator[list[Any]]:
    """The objects of an array, or objects that span lines."""
    closing = "]" if held.lstrip().startswith("[") else ""
    while True:
        records, place = [], 0
        with suppress(ValueError):
            while True:
                record, place = _JSON.raw_decode(held, _BETWEEN_OBJECTS.match(held, place).end())  # type: ignore[union-attr]
                records.append(record)
        yield records
        if len(held := held[place:]) > MAX_ROW_SIZE:
            raise too_long(f"the JSON at {held.strip()[:60]!r} is not valid, or an object")
        if not (more := text.read(BLOCK_SIZE)):
            if re.sub(r"[\s\[]", "", held) != closing:
                raise UserError(f"the JSON is cut short or not valid, at {held.strip()[:60]!r}.")
            return
        held += more
