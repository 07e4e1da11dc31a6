"""Which prefixes become samples: for each session and fold, those of lengths ``shortest`` to ``longest``."""

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from spark_jobs.stage import Job
from tagnn.config import since_ms


def count() -> Column:
    return F.greatest(F.lit(0), F.col("longest") - F.col("shortest") + 1)


def targets(job: Job) -> DataFrame:
    """Also has a column of counts from before each cap, named after the cap's setting."""
    data, periods = job.data, job.done["split"].facts["periods"]
    sessions = job.frame("split", "sessions").withColumn("start", F.col("first.time_ms"))
    split, start, cutoff = F.col("split"), F.col("start"), F.col("start")
    if data.split == "time":  # Held-out samples see an index as stale as a deployed model's.
        stale = F.when(split == "validation", periods["validation_start_ms"])
        cutoff = stale.when(split == "test", periods["test_start_ms"]).otherwise(start)
    planned = _fold(sessions, split, cutoff, F.lit(1), F.col("usable") - 1)
    if data.split == "time":  # What training left out, for the final pass.
        unfitted = F.when(split == "train", F.col("usable")).otherwise(1)
        planned = planned.union(_fold(sessions, F.lit("final"), start, unfitted, F.col("length") - 1))

    learnt = F.col("fold").isin("train", "final")
    last_only = F.when(learnt, data.train_targets == "last").otherwise(data.test_targets == "last")
    shortest = F.when(last_only, F.greatest("shortest", F.col("length") - 1)).otherwise(F.col("shortest"))
    planned = planned.withColumn("shortest", shortest).where(count() > 0).withColumn("targets_since", count())
    since = since_ms(data.targets_since, periods["last_event_ms"]) if data.targets_since else periods.get("replay_ms")
    if since is not None:
        planned = planned.withColumn("longest", F.when(learnt & (start < since), 0).otherwise(F.col("longest")))
    owner = Window.partitionBy("fold", "user", F.when(F.col("user").isNull(), F.col("number")))
    planned = _capped(planned.withColumn("max_user_samples", count()), owner, data.max_user_samples)
    planned = planned.withColumn("max_samples", count())
    return _capped(planned, Window.partitionBy("fold"), data.max_samples) if data.max_samples else planned


def _fold(sessions: DataFrame, fold: Column, cutoff: Column, shortest: Column, longest: Column) -> DataFrame:
    named = [fold.alias("fold"), cutoff.alias("cutoff"), shortest.alias("shortest"), longest.alias("longest")]
    return sessions.select("number", "user", "start", "length", *named)


def _capped(planned: DataFrame, group: WindowSpec, limit: int) -> DataFrame:
    """Keep each group's latest ``limit`` samples."""
    excess = F.sum(count()).over(group.orderBy(F.desc("number"))) - limit
    return planned.withColumn("shortest", F.col("shortest") + F.greatest(F.lit(0), excess))
