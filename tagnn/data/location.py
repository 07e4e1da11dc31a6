"""Files and folders, on disk or in an object store."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout
from pyarrow import fs

from tagnn.errors import UserError

Listing = dict[str, int]  # sizes by file name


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
        scheme, found, rest = str(uri).partition("://")
        if not found or scheme == "file":
            return cls("", os.path.abspath(os.path.expanduser(rest or uri)))
        host, _, path = rest.partition("/")
        return cls(f"{'s3' if scheme == 's3a' else scheme}://{host}", f"/{path}".rstrip("/"))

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

    def info(self) -> fs.FileInfo:
        system, path = self._resolved()
        return system.get_file_info(path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def children(self, recursive: bool = False) -> dict[str, fs.FileInfo]:
        """What a folder holds, by path below it."""
        system, path = self._resolved()
        found = system.get_file_info(fs.FileSelector(path or "/", allow_not_found=True, recursive=recursive))
        return {info.path[len(path) :].lstrip("/"): info for info in sorted(found, key=lambda info: info.path)}

    def listing(self) -> Listing:
        return {name: info.size for name, info in self.children(recursive=True).items() if info.is_file}

    def faults(self, expected: Listing) -> list[str]:
        """The files that are not as they were written."""
        found = self.listing()
        return [
            f"{self / name} is missing" if name not in found else f"{self / name} has {found[name]} of its {size} bytes"
            for name, size in expected.items()
            if found.get(name) != size
        ]

    def open(self) -> pa.NativeFile:
        system, path = self._resolved()
        return system.open_input_file(path)

    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    @contextmanager
    def create(self) -> Iterator[pa.NativeFile]:
        """Write a file that appears whole or not at all."""
        system, path = self._resolved()
        if self.root.startswith(("s3:", "gs:")):  # An upload is published when it is closed.
            buffer = pa.BufferOutputStream()
            yield buffer
            with system.open_output_stream(path, compression=None) as file:
                file.write(buffer.getvalue())
            return
        folder = path.rpartition("/")[0]
        system.create_dir(folder)
        draft = f"{folder}/.{uuid.uuid4().hex}.draft"
        try:
            with system.open_output_stream(draft, compression=None) as file:
                yield file
            system.move(draft, path)
        finally:
            (self.parent / draft.rpartition("/")[2]).remove()

    def write(self, content: bytes | str) -> None:
        with self.create() as file:
            file.write(content.encode() if isinstance(content, str) else content)

    def copy_to(self, target: "Location") -> None:
        with self.open() as source, target.create() as file:
            file.upload(source, buffer_size=1 << 23)

    def remove(self) -> None:
        system, path = self._resolved()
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

    def _resolved(self) -> tuple[fs.FileSystem, str]:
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
