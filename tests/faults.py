"""Failures at each write in turn."""

import errno
import itertools
import os
import shutil
from contextlib import contextmanager, suppress

import pytest
from pyarrow import fs

from tagnn.data import location, publishing

_CHANGING = ("create_dir", "open_output_stream", "move", "delete_file", "delete_dir")


@contextmanager
def before_each_write(hook):
    """Calls ``hook`` before every change that a ``Location`` makes to the disk."""

    def hooked(function):
        return lambda *arguments, **options: (hook(), function(*arguments, **options))[1]

    class Hooked:
        def __getattr__(self, name):
            return hooked(method) if name in _CHANGING and (method := getattr(disk, name)) else getattr(disk, name)

    class Stream:
        def __init__(self, stream):
            self.write = hooked(stream.write)

    disk, begin = fs.LocalFileSystem(), location.Output.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(location, "_filesystem", lambda *_: (Hooked(), ""))
        patch.setattr(location.Output, "__init__", lambda self, stream: begin(self, Stream(stream)))
        patch.setattr(publishing, "_exchange", hooked(publishing._exchange))
        patch.setattr(os, "fsync", hooked(os.fsync))
        yield


def outcomes(folder, write):
    """Runs ``write``, and leaves ``folder`` at each yield as a kill, or a full disk, at one of its writes would.

    Yields whether ``write`` then seemed to succeed.
    """
    copies, original = [], shutil.copytree(folder, f"{folder}-original")

    def restore(copy):
        shutil.rmtree(folder)
        shutil.copytree(copy, folder)

    with before_each_write(lambda: copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}"))):
        write()
    assert len(copies) > 3
    for number, copy in enumerate(copies):
        restore(copy)
        yield False
        restore(original)
        writes, succeeded = itertools.count(), False

        def fail(number=number, writes=writes):
            if next(writes) == number:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with suppress(OSError), before_each_write(fail):
            write()
            succeeded = True
        yield succeeded
