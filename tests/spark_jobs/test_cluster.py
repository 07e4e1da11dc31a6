"""A standalone cluster and an S3 server on loopback, and jobs that get killed."""

import os
import signal
import socket
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from pyarrow import fs

from tagnn.cli import parse
from tagnn.config import Settings
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared
from tagnn.errors import UserError
from tagnn.training.inputs import prepared_for
from tagnn.training.stages import train
from tests.helpers import ROOT, contents, free_port, started

BIN = Path(sys.executable).parent


def wait_for(port):
    for _ in range(600):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(port)


def read_until(process, start):
    assert any(line.startswith(start) for line in process.stdout)


@pytest.fixture
def bucket(monkeypatch):
    port = free_port()
    access = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_REGION": "us-east-1"}
    for name, value in (access | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}).items():
        monkeypatch.setenv(name, value)
    with started([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], quiet=True):
        wait_for(port)
        fs.S3FileSystem(endpoint_override=f"http://127.0.0.1:{port}", allow_bucket_creation=True).create_dir("logs")
        yield "logs"


@contextmanager
def cluster(folder, environment):
    port, deploy = free_port(), "org.apache.spark.deploy"
    with ExitStack() as stack:

        def daemon(name, *arguments, **more):
            words = [BIN / "spark-class", f"{deploy}.{name}", "--host", "127.0.0.1", "--webui-port", 0, *arguments]
            return stack.enter_context(started(words, quiet=True, **environment, **more))

        daemon("master.Master", "--port", port, SPARK_MASTER_OPTS="-Dspark.master.rest.enabled=false")
        wait_for(port)
        url, homes = f"spark://127.0.0.1:{port}", [folder / name for name in ("one", "two")]
        yield (
            url,
            [daemon("worker.Worker", "-c", 1, "-m", "1g", "-d", h, url, SPARK_LOCAL_DIRS=f"{h}-tmp") for h in homes],
        )


def test_a_cluster_that_loses_an_executor_prepares_from_and_to_s3(bucket, demo, demo_log, demo_run, tmp_path):
    Location.of(demo_log).copy_to(Location.of(f"s3://{bucket}/dt=2024-01-01/log.csv"))
    environment = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    with cluster(tmp_path, environment) as (url, workers):
        submit = [
            BIN / "spark-submit",
            "--master",
            url,
            "--conf",
            "spark.ui.enabled=false",
            ROOT / "spark_jobs/prepare.py",
        ]
        places = [
            f"data.path=s3a://{bucket}/dt=*/",
            f"data.prepared=s3a://{bucket}/out",
            f"data.cache={tmp_path}/stages",
        ]
        with started([*submit, *places], **environment) as job:
            read_until(job, "split ")
            time.sleep(3)
            children = psutil.Process(workers[0].pid).children()  # Its launch script may have left a zombie.
            next(child for child in children if "--executor-id" in child.as_dict(["cmdline"], [])["cmdline"]).kill()
            output = job.stdout.read()
            assert job.wait() == 0, output
    assert "Lost executor" in output
    remote = Location.of(f"s3://{bucket}/out")
    assert contents(Prepared(remote)) == contents(demo)

    settings = parse(Settings, [f"data.prepared={remote}", f"output={tmp_path}/run", "trainer.max_epochs=4"])
    assert train(settings, prepared_for(settings, []))[1]["test"] == demo_run[1]["test"]
    (Prepared(remote).shard_folder / "test-000000.shard").remove()
    with pytest.raises(UserError, match=r"test-000000.shard is missing"):
        prepared_for(settings, [])


def test_two_jobs_at_once_finish_what_a_killed_one_left(prepare, demo, demo_log, tmp_path):
    words = [sys.executable, "-m", "spark_jobs.prepare", f"data.path={demo_log}", f"data.prepared={tmp_path}"]
    with started(words) as job:
        read_until(job, "filter ")
        time.sleep(1)
        os.killpg(job.pid, signal.SIGKILL)
    assert not (tmp_path / "manifest.json").exists()
    with started(words) as job:
        read_until(job, "filter      cached")
        prepared = prepare(demo_log, target=tmp_path)
        assert job.wait() == 0
    assert contents(prepared) == contents(demo)
