"""A sweep's folder belongs to one set of settings and data."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from ray_jobs.settings import SweepSettings
from tagnn.cli import flattened
from tagnn.config import fingerprint
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared, plan
from tagnn.data.publishing import refuse_to_replace
from tagnn.data.records import read_record, write_record
from tagnn.errors import UserError
from tagnn.training.inputs import kept_for, prepared_alone

FORMAT = 2
SEARCH_FOLDER = "tune"


class _Record(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: int = FORMAT


def trials_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("trials/*/"))


@contextmanager
def claimed(settings: SweepSettings) -> Iterator[Path]:
    data, home = settings.data, Location.of(settings.output).on_disk() if settings.output else None
    if alone := None if data.table else prepared_alone(data):
        source = (kept_for(trials_in(home) if home else [], alone) or Prepared(alone)).manifest.fingerprint
    else:
        source = plan(data, settings.graph).keys["read"]
    free = {"sweep": {"address"}, "logger": True, "output": True, "allow_shrinking": True}
    ours = {"the data": source} | flattened(settings.model_dump(exclude=free))  # type: ignore[arg-type]
    folder = (home or Path(f"runs/sweep-{fingerprint({'format': 1} | ours)[:8]}")).resolve()
    record = Location.of(folder / "sweep.json")
    if not record.exists():
        refuse_to_replace(record.parent, "best.yaml", SEARCH_FOLDER)
    with Location.of(folder / ".lock").locked():
        theirs = read_record(record, _Record).model_extra or {} if (folder / SEARCH_FOLDER).exists() else ours
        if changed := [key for key in theirs | ours if ours.get(key) != theirs.get(key)]:
            raise UserError(f"{folder} holds another sweep, which differs in {changed[0]}. Choose another output.")
        write_record(record, _Record.model_validate(ours))
        yield folder
