"""Which files a path means, and their bytes."""

import glob
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs

from tagnn.data.location import Location
from tagnn.errors import UserError

BLOCK_SIZE, MAX_ROW_SIZE = 1 << 22, 1 << 24  # in characters of text, and in bytes of Parquet
_CODECS = {rb"\x1f\x8b": "gzip", rb"BZh\d[1\x17]": "bz2", rb"\x28\xb5\x2f\xfd": "zstd", rb"\x04\x22\x4d\x18": "lz4"}
_NO_LOG = "it is a workbook, or an archive of several files. Give the log as CSV, JSON or Parquet."
_TABLE_MARK = r"(^|/)(_delta_log|\.hoodie|metadata/[^/]*\.metadata\.json(\.gz)?)$"
_TABLE_ADVICE = (
    "is part of a Delta, Iceberg or Hudi table, whose files also hold deleted rows. "
    "Export its live rows, or read it through Spark's catalogue with data.table=NAME."
)


def find_files(path: str) -> dict[Location, fs.FileInfo]:
    """The files of a file, folder or glob, by name. In a folder, names that start with ``_`` or ``.`` are skipped."""
    location = Location.of(path)
    if location.exists():
        found = _below(location)
    else:
        found = {file: info for pattern in _alternatives(location.path) for file, info in _glob(location, pattern)}
    if not found:
        raise UserError(f"there is no file at {path}. Give a file, a folder of files, or a glob in quotes.")
    for folder in {folder for file in list(found)[:: 1 + len(found) // 16] for folder in _folders_above(file)}:
        with suppress(OSError):  # We may not be allowed to look there.
            _refuse_tables(folder, [name for name in ("_delta_log", ".hoodie") if (folder / name).exists()])
            if folder.name in ("data", "metadata") and not (beside := folder.parent / "metadata").info().is_file:
                _refuse_tables(folder.parent, [f"metadata/{name}" for name in beside.children()])
    return dict(sorted(found.items(), key=lambda entry: entry[0].path))


def _below(location: Location) -> dict[Location, fs.FileInfo]:
    if (info := location.info()).is_file:
        return {location: info}
    children = location.children(recursive=True).items()
    _refuse_tables(location, [name for name, _ in children])
    return {location / name: info for name, info in children if info.is_file and not re.search(r"(^|/)[._]", name)}


def _folders_above(file: Location) -> list[Location]:
    return [file.parent, *_folders_above(file.parent)] if file.parent.path else []


def _refuse_tables(folder: Location, names: list[str]) -> None:
    if marks := [name for name in names if re.search(_TABLE_MARK, name)]:
        raise UserError(f"{folder / marks[0]} {_TABLE_ADVICE}")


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
    """The first bytes tell the compression."""
    with file.open() as raw:
        start = raw.read(6)
        raw.seek(0)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise UserError(_NO_LOG)
        if start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(raw) as archive:
                if len(names := [name for name in archive.namelist() if not re.search("/$|^__MACOSX", name)]) != 1:
                    raise UserError(_NO_LOG)
                with archive.open(names[0]) as unpacked:
                    yield unpacked
        elif start == b"\xfd7zXZ\0":
            with lzma.open(raw) as stream:
                yield stream
        else:
            codec = next((codec for magic, codec in _CODECS.items() if re.match(magic, start)), None)
            yield pa.CompressedInputStream(raw, codec) if codec else raw


def too_long(what: str) -> UserError:
    return UserError(f"{what} is longer than the limit of {MAX_ROW_SIZE >> 20} MiB.")
