"""What is made from a log is no more open than the log."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tagnn.data.location import Location


def closed_to(files: Iterable[Location]) -> int:
    """The permission bits of the group, and of others, if they can't read one of the local files."""
    closed = 0
    for status in (os.stat(file.path) for file in files if file.is_local):
        if not status.st_mode & stat.S_IROTH:
            same_group = status.st_mode & stat.S_IRGRP and status.st_gid == os.getegid()
            closed |= stat.S_IRWXO if same_group else stat.S_IRWXO | stat.S_IRWXG
    return closed


@contextmanager
def withholding(bits: int) -> Iterator[None]:
    """Files that this process and its children create lack these permissions."""
    os.umask((usual := os.umask(0o077)) | bits)
    try:
        yield
    finally:
        os.umask(usual)


def withhold(folder: Location, bits: int) -> None:
    """Take these permissions from a local folder, which is made if need be, and from all in it.

    Spark's executors don't share our umask.
    """
    if bits and folder.is_local:
        os.makedirs(folder.path, exist_ok=True)
        for path in (Path(folder.path), *Path(folder.path).rglob("*")):
            if not path.is_symlink() and (mode := path.stat().st_mode) & bits:
                path.chmod(mode & ~bits)
