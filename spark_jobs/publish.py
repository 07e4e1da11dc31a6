"""Make a prepared folder's new data its current one, and then delete the data that nothing needs any more."""

import re

from spark_jobs.stage import remove_stages
from tagnn.data.holds import holds_on, is_abandoned, write_hold
from tagnn.data.location import Location
from tagnn.data.prepared import MANIFEST, Manifest, current_in
from tagnn.data.publishing import remove_drafts
from tagnn.data.records import write_record
from tagnn.errors import UserError

_MARK = ".tagnn"


def claim(target: Location) -> None:
    """Never work in a folder that holds only someone else's files."""
    names = [name for name in target.children() if not name.startswith(".") or name == _MARK]
    if names and _MARK not in names and not any(re.fullmatch(r"index-\w{12}\.json", name) for name in names):
        raise UserError(f"{target} holds other files, such as {names[0]}. Give data.prepared a new or empty folder.")
    (target / _MARK).write("")


def publish(target: Location, manifest: Manifest) -> None:
    """The stages that the manifest names are written and checked. Writing it is the swap."""
    if (old := current_in(target)) and old.manifest.format == 1:
        write_hold(old, None)  # Its runs have left no holds.
    write_record(target / MANIFEST, manifest)
    show_events(target, target / manifest.index_folder)
    for file, hold in holds_on(target).items():
        if is_abandoned(file, hold):
            print(f"The unfinished run {hold.owner} is gone, so no data is kept for it.")
            file.remove()
        elif hold.manifest.shard_folder != manifest.shard_folder:
            owner = f"the unfinished run {hold.owner}" if hold.owner else "any unfinished run of tagnn 0.1"
            print(f"Earlier data stays, for {owner}. Delete {file} to let the next preparing remove it.")
    remove_stages(target, needed(target), "index|graphs")


def show_events(target: Location, index: Location) -> None:
    """``events/`` is a copy of an index stage's events, under a name that never changes."""
    parts = (index / "events").listing()
    remove_drafts(target / "events")
    for name in parts:
        (index / "events" / name).copy_to(target / "events" / name)
    for stage in target.children():
        for name in (target / stage).children() if re.fullmatch(r"index-\w{12}-\w{8}", stage) else ():
            if (part := re.fullmatch(r"sessions-(\d+)\.arrow", name)) and f"part-{part[1]}.parquet" not in parts:
                (target / f"events/part-{part[1]}.parquet").remove()


def needed(target: Location) -> set[str]:
    """The stage folders of the current data, and of the data that runs hold."""
    users = [*holds_on(target).values(), current_in(target)]
    return {name for user in users if user for name in (user.manifest.index_folder, user.manifest.shard_folder)}
