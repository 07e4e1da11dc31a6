"""Stage 6: executors search neighbours, build graphs and write the shards.

Of n shards, each holds the samples of every n-th session, shuffled. So shards are well mixed and the same
under any partitioning, and no sample travels between executors.
"""

import itertools
from typing import NamedTuple

import pyarrow as pa
from pyspark import SparkFiles
from pyspark.sql import functions as F

from spark_jobs.stage import Facts, Job
from spark_jobs.targets import count, targets
from tagnn.config import GraphSettings
from tagnn.data.location import Checksums, Listing, Location
from tagnn.data.prepared import FOLDS
from tagnn.data.shards import write_shard
from tagnn.data.store import Store
from tagnn.errors import UserError
from tagnn.graphs.builder import Builder, stored_samples
from tagnn.memory import reuse_freed_memory
from tagnn.versions import CURRENT

SHARD_SAMPLES = 8192
_CAPS = ("targets_since", "max_user_samples", "max_samples")
_SESSION = ("number", "shortest", "longest", "cutoff")
_WRITTEN = "name string, number long, of long, samples long, size long, checksum long"


class _Task(NamedTuple):
    store: Location
    files: Listing
    checksums: Checksums
    graph: GraphSettings
    seed: int
    folder: Location


def run(job: Job, folder: Location) -> Facts:
    planned = targets(job).withColumn("samples", count()).persist()
    long = F.count_if((F.col("length") > job.graph.max_session) & (F.col("fold") != "final")).alias("long")
    sums = [F.sum(name).alias(name) for name in (*_CAPS, "samples")]
    totals = {row.fold: row for row in planned.groupBy("fold").agg(*sums, long).collect()}
    for fold in FOLDS[: 1 if job.data.split == "none" else 3]:
        if fold not in totals or not totals[fold].samples:
            raise UserError(
                f"no {fold} samples are left under data.split={job.data.split}. Give a larger log, or change "
                f"{'data.targets_since' if fold in totals else 'data.split, data.validation or data.test'}."
            )
    shards = {fold: max(1, -(-total.samples // SHARD_SAMPLES)) for fold, total in totals.items()}
    of = F.create_map(*map(F.lit, itertools.chain.from_iterable(shards.items())))[F.col("fold")]
    work = planned.where(F.col("samples") > 0).select("fold", of.alias("of"), *_SESSION)
    work = work.withColumn("shard", F.col("number") % F.col("of"))
    index = job.done["index"]
    task = _Task(index.folder, index.files, index.checksums, job.graph, job.data.seed, folder)
    groups = work.repartition(sum(shards.values()), "fold", "shard").groupBy("fold", "shard")
    rows = groups.applyInArrow(lambda sessions: _build_shard(task, sessions), _WRITTEN).collect()
    planned.unpersist()
    written = [row.asDict() for row in sorted(rows)]
    notes = [
        f"data.{cap} leaves out {before - after:,} {fold} samples."
        for fold, total in sorted(totals.items())
        for cap, (before, after) in zip(_CAPS, itertools.pairwise(total[1:5]), strict=True)
        if before > after
    ]
    if too_long := sum(total.long for total in totals.values()):
        notes.append(f"{too_long:,} sessions are longer than graph.max_session, and are seen through such a window.")
    return {
        "shards": {fold: [row for row in written if row["name"].startswith(fold)] for fold in FOLDS},
        "notes": notes,
        "files": {row["name"]: row["size"] for row in written},
        "checksums": {},  # A shard holds its own.
    }


_open: dict[tuple[Location, GraphSettings], tuple[Store, Builder]] = {}


def _builder(task: _Task) -> Builder:
    """Python workers outlive their tasks, so each opens the index once."""
    key = (task.store, task.graph)
    if key not in _open:
        _open.clear()
        reuse_freed_memory()
        store = Store(task.store, task.files, task.checksums, CURRENT, SparkFiles.getRootDirectory())
        _open[key] = store, Builder(store.index, task.graph)
    return _open[key][1]


def _build_shard(task: _Task, sessions: pa.Table) -> pa.Table:
    sessions = sessions.sort_by("number")
    samples = stored_samples(_builder(task), *(sessions[name].to_numpy() for name in _SESSION))
    fold, number, of = (sessions[name][0].as_py() for name in ("fold", "shard", "of"))
    return pa.Table.from_pylist([write_shard(task.folder, fold, number, of, samples, task.seed).model_dump()])
