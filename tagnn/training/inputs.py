"""Find the prepared data that a training asks for, or have it prepared."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import yaml

from tagnn.cli import command_line, flattened, literally
from tagnn.config import CANDIDATES, DataSettings, Settings, fingerprint
from tagnn.data.holds import hold, holds_on
from tagnn.data.location import Location
from tagnn.data.prepared import MANIFEST, PLACES, Prepared, current_in, finished, plan
from tagnn.data.privacy import closed_to, withhold
from tagnn.errors import UserError
from tagnn.processes import run_module
from tagnn.serving.card import read_card
from tagnn.training.folder import METRICS, RunFolder, begun_in, output_of
from tagnn.training.launch import is_launched
from tagnn.training.options import check_options
from tagnn.training.warm import require_same_model
from tagnn.versions import CURRENT, Versions

_JOB = "spark_jobs.prepare"
_NOTHING_HELD_OUT = "data.split=none holds nothing out to validate on. Train with time or last_session."
_SOURCES = {f"data.{name}" for name in PLACES}


def prepared_for(settings: Settings, arguments: Sequence[str], members: Sequence[Path] | None = None) -> Prepared:
    """``arguments`` are the command line's, which the Spark job takes as they are.

    A run that has begun goes on with its own data. So do the ``members`` of a study or sweep: its runs' folders.
    """
    data = settings.data
    check_options(settings.model)
    if data.split == "none":
        raise UserError(_NOTHING_HELD_OUT)
    if data.table and not is_launched() and settings.trainer.num_nodes == 1:
        if members is None:
            begun = begun_in(output_of(settings.output)) if settings.output else None
            _check_run(settings, *(begun.edition if begun else ("", CURRENT)))
        _run_job(arguments)  # Only Spark can tell whether a table has changed.
    if target := prepared_alone(data):
        prepared = kept_for(_unfinished(settings, target) if members is None else members, target) or Prepared(target)
        _check_agreement(settings, prepared)
    else:
        prepared = _current(settings, arguments, members)
    _check_fit(settings, prepared)
    return prepared


def kept_for(runs: Sequence[Path], target: Location, wanted: str | None = None) -> Prepared | None:
    """The data in ``target`` that these runs began on. ``wanted`` is the fingerprint that it must have."""
    if not (editions := {run.edition for run in map(begun_in, runs) if run}):
        return None
    kept = (Prepared(target, held.manifest) for held in holds_on(target).values())
    for prepared in filter(None, (current_in(target), *kept)):
        if prepared.edition in editions and wanted in (None, prepared.manifest.fingerprint) and prepared.is_whole():
            return prepared
    return None


def _unfinished(settings: Settings, target: Location) -> list[Path]:
    """The folder of the run that these settings resume on data in ``target``, if there is one."""
    holds = holds_on(target).values()
    if settings.output:
        folders = [output_of(settings.output)]
    else:
        folders = [RunFolder(settings, held.manifest.fingerprint).path for held in holds]
    extended = {held.owner for held in holds}
    return [folder for folder in folders if not (folder / METRICS).exists() or str(folder.resolve()) in extended]


def prepared_alone(data: DataSettings) -> Location | None:
    """The prepared folder, if there is no log to compare it with."""
    if not data.prepared or data.path:
        return None
    target = Location.of(data.prepared)
    return None if data.dataset and not (target / MANIFEST).exists() else target


def prepared_for_each(runs: Sequence[Settings], home: Path, members: Sequence[Path]) -> dict[str, Prepared]:
    """The data for each ``graph_key`` of the runs, which share their data settings. It is held for ``home``."""
    sets, folders = {graph_key(run): run for run in runs}, {}
    for key, run in sets.items():
        if len(sets) > 1 and (root := run.data.prepared) and (run.data.table or not prepared_alone(run.data)):
            places = {"prepared": f"{root}/{key}", "cache": run.data.cache or f"{root}/stages"}
            run = run.model_copy(update={"data": run.data.model_copy(update=places)})
        request = Location.of(home / f"prepare-{key}.yaml")
        tree = run.model_dump(include={"data"}, exclude_unset=True) | {"graph": run.graph_for_model().model_dump()}
        request.write(yaml.safe_dump(literally(tree)))
        try:
            folders[key] = prepared_for(run, ["--config", request.path], members)
            hold(folders[key], home)
        finally:
            request.remove()
    return folders


def graph_key(settings: Settings) -> str:
    return fingerprint(settings.graph_for_model().model_dump())


def _current(settings: Settings, arguments: Sequence[str], members: Sequence[Path] | None) -> Prepared:
    wanted = plan(settings.data, settings.graph_for_model())
    runs = [RunFolder(settings, wanted.keys["graphs"]).path] if members is None else members
    if prepared := kept_for(runs, wanted.target, wanted.keys["graphs"]) or finished(wanted):
        withhold(prepared.index_folder, closed_to(wanted.files))  # The log may have been closed since.
        return prepared
    if settings.trainer.num_nodes > 1:
        raise UserError(f"the data is not prepared yet. Run this once, first:\n{command_line(_JOB, *arguments)}")
    if members is None and not is_launched():
        _check_run(settings, wanted.keys["graphs"], CURRENT)
    turn = Location.of(tempfile.gettempdir()) / f"tagnn-{os.getuid()}-{wanted.keys['graphs']}.lock"
    with turn.locked():  # Under torchrun or Slurm, all ranks arrive here at once.
        try:
            if not finished(wanted):
                _run_job(arguments)
        finally:
            Path(turn.path).unlink(missing_ok=True)
    if not (prepared := finished(wanted)):
        raise UserError(f"the log changed while it was being prepared into {wanted.target}. Run the command again.")
    return prepared


def _check_run(settings: Settings, data_fingerprint: str, versions: Versions) -> None:
    """Find what would stop the run before the log is prepared, which can take hours."""
    from tagnn.training.hardware import uses_gpu

    RunFolder(settings, data_fingerprint, versions).check_free()
    uses_gpu(settings.trainer)
    if settings.init_from:
        require_same_model(settings.model, settings.init_from)


def _run_job(arguments: Sequence[str]) -> None:
    run_module(_JOB, *arguments, "next_command=false")


def _check_agreement(settings: Settings, prepared: Prepared) -> None:
    stored = flattened(prepared.manifest.settings.model_dump())
    for key, value in flattened(settings.model_dump(include={"data", "graph"}, exclude_unset=True)).items():
        if key not in _SOURCES and value != stored.get(key):
            raise UserError(
                f"{prepared.folder} was prepared with {key}={stored.get(key)}, not {value}. "
                "Leave that setting out, or add data.path=LOG to prepare it again."
            )


def _check_fit(settings: Settings, prepared: Prepared) -> None:
    stored = prepared.manifest.settings
    again = [f"data.path={stored.data.path or 'LOG'}", "data.prepared=NEW_FOLDER"]
    changed = flattened(stored.model_dump(exclude_defaults=True))
    changed |= {f"graph.{key}": getattr(stored.graph, key) for key in ("evidence", "max_positions")}
    again += [f"{key}={value}" for key, value in changed.items() if key not in _SOURCES]
    remedy = f"Prepare it again: {command_line(_JOB, *again)}"
    prepared.manifest.versions.require_features(bool(settings.model.evidence_dim), prepared.folder, remedy)
    needs = {f"graph.hops={settings.model.steps}": stored.graph.hops < settings.model.steps}
    needs[f"graph.evidence={CANDIDATES}"] = settings.model.evidence_dim > 0 and not stored.graph.evidence
    if missing := [setting for setting, lacking in needs.items() if lacking]:
        command = command_line(_JOB, *again, *missing)
        raise UserError(f"this model needs more than {prepared.folder} holds. Prepare it with:\n{command}")
    if stored.graph.max_positions < settings.graph_for_model().max_positions:
        print(
            f"This data holds each prefix's last {stored.graph.max_positions} positions, so the model reads out those."
        )
    if stored.data.split == "none":
        raise UserError(_NOTHING_HELD_OUT)
    if settings.init_from and settings.trainer.max_epochs:
        learnt, held_out = read_card(settings.init_from).learnt_until_ms, prepared.manifest.periods.validation_start_ms
        if held_out is None or held_out <= learnt:
            command = command_line(_JOB, *again, "data.split=time", f"data.new_after_ms={learnt}")
            raise UserError(f"{prepared.folder} holds out sessions that init_from has learnt. Prepare with:\n{command}")
    if faults := prepared.faults():
        raise UserError(f"{faults[0]}. Prepare the data again:\n{command_line(_JOB, *again)}")
