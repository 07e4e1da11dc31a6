"""Executors answer the sessions of a log, with the code that answers them on one machine."""

import functools
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from spark_jobs.read import first_rows_of, first_unreadable, from_files, from_table
from spark_jobs.stage import load, one_row, save
from tagnn.data.location import Location
from tagnn.data.log import Status, too_many_bad_rows
from tagnn.data.privacy import closed_to, withhold
from tagnn.data.requests import requests_of
from tagnn.errors import UserError
from tagnn.serving.answer_files import answer_schema
from tagnn.serving.card import Card
from tagnn.serving.settings import RecommendSettings

if TYPE_CHECKING:
    from tagnn.serving.engine import Engine

_GROUP_EVENTS = 200_000


def write_answers(
    spark: SparkSession, settings: RecommendSettings, table: str | None, card: Card, files: list[Location]
) -> int:
    """Returns how many sessions were answered."""
    lists = settings.item_lists()
    if table:
        layout, rows = from_table(spark, table, card.rules_for(first_rows_of(spark, table), settings.data))
    else:
        layout, rows = from_files(spark, files, card.rules_for_files(files, settings.data))
    print(layout.describe(), flush=True)
    bad, is_event = F.col("status") == Status.UNREADABLE.value, F.col("status") == Status.EVENT.value
    count, unreadable, first_bad = one_row(rows.persist(), F.count_if(is_event), F.count_if(bad), first_unreadable())
    if unreadable > layout.settings.max_bad_rows:
        file, row, reason = first_bad
        raise too_many_bad_rows(unreadable, file, row, reason, files or [table])
    if not count:
        raise UserError("no event is left to answer.")
    events = rows.where(is_event)
    owners = events.dropna(subset=["session"]).groupBy("session").agg(F.count_distinct("user").alias("users"))
    shared = not owners.where(F.col("users") > 1).isEmpty()
    groups = max(spark.sparkContext.defaultParallelism, count // _GROUP_EVENTS)
    grouped = events.withColumn("group", F.pmod(F.xxhash64(F.coalesce("session", "user")), groups))
    folder, target = str(Location.of(settings.model_dir)), Location.of(settings.output)

    def answer(group: pa.Table) -> pa.Table:
        from tagnn.serving.bulk import answer_rows

        engine, schema = _engine(folder, card.model_dump_json()), answer_schema(shared)
        return pa.Table.from_batches(
            answer_rows(engine, requests_of(group, layout), settings.wishes(engine, lists), schema), schema
        )

    columns = "session string, rank int, item string, score double" + ", user string" * shared
    save(grouped.repartition(4 * groups, "group").groupBy("group").applyInArrow(answer, columns), target)
    withhold(target, closed_to(files))
    rows.unpersist()
    return load(spark, target).where(F.col("rank") == 1).count()


@functools.lru_cache(1)
def _engine(folder: str, card: str) -> "Engine":
    """Python workers outlive their tasks, so each loads the model once."""
    import torch

    from tagnn.memory import reuse_freed_memory
    from tagnn.serving.engine import Engine

    torch.set_num_threads(1)
    reuse_freed_memory()
    if (engine := Engine(folder)).card.model_dump_json() != card:
        raise UserError(f"{folder} changed while the job ran. Run it again.")
    return engine
