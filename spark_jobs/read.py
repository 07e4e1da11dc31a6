"""Stage 1: every row of the log, as an event or with the reason why it is none."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from spark_jobs.stage import Facts, Job, one_row, save
from tagnn.config import LogSettings
from tagnn.data.layout import Layout, find_layout, layout_of
from tagnn.data.location import Location
from tagnn.data.log import EVENTS, REMOVALS, ROW_BITS, Status, events_of, read_events, too_many_bad_rows
from tagnn.data.names import ABSENT
from tagnn.data.rows import Rows, rows_of_table
from tagnn.data.times import DAY_MS, ORDER
from tagnn.errors import UserError

_PLACE = "tagnn_place"
_TABLE_FILES = 1 << 10  # A table's row numbers start anew at 2**33 in each partition, and so run into the file bits.


def run(job: Job, folder: Location) -> Facts:
    spark, data = job.spark, job.data
    layout, rows = from_table(spark, data.table, data) if data.table else from_files(spark, job.plan.files, data)
    print(layout.describe(), flush=True)
    if layout.time_format == ORDER and (data.targets_since or str in (type(data.validation), type(data.test))):
        raise UserError(
            "this log has no times. Give data.validation and data.test as shares, and no data.targets_since."
        )
    save(rows, folder / "rows")
    rows = job.load(folder / "rows")
    tallies = _tallies(rows)
    statuses: Counter[int] = Counter()
    days: Counter[int] = Counter()
    for tally in tallies:
        statuses[tally.status] += tally.rows
        if tally.status == Status.EVENT:
            days[tally.day] += tally.rows
    steps, notes = [{"name": "rows read", "events": (left := statuses.total())}], []
    for status, name in REMOVALS.items():
        if count := statuses[status]:
            steps.append({"name": name, "events": (left := left - count)})
    if bad := statuses[Status.UNREADABLE]:
        notes.append(_set_aside(job, rows.where(F.col("status") == Status.UNREADABLE.value), bad, folder / "bad-rows"))
    if not left:
        raise UserError(f"no event is left of {statuses.total():,} rows after removing: {steps[-1]['name']}.")
    events = [tally for tally in tallies if tally.status == Status.EVENT]
    return {
        "steps": steps,
        "notes": notes,
        "columns": {role: name or ABSENT for role, name in layout.settings.columns},
        "timeless": layout.time_format == ORDER,
        "has_users": any(tally.users for tally in events),
        "date_order": layout.settings.date_order,
        "days": sorted(days.items()),
        "repeated_files": _repeated_files(events),
        "lacks_users": any(tally.users < tally.rows for tally in events),
        "lacks_sessions": any(tally.sessions < tally.rows for tally in events),
    }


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
    return layout, numbers.mapInArrow(functools.partial(_read_files, files, layout), from_arrow_schema(EVENTS))


def _read_files(files: list[Location], layout: Layout, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for number in itertools.chain.from_iterable(batch["id"].to_pylist() for batch in batches):
        yield from read_events(files[number], number, layout)


def first_rows_of(spark: SparkSession, name: str) -> Rows:
    if not (head := table_named(spark, name).limit(10_000).toArrow().combine_chunks().to_batches()):
        raise UserError(f"table={name}: there is no row.")
    return rows_of_table(head[0], np.arange(len(head[0])))


def from_table(spark: SparkSession, name: str, settings: LogSettings) -> tuple[Layout, DataFrame]:
    table, layout = table_named(spark, name), layout_of(first_rows_of(spark, name), settings, name)
    wanted = table.drop(*(column for column in table.columns if not layout.wants(column)))
    placed = wanted.withColumn(_PLACE, F.monotonically_increasing_id())
    return layout, placed.mapInArrow(functools.partial(_read_table, name, layout), from_arrow_schema(EVENTS))


def _read_table(name: str, layout: Layout, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    return events_of((rows_of_table(batch, batch[_PLACE].to_numpy() + 1) for batch in batches), 0, layout, name)


def first_unreadable() -> Column:
    """An aggregate: the file, the row and the reason."""
    place = F.struct(F.shiftright("order", ROW_BITS), "row", "reason")
    return F.min(F.when(F.col("status") == Status.UNREADABLE.value, place))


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
        file, row, reason = one_row(bad, first_unreadable())[0]
        raise too_many_bad_rows(count, file, row, reason, sources)
    names = job.spark.createDataFrame(pa.table({"number": range(len(sources)), "file": sources}))
    named = bad.join(F.broadcast(names), F.shiftright("order", ROW_BITS) == F.col("number"))
    listed = named.select("file", "row", "reason", "user", "session", "item", "time_ms").orderBy("file", "row")
    save(listed.coalesce(1), target, "json")
    return f"{count:,} unreadable rows are listed, with their reasons, in {target}"
