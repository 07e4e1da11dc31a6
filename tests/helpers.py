import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tagnn.config import LogSettings
from tagnn.data.files import find_files
from tagnn.data.spool import spooled
from tagnn.data.stream import SampleStream

ROOT = Path(__file__).parent.parent
RELEASED = ROOT / "tests/released/format-1"
MODEL = RELEASED / "models/tagnn_plus"  # for tests that need any model, and no Spark


def save_csv(file, rows):
    table = (
        rows
        if isinstance(rows, pa.Table)
        else pa.table(list(zip(*rows, strict=True)), ["user", "session", "item", "time"])
    )
    pyarrow.csv.write_csv(table, file)
    return file


def command(module, *arguments, cwd=None, under=(), **environment):
    words = [*under, sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(words, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=600)


def succeed(module, *arguments, **options):
    done = command(module, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def events_of(prepared):
    return pq.read_table(f"{prepared.folder}/events").to_pylist()


def requests_in(path, **settings):
    with spooled(list(find_files(str(path))), LogSettings(**settings)) as spool:
        return list(spool.parts)


def sessions_in(path, **settings):
    """(session, user, items, seconds), as recommending reads a log."""
    return [
        (
            part.sessions[n].as_py(),
            part.users[n].as_py(),
            part.items[a:b].to_pylist(),
            (part.times[a:b] / 1000).tolist(),
        )
        for part in requests_in(path, **settings)
        for n, (a, b) in enumerate(pairwise(part.offsets))
    ]


def samples_of(prepared, fold):
    stream = SampleStream(prepared.shard_folder, prepared.manifest.shards[fold], 0)
    return stream.read(0, 0, len(stream))


def contents(prepared):
    """The bytes of all that is published."""
    folders = (prepared.manifest.index_folder, prepared.manifest.shard_folder, "events")
    return {name: (prepared.folder / f / name).read() for f in folders for name in (prepared.folder / f).listing()}


@contextmanager
def started(words, quiet=False, **environment):
    """A process in a group of its own, which ends with the block."""
    output = subprocess.DEVNULL if quiet else subprocess.PIPE
    options = {"stdout": output, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen(list(map(str, words)), env=os.environ | environment, **options) as process:
        (watchdog := threading.Timer(600, os.killpg, (process.pid, signal.SIGKILL))).start()
        try:
            yield process
        finally:
            watchdog.cancel()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def serving(folder, *arguments, under=(), **environment):
    """The server's process, and a client of it."""
    words = [*under, sys.executable, "-m", "tagnn.serve", f"model_dir={folder}", "port=0", "watch_seconds=0.1"]
    with ThreadPoolExecutor(1) as drain, started([*words, *arguments], **environment) as server:
        address = re.search(r"http://127\.0\.0\.1:\d+", line := server.stdout.readline())
        assert address, line + server.stdout.read()
        drain.submit(server.stdout.read)
        try:
            with httpx.Client(base_url=address[0], timeout=60, trust_env=False) as client:
                yield server, client
        finally:
            server.terminate()


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def limited(option):
    """Words that run a command under a limit of the shell's ``ulimit``. Python would truncate its bytecode files."""
    return ["bash", "-c", f'ulimit {option} && PYTHONDONTWRITEBYTECODE=1 exec "$@"', "bash"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def traced(file):
    """Words that run a command under strace, where that is installed. It must address nothing beyond loopback."""
    if not shutil.which("strace"):
        yield []
        pytest.skip("passed, but checking for connections needs strace")
    yield ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-s", "0", "-o", file]
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', file.read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
