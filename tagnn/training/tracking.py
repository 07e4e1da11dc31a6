"""One W&B run for a training. It gets settings and figures, never the users' data."""

import os
import sys
from pathlib import Path
from typing import Any

from tagnn.config import Settings
from tagnn.evaluation.metrics import Metrics


class Tracker:
    """Does nothing until it is started, which only rank 0 does."""

    def __init__(self) -> None:
        self._run: Any = None

    def start(self, settings: Settings, folder: Path, run_id: str, fingerprint: str) -> None:
        if settings.logger.mode == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        def init(mode: Any) -> Any:
            return wandb.init(
                entity=settings.logger.entity,
                project=settings.logger.project,
                dir=folder,
                id=run_id,
                name=folder.name,
                config=shareable(settings) | {"data_fingerprint": fingerprint},
                mode=mode,
                resume="allow" if mode == "online" else None,
                settings=wandb.Settings(
                    silent=True,
                    console="off",
                    disable_git=True,
                    x_disable_meta=True,
                    x_disable_stats=True,
                    init_timeout=30,
                    login_timeout=30,
                ),
            )

        try:
            self._run = init(settings.logger.mode)
        except wandb.Error as error:
            print(f"W&B can't be reached, so this run logs offline. ({error})", file=sys.stderr)
            self._run = init("offline")
        self._run.define_metric("*", step_metric="step")

    def log(self, metrics: Metrics) -> None:
        if self._run:
            self._run.log(metrics)

    def finish(self, failed: bool) -> None:
        if self._run:
            self._run.finish(int(failed))


def shareable(settings: Settings) -> dict[str, Any]:
    """Without the settings that may name users."""
    return settings.model_dump(exclude={"data": {"where", "anonymous_users"}})
