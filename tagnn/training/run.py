"""A training, stage by stage."""

import re
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.exceptions import SIGTERMException

from tagnn.config import Settings
from tagnn.data.prepared import Prepared
from tagnn.data.shards import Shard
from tagnn.data.stream import SampleStream
from tagnn.errors import UserError
from tagnn.evaluation.metrics import Metrics
from tagnn.evaluation.scoring import fit_blend, score
from tagnn.models.tagnn import TAGNN
from tagnn.serving.folder import WEIGHTS, save_model
from tagnn.training.folder import RunFolder
from tagnn.training.hardware import new_trainer
from tagnn.training.module import Training
from tagnn.training.state import State
from tagnn.training.steps import Negatives, Steps
from tagnn.training.supervisor import Supervisor, Validation
from tagnn.training.tracking import Tracker

_BLEND_SAMPLES = 4096
_LOST_RANK = re.compile(r"Connection (closed|reset) by peer|Timed out waiting|Broken pipe|NCCL.*(aborted|remote)")


class Run(pl.Callback):
    """Every rank enters it and calls the stages, in order. Only rank 0 ``leads``, and writes."""

    def __init__(self, settings: Settings, prepared: Prepared, **placement: Any) -> None:
        self._placement = placement
        self.settings = settings.model_copy(update=dict(prepared.manifest.settings))
        self.prepared = prepared
        self.folder, self.tracker = RunFolder(self.settings, prepared.manifest.fingerprint), Tracker()
        self.steps = self._steps(prepared.manifest.shards["train"], "fitted")
        self.last_step = min(settings.trainer.max_epochs * self.steps.an_epoch, settings.trainer.max_steps or 2**62)
        torch.manual_seed(settings.seed)
        self.model = TAGNN(settings.model, prepared.manifest.counts.items)
        self.leads, self._started = False, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.tracker.finish(failed=error is not None and not (isinstance(error, SystemExit) and error.code == 0))
        self.folder.release()
        if isinstance(error, RuntimeError) and (cause := _LOST_RANK.search(str(error))):
            raise UserError(
                f"another rank has died or stopped answering ({cause[0]}). The same command resumes."
            ) from None

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        """Lightning calls this once the ranks have met."""
        self.leads, self._device = trainer.is_global_zero, trainer.strategy.root_device
        if self.leads and not self._started:
            self.folder.claim()
            identity = self.folder.identity
            self.tracker.start(self.settings, self.folder.path, identity.id, identity.data_fingerprint)
        self._started = True

    def fit(self, report: Callable[[State], None] = lambda _: None) -> State:
        """Train until validation stalls, and keep the best weights. ``report`` follows each validation."""
        state = State.load(self.folder.checkpoint)
        training = Training(
            self.model, self.settings, self.steps, state, 0 if self.is_fitted(state) else self.last_step
        )
        self._train(training, self.folder.checkpoint, Validation(self._validate, report))
        self.model.load_state_dict(state.best_weights)
        return state

    def is_fitted(self, state: State) -> bool:
        return state.step >= self.last_step or state.stalled_checks >= self.settings.train.patience

    def test(self) -> Metrics:
        metrics = score(self.model, self._held_out("test"), None, self._label("test"))
        self.tracker.log({f"test/{name}": value for name, value in metrics.items()})
        return metrics

    def final_pass(self, fitted: State) -> State | None:
        """Learn the periods that were held out, mixed with as many older samples, so that those are not forgotten."""
        shards, recipe = self.prepared.manifest.shards, self.settings.train
        if not shards["final"] or not recipe.final_epochs:
            return None
        steps = self._steps(shards["final"] + shards["train"][: len(shards["final"])], "events")
        checkpoint = self.folder.final_checkpoint(fitted.step)
        state = State.load(checkpoint)
        last_step = min(recipe.final_epochs * steps.an_epoch, fitted.step)
        self._train(Training(self.model, self.settings, steps, state, last_step), checkpoint, None)
        if state.average:
            self.model.load_state_dict(state.average)
        return state

    def _steps(self, shards: list[Shard], counted: str) -> Steps:
        recipe, seed, negatives = self.settings.train, self.settings.seed, None
        if recipe.loss == "sampled_softmax":
            negatives = Negatives(self.prepared.store.column("items", counted), recipe.negatives, seed)
        stream = SampleStream(self.prepared.shard_folder, shards, seed)
        return Steps(stream, recipe.batch_size, self.settings.model, negatives)

    def _train(self, training: Training, checkpoint: Path, validation: Validation | None) -> None:
        supervisor = Supervisor(training, checkpoint, self.tracker.log if validation else lambda _: None, validation)
        try:
            new_trainer(self.settings.trainer, [self, supervisor], **self._placement).fit(training)
        except SIGTERMException:  # Before the supervisor takes the signal over, Lightning would exit with 0.
            raise SystemExit(128 + signal.SIGTERM) from None
        self.model.to(self._device)

    def _validate(self) -> Metrics:
        stream, limit = self._held_out("validation"), self.settings.train.validation_samples
        if self.model.head:
            fit_blend(self.model, stream, min(limit, _BLEND_SAMPLES))
        return score(self.model, stream, limit, self._label("validation"))

    def _held_out(self, fold: str) -> SampleStream:
        """Seeded by the data, so that all runs on it share their validation sample."""
        return SampleStream(self.prepared.shard_folder, self.prepared.manifest.shards[fold], self.settings.data.seed)

    def _label(self, text: str) -> str | None:
        return text if self.settings.trainer.enable_progress_bar else None


def train(settings: Settings, prepared: Prepared) -> tuple[Path, dict[str, Any]] | None:
    """The run's folder and its metrics; None on ranks other than 0."""
    run = Run(settings, prepared)
    metrics = run.folder.read_metrics()
    done = metrics and (metrics["train"]["stopped_early"] or metrics["train"]["steps"] >= run.last_step)
    if metrics and done and run.folder.model.exists():
        return run.folder.path, metrics
    with run:
        state = run.fit()
        metrics = {
            "model": settings.model.name,
            "scored": "the best model on validation, fitted on the train split only",
        }
        metrics |= {"validation": state.best_metrics, "test": run.test(), "train": _summary(run, state)}
        metrics["saved"] = "the scored model"
        if final := run.final_pass(state):
            metrics["saved"] = "the scored model, trained further on the validation and test periods"
            metrics["final"] = {"steps": final.step, "seconds": final.seconds}
        if run.leads:
            save_model(run.folder.model, run.model, prepared)
            run.folder.write_metrics(metrics)
            run.tracker.log_weights(run.folder.model / WEIGHTS, run.settings)
    return (run.folder.path, metrics) if run.leads else None


def _summary(run: Run, state: State) -> dict[str, float]:
    return {
        "samples_per_second": state.samples / state.seconds,
        "seconds": state.seconds,
        "samples": state.samples,
        "steps": state.step,
        "epochs": state.step / run.steps.an_epoch,
        "graph_weight": float(run.model.graph_weight),
        "best_step": state.best_step,
        "stopped_early": state.stalled_checks >= run.settings.train.patience,
    }
