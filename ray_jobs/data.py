"""Prepare each distinct set of graph settings once, before any trial starts: trials' nodes may lack Java."""

import itertools
from pathlib import Path

import yaml

from ray_jobs.settings import Choices, Point, SweepSettings
from tagnn.config import Settings
from tagnn.data.location import Location
from tagnn.errors import UserError
from tagnn.training.inputs import prepared_for

_SHAPING = ("graph.", "model.steps", "model.positions", "model.evidence_dim")
_MOST_SETS = 64


def graph_key(settings: Settings) -> str:
    return settings.graph_for_model().model_dump_json()


def prepare_all(settings: SweepSettings, folder: Path) -> dict[str, str]:
    """The prepared folder for each ``graph_key``."""
    sets = {graph_key(trial): trial for trial in map(settings.trial, _graph_points(settings))}
    if len(sets) > _MOST_SETS:
        raise UserError(f"the space has {len(sets)} sets of graph settings, and each must be prepared. The most is 64.")
    if len(sets) > 1 and not (settings.data.path or settings.data.table or settings.data.dataset):
        raise UserError("to search graph settings, the sweep needs the log: add data.path=LOG.")
    folders = {}
    for number, (key, trial) in enumerate(sets.items()):
        if len(sets) > 1 and (root := settings.data.prepared):
            places = {"prepared": f"{root}/{number}", "cache": settings.data.cache or f"{root}/stages"}
            trial = trial.model_copy(update={"data": trial.data.model_copy(update=places)})
        request = folder / f"prepare-{number}.yaml"
        tree = trial.model_dump(include={"data", "graph"}, exclude_unset=True) | {"model": trial.model.model_dump()}
        Location.of(request).write(yaml.safe_dump(tree))
        folders[key] = str(prepared_for(trial, ["--config", str(request)]).folder)
    return folders


def _graph_points(settings: SweepSettings) -> list[Point]:
    shaping = {}
    for key, options in settings.space().items():
        if key.startswith(_SHAPING):
            if not isinstance(options, Choices):
                raise UserError(f"each value of {key} has to be prepared: give it choices, not a range.")
            shaping[key] = options.choices
    return [dict(zip(shaping, values, strict=True)) for values in itertools.product(*shaping.values())]
