"""Unfinished runs hold their prepared data, so that preparing its folder again doesn't delete it.

A hold is a file in the prepared folder, with the run's path and the manifest of the data that it reads.
"""

import socket
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from tagnn.config import fingerprint
from tagnn.data.location import Location
from tagnn.data.prepared import FORMAT, Manifest, Prepared
from tagnn.data.records import read_record, write_record
from tagnn.errors import UserError


class Hold(BaseModel):
    format: int = FORMAT
    owner: str | None  # the folder of a run, study or sweep; None for the unknown runs on data of format 1
    host: str = ""
    manifest: Manifest

    @property
    def is_abandoned(self) -> bool:
        """Only the machine that made a hold can tell that its owner has been deleted."""
        return bool(self.owner and self.host == socket.gethostname() and not Path(self.owner).exists())


def holds_on(folder: Location) -> dict[Location, Hold]:
    files = (folder / name for name in folder.children() if name.startswith("hold-") and name.endswith(".json"))
    holds = {}
    for file in files:
        with suppress(FileNotFoundError):  # Its run has just finished.
            holds[file] = read_record(file, Hold)
    return holds


def write_hold(prepared: Prepared, owner: Path | None) -> None:
    hold = Hold(owner=str(owner.resolve()) if owner else None, host=socket.gethostname(), manifest=prepared.manifest)
    write_record(prepared.folder / f"hold-{fingerprint(hold.owner, hold.manifest.shard_folder)}.json", hold)


def hold(prepared: Prepared, owner: Path) -> None:
    """Data that may only be read is still trained on."""
    try:
        write_hold(prepared, owner)
    except OSError as error:
        print(f"Don't prepare {prepared.folder} again before this run has finished: it can't be held ({error}).")
    if faults := prepared.faults():
        raise UserError(f"{faults[0]}. Has the data just been prepared again? Repeat the command.")


def release(folder: Location, owner: Path) -> None:
    """Also releases the holds of the runs inside ``owner``. The folder's next preparing deletes what is free."""
    for file, held in holds_on(folder).items():
        if held.owner and Path(held.owner).is_relative_to(owner.resolve()):
            file.remove()
