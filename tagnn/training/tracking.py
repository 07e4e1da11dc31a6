"""One W&B run for a training. It gets settings and figures, never the users' data."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from tagnn.config import Settings
from tagnn.evaluation.metrics import Metrics

_PATIENCE_SECONDS = 15


class Tracker:
    """Does nothing until it is started, which only rank 0 does."""

    def __init__(self) -> None:
        self._run: Any = None

    def start(self, settings: Settings, folder: Path, run_id: str, fingerprint: str) -> None:
        if settings.logger.mode == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        if not os.access(os.path.expanduser("~"), os.W_OK):
            for variable in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
                os.environ.setdefault(variable, os.path.abspath(folder / "wandb"))
        import wandb

        def init(mode: Any) -> Any:
            return wandb.init(
                entity=settings.logger.entity,
                project=settings.logger.project,
                group=settings.logger.group,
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
                    init_timeout=_PATIENCE_SECONDS,
                    login_timeout=_PATIENCE_SECONDS,
                    finish_timeout=10 * _PATIENCE_SECONDS,
                ),
            )

        try:
            self._run = init(settings.logger.mode)
        except (wandb.Error, OSError) as error:
            print(f"W&B can't be reached, so this run logs offline. ({error})", file=sys.stderr)
            wandb.teardown()  # The failed attempt still holds the run's id, in our service or in a parent process's.
            os.environ.pop("WANDB_SERVICE", None)
            self._run = init("offline")
        self._run.define_metric("*", step_metric="step")

    def log(self, metrics: Metrics) -> None:
        if self._run:
            self._run.log(metrics)

    def log_weights(self, file: Path, settings: Settings) -> None:
        if self._run and settings.logger.artifact:
            import wandb

            artifact = wandb.Artifact(f"model-{self._run.id}", "model")
            artifact.add_file(str(file))
            with artifact.new_file("settings.json") as stream:
                json.dump(shareable(settings), stream, indent=1)
            self._run.log_artifact(artifact)

    def finish(self, failed: bool) -> None:
        if self._run:
            self._run.finish(int(failed))


def shareable(settings: Settings) -> dict[str, Any]:
    """Without the settings that may name users."""
    return settings.model_dump(exclude={"data": {"where", "anonymous_users"}})
