"""What stages share: their inputs, their cache, and a few frame helpers.

Each attempt writes a folder of its own, and a record written last publishes it. So a half-written stage is
never used, and two jobs never write one file.
"""

import json
import re
import time
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from tagnn.config import DataSettings, GraphSettings
from tagnn.data.location import Listing, Location
from tagnn.data.prepared import Plan

Facts = dict[str, Any]
_PARTITION_BITS = 33  # of monotonically_increasing_id


class Result(NamedTuple):
    folder: Location
    files: Listing
    facts: Facts


class Job(NamedTuple):
    spark: SparkSession
    data: DataSettings
    graph: GraphSettings
    plan: Plan
    done: dict[str, Result]

    def frame(self, stage: str, name: str) -> DataFrame:
        return self.load(self.done[stage].folder / name)

    def load(self, source: Location) -> DataFrame:
        return load(self.spark, source)


def load(spark: SparkSession, source: Location) -> DataFrame:
    return spark.read.parquet(re.sub(r"([\\*?\[\]{}])", r"\\\1", _uri(source)))  # Spark reads paths as globs.


def save(frame: DataFrame, target: Location, kind: str = "parquet") -> None:
    frame.write.save(_uri(target), kind)


def _uri(location: Location) -> str:
    return f"file:{location}" if location.is_local else re.sub("^s3:", "s3a:", str(location))


def cached(parent: Location, name: str, work: Callable[[Location], Facts]) -> Result:
    record, label, started = parent / f"{name}.json", name.partition("-")[0], time.monotonic()
    with (parent / f".{name}.lock").locked():
        if record.exists():
            stored = json.loads(record.read())
            result = Result(parent / stored["folder"], stored["files"], stored["facts"])
            if not (faults := result.folder.faults(result.files)):
                print(f"{label:<11} cached", flush=True)
                return result
            print(f"{faults[0]}, so this stage runs again.", flush=True)
        if parent.is_local:  # With the lock held, any other attempt is a dead one.
            remove(parent, lambda child: child.startswith(name))
        folder = parent / f"{name}-{uuid.uuid4().hex[:8]}"
        facts = work(folder)
        files = {file: size for file, size in folder.listing().items() if not re.search(r"(^|/)[._]", file)}
        record.write(json.dumps({"folder": folder.name, "files": files, "facts": facts}))
    print(f"{label:<11} {time.monotonic() - started:.1f} s", flush=True)
    return Result(folder, files, facts)


def remove(parent: Location, unwanted: Callable[[str], object]) -> None:
    for child in filter(unwanted, parent.children()):
        (parent / child).remove()


def save_numbered(frame: DataFrame, order: list[str], target: Location) -> None:
    """Save with a ``number`` from 0 in the given order, which must be total. No single task sees all rows."""
    placed = frame.orderBy(*order).withColumn("place", F.monotonically_increasing_id()).persist()
    partition = F.shiftright("place", _PARTITION_BITS).cast("int")
    sizes = {row[0]: row[1] for row in placed.groupBy(partition).count().collect()}
    starts = [0]
    for number in range(max(sizes, default=0)):
        starts.append(starts[-1] + sizes.get(number, 0))
    number_of = F.get(F.lit(starts), partition) + F.col("place") % (1 << _PARTITION_BITS)
    save(placed.withColumn("number", number_of.cast("int")).drop("place"), target)
    placed.unpersist()


def seeded(seed: int, *columns: str) -> Column:
    return F.xxhash64(F.lit(seed), *columns)


def one_row(frame: DataFrame, *aggregates: Column) -> tuple[Any, ...]:
    return tuple(frame.agg(*aggregates).collect()[0])
