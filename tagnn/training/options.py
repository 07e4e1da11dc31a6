"""Each of ``model.options`` is used or refused."""

from collections.abc import Collection, Iterator
from typing import Any

import torch

from tagnn.config import ModelSettings
from tagnn.data.stream import SampleStream
from tagnn.errors import UserError
from tagnn.models.base import Model
from tagnn.models.baselines.counting import Counting
from tagnn.models.registry import model_class

_PROBE_SAMPLES = 8


def check_options(settings: ModelSettings) -> None:
    """For a model that lists its options. This needs no data."""
    kind = model_class(settings)
    if issubclass(kind, Counting):
        for name, value in settings.options.items():
            if name not in kind.CHOICES or isinstance(value, str) or value < 0:
                names = ", ".join(kind.CHOICES) or "none"
                raise UserError(f"model.options.{name}={value}: this model's options are numbers from 0: {names}.")
    elif (listed := vars(kind).get("OPTIONS")) is not None:  # A subclass may read more than its parent lists.
        _refuse_others(settings, listed)


def require_options_read(model: Model, stream: SampleStream) -> None:
    """For a model that doesn't list them, see which ones a copy of it reads on a few samples."""
    check_options(model.settings)
    if not model.settings.options or isinstance(model, Counting) or "OPTIONS" in vars(type(model)):
        return
    watched, samples = _Watched(model.settings.options), stream.read(0, 0, min(len(stream), _PROBE_SAMPLES))
    with torch.random.fork_rng([]), torch.no_grad():
        probe = type(model)(model.settings.model_copy(update={"options": watched}), model.store)
        batch = probe.collate(samples, True)
        probe(batch)
        probe.own_loss(batch, torch.tensor(samples["target"].values, dtype=torch.int64))
        probe.eval().scores(probe.collate(samples))
        probe.catalogue()
    _refuse_others(model.settings, sorted(watched.read))


def _refuse_others(settings: ModelSettings, known: Collection[str]) -> None:
    if unknown := [name for name in settings.options if name not in known]:
        raise UserError(f"model.options.{unknown[0]}: {settings.name} has only these: {', '.join(known) or 'none'}.")


class _Watched(dict[str, Any]):
    """Notes the keys that are read."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)

    def __iter__(self) -> Iterator[str]:
        """``**options`` comes through here, and then reads each."""
        return super().__iter__()
