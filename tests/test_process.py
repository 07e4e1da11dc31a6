"""Signals, and machines without a home folder."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tagnn.graphs import kernel
from tests.helpers import MODEL, RELEASED, ROOT, command, eventually, limited, started

USE_A_KERNEL = "import numpy; from tagnn.graphs import kernel; print(kernel.first_at_least(numpy.arange(9), 0, 9, 4))"


def python(code, *under, **options):
    return subprocess.check_output([*under, sys.executable, "-c", code], text=True, **options).strip()


@pytest.mark.parametrize(
    "home",
    [
        "import os; os.environ['HOME'] = '/dev/null/home'",
        "import pwd; pwd.getpwuid = {}.__getitem__",  # No HOME, and a uid that the container doesn't list.
    ],
)
def test_kernels_run_without_a_home_to_cache_them_in(home):
    assert python(f"{home}\n{USE_A_KERNEL}; print(kernel.first_at_least.stats.cache_path)", env={}) == "4\nNone"


def test_training_logs_its_run_without_a_home(released):
    homeless = {"HOME": "/dev/null/home", "NUMBA_CACHE_DIR": os.path.dirname(kernel._CACHE)}
    arguments = ["data.prepared=prepared", "model=pop", "logger.artifact=true", "output=new"]
    done = command("tagnn.train", *arguments, cwd=released, **homeless)
    assert (done.returncode, "ERROR" in done.stderr) == (0, False), done.stderr


def test_kernels_run_when_the_cache_is_full(tmp_path):
    assert python(USE_A_KERNEL, *limited("-f 1"), env={"HOME": str(tmp_path)}) == "4"


def test_a_damaged_cache_is_compiled_anew(tmp_path):
    hits = f"{USE_A_KERNEL}; print(len(kernel.first_at_least.stats.cache_hits))"
    python(hits, env={"HOME": str(tmp_path)})
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    assert [python(hits, env={"HOME": str(tmp_path)}) for _ in range(2)] == ["4\n0", "4\n1"]


def test_an_edit_to_any_kernel_renews_the_cache_of_all(tmp_path):
    shutil.copytree(ROOT / "tagnn", tmp_path / "tagnn", ignore=shutil.ignore_patterns("__pycache__"))
    code = "from tagnn.graphs import kernel; print(kernel.largest.stats.cache_path)"
    before = python(code, cwd=tmp_path, env={"HOME": str(tmp_path)})
    with open(tmp_path / "tagnn/models/baselines/counting.py", "a") as source:
        source.write("# edited\n")
    assert python(code, cwd=tmp_path, env={"HOME": str(tmp_path)}) != before


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_ends_the_spark_job_that_training_started(tmp_path, number, status):
    (scratch := tmp_path / "scratch").mkdir()
    places = [f"data.path={RELEASED}/log.csv", f"data.prepared={tmp_path}/data", f"output={tmp_path}/run"]
    with started([sys.executable, "-m", "tagnn.train", *places], TMPDIR=str(scratch)) as training:
        assert any(line.startswith("read ") for line in training.stdout)
        children = psutil.Process(training.pid).children(recursive=True)
        training.send_signal(number)
        assert training.wait(60) == status
        eventually(lambda: all(child.as_dict(["status"])["status"] == "zombie" for child in living(children)))
    assert not (tmp_path / "data/manifest.json").exists()
    assert number == signal.SIGKILL or not list(scratch.glob("tagnn*"))


def living(processes):
    return psutil.wait_procs(processes, 0)[1]


def test_sigterm_leaves_no_events_in_the_scratch_folder(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    places = [f"model_dir={MODEL}", f"input={RELEASED}/log.csv", f"output={tmp_path}/answers.csv"]
    with started([sys.executable, "-m", "tagnn.recommend", *places], TMPDIR=str(scratch)) as job:
        eventually(lambda: list(scratch.glob("tagnn*/*")))
        job.terminate()
        assert job.wait(60) == 143
    assert not list(scratch.glob("tagnn*"))
    assert [file.name for file in tmp_path.iterdir()] == ["scratch"]
