"""A run's folder. It belongs to one set of settings and data, and the same command resumes in it."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict

from tagnn.cli import flattened
from tagnn.config import Settings, fingerprint
from tagnn.data.location import Location
from tagnn.data.prepared import DEFAULT_ROOT
from tagnn.data.publishing import refuse_to_replace, remove_drafts
from tagnn.data.records import read_record, write_record
from tagnn.errors import DamageError, UserError
from tagnn.serving.card import WEIGHTS, read_card
from tagnn.versions import Versions

FORMAT = 2
RECORD, METRICS = "run.json", "metrics.json"
_WORK = ("model", "checkpoint.pt", METRICS)
_BINDING = {"model": True, "train": True, "seed": True, "trainer": {"val_check_interval", "precision"}}


class Identity(BaseModel):
    format: int = FORMAT
    id: str
    data_fingerprint: str
    data_versions: Versions = Versions()
    origin: int | None  # the checksum of the weights that it started from
    settings: Settings

    @property
    def edition(self) -> tuple[str, Versions]:
        return self.data_fingerprint, self.data_versions

    def binding(self) -> dict[str, Any]:
        """What may not change when a run resumes, beside the data's versions."""
        inputs = {"the data": self.data_fingerprint, "the checksum of init_from": self.origin}
        return inputs | flattened(self.settings.model_dump(include=_BINDING))  # type: ignore[arg-type]


class _Progress(BaseModel):
    model_config = ConfigDict(extra="allow")

    steps: int


class _Metrics(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: int = FORMAT
    model: str
    train: _Progress


def begun_in(folder: Path) -> Identity | None:
    """The run in a folder, once it has work to lose."""
    if (folder / RECORD).exists() and any((folder / name).exists() for name in _WORK):
        return read_record(Location.of(folder / RECORD), Identity)
    return None


def output_of(output: str) -> Path:
    """A plain path stays as it was typed."""
    folder = Location.of(output).on_disk()
    return Path(output) if os.path.abspath(output) == str(folder) else folder


class RunFolder:
    """Making one writes nothing, and refuses a folder that is not this run's. Unknown ``versions`` are not compared."""

    def __init__(self, settings: Settings, data_fingerprint: str, versions: Versions | None = None) -> None:
        origin = read_card(settings.init_from).checksums[WEIGHTS] if settings.init_from else None
        self.identity = Identity(
            id=uuid.uuid4().hex[:12],
            data_fingerprint=data_fingerprint,
            data_versions=versions or Versions(),
            origin=origin,
            settings=settings,
        )
        self._versions = versions
        self.path = output_of(
            settings.output or f"runs/{settings.model.name}-{fingerprint(self.identity.binding())[:8]}"
        )
        self.model, self.checkpoint = self.path / "model", self.path / "checkpoint.pt"
        self._location, self._lock = Location.of(self.path), FileLock(self.path / ".lock", blocking=False)
        self._check()

    def _check(self) -> None:
        if not (self.path / RECORD).exists():
            return refuse_to_replace(self._location, *_WORK)
        stored = read_record(self._location / RECORD, Identity)
        theirs, ours = stored.binding(), self.identity.binding()
        if self._versions:
            theirs["the data's version"], ours["the data's version"] = stored.data_versions, self._versions
        changed = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
        if not changed:
            self.identity = stored.model_copy(update={"format": FORMAT})
        elif begun_in(self.path):
            key, remedy = changed[0], "Choose another output."
            if changed == ["the data"] and not (self.path / METRICS).exists():
                data = stored.settings.data.prepared or f"{DEFAULT_ROOT}/{stored.data_fingerprint}"
                remedy += f" If its own data is still kept, give data.prepared={data} and no data.path to resume."
            raise UserError(
                f"{self.path} holds another run: {key} was {theirs.get(key)}, not {ours.get(key)}. {remedy}"
            )
        return None

    def check_free(self) -> None:
        """Refuse a folder that can't be made, or that another training is using."""
        nearest = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise UserError(f"can't write to {nearest}. Choose another output.")
        if nearest == self.path:
            self._acquire()
            self.release()

    def claim(self) -> None:
        self._acquire()
        self._check()
        write_record(self._location / RECORD, self.identity)
        remove_drafts(self._location)

    def _acquire(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise UserError(f"another training is running in {self.path}. Wait, or choose another output.") from None

    def release(self) -> None:
        self._lock.release()

    def final_checkpoint(self, fitted_steps: int) -> Path:
        """A run that is extended starts its final pass anew."""
        return self.path / f"final-{fitted_steps}.pt"

    def read_metrics(self) -> dict[str, Any] | None:
        if not (self.path / METRICS).exists():
            return None
        try:
            read_record(self._location / METRICS, _Metrics)
        except DamageError as error:
            raise DamageError(f"{error} Delete it, and the same command writes it again.") from None
        return dict(json.loads((self.path / METRICS).read_bytes()))

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """This comes last, and marks the run as finished."""
        write_record(self._location / METRICS, _Metrics(**metrics))
        self.final_checkpoint(metrics["train"]["steps"]).unlink(missing_ok=True)
