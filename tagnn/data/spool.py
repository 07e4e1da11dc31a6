"""A log of any size as requests, without Spark. Its events wait on disk, where DuckDB brings sessions together."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tagnn.config import LogSettings
from tagnn.data.condition import OFFLINE
from tagnn.data.layout import Layout, find_layout
from tagnn.data.location import Location
from tagnn.data.log import EVENTS, REMOVALS, Status, read_events, too_many_bad_rows
from tagnn.data.requests import Requests, requests_of
from tagnn.errors import UserError

PART_ROWS = 200_000
_MEMORY = "512MB"
_GROUPED = """
    SELECT * FROM events JOIN (SELECT coalesce(session, "user") AS key, min("order") AS first FROM events GROUP BY key)
    ON coalesce(session, "user") IS NOT DISTINCT FROM key ORDER BY first
"""
_SHARED = 'SELECT 1 FROM events WHERE session IS NOT NULL GROUP BY session HAVING min("user") <> max("user") LIMIT 1'


class Spool(NamedTuple):
    parts: Iterator[Requests]
    report: str  # how the log was read
    shared_ids: bool  # whether any two users have the same session id


@contextmanager
def spooled(files: Sequence[Location], settings: LogSettings) -> Iterator[Spool]:
    layout = find_layout(files, settings)
    with tempfile.TemporaryDirectory(prefix="tagnn-") as scratch:
        report = _write_events(files, layout, file := os.path.join(scratch, "events.parquet"))
        with (
            _explained(scratch),
            duckdb.connect(config=OFFLINE | {"memory_limit": _MEMORY, "temp_directory": scratch}) as connection,
        ):
            connection.read_parquet(file).create_view("events")
            shared = bool(connection.sql(_SHARED).fetchall())
            batches = pa.RecordBatchReader.from_stream(connection.sql(_GROUPED))
            yield Spool(_parts(batches, layout), f"{layout.describe()} {report}.", shared)


@contextmanager
def _explained(scratch: str) -> Iterator[None]:
    try:
        yield
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise UserError(f"can't sort the events in {scratch}: {str(error).splitlines()[0]}") from None


def _write_events(files: Sequence[Location], layout: Layout, target: str) -> str:
    counts, first_bad = np.zeros(len(Status), np.int64), []
    with Location.of(target).create() as stream, pq.ParquetWriter(stream, EVENTS) as writer:
        for number, file in enumerate(files):
            for rows in read_events(file, number, layout):
                counts += np.bincount(rows["status"], minlength=len(Status))
                bad = rows.filter(pc.field("status") == Status.UNREADABLE.value)[:1].to_pylist()
                first_bad += [(number, row["row"], row["reason"]) for row in bad]
                writer.write_batch(rows.filter(pc.field("status") == Status.EVENT.value))
    if (unreadable := int(counts[Status.UNREADABLE])) > layout.settings.max_bad_rows:
        raise too_many_bad_rows(unreadable, *min(first_bad), files)
    removed = {name: counts[status] for status, name in REMOVALS.items()}
    report = ", ".join(
        [f"{counts.sum():,} rows read", *(f"{n:,} removed ({name})" for name, n in removed.items() if n)]
    )
    if not counts[Status.EVENT]:
        raise UserError(f"no event is left: {report}.")
    return report


def _parts(batches: pa.RecordBatchReader, layout: Layout) -> Iterator[Requests]:
    """A part ends between two groups, and the last group seen may not be whole yet."""
    held = batches.schema.empty_table()
    for batch in batches:
        held = pa.concat_tables([held, pa.table(batch)])
        while len(held) > PART_ROWS:
            firsts = held["first"].to_numpy()
            if (stop := int(np.searchsorted(firsts, firsts[PART_ROWS - 1], "right"))) == len(held):
                break
            yield requests_of(held[:stop], layout)
            held = held[stop:]
    yield requests_of(held, layout)
