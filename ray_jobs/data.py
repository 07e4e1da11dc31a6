"""Prepare each distinct set of graph settings once, before any trial starts: trials' nodes may lack Java."""

import itertools
from pathlib import Path

from ray_jobs.folder import trials_in
from ray_jobs.settings import Choices, Point, SweepSettings
from tagnn.data.prepared import Prepared
from tagnn.errors import UserError
from tagnn.training.inputs import graph_key, prepared_for_each

_SHAPING = ("graph.", "model.steps", "model.positions", "model.evidence_dim")
_MOST_SETS = 64


def prepare_all(settings: SweepSettings, folder: Path) -> dict[str, Prepared]:
    """The prepared data for each ``graph_key``."""
    sets = {graph_key(trial): trial for trial in map(settings.trial, _graph_points(settings))}
    if len(sets) > _MOST_SETS:
        raise UserError(f"the space has {len(sets)} sets of graph settings, and each must be prepared. The most is 64.")
    if len(sets) > 1 and not (settings.data.path or settings.data.table or settings.data.dataset):
        raise UserError("to search graph settings, the sweep needs the log: add data.path=LOG.")
    return prepared_for_each(list(sets.values()), folder, trials_in(folder))


def _graph_points(settings: SweepSettings) -> list[Point]:
    shaping = {}
    for key, options in settings.space().items():
        if key.startswith(_SHAPING):
            if not isinstance(options, Choices):
                raise UserError(f"each value of {key} has to be prepared: give it choices, not a range.")
            shaping[key] = options.choices
    return [dict(zip(shaping, values, strict=True)) for values in itertools.product(*shaping.values())]
