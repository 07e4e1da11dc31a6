"""The stages in order, and the manifest that publishes their work."""

import functools

from pyspark.sql import SparkSession

from spark_jobs import filter, graphs, index, read, sessionize, split  # noqa: A004
from spark_jobs.publish import claim, needed, publish, show_events
from spark_jobs.session import is_local, size_shuffles, user_errors
from spark_jobs.stage import Job, cached, remove_stages
from tagnn.config import DataSettings, GraphSettings
from tagnn.data.prepared import MANIFEST, STAGES, Manifest, Prepared, plan
from tagnn.data.privacy import closed_to, withholding
from tagnn.errors import UserError
from tagnn.versions import CURRENT

_WORK = dict(zip(STAGES, (read.run, sessionize.run, filter.run, split.run, index.run, graphs.run), strict=True))
_PUBLISHED = ("index", "graphs")


def prepare(spark: SparkSession, data: DataSettings, graph: GraphSettings, until: str = STAGES[-1]) -> Prepared | None:
    """Run the stages up to ``until``, skipping those that are cached. Only the last one publishes the folder."""
    if not data.prepared and not is_local(spark.sparkContext.master):
        raise UserError("on a cluster, set data.prepared to a folder or URI that every executor can reach.")
    wanted = plan(data, graph, read.table_digest(spark, data.table) if data.table else None)
    job, target = Job(spark, data, graph, wanted, {}), wanted.target
    closed = closed_to(wanted.files)
    with withholding(closed), user_errors():
        claim(target)
        with (target / ".lock").locked():
            for stage in STAGES[: STAGES.index(until) + 1]:
                parent, work = target if stage in _PUBLISHED else wanted.cache, functools.partial(_WORK[stage], job)
                job.done[stage] = cached(parent, wanted.stage_name(stage), work, needed(target), closed)
                size_shuffles(spark, job.done["read"].facts["steps"][-1]["events"])
            if until != STAGES[-1]:
                if until == "index" and not (target / MANIFEST).exists():
                    show_events(target, job.done["index"].folder)
                return None
            publish(target, _manifest(job))
            if wanted.cache.parent == target:  # Any other cache may serve other folders too.
                remove_stages(wanted.cache, [result.folder.name for result in job.done.values()])
            return Prepared(target)


def _manifest(job: Job) -> Manifest:
    facts = {stage: result.facts for stage, result in job.done.items()}
    files = job.done["index"].files
    return Manifest.model_validate(
        {
            "fingerprint": job.plan.keys["graphs"],
            "versions": CURRENT,
            "settings": {"data": job.data, "graph": job.graph},
            "columns": facts["read"]["columns"],
            "date_order": facts["read"]["date_order"],
            "timeless": facts["read"]["timeless"],
            "counts": facts["filter"]["steps"][-1],
            "steps": [step for stage in facts.values() for step in stage.get("steps", [])],
            "notes": [note for stage in facts.values() for note in stage.get("notes", [])],
            "periods": facts["split"]["periods"],
            "index_folder": job.done["index"].folder.name,
            "index_files": {name: size for name, size in files.items() if "/" not in name},
            "event_files": {name: size for name, size in files.items() if "/" in name},
            "checksums": job.done["index"].checksums,
            "shard_folder": job.done["graphs"].folder.name,
            "shards": facts["graphs"]["shards"],
        }
    )
