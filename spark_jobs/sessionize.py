"""Stage 2: give each event its session. A session's ``key`` is the ``order`` of its first row."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from spark_jobs.stage import Facts, Job, one_row, save, save_numbered
from spark_jobs.strays import late_days, stray_days
from tagnn.data.location import Location
from tagnn.data.log import ROW_BITS, Status
from tagnn.data.times import DAY_MS, iso

_DOMINANT_SHARE, _DOMINANT_EVENTS = 0.1, 100


def run(job: Job, folder: Location) -> Facts:
    read = job.done["read"].facts
    events = job.frame("read", "rows").where(F.col("status") == Status.EVENT.value).drop("row", "status", "reason")
    left, steps, notes = read["steps"][-1]["events"], [], []
    for file, earlier, count in read["repeated_files"][:20]:
        fix = "" if job.data.drop_duplicates != "none" else " data.drop_duplicates=files drops it."
        notes.append(f"{job.plan.files[file]} repeats all {count:,} events of {job.plan.files[earlier]}.{fix}")
    days = [] if read["timeless"] else read["days"]
    for first, last, count in stray_days(days) if days else []:
        days = [(day, size) for day, size in days if not first <= day <= last]
        events = events.where(~F.floor(F.col("time_ms") / DAY_MS).between(first, last))
        steps.append({"name": f"stray times near {iso(first * DAY_MS)[:10]}", "events": (left := left - count)})
    late_ms = None
    if days and (late := late_days(days)):
        late_ms, count = late[0][0] * DAY_MS, sum(size for _, size in late)
        notes.append(f"{count:,} stray events from {iso(late_ms)[:10]} on stay, but don't count as the log's end.")
    if job.data.drop_duplicates != "none":
        events = _without_duplicates(events, job.data.drop_duplicates, [file for file, *_ in read["repeated_files"]])
    if read["lacks_users"] and read["has_users"]:
        events = _adopted(events)
    if read["lacks_sessions"]:
        events = _cut_at_gaps(events, job.data.session_gap)
    if read["timeless"]:  # Sessions follow each other in the order of their first rows, a millisecond an event.
        save_numbered(_keyed(events), ["key", "time_ms", "order"], folder / "ordered")
        events = job.load(folder / "ordered").withColumn("time_ms", F.col("number").cast("long")).drop("number")
    save(_keyed(events), folder / "events")
    count, repeats, busiest, most = _summary(job.load(folder / "events"))
    if count < left:
        steps.append({"name": "data.drop_duplicates", "events": count})
    if repeats:
        notes.append(f"{repeats:,} events repeat another exactly, and stay. data.drop_duplicates=rows drops them.")
    if most > max(_DOMINANT_SHARE * count, _DOMINANT_EVENTS):
        notes.append(
            f"User {busiest!r} has {most / count:.0%} of the events. "
            f"If that id stands for many people, set data.anonymous_users=[{busiest}]."
        )
    return {"steps": steps, "notes": notes, "late_ms": late_ms}


def _without_duplicates(events: DataFrame, kind: str, repeated_files: list[int]) -> DataFrame:
    if kind == "files":
        return events.where(~F.shiftright("order", ROW_BITS).isin(repeated_files))
    return events.groupBy("user", "session", "item", "time_ms").agg(F.min("order").alias("order"))


def _adopted(events: DataFrame) -> DataFrame:
    """Rows with no user join their session's user, if it has exactly one."""
    ends = events.groupBy("session").agg(F.min("user").alias("owner"), F.max("user").alias("other"))
    owners = ends.where(F.col("owner") == F.col("other")).select("session", "owner")
    return events.join(owners, "session", "left").withColumn("user", F.coalesce("user", "owner")).drop("owner")


def _cut_at_gaps(events: DataFrame, gap: float) -> DataFrame:
    """Name sessions ``user#1``, ``user#2``, ... where the log names none. A row with no user either stands alone."""
    loose = events.where(F.col("session").isNull())
    visit = Window.partitionBy("user", F.when(F.col("user").isNull(), F.col("order"))).orderBy("time_ms", "order")
    opens = F.coalesce(F.col("time_ms") - F.lag("time_ms").over(visit) > gap * 1000, F.lit(True))
    named = F.concat_ws("#", "user", F.sum("opens").over(visit).cast("string"))
    session = F.when(F.col("user").isNull(), F.concat(F.lit("#"), F.col("order").cast("string"))).otherwise(named)
    cut = loose.withColumn("opens", opens.cast("int")).withColumn("session", session).drop("opens")
    return events.where(F.col("session").isNotNull()).unionByName(cut)


def _keyed(events: DataFrame) -> DataFrame:
    session = Window.partitionBy("user", "session")
    ordered = session.orderBy("time_ms", "item")
    repeat = (F.lag("time_ms").over(ordered) == F.col("time_ms")) & (F.lag("item").over(ordered) == F.col("item"))
    return events.withColumns(
        {"repeat": repeat, "key": F.min("order").over(session), "length": F.count("*").over(session)}
    )


def _summary(events: DataFrame) -> tuple[int, int, str, int]:
    users = events.groupBy("user").agg(F.count("*").alias("events"), F.count_if("repeat").alias("repeats"))
    busiest = F.max(F.when(F.col("user").isNotNull(), F.struct("events", "user")))
    count, repeats, top = one_row(users, F.sum("events"), F.sum("repeats"), busiest)
    return count, repeats, top.user if top else "", top.events if top else 0
