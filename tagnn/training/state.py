"""What a training has reached, and its checkpoint."""

import math
import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tagnn.errors import UserError
from tagnn.evaluation.metrics import Metrics

FORMAT = 1


@dataclass
class State:
    step: int = 0
    samples: int = 0
    seconds: float = 0.0  # in steps and waiting for batches; validation is not counted
    waited: float = 0.0  # of those, between steps
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)
    average: dict[str, Tensor] = field(default_factory=dict)
    averaged: int = 0  # how many weights have gone into it
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    best_metrics: Metrics = field(default_factory=dict)
    best_step: int = 0
    stalled_checks: int = 0

    def progress(self) -> dict[str, Any]:
        seconds = self.seconds or math.inf
        rates = {"samples_per_second": self.samples / seconds, "waiting_share": self.waited / seconds}
        return rates | {"seconds": self.seconds, "samples": self.samples, "steps": self.step}

    def save(self, file: Path) -> None:
        draft = file.with_suffix(".draft")
        with draft.open("wb") as stream:
            torch.save({"format": FORMAT, **vars(self)}, stream)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)

    @classmethod
    def load(cls, file: Path) -> "State":
        """A fresh state if there is no file."""
        if not file.exists():
            return cls()
        try:
            stored = torch.load(file, "cpu", weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            raise UserError(f"the checkpoint {file} is damaged. Delete it to start again.") from None
        if stored.pop("format") > FORMAT:
            raise UserError(f"{file} was written by a newer tagnn. Upgrade tagnn.")
        return cls(**stored)
