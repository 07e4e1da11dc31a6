"""Several ranks, under each launcher, and what happens when they are stopped."""

import json
import os
import signal
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
import torch

from tagnn.cli import parse
from tagnn.config import Settings
from tagnn.errors import UserError
from tagnn.training.stages import train
from tests.helpers import free_port, started, succeed

TRAIN = [sys.executable, "-m", "tagnn.train"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1"}
LOOPBACK["RES_OPTIONS"] = "attempts:0"  # Or PyTorch's TCP store asks DNS for the names of its clients.
EXACT = ["trainer.precision=32", "model.dropout=0", "train.final_epochs=0", "train.learning_rate=0.002"]
LONG = ["trainer.max_epochs=2", "train.batch_size=96", "trainer.checkpoint_seconds=0", "train.final_epochs=1"]


@pytest.fixture
def arguments(demo, tmp_path):
    return lambda name, *more: [f"data.prepared={demo.folder}", f"output={tmp_path / name}", "logger=disabled", *more]


def checkpoint(folder):
    return torch.load(folder / "checkpoint.pt", "cpu", weights_only=True)


def await_checkpoint(folder, process):
    while not (folder / "checkpoint.pt").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)


def assert_same_weights(one, other):
    ours, theirs = checkpoint(one), checkpoint(other)
    assert ours["step"] == theirs["step"]
    torch.testing.assert_close(ours["weights"], theirs["weights"], rtol=0, atol=2e-4)  # A step moves them by 2e-3.


@contextmanager
def slurm_tasks(words):
    job = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
    job |= {
        "SLURM_JOB_NAME": "test",
        "SLURM_JOB_ID": "1",
        "SLURM_NODELIST": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
    }
    with ExitStack() as stack:
        yield [stack.enter_context(started(words, SLURM_PROCID=n, SLURM_LOCALID=n, **job, **LOOPBACK)) for n in "01"]


def test_two_ranks_train_the_papers_model_as_one_does(demo, arguments, tmp_path):
    recipe = ["model=tagnn", "trainer.max_steps=20", *EXACT]
    train(parse(Settings, arguments("one", *recipe)), demo)
    succeed("tagnn.train", *arguments("two", *recipe, "trainer.devices=2", "trainer.workers=2"))
    assert_same_weights(tmp_path / "one", tmp_path / "two")


def test_two_torchrun_nodes_train_tagnn_plus_as_one_rank_does(demo, arguments, tmp_path):
    recipe = ["trainer.max_steps=20", *EXACT]
    train(parse(Settings, arguments("one", *recipe)), demo)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    torchrun += [f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    with ExitStack() as stack:
        job = ["-m", "tagnn.train", *arguments("two", *recipe)]
        for node in [stack.enter_context(started([*torchrun, f"--node-rank={n}", *job], **LOOPBACK)) for n in (0, 1)]:
            assert node.wait(300) == 0, node.stdout.read()
    assert (tmp_path / "two/model/model.json").exists()
    assert_same_weights(tmp_path / "one", tmp_path / "two")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_killed_run_ends_as_an_unbroken_one(arguments, tmp_path, ranks):
    recipe = [*LONG, f"trainer.devices={ranks}"]
    succeed("tagnn.train", *arguments("whole", *recipe))
    with started([*TRAIN, *arguments("broken", *recipe)]) as job:
        await_checkpoint(tmp_path / "broken", job)
        os.killpg(job.pid, signal.SIGKILL)
    assert 0 < checkpoint(tmp_path / "broken")["step"] < checkpoint(tmp_path / "whole")["step"] / 2
    assert "Resuming" in succeed("tagnn.train", *arguments("broken", *recipe))
    whole, broken = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("whole", "broken"))
    assert (whole["validation"], whole["test"]) == (broken["validation"], broken["test"])
    assert len({(tmp_path / name / "model/weights.safetensors").read_bytes() for name in ("whole", "broken")}) == 1


def test_sigterm_to_slurms_rank_1_saves_and_one_rank_continues_in_the_same_order(demo, arguments, tmp_path):
    recipe = [*LONG, *EXACT]
    with slurm_tasks([*TRAIN, *arguments("two", *recipe)]) as tasks:
        await_checkpoint(tmp_path / "two", tasks[0])
        tasks[1].terminate()
        assert [task.wait(120) for task in tasks] == [143, 143]
        step = checkpoint(tmp_path / "two")["step"]
        assert f"saved at step {step}." in tasks[0].stdout.read()
    assert not (tmp_path / "two/metrics.json").exists()
    for name in ("one", "two"):
        train(parse(Settings, arguments(name, *recipe, f"trainer.max_steps={step + 10}")), demo)
    assert_same_weights(tmp_path / "one", tmp_path / "two")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_silent_rank_ends_the_job_with_a_message(arguments, tmp_path, fate):
    words = [*TRAIN, *arguments("run", *LONG, "trainer.timeout_seconds=15")]
    with slurm_tasks(words) as tasks:
        await_checkpoint(tmp_path / "run", tasks[0])
        tasks[1].send_signal(fate)
        assert tasks[0].wait(120) == 1
        output = tasks[0].stdout.read()
    assert "another rank has died" in output
    assert "Traceback" not in output


def test_a_loss_that_is_not_finite_stops_the_run_and_names_the_step(demo, arguments, tmp_path):
    with pytest.raises(UserError, match=r"the loss is (nan|inf) at step \d"):
        train(parse(Settings, arguments("run", "model=tagnn", "train.learning_rate=1e30")), demo)
    assert not {"checkpoint.pt", "metrics.json"} & {file.name for file in (tmp_path / "run").iterdir()}
