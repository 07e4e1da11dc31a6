"""Stage 1: every row of the log, as an event or with the reason why it is none."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from spark_jobs.stage import Facts, Job, one_row, save
from tagnn.config import LogSettings
from tagnn.data.columns import find_columns
from tagnn.data.location import Location
from tagnn.data.log import (
    EVENTS,
    REMOVALS,
    ROW_BITS,
    UNREADABLE,
    Layout,
    Status,
    events_of,
    find_layout,
    layout_of,
    read_events,
    too_many_bad_rows,
)
from tagnn.data.tables import Held
from tagnn.data.times import DAY_MS
from tagnn.errors import UserError

_PLACE = "tagnn_place"
_TABLE_FILES = 1 << 10  # A table's row numbers start anew at 2**33 in each partition, and so run into the file bits.


def run(job: Job, folder: Location) -> Facts:
    spark, data = job.spark, job.data
    layout, rows = from_table(spark, data.table, data) if data.table else from_files(spark, job.plan.files, data)
    print(layout.describe(), flush=True)
    with where_errors(data.where):
        save(judged(rows, layout), folder / "rows")
    rows = job.load(folder / "rows")
    tallies = _tallies(rows)
    statuses: Counter[int] = Counter()
    days: Counter[int] = Counter()
    for tally in tallies:
        statuses[tally.status] += tally.rows
        if tally.status == Status.EVENT:
            days[tally.day] += tally.rows
    steps, notes = [{"name": "rows read", "events": (left := statuses.total())}], []
    for name, removed in REMOVALS.items():
        if count := sum(statuses[status] for status in removed):
            steps.append({"name": name, "events": (left := left - count)})
    if bad := sum(statuses[status] for status in UNREADABLE):
        notes.append(_set_aside(job, rows.where(F.col("status").isin(*UNREADABLE)), bad, folder / "bad-rows"))
    if not left:
        raise UserError(f"no event is left of {statuses.total():,} rows after removing: {steps[-1]['name']}.")
    events = [tally for tally in tallies if tally.status == Status.EVENT]
    return {
        "steps": steps,
        "notes": notes,
        "columns": layout.settings.columns.model_dump(),
        "date_order": layout.settings.date_order,
        "days": sorted(days.items()),
        "repeated_files": _repeated_files(events),
        "lacks_users": any(tally.users < tally.rows for tally in events),
        "lacks_sessions": any(tally.sessions < tally.rows for tally in events),
    }


@contextmanager
def where_errors(condition: str | None) -> Iterator[None]:
    try:
        yield
    except PySparkException as error:
        if not condition or "UserError" in str(error) or not (cause := re.match(r"\s*(\[\w.*)", str(error))):
            raise
        hint = " A text file's columns are text: compare with 0.0, not 0, for decimals." * ("CAST" in cause[1])
        raise UserError(f"data.where={condition}: {cause[1].partition(' SQLSTATE')[0]}{hint}") from None


def table_named(spark: SparkSession, name: str) -> DataFrame:
    try:
        return spark.table(name)
    except PySparkException as error:
        raise UserError(f"table={name}: {str(error).strip().splitlines()[0]}") from None


def table_digest(spark: SparkSession, name: str) -> list[str]:
    """A table has no modification time, so its contents name it."""
    contents = F.sum(F.xxhash64(F.to_json(F.struct("*"))).cast("decimal(38)"))
    return [str(value) for value in one_row(table_named(spark, name), F.count("*"), contents)]


def from_files(spark: SparkSession, files: list[Location], settings: LogSettings) -> tuple[Layout, DataFrame]:
    layout = find_layout(files, settings)
    numbers = spark.range(len(files), numPartitions=min(len(files), 4 * spark.sparkContext.defaultParallelism))
    return layout, numbers.mapInArrow(functools.partial(_read_files, files, layout), from_arrow_schema(layout.schema))


def _read_files(files: list[Location], layout: Layout, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for number in itertools.chain.from_iterable(batch["id"].to_pylist() for batch in batches):
        yield from read_events(files[number], number, layout)


def from_table(spark: SparkSession, name: str, settings: LogSettings) -> tuple[Layout, DataFrame]:
    table = table_named(spark, name)
    head = table.limit(10_000).toArrow()
    times = head[find_columns(table.columns, settings.columns, name).time].combine_chunks()
    layout = layout_of(head.schema, times, settings, name)
    placed = table.withColumn(_PLACE, F.monotonically_increasing_id())
    return layout, placed.mapInArrow(functools.partial(_read_table, name, layout), from_arrow_schema(layout.schema))


def _read_table(name: str, layout: Layout, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield from events_of(Held(batch, batch[_PLACE].to_numpy() + 1), 0, layout, name)


def judged(rows: DataFrame, layout: Layout) -> DataFrame:
    """Apply ``data.where``, with only the log's own columns in its sight."""
    if not layout.settings.where:
        return rows
    raw = [F.col(f"raw_{number}").alias(name) for number, name in enumerate(layout.extra.names)]
    judged = rows.select(F.struct(*EVENTS.names).alias(_PLACE), *raw)
    status = F.col(f"{_PLACE}.status")
    kept = F.when(status > Status.BAD_CELL.value, status).when(F.expr(layout.settings.where), status)
    status = kept.otherwise(Status.NOT_WANTED.value).cast("byte")
    return judged.select(F.col(_PLACE).withField("status", status).alias(_PLACE)).select(f"{_PLACE}.*")


def _tallies(rows: DataFrame) -> list[Row]:
    file, day = F.shiftright("order", ROW_BITS).alias("file"), F.floor(F.col("time_ms") / DAY_MS).alias("day")
    return (
        rows.groupBy(file, "status", day)
        .agg(
            F.count("*").alias("rows"),
            F.count("user").alias("users"),
            F.count("session").alias("sessions"),
            F.sum(F.shiftright(F.xxhash64("user", "session", "item", "time_ms"), 32)).alias("digest"),
        )
        .collect()
    )


def _repeated_files(tallies: list[Row]) -> list[tuple[int, int, int]]:
    """(file, the earlier file with the same events, how many those are)."""
    contents: dict[int, list[tuple[int, int, int]]] = {}
    for tally in sorted(tallies):
        contents.setdefault(tally.file, []).append((tally.day, tally.rows, tally.digest))
    first: dict[object, int] = {}
    return [
        (file, earlier, sum(rows for _, rows, _ in days))
        for file, days in contents.items()
        if (earlier := first.setdefault(tuple(days), file)) != file
    ]


def _set_aside(job: Job, bad: DataFrame, count: int, target: Location) -> str:
    sources = [str(file) for file in job.plan.files] or [str(job.data.table)] * _TABLE_FILES
    if count > job.data.max_bad_rows:
        order, reason = one_row(bad, F.min("order"), F.min_by("reason", "order"))
        raise too_many_bad_rows(count, order, reason, sources)
    names = job.spark.createDataFrame(pa.table({"number": range(len(sources)), "file": sources}))
    named = bad.join(F.broadcast(names), F.shiftright("order", ROW_BITS) == F.col("number"))
    row = (F.col("order") % (1 << ROW_BITS)).alias("row")
    listed = named.select("file", row, "reason", "user", "session", "item", "time_ms").orderBy("file", "row")
    save(listed.coalesce(1), target, "json")
    return f"{count:,} unreadable rows are listed, with their reasons, in {target}"
