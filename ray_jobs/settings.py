"""A sweep's settings, and those of its trials."""

from typing import Any, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from tagnn.cli import flattened, validated
from tagnn.config import Section, Settings
from tagnn.errors import UserError

Point = dict[str, Any]  # values by dotted key


class Range(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high and, with log, above 0")
        return self


class Choices(Section):
    choices: list[bool | int | float | str]


class Sweep(Section):
    space: dict[str, Range | Choices]
    """What to search. Set it in a sweep= config."""
    trials: PositiveInt = 16
    """How many trials, the defaults included."""
    concurrent: PositiveInt | None = None
    """The most trials at once. Unset: as many as fit."""
    workers: PositiveInt = 1
    """DDP workers for each trial."""
    cpus: PositiveInt = 1
    """For each worker."""
    gpus: NonNegativeFloat = 0
    """For each worker. With one worker it may be a fraction."""
    grace_epochs: PositiveFloat = 1
    """ASHA stops no trial before this. At each doubling of it, the worse half is stopped."""
    address: str | None = None
    """A Ray cluster to join, such as auto. Unset: start one on this machine."""


class SweepSettings(Settings):
    sweep: Sweep

    def trial(self, point: Point) -> Settings:
        return validated(Settings, self.model_dump(exclude={"sweep"}, exclude_unset=True), point)

    def defaults(self) -> Point:
        """Trial 0."""
        values = flattened(self.model_dump() | {"graph": self.graph_for_model().model_dump()})
        for key, options in self.sweep.space.items():
            if not key.startswith(("model.", "train.", "graph.")) or key not in values:
                raise UserError(f"a sweep searches model.*, train.* and graph.* settings, and {key} is none of them.")
            if isinstance(options, Range) and not isinstance(values[key], int | float):
                raise UserError(f"{key} is not a number: give it choices, not a range.")
        return {key: values[key] for key in self.sweep.space}

    def is_whole(self, key: str) -> bool:
        section, name, *option = key.split(".")
        if option:
            return isinstance(self.model.options[option[0]], int)
        field = getattr(self, section).model_json_schema()["properties"][name]
        return bool(field.get("type") == "integer")

    def space(self) -> dict[str, Range | Choices]:
        """Widened to hold trial 0."""
        widened: dict[str, Range | Choices] = {}
        for key, default in self.defaults().items():
            match options := self.sweep.space[key]:
                case Choices():
                    widened[key] = Choices(choices=list(dict.fromkeys([*options.choices, default])))
                case Range():
                    low, high = min(options.low, default), max(options.high, default)
                    widened[key] = Range(low=low, high=high, log=options.log and low > 0)
        return widened
