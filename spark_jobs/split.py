"""Stage 4: hold sessions out, and number sessions, items and users.

A session's first ``usable`` events lie before the end of its period: only those are its split's targets.
"""

import math

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spark_jobs.filter import kept
from spark_jobs.stage import Facts, Job, one_row, save_numbered, seeded
from tagnn.config import DataSettings, duration_ms
from tagnn.data.location import Location
from tagnn.data.times import iso
from tagnn.errors import UserError

_VALIDATION_SHARE = 0.1
_FEWEST_REPLAYED = 2000


def run(job: Job, folder: Location) -> Facts:
    events = kept(job)
    time, late = F.col("time_ms"), job.done["sessionize"].facts["late_ms"]
    last = one_row(events, F.coalesce(F.max(F.when(time < F.lit(late), time)), F.max(time)))[0]  # Strays don't set it.
    periods: Facts = {"last_event_ms": last}
    if job.data.split == "time":
        periods |= _periods(_sessions(events), job.data, last)
        sessions = _by_time(events, periods["validation_start_ms"], periods["test_start_ms"])
    else:
        sessions = _sessions(events).withColumns({"usable": F.col("length"), "split": F.lit("train")})
        if job.data.split == "last_session":
            sessions = _by_last_session(sessions, job.data.seed)
    save_numbered(sessions, ["last"], folder / "sessions")
    save_numbered(events.select("item").distinct(), ["item"], folder / "items")
    save_numbered(events.select("user").dropna().distinct(), ["user"], folder / "users")
    return {"periods": periods}


def _sessions(events: DataFrame, *more: Column) -> DataFrame:
    moment = F.struct("time_ms", "order")
    return events.groupBy("key", "user", "session").agg(
        F.min(moment).alias("first"), F.max(moment).alias("last"), F.count("*").alias("length"), *more
    )


def _periods(sessions: DataFrame, data: DataSettings, last: int) -> Facts:
    starts = sessions.select(F.col("first.time_ms").alias("start")).where(F.col("start") <= last).persist()
    is_new = F.lit(True) if data.new_after_ms is None else F.col("start") > data.new_after_ms
    count, first = one_row(starts, F.count_if(is_new), F.min("start"))

    def start_of(period: float | str, end: int) -> int:
        if isinstance(period, str):
            return end - duration_ms(period)
        return start_of_latest(math.ceil(period * count - 1e-9), end)

    def start_of_latest(sessions: int, end: int) -> int:
        latest = starts.where(F.col("start") < end).orderBy(F.desc("start")).limit(sessions)
        return int(one_row(latest, F.coalesce(F.min("start"), F.lit(first)))[0])

    test, replay = start_of(data.test, last + 1), None
    validation = start_of(data.validation, test)
    if data.new_after_ms is not None:  # A warm start learns as many older sessions as new ones, lest it forget.
        replay = start_of_latest(max(count, _FEWEST_REPLAYED), data.new_after_ms + 1)
    starts.unpersist()
    if data.new_after_ms is not None and validation <= max(first, data.new_after_ms):
        raise UserError(
            f"{count:,} sessions start after {iso(data.new_after_ms)}, where the old model's learning ends: too few "
            "for data.validation and data.test. Shorten those, or refresh the index alone with trainer.max_epochs=0."
        )
    if validation <= first:
        raise UserError(
            f"the time split leaves nothing to train on: the {count:,} sessions run from {iso(first)} to {iso(last)}. "
            "Give a log with more times, shorten data.validation and data.test, or set data.split=last_session."
        )
    return {"validation_start_ms": validation, "test_start_ms": test, "replay_ms": replay}


def _by_time(events: DataFrame, validation: int, test: int) -> DataFrame:
    time, start = F.col("time_ms"), F.min("time_ms")
    split = F.when(start < validation, "train").when(start < test, "validation").otherwise("test")
    usable = F.when(start < validation, F.count_if(time < validation)).when(start < test, F.count_if(time < test))
    return _sessions(events, split.alias("split"), usable.otherwise(F.count("*")).alias("usable"))


def _by_last_session(sessions: DataFrame, seed: int) -> DataFrame:
    """Anonymous sessions are all trained on."""
    owner = Window.partitionBy("user", F.when(F.col("user").isNull(), F.col("key"))).orderBy(F.desc("first"))
    ranked = sessions.withColumn("back", F.when(F.col("user").isNotNull(), F.row_number().over(owner)))
    second = ranked.where(F.col("back") == 2).select("user", "key")
    chosen = second.orderBy(seeded(seed, "user"), "user").limit(math.ceil(_VALIDATION_SHARE * second.count() - 1e-9))
    split = F.when(F.col("back") == 1, "test").when(F.col("chosen"), "validation").otherwise("train")
    marked = ranked.join(chosen.select("key", F.lit(True).alias("chosen")), "key", "left")
    return marked.withColumn("split", split).drop("back", "chosen")
