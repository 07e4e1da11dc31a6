"""Replacing a folder: write beside it, check it, swap, and only then delete, and only what tagnn wrote.

``Location.create`` does the same for one file.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from tagnn.data.location import DRAFT, Location
from tagnn.data.privacy import closed_to, withholding
from tagnn.errors import UserError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def remove_own(folder: Location, own: str) -> None:
    """Delete the files whose paths below ``folder`` match the pattern ``own``, and the folder if they are all of it."""
    files = _entries(folder)
    ours = [name for name in files if re.fullmatch(own, name) or re.fullmatch(DRAFT, name.rpartition("/")[2])]
    if len(ours) == len(files):
        return folder.remove()
    for name in ours:
        (folder / name).remove()
    return None


def _entries(folder: Location) -> list[str]:
    """The files and links below a folder. Links are not followed."""
    if not folder.is_local:
        return list(folder.listing())
    paths = (os.path.join(at, name) for at, folders, files in os.walk(folder.path) for name in folders + files)
    return [os.path.relpath(path, folder.path) for path in paths if os.path.islink(path) or not os.path.isdir(path)]


def remove_drafts(folder: Location) -> None:
    """Delete the unfinished files that a killed process has left. No other process may be writing here."""
    for name in folder.children():
        if re.fullmatch(DRAFT, name):
            (folder / name).remove()


def refuse_to_replace(folder: Location, *names: str) -> None:
    """Call this before writing these names into a folder that holds no record of tagnn's."""
    if folder.info().is_file:
        raise UserError(f"{folder} is a file. Give output a folder.")
    if taken := [name for name in names if (folder / name).exists()]:
        raise UserError(f"{folder / taken[0]} is there already, and not from this command. Choose another output.")


@contextmanager
def replacing(folder: Location, own: str) -> Iterator[Location]:
    """Yields a draft, which takes the local folder's place if the block succeeds. Files that are not ``own`` stay."""
    folder = folder.resolved()
    draft, aside = (folder.parent / f".{folder.name}.{suffix}" for suffix in ("draft", "old"))

    def tidy() -> None:
        if aside.exists() and not folder.exists():
            aside.move_to(folder)
        for leftover in (draft, aside):
            remove_own(leftover, own)
            for name in _entries(leftover):
                (leftover / name).move_to(folder / name)
            leftover.remove()

    tidy()  # after a process that was killed
    try:
        with withholding(closed_to([folder] if folder.exists() else [])):
            yield draft
        if not (folder.exists() and _exchange(draft, folder)):
            if folder.exists():
                folder.move_to(aside)
            draft.move_to(folder)
    finally:
        tidy()


def _exchange(one: Location, other: Location) -> bool:
    """Swap two folders in one step, and say whether the system can. Linux can, on most local file systems."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = (_AT_FDCWD, os.fsencode(one.path), _AT_FDCWD, os.fsencode(other.path))
    return rename is not None and not rename(*paths, _RENAME_EXCHANGE)
