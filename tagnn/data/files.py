"""Which files a path means, and their bytes."""

import glob
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs

from tagnn.data.location import Location
from tagnn.errors import UserError

_CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}


def find_files(path: str) -> dict[Location, fs.FileInfo]:
    """The files of a file, folder or glob, by name. In a folder, names that start with ``_`` or ``.`` are skipped."""
    location = Location.of(path)
    if location.exists():
        found = _below(location)
    else:
        found = {file: info for pattern in _alternatives(location.path) for file, info in _glob(location, pattern)}
    if not found:
        raise UserError(f"there is no file at {path}. Give a file, a folder of files, or a glob in quotes.")
    return dict(sorted(found.items(), key=lambda entry: entry[0].path))


def _below(location: Location) -> dict[Location, fs.FileInfo]:
    if (info := location.info()).is_file:
        return {location: info}
    children = location.children(recursive=True).items()
    return {location / name: info for name, info in children if info.is_file and not re.search(r"(^|/)[._]", name)}


def _alternatives(pattern: str) -> list[str]:
    """
    >>> _alternatives("{a,b}.csv")
    ['a.csv', 'b.csv']
    """
    if not (braces := re.search(r"\{([^{}]*,[^{}]*)\}", pattern)):
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [whole for option in braces[1].split(",") for whole in _alternatives(before + option + after)]


def _glob(location: Location, pattern: str) -> Iterator[tuple[Location, fs.FileInfo]]:
    matches = [Location(location.root, "")]
    for part in pattern.split("/")[1:]:
        matches = [
            folder / name
            for folder in matches
            if not folder.info().is_file
            for name in ([part] if not glob.has_magic(part) or (folder / part).exists() else folder.children())
            if name == part or (fnmatchcase(name, part) and not name.startswith((".", "_")))
        ]
    for match in matches:
        yield from _below(match).items()


@contextmanager
def decompressed(file: Location) -> Iterator[IO[bytes] | Any]:
    suffix = file.name.lower().rpartition(".")[2]
    with file.open() as raw:
        if suffix == "zip":
            archive = zipfile.ZipFile(raw)
            names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
            if len(names) != 1:
                raise UserError(f"{file} holds {len(names)} files. Unpack it, and give the path of the log.")
            yield archive.open(names[0])
        elif suffix == "xz":
            with lzma.open(raw) as stream:
                yield stream
        else:
            yield pa.CompressedInputStream(raw, _CODECS[suffix]) if suffix in _CODECS else raw
