"""A sweep's leaderboard, and its best settings."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ray_jobs.settings import Point
from ray_jobs.trial import Setup
from tagnn.cli import literally
from tagnn.data.location import Location
from tagnn.errors import UserError
from tagnn.evaluation.metrics import CHOSEN_BY


class Outcome(NamedTuple):
    number: int
    point: Point
    result: dict[str, Any]  # the last that it reported
    over: bool
    failure: str | None


def ranked(outcomes: list[Outcome]) -> list[Outcome]:
    scored = [outcome for outcome in outcomes if not outcome.failure and CHOSEN_BY in outcome.result]
    return sorted(scored, key=lambda outcome: (-outcome.result[CHOSEN_BY], outcome.number))


def leaderboard(outcomes: list[Outcome]) -> str:
    lines = ["\ntrial  ndcg@20  recall@20  mrr@20  epochs  ended     settings"]
    for number, point, result, over, _ in ranked(outcomes):
        ended = "finished" if result["finished"] else "stopped" if over else "paused"
        values = " ".join(f"{key}={value:{'.3g' if isinstance(value, float) else ''}}" for key, value in point.items())
        scores = f"{result['ndcg@20']:7.4f}  {result['recall@20']:9.4f}  {result['mrr@20']:6.4f}"
        lines.append(f"{number:>5}  {scores}  {result['epochs']:6.1f}  {ended:<8}  {values}")
    return "\n".join(lines + [f"{o.number:>5}  failed: {o.failure}" for o in outcomes if o.failure])


def write_best(setup: Setup, outcomes: list[Outcome], file: Path) -> Outcome:
    if not (winner := next(iter(ranked(outcomes)), None)):
        raise UserError("every trial failed.")
    best = setup.settings_at(winner.point)
    tree = best.model_dump(
        include={
            "model": True,
            "train": True,
            "seed": True,
            "init_from": True,
            "allow_shrinking": True,
            "data": {"prepared"},
        }
    )
    tree["trainer"] = best.trainer.model_dump(include={"max_epochs", "max_steps", "val_check_interval", "precision"})
    if not winner.result["finished"]:  # Its score is from the step at which ASHA stopped it.
        tree["trainer"]["max_steps"] = winner.result["steps"]
    Location.of(file).write(yaml.safe_dump(literally(tree)))
    return winner
