"""Search for the settings that do best on validation. Test data is never read.

    python -m ray_jobs.sweep +experiment=tmall data.path=LOG output=DIR sweep.trials=32

The same command resumes an interrupted sweep.
"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ray_jobs.cluster import connected
from ray_jobs.settings import SweepSettings
from tagnn import cli
from tagnn.config import fingerprint
from tagnn.errors import UserError

if TYPE_CHECKING:
    from ray_jobs.trial import Study


def main(settings: SweepSettings) -> None:
    from ray_jobs.data import prepare_all
    from tagnn.data.location import Location
    from tagnn.training.inputs import with_implied_model

    settings, sweep = with_implied_model(settings, sys.argv[1:]), settings.sweep
    binding = cli.flattened(settings.model_dump(exclude={"sweep": {"address"}, "logger": True, "output": True}))
    folder = Path(settings.output or f"runs/sweep-{fingerprint(binding)[:8]}").expanduser().resolve()
    prepared = prepare_all(settings, folder)
    with (Location.of(folder) / ".lock").locked(), connected(sweep.address, dashboard=sweep.workers > 1):
        from ray_jobs.search import search
        from ray_jobs.trial import Study

        study = Study(settings, folder, prepared)
        _claim(study, binding)
        trials = search(study)
    print(_leaderboard(trials))
    if sum(trial.is_finished() for trial in trials) < sweep.trials:
        raise UserError("the sweep was interrupted. The same command resumes it.")
    _write_best(study, trials)


def _claim(study: "Study", binding: dict[str, Any]) -> None:
    from tagnn.data.location import Location
    from tagnn.data.prepared import Prepared

    record = Location.of(study.folder / "sweep.json")
    data = sorted(Prepared(Location.of(folder)).manifest.fingerprint for folder in study.prepared.values())
    ours = {"format": 1, "the data": data} | binding
    theirs = json.loads(record.read()) if record.exists() else ours
    if changed := [key for key in ours if key in theirs and ours[key] != theirs[key]]:
        raise UserError(f"{study.folder} holds another sweep, which differs in {changed[0]}. Choose another output.")
    record.write(json.dumps(ours, indent=1))


def _ranked(trials: list[Any]) -> list[Any]:
    from tagnn.training.supervisor import CHOSEN_BY

    scored = [trial for trial in trials if trial.status != "ERROR" and CHOSEN_BY in trial.last_result]
    return sorted(scored, key=lambda trial: -trial.last_result[CHOSEN_BY])


def _leaderboard(trials: list[Any]) -> str:
    lines = ["\ntrial  ndcg@20  recall@20  mrr@20  epochs  ended     settings"]
    for trial in _ranked(trials):
        result = trial.last_result
        ended = "finished" if result["finished"] else "stopped" if trial.is_finished() else "not yet"
        point = " ".join(
            f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in trial.config.items()
        )
        scores = (
            f"{result['ndcg@20']:7.4f}  {result['recall@20']:9.4f}  {result['mrr@20']:6.4f}  {result['epochs']:6.1f}"
        )
        lines.append(f"{trials.index(trial):>5}  {scores}  {ended:<8}  {point}")
    for trial in trials:
        if trial.status == "ERROR":
            reason = str(trial.get_error() or "no reason was recorded").strip().splitlines()[-1]
            lines.append(f"{trials.index(trial):>5}  failed: {reason}")
    return "\n".join(lines)


def _write_best(study: "Study", trials: list[Any]) -> None:
    if not (ranked := _ranked(trials)):
        raise UserError("every trial failed.")
    result, best = ranked[0].last_result, study.settings_at(ranked[0].config)
    tree = best.model_dump(include={"model": True, "train": True, "seed": True, "data": {"prepared"}})
    tree["trainer"] = best.trainer.model_dump(include={"max_epochs", "max_steps", "val_check_interval", "precision"})
    if not result["finished"]:  # Its score is from the step at which ASHA stopped it.
        tree["trainer"]["max_steps"] = result["steps"]
    file = study.folder / "best.yaml"
    file.write_text(yaml.safe_dump(tree), "utf-8")
    print(f"Wrote {file}: trial {trials.index(ranked[0])}.")
    print("Next:", cli.command_line("tagnn.train", "--config", str(file), f"output={study.folder / 'best'}"))


if __name__ == "__main__":
    cli.run(main, SweepSettings, __doc__)
