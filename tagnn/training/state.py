"""What a training has reached, and its checkpoint."""

import math
import mmap
import pickle
import struct
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

import torch
from torch import Tensor

from tagnn.data.location import Location
from tagnn.errors import DamageError, UserError
from tagnn.evaluation.metrics import Metrics

FORMAT = 2
_TRAILER = struct.Struct("<8sI")  # After PyTorch's archive come these letters, and the CRC-32 of all before them.
_LETTERS = b"checksum"


@dataclass
class State:
    run: str = ""  # its id; empty in format 1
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
            stream.write(_TRAILER.pack(_LETTERS, stream.checksum))

    @classmethod
    def load(cls, file: Path, run: str = "") -> "State":
        """A fresh state if there is no file."""
        if not file.exists():
            return cls(run)
        try:
            sealed = _verify(file)
            stored = torch.load(file, "cpu", weights_only=True)
            if (version := stored.pop("format")) > FORMAT:
                raise UserError(f"{file} was written by a newer tagnn. Upgrade tagnn.")
            if version > 1 and not sealed:
                raise ValueError
        except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError, ValueError, EOFError, pickle.UnpicklingError):
            raise DamageError(f"the checkpoint {file} is damaged. Delete it to start again.") from None
        if run and stored.get("run", run) != run:
            raise UserError(f"the checkpoint {file} is another run's. Delete it, or choose another output.")
        return cls(**stored | {"run": run})


def _verify(file: Path) -> bool:
    """Raises if the file is damaged. Returns whether it has a trailer; without one, each tensor's own CRC-32 counts."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        letters, checksum = _TRAILER.unpack(content[-_TRAILER.size :].rjust(_TRAILER.size))
        if letters == _LETTERS:
            is_damaged = zlib.crc32(memoryview(content)[: -_TRAILER.size]) != checksum
        else:
            is_damaged = zipfile.ZipFile(stream).testzip() is not None
    if is_damaged:
        raise ValueError
    return bool(letters == _LETTERS)
