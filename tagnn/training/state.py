"""What a training has reached, and its checkpoint."""

import math
import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

import torch
from torch import Tensor

from tagnn.data.location import Location
from tagnn.errors import DamageError, UserError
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
        with Location.of(file).create() as stream:
            torch.save({"format": FORMAT, **vars(self)}, cast("IO[bytes]", stream))

    @classmethod
    def load(cls, file: Path) -> "State":
        """A fresh state if there is no file."""
        if not file.exists():
            return cls()
        try:
            with zipfile.ZipFile(file) as archive:  # PyTorch writes a CRC-32 of each tensor, but never checks it.
                if archive.testzip():
                    raise zipfile.BadZipFile
            stored = torch.load(file, "cpu", weights_only=True)
        except (zipfile.BadZipFile, RuntimeError, OSError, ValueError, EOFError, pickle.UnpicklingError):
            raise DamageError(f"the checkpoint {file} is damaged. Delete it to start again.") from None
        if stored.pop("format") > FORMAT:
            raise UserError(f"{file} was written by a newer tagnn. Upgrade tagnn.")
        return cls(**stored)
