"""Optuna proposes trials, and ASHA stops the weak ones."""

import logging
import os
import warnings
from typing import Any

import optuna
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from ray_jobs.folder import SEARCH_FOLDER
from ray_jobs.results import Outcome
from ray_jobs.settings import Choices, Point, Range
from ray_jobs.trial import Setup, trainable_for
from tagnn.evaluation.metrics import CHOSEN_BY

_DRIVER = {"cpu": 0, "memory": 2**20}  # It only waits for its workers.


class _Progress(tune.Callback):  # type: ignore[misc]
    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Point, **_: Any) -> None:
        print(
            f"trial {_number(trial):>3}  epoch {result['epochs']:5.2f}  best {CHOSEN_BY} {result[CHOSEN_BY]:.4f}",
            flush=True,
        )


def search(setup: Setup) -> list[Outcome]:
    """An interrupted search returns too, and continues when called again."""
    os.environ.setdefault("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # The leaderboard names failures, without their traces.
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    warnings.filterwarnings("ignore", "The reported value is ignored")  # A resumed trial counts its reports from 1.
    sweep, stored = setup.settings.sweep, str(setup.folder / SEARCH_FOLDER)
    resources = _DRIVER if sweep.workers > 1 else {"cpu": sweep.cpus, "gpu": sweep.gpus}
    trainable = tune.with_resources(trainable_for(setup), resources)
    tuner = tune.Tuner.restore(stored, trainable) if tune.Tuner.can_restore(stored) else _new_tuner(setup, trainable)
    return sorted(map(_outcome, tuner.fit()._experiment_analysis.trials))


def _number(trial: Any) -> int:
    """Unlike its place in Ray's list, this survives an interruption."""
    return int(trial.experiment_tag.partition("_")[0]) - 1


def _outcome(trial: Any) -> Outcome:
    failure = str(trial.get_error()).strip().splitlines()[-1] if trial.status == "ERROR" else None
    over = bool(failure or trial.last_result.get("done"))  # By its status, an interrupted trial is over too.
    return Outcome(_number(trial), trial.config, trial.last_result, over, failure)


def _new_tuner(setup: Setup, trainable: Any) -> Any:
    settings, sweep = setup.settings, setup.settings.sweep
    defaults = settings.defaults()
    space = {key: _distribution(options, settings.is_whole(key)) for key, options in settings.space().items()}
    searcher = OptunaSearch(space, CHOSEN_BY, "max", points_to_evaluate=[defaults], seed=settings.seed)
    most_epochs = settings.trainer.max_epochs + 1  # Trials end by themselves.
    scheduler = ASHAScheduler(
        "epochs", max_t=most_epochs, grace_period=min(sweep.grace_epochs, most_epochs), reduction_factor=2
    )
    have = ray.cluster_resources()
    room = (
        min(have["CPU"] / sweep.cpus, have.get("GPU", 0) / sweep.gpus if sweep.gpus else have["CPU"]) // sweep.workers
    )
    config = tune.TuneConfig(
        metric=CHOSEN_BY,
        mode="max",
        search_alg=searcher,
        scheduler=scheduler,
        num_samples=sweep.trials,
        max_concurrent_trials=sweep.concurrent or max(1, int(room)),
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    run = tune.RunConfig(SEARCH_FOLDER, str(setup.folder), verbose=0, callbacks=[_Progress()])
    return tune.Tuner(trainable, tune_config=config, run_config=run)


def _distribution(options: Range | Choices, whole: bool) -> optuna.distributions.BaseDistribution:
    if isinstance(options, Choices):
        return optuna.distributions.CategoricalDistribution(options.choices)
    if whole:
        return optuna.distributions.IntDistribution(round(options.low), round(options.high), options.log)
    return optuna.distributions.FloatDistribution(options.low, options.high, options.log)
