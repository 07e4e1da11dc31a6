"""Ray kills a trial as soon as it has stopped it, and W&B would lose what it hasn't written. So ask, and wait."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

_PATIENCE_SECONDS = 30


class Stopper(pl.Callback):
    """Speaks to a trial's rank 0, on whichever node, by renaming a file."""

    def __init__(self, trial: Path) -> None:
        self._running, self._asked = trial.with_suffix(".running"), trial.with_suffix(".stopping")

    @contextmanager
    def listening(self) -> Iterator[None]:
        self._running.parent.mkdir(exist_ok=True)
        self._asked.unlink(missing_ok=True)
        self._running.touch()
        try:
            yield
        finally:
            for file in (self._running, self._asked):
                file.unlink(missing_ok=True)

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.is_global_zero and self._asked.exists():
            raise SystemExit(0)

    def stop(self) -> None:
        with suppress(FileNotFoundError):
            self._running.rename(self._asked)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._asked.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
