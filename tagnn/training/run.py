"""A training, stage by stage."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from tagnn.config import Settings
from tagnn.data.prepared import Prepared
from tagnn.data.stream import SampleStream
from tagnn.evaluation.metrics import Metrics
from tagnn.evaluation.scoring import score
from tagnn.models.tagnn import TAGNN
from tagnn.serving.folder import save_model
from tagnn.training.folder import RunFolder
from tagnn.training.hardware import new_trainer
from tagnn.training.module import Training
from tagnn.training.state import State
from tagnn.training.steps import steps_an_epoch
from tagnn.training.supervisor import Supervisor
from tagnn.training.tracking import Tracker


class Run(pl.Callback):
    """Every rank calls the stages, in order. ``leads`` tells rank 0, which alone writes, from the others."""

    def __init__(self, settings: Settings, prepared: Prepared) -> None:
        self.settings = settings.model_copy(update=dict(prepared.manifest.settings))
        self.prepared = prepared
        self.folder, self.tracker = RunFolder(self.settings, prepared.manifest.fingerprint), Tracker()
        self.steps_an_epoch = steps_an_epoch(self.stream("train"), settings.train.batch_size)
        self.last_step = min(settings.trainer.max_epochs * self.steps_an_epoch, settings.trainer.max_steps or 2**62)
        torch.manual_seed(settings.seed)
        self.model = TAGNN(settings.model, prepared.manifest.counts.items)
        self.leads, self._started = False, False

    def stream(self, fold: str) -> SampleStream:
        """All runs on one set of data share their validation sample."""
        seed = self.settings.seed if fold in ("train", "final") else self.settings.data.seed
        return SampleStream(self.prepared.shard_folder, self.prepared.manifest.shards[fold], seed)

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        """Lightning calls this once the ranks have met."""
        self.leads, self._device = trainer.is_global_zero, trainer.strategy.root_device
        if self.leads and not self._started:
            self.folder.claim()
            identity = self.folder.identity
            self.tracker.start(self.settings, self.folder.path, identity.id, identity.data_fingerprint)
        self._started = True

    def fit(self) -> State:
        """Train until validation stops improving, and leave the model with its best weights."""
        state = State.load(self.folder.checkpoint)
        stopped = state.checks_since_best >= self.settings.train.patience
        training = Training(self.model, self.settings, self.stream("train"), state, 0 if stopped else self.last_step)
        limit = self.settings.train.validation_samples
        self._train(training, self.folder.checkpoint, lambda: self._score("validation", limit))
        self.model.load_state_dict(state.best_weights)
        return state

    def test(self) -> Metrics:
        metrics = self._score("test")
        self.tracker.log({f"test/{name}": value for name, value in metrics.items()})
        return metrics

    def _train(self, training: Training, checkpoint: Path, validate: Callable[[], Metrics] | None) -> None:
        if 0 < training.state.step < training.last_step and not self._started:
            print(f"Resuming at step {training.state.step}.")
        supervisor = Supervisor(training, checkpoint, self.tracker.log, validate)
        new_trainer(self.settings.trainer, [self, supervisor]).fit(training)
        self.model.to(self._device)

    def _score(self, fold: str, limit: int | None = None) -> Metrics:
        return score(self.model, self.stream(fold), limit, fold if self.settings.trainer.enable_progress_bar else None)


def train(settings: Settings, prepared: Prepared) -> tuple[Path, dict[str, Any]] | None:
    """The run's folder and its metrics; None on ranks other than 0."""
    run = Run(settings, prepared)
    metrics = run.folder.read_metrics()
    done = metrics and (metrics["train"]["stopped_early"] or metrics["train"]["steps"] >= run.last_step)
    if metrics and done and run.folder.model.exists():
        return run.folder.path, metrics
    failed = True
    try:
        state = run.fit()
        metrics = {"validation": state.best_metrics, "test": run.test(), "train": _summary(run, state)}
        if run.leads:
            save_model(run.folder.model, run.model, prepared)
            run.folder.write_metrics(metrics)
        failed = False
    finally:
        run.tracker.finish(failed)
        run.folder.release()
    return (run.folder.path, metrics) if run.leads else None


def _summary(run: Run, state: State) -> dict[str, float]:
    return {
        "samples_per_second": state.samples / state.seconds,
        "seconds": state.seconds,
        "samples": state.samples,
        "steps": state.step,
        "epochs": state.step / run.steps_an_epoch,
        "best_step": state.best_step,
        "stopped_early": state.checks_since_best >= run.settings.train.patience,
    }
