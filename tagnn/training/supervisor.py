"""What happens between steps: progress, validation, checkpoints, and stopping all ranks together."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from tqdm import tqdm

from tagnn.errors import UserError
from tagnn.evaluation.metrics import CHOSEN_BY, Metrics
from tagnn.training.module import Training
from tagnn.training.state import State
from tagnn.training.steps import Step

_STEPS_A_CHECK = 10  # Ranks compare notes this often. In between, no step waits for the host.
_AVERAGES_AN_EPOCH = 8


def _reaches(step: int, interval: float) -> bool:
    """Whether a multiple of ``interval`` falls within this step.

    >>> [step for step in range(1, 11) if _reaches(step, 2.5)]
    [3, 5, 8, 10]
    """
    return step // interval > (step - 1) // interval


class Validation(NamedTuple):
    measure: Callable[[], Metrics]
    report: Callable[[State], None]  # Called once the result is saved.


class Supervisor(pl.Callback):
    def __init__(
        self,
        training: Training,
        checkpoint: Path,
        log: Callable[[Metrics], None],
        validation: Validation | None,
    ) -> None:
        self.training, self.checkpoint, self.log_metrics, self.validation = training, checkpoint, log, validation
        self.settings, self.state = training.settings, training.state
        self._losses: list[torch.Tensor] = []
        self._samples, self._signalled = 0, False

    def on_train_start(self, trainer: pl.Trainer, _: pl.LightningModule) -> None:
        self._clock = self._saved = self._idle = time.monotonic()
        if trainer.is_global_zero and self.state.step:
            print(f"Resuming at step {self.state.step}.", flush=True)
        shown = trainer.is_global_zero and self.settings.trainer.enable_progress_bar
        self._bar = tqdm(
            initial=self.state.step, total=self.training.last_step, unit="step", leave=False, disable=not shown or None
        )
        if threading.current_thread() is threading.main_thread():
            # Lightning's own handler exits with 0, and only on the rank that was signalled.
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_signalled", True))

    def on_train_batch_start(self, *_: Any) -> None:
        self.state.waited += time.monotonic() - self._idle

    def on_train_batch_end(
        self, trainer: pl.Trainer, _: pl.LightningModule, outputs: Any, batch: Step, __: int
    ) -> None:
        state, length = self.state, self.training.steps.an_epoch
        state.step += 1
        self._samples += batch.samples
        self._losses.append(outputs["loss"])
        self._bar.update()
        recipe, last = self.settings.train, state.step == self.training.last_step
        due = last or _reaches(
            state.step, max(recipe.min_validation_steps, length * self.settings.trainer.val_check_interval)
        )
        if recipe.averaging and (due or _reaches(state.step, length / _AVERAGES_AN_EPOCH)):
            self.training.update_average()
        if not due and state.step % _STEPS_A_CHECK:
            self._idle = time.monotonic()
            return
        signalled, overdue = self._compare_notes(trainer)
        if due and self.validation:
            with self.training.averaged():
                self._keep_if_best(trainer, self.validation.measure())
        if due or signalled or overdue:
            if trainer.is_global_zero:
                self.training.snapshot().save(self.checkpoint)
            self._saved = time.monotonic()
        if signalled:
            self._stop(trainer)
        if due and self.validation:
            self.validation.report(state)
        self._clock = self._idle = time.monotonic()

    def on_train_end(self, trainer: pl.Trainer, _: pl.LightningModule) -> None:
        self._bar.close()
        if trainer.strategy.reduce_boolean_decision(self._signalled, all=False):  # during the last validation
            self._stop(trainer)

    def _stop(self, trainer: pl.Trainer) -> None:
        trainer.strategy.barrier()
        if trainer.is_global_zero:
            tqdm.write(
                f"Stopped by SIGTERM, and saved at step {self.state.step}. The same command resumes.", sys.stderr
            )
        raise SystemExit(128 + signal.SIGTERM)

    def _compare_notes(self, trainer: pl.Trainer) -> tuple[bool, bool]:
        """Whether any rank was signalled, and whether a checkpoint is overdue."""
        overdue = time.monotonic() - self._saved > self.settings.trainer.checkpoint_seconds
        losses = torch.stack(self._losses).float() / trainer.world_size
        notes = torch.cat([losses, losses.new_tensor([self._signalled, overdue])])
        if trainer.world_size > 1:
            dist.all_reduce(notes)
        *means, signalled, overdue_ranks = notes.tolist()
        for step, loss in enumerate(means, self.state.step - len(means) + 1):
            if not math.isfinite(loss):
                raise UserError(f"the loss is {loss} at step {step}. Lower train.learning_rate, with a new output.")
        seconds, mean = time.monotonic() - self._clock, sum(means) / len(means)
        self.state.seconds += seconds
        self.state.samples += self._samples
        self.log_metrics({"step": self.state.step, "loss": mean, "samples_per_second": self._samples / seconds})
        self._bar.set_postfix_str(f"epoch {self.state.step / self.training.steps.an_epoch:.1f}, loss {mean:.3f}", False)
        self._losses, self._samples = [], 0
        return signalled > 0, overdue_ranks > 0

    def _keep_if_best(self, trainer: pl.Trainer, metrics: Metrics) -> None:
        state = self.state
        score, to_beat = metrics[CHOSEN_BY], state.best_metrics.get(CHOSEN_BY, -1)
        best = score > to_beat
        state.stalled_checks = 0 if score > to_beat * (1 + self.settings.train.min_gain) else state.stalled_checks + 1
        if best:
            state.best_metrics, state.best_step = metrics, state.step
            state.best_weights = self.training.weights()
        trainer.should_stop = state.stalled_checks >= self.settings.train.patience
        self.log_metrics({"step": state.step} | {f"validation/{name}": value for name, value in metrics.items()})
        if trainer.is_global_zero:
            tqdm.write(
                f"epoch {state.step / self.training.steps.an_epoch:5.2f}  step {state.step:>6}  validation "
                f"recall@20 {metrics['recall@20']:.4f}  mrr@20 {metrics['mrr@20']:.4f}{'  best' * best}"
            )
