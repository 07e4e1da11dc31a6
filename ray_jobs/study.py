"""Run a study's models side by side. ``tagnn.study`` starts this, and writes the job to its standard input."""

import sys

from pydantic import BaseModel

from ray_jobs.cluster import connected
from tagnn.errors import UserError
from tagnn.processes import orderly_signals
from tagnn.training.study import Planned, finish


class Job(BaseModel):
    address: str | None
    cpus: int
    gpus: float
    runs: list[Planned]


def _finish(run: Planned) -> str | None:
    """Returns the reason for a failure."""
    try:
        finish(run)
    except (UserError, OSError) as error:
        return str(error)
    return None


def main(job: Job) -> None:
    placed = {"accelerator": "gpu" if job.gpus else "cpu", "enable_progress_bar": False}
    runs = []
    for run in job.runs:
        trainer = run.settings.trainer.model_copy(update=placed)
        runs.append(run._replace(settings=run.settings.model_copy(update={"trainer": trainer})))
    with connected(job.address, dashboard=False):
        import ray

        have = ray.cluster_resources()
        if not job.address and (job.cpus > have["CPU"] or job.gpus > have.get("GPU", 0)):
            raise UserError("this machine has less than study.cpus and study.gpus ask for each run.")
        task, failed = ray.remote(num_cpus=job.cpus, num_gpus=job.gpus)(_finish), 0
        for run, result in zip(runs, [task.remote(run) for run in runs], strict=True):
            failure = ray.get(result)
            print(f"{run.settings.model.name}, seed {run.settings.seed}: {failure or 'finished'}", flush=True)
            failed += bool(failure)
    if failed:
        raise UserError(f"{failed} runs failed. The others are kept.")


if __name__ == "__main__":
    try:
        with orderly_signals():
            main(Job.model_validate_json(sys.stdin.buffer.read()))
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
