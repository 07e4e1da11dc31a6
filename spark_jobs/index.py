"""Stage 5: executors write the store and the events, each part from a range of numbers."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spark_jobs.filter import kept
from spark_jobs.stage import Facts, Job
from tagnn.data.location import Location, Output
from tagnn.data.store import write_part
from tagnn.graphs.index import ANONYMOUS
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import offsets_of

PART_EVENTS = 2_000_000
_EVENT_COLUMNS = ["user", "session", "item", "time_ms", "position", "split"]
Written = dict[str, Output]  # by path in the stage's folder
Writer = Callable[[int, pa.Table], Written]


def run(job: Job, folder: Location) -> Facts:
    counts = job.done["filter"].facts["steps"][-1]
    parts = -(-counts["events"] // PART_EVENTS)
    users = job.frame("split", "users").withColumnRenamed("number", "user_number")
    sessions = job.frame("split", "sessions").withColumnRenamed("number", "session_number")
    sessions = sessions.join(users, "user", "left").fillna(ANONYMOUS, ["user_number"])
    events = _placed(job, sessions).persist()

    def write(rows: DataFrame, kind: str, writer: Writer) -> DataFrame:
        part = F.floor(F.col(f"{kind}_number").cast("long") * parts / max(1, counts[f"{kind}s"]))
        parted = rows.withColumn("part", part).repartition(parts if parts == 1 else 4 * parts, "part")
        return parted.groupBy("part").applyInArrow(_as_group_writer(writer), "name string, size long, checksum long")

    own = events.select(*_EVENT_COLUMNS, "session_number", "item_number", "user_number", "recent")
    posted = events.select("item", "item_number", "session_number", "position", _fitted(), _posted(job))
    owned = sessions.where(F.col("user").isNotNull()).select("user", "user_number", "session_number")
    written = write(own, "session", functools.partial(_write_sessions, folder))
    written = written.union(write(posted, "item", functools.partial(_write_items, folder)))
    reports = sorted(written.union(write(owned, "user", functools.partial(_write_users, folder))).collect())
    events.unpersist()
    return {
        "files": {name: size for name, size, _ in reports},
        "checksums": {name: checksum for name, _, checksum in reports},
    }


def _placed(job: Job, sessions: DataFrame) -> DataFrame:
    items = job.frame("split", "items").withColumnRenamed("number", "item_number")
    facts = sessions.select("key", "session_number", "user_number", "split", "length", "usable")
    position = F.row_number().over(Window.partitionBy("key").orderBy("time_ms", "order")) - 1
    events = kept(job).withColumn("position", position).join(facts, "key").join(items, "item")
    return events.withColumn("recent", F.col("length") - F.col("position") <= job.graph.max_session)


def _fitted() -> Column:
    return ((F.col("split") == "train") & (F.col("position") < F.col("usable"))).alias("fitted")


def _posted(job: Job) -> Column:
    """The cut-off keeps the time split's held-out sessions from sight. The other split has to leave them out."""
    return (F.col("recent") & ((F.col("split") == "train") | F.lit(job.data.split == "time"))).alias("posted")


def _as_group_writer(writer: Writer) -> Callable[[pa.Table], pa.Table]:
    def write(rows: pa.Table) -> pa.Table:
        files = writer(rows["part"][0].as_py(), rows).items()
        return pa.Table.from_pylist([{"name": name, "size": f.size, "checksum": f.checksum} for name, f in files])

    return write


def _grouped(rows: pa.Table, *order: str) -> tuple[pa.Table, Array, Array]:
    """The rows sorted, each one's group by the first column (numbered from 0), and the groups' offsets."""
    rows = rows.take(np.lexsort([rows[name].to_numpy() for name in reversed(order)])).combine_chunks()
    groups = rows[order[0]].to_numpy() - rows[order[0]][0].as_py()
    return rows, groups, offsets_of(np.bincount(groups))


def _write_sessions(folder: Location, part: int, rows: pa.Table) -> Written:
    rows, sessions, offsets = _grouped(rows, "session_number", "position")
    items, times = rows["item_number"].to_numpy(), rows["time_ms"].to_numpy()
    pairs = pc.unique(pa.array((sessions.astype(np.int64) << 32 | items)[rows["recent"].to_numpy()])).to_numpy()
    columns = {
        "id": rows["session"].take(offsets[:-1]),
        "user": rows["user_number"].take(offsets[:-1]),
        "end": times[offsets[1:] - 1],
        "distinct": np.bincount(pairs >> 32),
        "items": pa.LargeListArray.from_arrays(offsets, items),
        "times": pa.LargeListArray.from_arrays(offsets, times),
    }
    with (folder / (events := f"events/part-{part:05}.parquet")).create() as file:
        pq.write_table(pa.table({name: rows[name] for name in _EVENT_COLUMNS}), file, compression="zstd")
    return write_part(folder, "sessions", part, columns) | {events: file}


def _write_items(folder: Location, part: int, rows: pa.Table) -> Written:
    rows, items, offsets = _grouped(rows, "item_number", "session_number", "position")
    sessions, count = rows["session_number"].to_numpy(), len(offsets) - 1
    last_in_session = np.append((np.diff(items) != 0) | (np.diff(sessions) != 0), True)
    posted = last_in_session & rows["posted"].to_numpy()
    postings = offsets_of(np.bincount(items[posted], minlength=count))
    columns = {
        "id": rows["item"].take(offsets[:-1]),
        "fitted": np.bincount(items[rows["fitted"].to_numpy()], minlength=count),
        "events": np.diff(offsets),
        "sessions": pa.LargeListArray.from_arrays(postings, sessions[posted]),
        "places": pa.LargeListArray.from_arrays(postings, rows["position"].to_numpy()[posted]),
    }
    return write_part(folder, "items", part, columns)


def _write_users(folder: Location, part: int, rows: pa.Table) -> Written:
    rows, _, offsets = _grouped(rows, "user_number", "session_number")
    sessions = pa.LargeListArray.from_arrays(offsets, rows["session_number"].to_numpy())
    return write_part(folder, "users", part, {"id": rows["user"].take(offsets[:-1]), "sessions": sessions})
