"""Stage 3: the paper's filters, once and in its order. ``passed`` counts the filters that an event got through."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spark_jobs.stage import Facts, Job, save, seeded
from tagnn.config import DataSettings
from tagnn.data.location import Location
from tagnn.errors import UserError

FILTERS = 5
_KINDS = {"events": "order", "sessions": "key", "items": "item", "users": "user"}


def run(job: Job, folder: Location) -> Facts:
    data = job.data
    events = job.frame("sessionize", "events").drop("repeat").withColumn("passed", F.lit(0))
    events = _passing(_sampled(events, data), 0, F.col("sampled"))
    events = _passing(events, 1, F.col("length") > 1)
    support = events.where(F.col("passed") == 2).groupBy("item").agg(F.count("*").alias("support"))
    events = _passing(events.join(support, "item", "left"), 2, F.col("support") >= data.min_item_support)
    events = _passing(events, 3, F.count_if(F.col("passed") == 3).over(Window.partitionBy("key")) > 1)
    events = _passing(events, 4, _enough_sessions(data.min_user_sessions))
    save(events.select("order", "key", "user", "session", "item", "time_ms", "passed"), folder / "events")
    names = [
        "sessions",
        f"data.sample_users={data.sample_users}",
        "one-event sessions",
        f"data.min_item_support={data.min_item_support}",
        "sessions left with one event",
        f"data.min_user_sessions={data.min_user_sessions}",
    ]
    steps = [{"name": name, **left} for name, left in zip(names, _counts(job.load(folder / "events")), strict=True)]
    _check_some_left(steps, data)
    return {"steps": [step for number, step in enumerate(steps) if number != 1 or data.sample_users]}


def kept(job: Job) -> DataFrame:
    return job.frame("filter", "events").where(F.col("passed") == FILTERS).drop("passed")


def _passing(events: DataFrame, number: int, condition: Column) -> DataFrame:
    passed = F.when((F.col("passed") == number) & condition, number + 1).otherwise(F.col("passed"))
    return events.withColumn("passed", passed)


def _sampled(events: DataFrame, data: DataSettings) -> DataFrame:
    if not data.sample_users:
        return events.withColumn("sampled", F.lit(True))
    users = events.select("user").dropna().distinct().orderBy(seeded(data.seed, "user"), "user")
    return events.join(users.limit(data.sample_users).withColumn("sampled", F.lit(True)), "user", "left")


def _enough_sessions(least: int) -> Column:
    """An anonymous session counts as a user with one session."""
    if least == 1:
        return F.lit(True)
    owner = Window.partitionBy("user", F.when(F.col("user").isNull(), F.col("key")))
    rank = F.dense_rank().over(owner.orderBy(F.when(F.col("passed") == 4, F.col("key")).asc_nulls_last()))
    return F.max(F.when(F.col("passed") == 4, rank)).over(owner) >= least


def _counts(events: DataFrame) -> list[dict[str, int]]:
    """What is left of each kind after each filter, in one job: a thing is left while any of its events is."""
    furthest = events.select(F.lit("events").alias("kind"), "passed")
    for kind in ("sessions", "items", "users"):
        things = events.dropna(subset=[_KINDS[kind]]).groupBy(_KINDS[kind]).agg(F.max("passed").alias("passed"))
        furthest = furthest.union(things.select(F.lit(kind), "passed"))
    tallies = furthest.groupBy("kind", "passed").count().collect()
    return [
        {kind: sum(row["count"] for row in tallies if row.kind == kind and row.passed >= step) for kind in _KINDS}
        for step in range(FILTERS + 1)
    ]


def _check_some_left(steps: list[Facts], data: DataSettings) -> None:
    fixes = [
        "The log names no users: set data.sample_users=null.",
        "Check data.columns.session, or raise data.session_gap.",
        "Lower data.min_item_support.",
        f"Lower data.min_item_support from {data.min_item_support}.",
        "Lower data.min_user_sessions.",
    ]
    for before, step, fix in zip(steps, steps[1:], fixes, strict=False):
        if not step["events"]:
            counts = ", ".join(f"{before[kind]:,} {kind}" for kind in _KINDS)
            raise UserError(f"nothing is left after the filter '{step['name']}'. Before it: {counts}. {fix}")
