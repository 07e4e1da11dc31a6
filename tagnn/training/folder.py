"""A run's folder. It belongs to one set of settings and data, and the same command resumes in it."""

import json
import uuid
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from tagnn.cli import flattened
from tagnn.config import Settings, fingerprint
from tagnn.data.location import Location
from tagnn.data.prepared import read_versioned
from tagnn.errors import UserError
from tagnn.serving.card import WEIGHTS, read_card

FORMAT = 1
_BINDING = {"model": True, "train": True, "seed": True, "trainer": {"val_check_interval", "precision"}}


class Identity(BaseModel):
    format: int = FORMAT
    id: str
    data_fingerprint: str
    origin: int | None  # the checksum of the weights that it started from
    settings: Settings


def _binding(run: Identity) -> dict[str, Any]:
    """What may not change when a run resumes."""
    inputs = {"the data": run.data_fingerprint, "the checksum of init_from": run.origin}
    return inputs | flattened(run.settings.model_dump(include=_BINDING))  # type: ignore[arg-type]


class RunFolder:
    def __init__(self, settings: Settings, data_fingerprint: str) -> None:
        origin = read_card(settings.init_from).checksums[WEIGHTS] if settings.init_from else None
        self.identity = Identity(
            id=uuid.uuid4().hex[:12], data_fingerprint=data_fingerprint, origin=origin, settings=settings
        )
        binding = _binding(self.identity)
        if settings.output and not Location.of(settings.output).is_local:
            raise UserError("output must be a folder on a disk, which all nodes share.")
        self.path = Path(settings.output or f"runs/{settings.model.name}-{fingerprint(binding)[:8]}").expanduser()
        self.model, self.checkpoint = self.path / "model", self.path / "checkpoint.pt"
        self._record, self._metrics = Location.of(self.path / "run.json"), Location.of(self.path / "metrics.json")
        self._lock = FileLock(self.path / ".lock", blocking=False)
        self._check()

    def _check(self) -> None:
        taken = [file for file in (self.model, self.checkpoint, Path(self._metrics.path)) if file.exists()]
        if not self._record.exists():
            if taken:
                raise UserError(f"{taken[0]} is there already, and not from a tagnn run. Choose another output.")
            return
        stored = read_versioned(self._record, Identity, FORMAT)
        theirs, ours = _binding(stored), _binding(self.identity)
        if theirs == ours:
            self.identity = stored
        elif taken:
            key = next(key for key in ours | theirs if ours.get(key) != theirs.get(key))
            change = f"{key} was {theirs.get(key)}, not {ours.get(key)}"
            raise UserError(f"{self.path} holds another run: {change}. Choose another output.")

    def claim(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise UserError(f"another training is running in {self.path}. Wait, or choose another output.") from None
        self._check()
        self._record.write(self.identity.model_dump_json(indent=1))

    def release(self) -> None:
        self._lock.release()

    def final_checkpoint(self, fitted_steps: int) -> Path:
        """A run that is extended starts its final pass anew."""
        return self.path / f"final-{fitted_steps}.pt"

    def read_metrics(self) -> dict[str, Any] | None:
        return json.loads(self._metrics.read()) if self._metrics.exists() else None

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """This comes last, and marks the run as finished."""
        self._metrics.write(json.dumps(metrics, indent=1) + "\n")
        for file in self.path.glob("final-*.pt"):
            file.unlink()
