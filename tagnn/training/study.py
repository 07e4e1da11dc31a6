"""The runs of a study. Each is fitted and tested, and keeps the rank of every test sample."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from torch import Tensor

from tagnn.config import Settings
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared
from tagnn.errors import UserError
from tagnn.evaluation.facts import Facts
from tagnn.graphs.samples import Samples
from tagnn.processes import run_module
from tagnn.report.findings import Findings, Result
from tagnn.training.counting import CountingRun
from tagnn.training.inputs import graph_key, prepared_for_each
from tagnn.training.run import Run
from tagnn.training.stages import fit_and_test, new_run

_RANKS = "ranks.parquet"
_SAMPLE = ["user", "session", "length"]
_TARGETS = {"all": "all prefixes", "last": "longest prefixes"}


def conduct(runs: list[Settings], folder: Path, on_ray: dict[str, Any] | None) -> Findings:
    places = prepared_for_each(runs, folder)
    runs = [
        run.model_copy(update={"data": run.data.model_copy(update={"prepared": places[graph_key(run)]})})
        for run in runs
    ]
    pending = [run for run in runs if not _is_finished(_run_of(run))]
    print(f"{len(runs) - len(pending)} of {len(runs)} runs are finished.", flush=True)
    if on_ray and pending:
        job = json.dumps(on_ray | {"runs": [run.model_dump() for run in pending]})
        run_module("ray_jobs.study", given=job.encode())
    for run in [] if on_ray else pending:
        print(f"\n{run.model.name}, seed {run.seed}", flush=True)
        finish(run)
    return _findings(runs)


def finish(settings: Settings) -> None:
    with _run_of(settings) as run:
        facts, tables = Facts(run.prepared.store), []

        def keep(samples: Samples, ranks: Tensor) -> None:
            tables.append(facts.of_stored(samples, ranks.cpu().numpy()))

        _, metrics = fit_and_test(run, keep)
        with Location.of(run.folder.path / _RANKS).create() as file:
            pq.write_table(pa.concat_tables(tables).sort_by([(name, "ascending") for name in _SAMPLE]), file)
        run.folder.write_metrics(metrics)


def _run_of(settings: Settings) -> Run:
    return new_run(settings, Prepared(Location.of(str(settings.data.prepared))))


def _is_finished(run: Run) -> bool:
    metrics = run.folder.read_metrics()
    return bool(metrics and run.is_fitted(metrics["train"]) and (run.folder.path / _RANKS).exists())


def _findings(runs: list[Settings]) -> Findings:
    first, results = _run_of(runs[0]), []
    samples, data = pq.read_table(first.folder.path / _RANKS), first.settings.data
    for run in map(_run_of, runs):
        metrics, ranked = run.folder.read_metrics() or {}, pq.read_table(run.folder.path / _RANKS)
        name, seed, seconds = run.settings.model.name, run.settings.seed, metrics["train"]["seconds"]
        if ranked.select(_SAMPLE) != samples.select(_SAMPLE):
            raise UserError(f"{name} was tested on other samples than {runs[0].model.name}. Give both the same data.")
        learnt_from = "whole sessions" if isinstance(run, CountingRun) else _TARGETS[run.settings.data.train_targets]
        results.append(Result(name, seed, metrics["test"], ranked["rank"].to_numpy(), learnt_from, seconds))
    source = data.table or Location.of(data.path or str(data.dataset)).name
    title = f"Next-item study of {source}: {data.split} split, tested on {_TARGETS[data.test_targets]}"
    return Findings(title, samples, results, manifest=first.prepared.manifest)
