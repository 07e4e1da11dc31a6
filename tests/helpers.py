import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from tagnn.data.stream import SampleStream

ROOT = Path(__file__).parent.parent


def save_csv(file, rows):
    table = (
        rows
        if isinstance(rows, pa.Table)
        else pa.table(list(zip(*rows, strict=True)), ["user", "session", "item", "time"])
    )
    pyarrow.csv.write_csv(table, file)
    return file


def command(module, *arguments, cwd=None, **environment):
    words = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(words, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=600)


def succeed(module, *arguments, **options):
    done = command(module, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def events_of(prepared):
    return pq.read_table(f"{prepared.folder}/events").to_pylist()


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
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
