"""The run of a model that learns by gradient descent, on any number of ranks."""

import re
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.utilities.exceptions import SIGTERMException

from tagnn.config import Settings
from tagnn.data.prepared import Prepared
from tagnn.data.shards import Shard
from tagnn.data.stream import SampleStream
from tagnn.errors import UserError
from tagnn.evaluation.metrics import Metrics
from tagnn.evaluation.scoring import fit_blend, score
from tagnn.models.tagnn import TAGNN
from tagnn.training.hardware import new_trainer
from tagnn.training.module import Training
from tagnn.training.run import Run, Summary
from tagnn.training.state import State
from tagnn.training.steps import Negatives, Steps
from tagnn.training.supervisor import Supervisor, Validation

_BLEND_SAMPLES = 4096
_LOST_RANK = re.compile(r"Connection (closed|reset) by peer|Timed out waiting|Broken pipe|NCCL.*(aborted|remote)")


class DescentRun(Run, pl.Callback):
    def __init__(self, settings: Settings, prepared: Prepared, *callbacks: pl.Callback, **placement: Any) -> None:
        super().__init__(settings, prepared)
        self._callbacks, self._placement = callbacks, placement
        self.steps = self._steps(prepared.manifest.shards["train"], "fitted")
        self.last_step = min(settings.trainer.max_epochs * self.steps.an_epoch, settings.trainer.max_steps or 2**62)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        super().__exit__(kind, error, trace)
        if isinstance(error, RuntimeError) and (cause := _LOST_RANK.search(str(error))):
            raise UserError(
                f"another rank has died or stopped answering ({cause[0]}). The same command resumes."
            ) from None

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        """Lightning calls this once the ranks have met."""
        self._device = trainer.strategy.root_device
        if trainer.strategy.broadcast(self.prepared.edition) != self.prepared.edition:
            raise UserError(f"{self.prepared.folder} was prepared again while the ranks started. Repeat the command.")
        if trainer.is_global_zero:
            self.lead()

    def fit(self, report: Callable[[State], None] = lambda _: None) -> State:
        state = State.load(self.folder.checkpoint, self.folder.identity.id)
        last_step = 0 if self.is_fitted(self.summary(state)) else self.last_step
        training = Training(self.model, self.settings, self.steps, state, last_step)
        self._train(training, self.folder.checkpoint, Validation(self._validate, report))
        self.model.load_state_dict(state.best_weights)
        return state

    def summary(self, state: State) -> Summary:
        blend = {"graph_weight": float(self.model.graph_weight)} if isinstance(self.model, TAGNN) else {}
        return state.progress() | {
            "epochs": state.step / self.steps.an_epoch,
            "best_step": state.best_step,
            "stopped_early": state.stalled_checks >= self.settings.train.patience,
            **blend,
        }

    def is_fitted(self, summary: Summary) -> bool:
        return bool(summary["stopped_early"] or summary["steps"] >= self.last_step)

    def final_pass(self, fitted: State) -> Summary:
        """They are mixed with as many older samples, so that those are not forgotten."""
        shards = self.prepared.manifest.shards
        steps = self._steps(shards["final"] + shards["train"][: len(shards["final"])], "events")
        checkpoint = self.folder.final_checkpoint(fitted.step)
        state = State.load(checkpoint, self.folder.identity.id)
        last_step = min(self.settings.train.final_epochs * steps.an_epoch, fitted.step)
        self._train(Training(self.model, self.settings, steps, state, last_step), checkpoint, None)
        if state.average:
            self.model.load_state_dict(state.average)
        return {"steps": state.step, "seconds": state.seconds}

    def _steps(self, shards: list[Shard], counted: str) -> Steps:
        recipe, seed, negatives = self.settings.train, self.settings.seed, None
        if recipe.loss == "sampled_softmax":
            negatives = Negatives(self.prepared.store.column("items", counted), recipe.negatives, seed)
        stream = SampleStream(self.prepared.shard_folder, shards, seed)
        return Steps(stream, recipe.batch_size, self.model.collate, negatives)

    def _train(self, training: Training, checkpoint: Path, validation: Validation | None) -> None:
        supervisor = Supervisor(training, checkpoint, self.tracker.log if validation else lambda _: None, validation)
        try:
            new_trainer(self.settings.trainer, [self, supervisor, *self._callbacks], **self._placement).fit(training)
        except SIGTERMException:  # Before the supervisor takes the signal over, Lightning would exit with 0.
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit as stop:  # Lightning turns Ctrl-C into an exit with 1.
            raise stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop from None
        self.model.to(self._device)

    def _validate(self) -> Metrics:
        stream, limit = self.held_out("validation"), self.settings.train.validation_samples
        if isinstance(self.model, TAGNN) and self.model.head:
            fit_blend(self.model, stream, min(limit, _BLEND_SAMPLES))
        return score(self.model, stream, limit, self.label("validation"))
