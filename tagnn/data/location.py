"""Files and folders, on disk or in an object store."""

import io
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from filelock import FileLock, Timeout
from pyarrow import fs

from tagnn.errors import UserError

Listing = dict[str, int]  # sizes by file name
Checksums = dict[str, int]  # CRC-32s by file name
DRAFT = r"\.[0-9a-f]{32}\.draft"  # the name of a file while it is written
_BLOCK_BYTES = 1 << 22


class Output(io.RawIOBase):
    """A file that is being written. It keeps its size and checksum, and any error, which some libraries swallow."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream, self.size, self.checksum = stream, 0, 0
        self.error: OSError | None = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, content: Any) -> int:
        try:
            written: int = self._stream.write(content)
        except OSError as error:
            self.error = error
            raise
        self.size, self.checksum = self.size + written, zlib.crc32(content, self.checksum)
        return written


@dataclass(frozen=True)
class Location:
    root: str  # "s3://bucket"; empty for the local disk
    path: str

    @classmethod
    def of(cls, uri: str | Path) -> "Location":
        """
        >>> str(Location.of("s3a://logs/dt=2024-01-01/") / "a b.csv")
        's3://logs/dt=2024-01-01/a b.csv'
        """
        if not (parts := re.fullmatch(r"([a-zA-Z][\w+.-]+):(?=/)(?://([^/]*))?(.*)", str(uri), re.DOTALL)):
            return cls("", os.path.abspath(os.path.expanduser(uri)))
        scheme, host, path = parts[1].lower(), parts[2], parts[3]
        if scheme == "file" and host in (None, "", "localhost"):
            return cls("", os.path.abspath(unquote(path) or "/"))
        if host is None or scheme in ("file", "dbfs"):
            mount = f", such as /dbfs{path}" * (scheme == "dbfs")
            raise UserError(f"can't open {uri}. Give a path on this machine{mount}, or a URI like s3://bucket/path.")
        return cls(f"{'s3' if scheme == 's3a' else scheme}://{host}", path.rstrip("/"))

    def __str__(self) -> str:
        return self.root + self.path

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, f"{self.path}/{name}")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.root, self.path.rpartition("/")[0])

    @property
    def is_local(self) -> bool:
        return not self.root

    def on_disk(self) -> Path:
        if not self.is_local:
            raise UserError(f"{self} must be a folder on a disk, which all nodes share.")
        return Path(self.path)

    def resolved(self) -> "Location":
        """With links followed."""
        return Location("", os.path.realpath(self.path)) if self.is_local else self

    def info(self) -> fs.FileInfo:
        system, path = self._in_filesystem()
        return system.get_file_info(path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def children(self, recursive: bool = False) -> dict[str, fs.FileInfo]:
        """What a folder holds, by path below it."""
        system, path = self._in_filesystem()
        found = system.get_file_info(fs.FileSelector(path or "/", allow_not_found=True, recursive=recursive))
        return {info.path[len(path) :].lstrip("/"): info for info in sorted(found, key=lambda info: info.path)}

    def listing(self) -> Listing:
        return {name: info.size for name, info in self.children(recursive=True).items() if info.is_file}

    def faults(self, sizes: Listing, checksums: Checksums | None = None) -> list[str]:
        """The files that are not as they were written. Only those with a checksum are read."""
        found, faults = self.listing(), []
        for name, size in sizes.items():
            if name not in found:
                faults.append(f"{self / name} is missing")
            elif found[name] != size:
                faults.append(f"{self / name} has {found[name]} of its {size} bytes")
            elif checksums and name in checksums and (self / name).checksum() != checksums[name]:
                faults.append(f"{self / name} is damaged: its checksum differs")
        return faults

    def checksum(self) -> int:
        checksum = 0
        with self.open() as stream:
            while block := stream.read(_BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
        return checksum

    def open(self) -> pa.NativeFile:
        system, path = self._in_filesystem()
        return system.open_input_file(path)

    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    @contextmanager
    def create(self) -> Iterator[Output]:
        """Write a file that appears whole or not at all. A link leads on to it, and it is no more open than before."""
        system, path = self._in_filesystem()
        if self.root.startswith(("s3:", "gs:")):  # An upload is published when it is closed.
            yield Output(buffer := pa.BufferOutputStream())
            with system.open_output_stream(path, compression=None) as stream:
                stream.write(buffer.getvalue())
            return
        target = self.resolved()
        draft = target.parent / f".{uuid.uuid4().hex}.draft"
        system.create_dir(target.parent._in_filesystem()[1] or "/")
        try:
            with system.open_output_stream(draft._in_filesystem()[1], compression=None) as stream:
                if self.is_local and target.exists():
                    os.chmod(draft.path, os.stat(draft.path).st_mode & (os.stat(target.path).st_mode | 0o700))
                file = Output(stream)
                try:
                    yield file
                finally:
                    if file.error:
                        reason = os.strerror(file.error.errno) if file.error.errno else file.error
                        raise OSError(f"can't write {self}: {reason}.") from None
            if self.is_local:
                with open(draft.path, "rb") as written:
                    os.fsync(written.fileno())
            draft.move_to(target)
        finally:
            draft.remove()

    def write(self, content: bytes | str) -> None:
        with self.create() as file:
            file.write(content.encode() if isinstance(content, str) else content)

    def copy_to(self, target: "Location") -> None:
        with self.open() as source, target.create() as file:
            shutil.copyfileobj(source, file, _BLOCK_BYTES)

    def move_to(self, target: "Location") -> None:
        system, path = self._in_filesystem()
        system.create_dir(target.parent._in_filesystem()[1] or "/")
        system.move(path, target._in_filesystem()[1])

    def remove(self) -> None:
        system, path = self._in_filesystem()
        kind = self.info().type
        if kind != fs.FileType.NotFound:
            (system.delete_file if kind == fs.FileType.File else system.delete_dir)(path)

    @contextmanager
    def locked(self, quiet: bool = False) -> Iterator[None]:
        """Hold this file as a lock between processes. Object stores have no locks."""
        if not self.is_local:
            yield
            return
        lock = FileLock(self.path)
        try:
            held = lock.acquire(blocking=quiet)
        except Timeout:
            print(f"Waiting for another job that holds {self}", flush=True)
            held = lock.acquire()
        with held:
            yield

    def _in_filesystem(self) -> tuple[fs.FileSystem, str]:
        system, base = _filesystem(self.root, os.getpid())
        return system, base + self.path


@cache
def _filesystem(root: str, process: int) -> tuple[fs.FileSystem, str]:
    """One client for each process: connections don't survive a fork."""
    if not root:
        return fs.LocalFileSystem(), ""
    if root.startswith("s3://") and (endpoint := os.environ.get("AWS_ENDPOINT_URL")):
        region = os.environ.get("AWS_REGION", "us-east-1")
        return fs.S3FileSystem(endpoint_override=endpoint, region=region), root.removeprefix("s3://")
    try:
        system, base = fs.FileSystem.from_uri(root + "/")
    except pa.ArrowException as error:
        raise UserError(f"can't open {root}: {error}") from None
    return system, base.rstrip("/")
