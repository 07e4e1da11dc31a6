"""One trial: the fit stage of an ordinary run, in one process or on Ray Train's workers."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch.distributed as dist
from ray import tune
from ray.tune.trainable import wrap_function

from ray_jobs.settings import Point, SweepSettings
from ray_jobs.stopping import Stopper
from tagnn.config import Settings
from tagnn.data.prepared import Prepared
from tagnn.training.inputs import graph_key
from tagnn.training.stages import new_run
from tagnn.training.state import State


class Setup(NamedTuple):
    """What all trials share."""

    settings: SweepSettings
    folder: Path
    prepared: dict[str, Prepared]  # by graph_key

    def settings_at(self, point: Point, **more: Any) -> Settings:
        return self.settings.trial(point | {"data.prepared": str(self.data_at(point).folder)} | more)

    def data_at(self, point: Point) -> Prepared:
        return self.prepared[graph_key(self.settings.trial(point))]

    def trial_folder(self, name: str) -> Path:
        return self.folder / "trials" / name


def trainable_for(setup: Setup) -> type:
    class Trial(wrap_function(functools.partial(_run_trial, setup))):  # type: ignore[misc]
        def cleanup(self) -> None:
            try:
                super().cleanup()
            finally:
                Stopper(setup.trial_folder(self.trial_id)).stop()

    return Trial


def _run_trial(setup: Setup, point: Point) -> None:
    name, sweep = tune.get_context().get_trial_id(), setup.settings.sweep
    own = {
        "output": str(setup.trial_folder(name)),
        "logger.group": setup.settings.logger.group or setup.folder.name,
        "trainer.enable_progress_bar": False,
        "trainer.accelerator": "gpu" if sweep.gpus else "cpu",
        "trainer.devices": 1,
        "trainer.num_nodes": 1,
    }
    fit = functools.partial(_fit, setup.settings_at(point, **own), setup.data_at(point))
    if sweep.workers == 1:
        fit(tune.report)
    else:
        from ray_jobs.workers import fit_on_workers

        fit_on_workers(fit, sweep, name, setup.folder / "workers")


def _fit(settings: Settings, prepared: Prepared, send: Callable[[dict[str, Any]], None], **placement: Any) -> None:
    stopper = Stopper(Path(str(settings.output)))
    listening = nullcontext() if dist.is_initialized() and dist.get_rank() else stopper.listening()
    with listening, new_run(settings, prepared, stopper, **placement) as run:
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
