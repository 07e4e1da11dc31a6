import json
import re
import shlex
import signal
import sys

import pytest
import yaml

from ray_jobs.settings import SweepSettings
from tagnn.cli import parse
from tagnn.errors import UserError
from tests.helpers import command, started, succeed, traced
from tests.wandb_runs import offline_runs


def arguments_for(folder, space, *more):
    (folder / "sweep").mkdir()
    (folder / "sweep/mine.yaml").write_text(yaml.safe_dump({"space": space}))
    return ["--config-dir", folder, "sweep=mine", f"output={folder}/out", "train.final_epochs=0", *more]


def leaderboard(output):
    rows = [line.split(None, 6) for line in output.partition("\ntrial  ndcg@20")[2].splitlines()[1:]]
    return {int(row[0]): row[1:] for row in rows if row[0].isdigit()}


def test_an_interrupted_sweep_resumes_and_its_best_settings_reproduce(demo_log, tmp_path):
    space = {"train.learning_rate": {"low": 0.002, "high": 0.02, "log": True}, "graph.neighbours": {"choices": [2]}}
    data = [f"data.path={demo_log}", f"data.prepared={tmp_path}/data"]
    arguments = arguments_for(tmp_path, space, *data, "sweep.trials=4", "trainer.max_epochs=3")
    with started([sys.executable, "-m", "ray_jobs.sweep", *arguments]) as sweep:
        before = []
        while not (line := sweep.stdout.readline()).startswith("trial "):
            assert line, before
            before.append(line)
        sweep.send_signal(signal.SIGINT)
        assert re.search(r" paused .*same command resumes", sweep.stdout.read(), re.DOTALL)
        assert sweep.wait() == 1
    stages = re.findall(r"^(read|graphs) +[\d.]+ s$", "".join(before), re.MULTILINE)
    assert stages == ["read", "graphs", "graphs"]

    with traced(tmp_path / "trace") as strace:
        output = succeed("ray_jobs.sweep", *arguments, under=strace)
    rows = leaderboard(output)
    assert sorted(rows) == [0, 1, 2, 3]
    assert sorted(rows[0][-1].split()) == ["graph.neighbours=120", "train.learning_rate=0.005"]
    runs = offline_runs(tmp_path / "out")
    assert (len({run["id"] for run in runs}), {run["group"] for run in runs}) == (4, {"out"})
    assert not any("test/recall@20" in row for run in runs for row in run["history"])

    succeed(*shlex.split(output.rpartition("Next: python -m ")[2]), OMP_NUM_THREADS="1")
    reproduced = json.loads((tmp_path / "out/best/metrics.json").read_text())["validation"]["ndcg@20"]
    assert f"{reproduced:.4f}" == next(iter(rows.values()))[0]
    assert "holds another sweep, which differs in seed" in command("ray_jobs.sweep", *arguments, "seed=1").stderr


def test_asha_stops_a_two_worker_trial_and_the_next_one_runs(demo, tmp_path):
    space = {"train.learning_rate": {"choices": [1e-6, 1e-7, 1e-8, 1e-9]}}
    more = ["sweep.trials=3", "sweep.workers=2", "trainer.max_epochs=6"]
    with traced(tmp_path / "trace") as strace:
        arguments = arguments_for(tmp_path, space, f"data.prepared={demo.folder}", *more)
        rows = leaderboard(succeed("ray_jobs.sweep", *arguments, under=strace))
    assert [rows[trial][4] for trial in range(3)] == ["finished", "stopped", "stopped"]
    logged = [any("validation/ndcg@20" in row for row in run["history"]) for run in offline_runs(tmp_path / "out")]
    assert logged == [True] * 3


def test_a_failed_trial_does_not_end_the_sweep(demo, tmp_path):
    space = {"train.learning_rate": {"choices": [1e30, 1e31, 1e32]}}
    more = ["model=tagnn", "sweep.trials=2", "trainer.max_epochs=1", "logger=disabled"]
    output = succeed("ray_jobs.sweep", *arguments_for(tmp_path, space, f"data.prepared={demo.folder}", *more))
    assert re.search(r"1  failed: .*the loss is", output)
    assert "best.yaml: trial 0" in output


@pytest.mark.parametrize("key", ["data.split", "train.rate"])
def test_only_real_model_recipe_and_graph_settings_are_searched(tmp_path, key):
    with pytest.raises(UserError, match=f"{key} is none of them"):
        parse(SweepSettings, list(map(str, arguments_for(tmp_path, {key: {"choices": [1]}})))).defaults()
