"""What stages share: their inputs, their cache, and a few frame helpers.

Each attempt writes a folder of its own, and a record written last publishes it. So a half-written stage is
never used, and two jobs never write one file.
"""

import re
import time
import uuid
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import BaseModel
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from tagnn.config import DataSettings, GraphSettings
from tagnn.data.location import Checksums, Listing, Location
from tagnn.data.prepared import FORMAT, STAGES, Plan
from tagnn.data.privacy import withhold
from tagnn.data.publishing import remove_own
from tagnn.data.records import read_record, write_record
from tagnn.errors import DamageError

Facts = dict[str, Any]
_PARTITION_BITS = 33  # of monotonically_increasing_id
SPARK_FILES = r"_temporary/.*|\.?(_SUCCESS|part-\d+-[0-9a-f-]{36}[\w.-]*)(\.crc)?"  # of one saved frame
_OWN_FILES = (  # in a stage's folder: Spark's, the index's and the shards
    rf"[\w-]+/({SPARK_FILES})"
    r"|events/part-\d{5,}\.parquet|(sessions|items|users)-\d{5,}\.arrow|(train|validation|test|final)-\d{6,}\.shard"
)


class Record(BaseModel):
    format: int = FORMAT
    folder: str
    files: Listing
    checksums: Checksums
    facts: Facts


class Result(NamedTuple):
    folder: Location
    files: Listing
    checksums: Checksums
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


def cached(
    parent: Location, name: str, work: Callable[[Location], Facts], needed: Collection[str] = (), closed: int = 0
) -> Result:
    """``needed`` names folders that must stay, and ``closed`` the permissions that the stage's files must lack.

    Where our own code writes a stage's files, its facts hold the ``files`` and ``checksums`` that executors reported.
    """
    label, started = name.partition("-")[0], time.monotonic()
    with (parent / f".{name}.lock").locked():
        if result := _stored(parent, name):
            print(f"{label:<11} cached", flush=True)
            return result
        if parent.is_local:  # With the lock held, any other attempt is a dead one.
            for attempt in parent.children():
                if re.fullmatch(rf"{name}-[0-9a-f]{{8}}", attempt) and attempt not in needed:
                    remove_own(parent / attempt, _OWN_FILES)
        folder = parent / f"{name}-{uuid.uuid4().hex[:8]}"
        try:
            withhold(folder, closed)
            facts = work(folder)
            withhold(folder, closed)
            files, checksums = (facts.pop("files"), facts.pop("checksums")) if "files" in facts else _surveyed(folder)
            if faults := folder.faults(files):
                raise DamageError(f"{faults[0]}, though an executor wrote it. Is {parent} shared by all machines?")
        except BaseException:
            with suppress(OSError):
                remove_own(folder, _OWN_FILES)
            raise
        write_record(parent / f"{name}.json", Record(folder=folder.name, files=files, checksums=checksums, facts=facts))
    print(f"{label:<11} {time.monotonic() - started:.1f} s", flush=True)
    return Result(folder, files, checksums, facts)


def _stored(parent: Location, name: str) -> Result | None:
    if not (parent / f"{name}.json").exists():
        return None
    try:
        record = read_record(parent / f"{name}.json", Record)
        if faults := (parent / record.folder).faults(record.files, record.checksums):
            raise DamageError(f"{faults[0]}.")
    except DamageError as error:
        print(error, "This stage runs again.", flush=True)
        return None
    return Result(parent / record.folder, record.files, record.checksums, record.facts)


def _surveyed(folder: Location) -> tuple[Listing, Checksums]:
    """The sizes and checksums of the files that Spark has written."""
    files = {file: size for file, size in folder.listing().items() if not re.search(r"(^|/)[._]", file)}
    with ThreadPoolExecutor() as threads:
        return files, dict(zip(files, threads.map(lambda file: (folder / file).checksum(), files), strict=True))


def remove_stages(parent: Location, needed: Collection[str], stages: str = "|".join(STAGES)) -> None:
    """Delete all attempts at these stages but the ``needed`` folders, with their records and locks."""
    names, name = {folder.rpartition("-")[0] for folder in needed}, rf"(?:{stages})-[0-9a-f]{{12}}"
    for child in parent.children():
        if re.fullmatch(rf"{name}-[0-9a-f]{{8}}", child) and child not in needed:
            remove_own(parent / child, _OWN_FILES)
        elif (found := re.fullmatch(rf"\.?({name})\.(json|lock)", child)) and found[1] not in names:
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
