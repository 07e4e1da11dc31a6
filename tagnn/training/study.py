"""The runs of a study. Each is fitted and tested, and keeps the rank of every test sample."""

from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json
from torch import Tensor

from tagnn.config import Settings
from tagnn.data.holds import release
from tagnn.data.location import Location
from tagnn.data.prepared import Manifest, Prepared, plan
from tagnn.data.publishing import refuse_to_replace
from tagnn.errors import UserError
from tagnn.evaluation.facts import Facts
from tagnn.graphs.samples import Samples
from tagnn.processes import run_module
from tagnn.report.files import REPORT_FILES
from tagnn.report.findings import Findings, Result
from tagnn.training.counting import CountingRun
from tagnn.training.folder import RunFolder
from tagnn.training.inputs import graph_key, prepared_for_each
from tagnn.training.options import check_options
from tagnn.training.run import Run
from tagnn.training.stages import fit_and_test, new_run

_RANKS = "ranks.parquet"
_SAMPLE = ["user", "session", "length"]
_TARGETS = {"all": "all prefixes", "last": "longest prefixes"}


class Planned(NamedTuple):
    """A run, and the data that it will read even if that folder is prepared again."""

    settings: Settings
    folder: str
    manifest: Manifest

    def opened(self) -> Run:
        return new_run(self.settings, Prepared(Location.of(self.folder), self.manifest))


def conduct(runs: list[Settings], folder: Path, on_ray: dict[str, Any] | None) -> Findings:
    if not any(folder.glob(f"runs/*/{_RANKS}")):  # Only a study's runs have those.
        refuse_to_replace(Location.of(folder), *REPORT_FILES)
    for run in runs:
        check_options(run.model)
        if run.data.path:  # Refuse runs of another log before preparing this one.
            RunFolder(run, plan(run.data, run.graph_for_model()).keys["graphs"])
    data = prepared_for_each(runs, folder, [Path(str(run.output)) for run in runs])
    planned = [Planned(run, str(data[graph_key(run)].folder), data[graph_key(run)].manifest) for run in runs]
    pending = [run for run in planned if not _is_finished(run.opened())]
    print(f"{len(runs) - len(pending)} of {len(runs)} runs are finished.", flush=True)
    if on_ray and pending:
        run_module("ray_jobs.study", given=to_json(on_ray | {"runs": pending}))
    for one in [] if on_ray else pending:
        print(f"\n{one.settings.model.name}, seed {one.settings.seed}", flush=True)
        finish(one)
    findings = _findings(planned)
    for prepared in data.values():
        release(prepared.folder, folder)
    return findings


def finish(planned: Planned) -> None:
    with planned.opened() as run:
        facts, tables = Facts(run.prepared.store), []

        def keep(samples: Samples, ranks: Tensor) -> None:
            tables.append(facts.of_stored(samples, ranks.cpu().numpy()))

        _, metrics = fit_and_test(run, keep)
        with Location.of(run.folder.path / _RANKS).create() as file:
            pq.write_table(pa.concat_tables(tables).sort_by([(name, "ascending") for name in _SAMPLE]), file)
        run.finish(metrics | {"ranks_checksum": file.checksum})


def _is_finished(run: Run) -> bool:
    """If its ranks are missing or damaged, the run scores them again."""
    metrics, ranks = run.folder.read_metrics(), Location.of(run.folder.path / _RANKS)
    if not (metrics and run.is_fitted(metrics["train"]) and ranks.exists()):
        return False
    return metrics.get("ranks_checksum") in (None, ranks.checksum())


def _findings(runs: list[Planned]) -> Findings:
    first, results = runs[0].opened(), []
    samples, data = pq.read_table(first.folder.path / _RANKS), first.settings.data
    for run in map(Planned.opened, runs):
        metrics, ranked = run.folder.read_metrics() or {}, pq.read_table(run.folder.path / _RANKS)
        name, seed, seconds = run.settings.model.name, run.settings.seed, metrics["train"]["seconds"]
        if ranked.select(_SAMPLE) != samples.select(_SAMPLE):
            raise UserError(
                f"{name} was tested on other samples than {first.settings.model.name}. Give both the same data."
            )
        learnt_from = "whole sessions" if isinstance(run, CountingRun) else _TARGETS[run.settings.data.train_targets]
        results.append(Result(name, seed, metrics["test"], ranked["rank"].to_numpy(), learnt_from, seconds))
    source = data.table or Location.of(data.path or str(data.dataset)).name
    title = f"Next-item study of {source}: {data.split} split, tested on {_TARGETS[data.test_targets]}"
    return Findings(title, samples, results, manifest=first.prepared.manifest)
