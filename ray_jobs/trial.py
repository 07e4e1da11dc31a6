"""One trial: the fit stage of an ordinary run, in one process or on Ray Train's workers."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ray import tune

from ray_jobs.settings import Point, SweepSettings
from tagnn.config import Settings
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared
from tagnn.training.inputs import graph_key
from tagnn.training.stages import new_run
from tagnn.training.state import State


class Setup(NamedTuple):
    """What all trials share."""

    settings: SweepSettings
    folder: Path
    prepared: dict[str, str]

    def settings_at(self, point: Point, **more: Any) -> Settings:
        prepared = self.prepared[graph_key(self.settings.trial(point))]
        return self.settings.trial(point | {"data.prepared": prepared} | more)


def run_trial(setup: Setup, point: Point) -> None:
    name, sweep = tune.get_context().get_trial_id(), setup.settings.sweep
    own = {
        "output": str(setup.folder / "trials" / name),
        "logger.group": setup.settings.logger.group or setup.folder.name,
        "trainer.enable_progress_bar": False,
        "trainer.accelerator": "gpu" if sweep.gpus else "cpu",
        "trainer.devices": 1,
        "trainer.num_nodes": 1,
    }
    settings = setup.settings_at(point, **own)
    if sweep.workers == 1:
        _fit(settings, tune.report)
    else:
        from ray_jobs.workers import fit_on_workers

        fit_on_workers(functools.partial(_fit, settings), sweep, name, setup.folder / "workers")


def _fit(settings: Settings, send: Callable[[dict[str, Any]], None], **placement: Any) -> None:
    with new_run(settings, Prepared(Location.of(str(settings.data.prepared))), **placement) as run:
        sent = []

        def report(state: State) -> None:
            """ASHA compares the best so far, as that is what a stopped trial would keep."""
            sent.append(state.step)
            summary = run.summary(state)
            progress = {"epochs": summary["epochs"], "steps": state.step, "finished": run.is_fitted(summary)}
            send(state.best_metrics | progress)

        state = run.fit(report)
        if not sent:  # The sweep was interrupted just as this trial ended.
            report(state)
