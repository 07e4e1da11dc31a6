"""The stages in order, and the manifest that publishes their work."""

import functools
import re

from pyspark.sql import SparkSession

from spark_jobs import filter, graphs, index, read, sessionize, split  # noqa: A004
from spark_jobs.session import is_local, size_shuffles, user_errors
from spark_jobs.stage import Job, cached, remove
from tagnn.config import DataSettings, GraphSettings
from tagnn.data.location import Location
from tagnn.data.prepared import MANIFEST, STAGES, Manifest, Prepared, plan
from tagnn.errors import UserError

_WORK = dict(zip(STAGES, (read.run, sessionize.run, filter.run, split.run, index.run, graphs.run), strict=True))
_PUBLISHED = ("index", "graphs")
_MARK = ".tagnn"


def prepare(spark: SparkSession, data: DataSettings, graph: GraphSettings, until: str = STAGES[-1]) -> Prepared | None:
    """Run the stages up to ``until``, skipping those that are cached. Only the last one publishes the folder."""
    if not data.prepared and not is_local(spark.sparkContext.master):
        raise UserError("on a cluster, set data.prepared to a folder or URI that every executor can reach.")
    wanted = plan(data, graph, read.table_digest(spark, data.table) if data.table else None)
    job, target = Job(spark, data, graph, wanted, {}), wanted.target
    _claim(target)
    with (target / ".lock").locked(), user_errors():
        for stage in STAGES[: STAGES.index(until) + 1]:
            if stage == _PUBLISHED[0]:
                _retire(job)
            parent = target if stage in _PUBLISHED else wanted.cache
            job.done[stage] = cached(parent, f"{stage}-{wanted.keys[stage]}", functools.partial(_WORK[stage], job))
            size_shuffles(spark, job.done["read"].facts["steps"][-1]["events"])
        if until != STAGES[-1]:
            return None
        (target / MANIFEST).write(_manifest(job).model_dump_json(indent=1))
        if wanted.cache.parent == target:  # Any other cache may serve other folders too.
            _remove_stale(job, wanted.cache)
    return Prepared(target)


def _claim(target: Location) -> None:
    """Stale parts get deleted, so never work in a folder that holds someone else's files."""
    names = [name for name in target.children() if not name.startswith(".") or name == _MARK]
    if names and _MARK not in names and not any(re.fullmatch(r"index-\w{12}\.json", name) for name in names):
        raise UserError(f"{target} holds other files, such as {names[0]}. Give data.prepared a new or empty folder.")
    (target / _MARK).write("")


def _retire(job: Job) -> None:
    """Withdraw what the target holds from other input or settings, the manifest first."""
    target = job.plan.target
    if (target / MANIFEST).exists() and Prepared(target).manifest.fingerprint != job.plan.keys["graphs"]:
        (target / MANIFEST).remove()
    _remove_stale(job, target)


def _remove_stale(job: Job, parent: Location) -> None:
    def is_stale(name: str) -> bool:
        found = re.match(rf"\.?({'|'.join(STAGES)})-(\w{{12}})\b", name)
        return found is not None and job.plan.keys[found[1]] != found[2]

    remove(parent, is_stale)


def _manifest(job: Job) -> Manifest:
    facts = {stage: result.facts for stage, result in job.done.items()}
    return Manifest.model_validate(
        {
            "fingerprint": job.plan.keys["graphs"],
            "settings": {"data": job.data, "graph": job.graph},
            "columns": facts["read"]["columns"],
            "date_order": facts["read"]["date_order"],
            "counts": facts["filter"]["steps"][-1],
            "steps": [step for stage in facts.values() for step in stage.get("steps", [])],
            "notes": [note for stage in facts.values() for note in stage.get("notes", [])],
            "periods": facts["split"]["periods"],
            "index_folder": job.done["index"].folder.name,
            "index_files": job.done["index"].files,
            "shard_folder": job.done["graphs"].folder.name,
            "shards": facts["graphs"]["shards"],
        }
    )
