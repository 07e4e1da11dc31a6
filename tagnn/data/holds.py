"""Unfinished runs hold their prepared data, so that preparing its folder again doesn't delete it.

A hold is a file in the prepared folder, with the run's path and the manifest of the data that it reads. A hard
link to it in the run's folder tells a run that has been moved from one that has been deleted.
"""

import os
import re
import socket
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from tagnn.config import fingerprint
from tagnn.data.location import Location
from tagnn.data.prepared import FORMAT, Manifest, Prepared
from tagnn.data.records import read_record, write_record
from tagnn.errors import DamageError, UserError

_NAME = r"hold-[0-9a-f]{12}\.json"


class Hold(BaseModel):
    format: int = FORMAT
    owner: str | None  # the folder of a run, study or sweep; None for the unknown runs on data of format 1
    host: str = ""
    manifest: Manifest


def holds_on(folder: Location) -> dict[Location, Hold]:
    holds = {}
    for file in (folder / name for name in folder.children() if re.fullmatch(_NAME, name)):
        try:
            holds[file] = read_record(file, Hold)
        except FileNotFoundError:  # Its run has just finished.
            continue
        except DamageError as error:
            raise DamageError(f"{error} Delete it. The data that it holds for a run may then be removed.") from None
    return holds


def is_abandoned(file: Location, held: Hold) -> bool:
    """Whether the owner has been deleted, which only its own machine can tell."""
    if not held.owner or held.host != socket.gethostname() or os.path.exists(held.owner):
        return False
    return not file.is_local or os.stat(file.path).st_nlink == 1


def write_hold(prepared: Prepared, owner: Path | None) -> None:
    held = Hold(owner=str(owner.resolve()) if owner else None, host=socket.gethostname(), manifest=prepared.manifest)
    write_record(file := prepared.folder / f"hold-{fingerprint(held.owner, held.manifest.shard_folder)}.json", held)
    if owner and file.is_local:
        with suppress(OSError):  # The two may be on different disks.
            (owner / f".{file.name}").unlink(missing_ok=True)
            (owner / f".{file.name}").hardlink_to(file.path)


def hold(prepared: Prepared, owner: Path) -> None:
    """Data that may only be read is still trained on."""
    try:
        write_hold(prepared, owner)
    except OSError as error:
        print(f"Don't prepare {prepared.folder} again before this run has finished: it can't be held ({error}).")
    if faults := prepared.faults():
        raise UserError(f"{faults[0]}. Has the data just been prepared again? Repeat the command.")


def release(folder: Location, *owners: Path) -> None:
    """The folder's next preparing deletes the data that is then free."""
    paths = {str(owner.resolve()) for owner in owners}
    links = [link for owner in owners for link in owner.glob(".hold-*.json") if re.fullmatch(_NAME, link.name[1:])]
    for file, held in holds_on(folder).items():
        if held.owner in paths:
            file.remove()
    for link in links:
        link.unlink()
