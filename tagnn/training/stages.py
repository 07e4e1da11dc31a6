"""A whole training: fit, test, the final pass, and the model folder."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from tagnn.config import Settings
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared
from tagnn.errors import DamageError, UserError
from tagnn.evaluation.scoring import Observer
from tagnn.models.baselines.counting import Counting
from tagnn.models.registry import model_class
from tagnn.serving.card import CARD, WEIGHTS, read_card
from tagnn.serving.folder import save_model, verify
from tagnn.training.counting import CountingRun
from tagnn.training.descent import DescentRun
from tagnn.training.launch import is_launched
from tagnn.training.run import Run
from tagnn.training.state import State


def new_run(settings: Settings, prepared: Prepared, *callbacks: pl.Callback, **placement: Any) -> Run:
    if issubclass(model_class(settings.model), Counting):
        return CountingRun(settings, prepared)
    return DescentRun(settings, prepared, *callbacks, **placement)


def fit_and_test(run: Run, observe: Observer | None = None) -> tuple[State, dict[str, Any]]:
    state = run.fit()
    return state, {
        "model": run.settings.model.name,
        "scored": "the best model on validation, fitted on the train split only",
        "validation": state.best_metrics,
        "test": run.test(observe),
        "train": run.summary(state),
    }


def train(settings: Settings, prepared: Prepared) -> tuple[Path, dict[str, Any]] | None:
    """The run's folder and its metrics; None on ranks other than 0."""
    run = new_run(settings, prepared) if settings.trainer.max_epochs else Run(settings, prepared)
    metrics = run.folder.read_metrics()
    if metrics and run.is_fitted(metrics["train"]) and run.folder.model.exists():
        remedy, model = (
            f"Delete {run.folder.model}, and the same command writes it again.",
            Location.of(run.folder.model),
        )
        if not (model / CARD).exists():
            raise DamageError(f"{model / CARD} is missing. {remedy}")
        verify(model, read_card(run.folder.model), remedy)
        return run.folder.path, metrics
    with run:
        metrics, learnt_until_ms = _learn(run) if settings.trainer.max_epochs else _refresh(run)
        if run.leads:
            save_model(run.folder.model, run.model, settings.train, prepared, learnt_until_ms)
            run.finish(metrics)
            run.tracker.log_weights(run.folder.model / WEIGHTS, run.settings)
    return (run.folder.path, run.folder.read_metrics() or metrics) if run.leads else None


def _learn(run: Run) -> tuple[dict[str, Any], int]:
    (state, metrics), manifest = fit_and_test(run), run.prepared.manifest
    if manifest.shards["final"] and run.settings.train.final_epochs:
        saved = "the scored model, trained further on the validation and test periods"
        return metrics | {"saved": saved, "final": run.final_pass(state)}, manifest.periods.last_event_ms
    unseen = manifest.periods.test_start_ms  # Validation has chosen the weights, so it counts as learnt.
    return metrics | {"saved": "the scored model"}, manifest.periods.last_event_ms if unseen is None else unseen - 1


def _refresh(run: Run) -> tuple[dict[str, Any], int]:
    if is_launched():
        raise UserError("trainer.max_epochs=0 trains nothing. Start it as one process, with no launcher.")
    run.lead()
    metrics = {
        "model": run.settings.model.name,
        "saved": "the weights of init_from, with this log's items, index and histories",
        "train": State().progress() | {"stopped_early": False},
    }
    return metrics, read_card(str(run.settings.init_from)).learnt_until_ms
