"""A sweep's folder belongs to one set of settings and data."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ray_jobs.settings import SweepSettings
from tagnn.cli import flattened
from tagnn.config import fingerprint
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared, plan
from tagnn.errors import UserError
from tagnn.training.inputs import prepared_alone

FORMAT = 1
SEARCH_FOLDER = "tune"


@contextmanager
def claimed(settings: SweepSettings) -> Iterator[Path]:
    data = settings.data
    alone = None if data.table else prepared_alone(data)
    source = Prepared(alone).manifest.fingerprint if alone else plan(data, settings.graph).keys["read"]
    binding = settings.model_dump(exclude={"sweep": {"address"}, "logger": True, "output": True})
    ours = {"format": FORMAT, "the data": source} | flattened(binding)
    folder = Path(settings.output or f"runs/sweep-{fingerprint(ours)[:8]}").expanduser().resolve()
    record = Location.of(folder / "sweep.json")
    with Location.of(folder / ".lock").locked():
        theirs = json.loads(record.read()) if (folder / SEARCH_FOLDER).exists() else ours
        if changed := [key for key in theirs if ours.get(key) != theirs[key]]:
            raise UserError(f"{folder} holds another sweep, which differs in {changed[0]}. Choose another output.")
        record.write(json.dumps(ours, indent=1))
        yield folder
