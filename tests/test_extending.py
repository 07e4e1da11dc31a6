"""docs/extending.md, from outside the checkout."""

import json
import shutil

import pytest
import torch

from tests.helpers import ROOT, command, succeed, traced


@pytest.fixture
def outside(demo, tmp_path):
    folder = shutil.copytree(ROOT / "examples/own", tmp_path / "own")
    return folder, ["--config-dir", ".", f"data.prepared={demo.folder}", "logger=disabled", "trainer.max_epochs=2"]


def test_a_users_model_and_loss_train_and_recommend(outside, demo_log, tmp_path):
    folder, arguments = outside
    succeed("tagnn.train", *arguments, "model=latest", "output=run", cwd=folder)
    assert json.loads((folder / "run/metrics.json").read_text())["test"]["recall@20"] > 0.4
    asked = [f"model_dir={folder}/run/model", f"input={demo_log}"]
    assert "2,000 sessions" in succeed("tagnn.recommend", *asked, cwd=folder)
    assert "can't import mine.LatestItems" in command("tagnn.recommend", *asked, cwd=tmp_path).stderr


def test_they_run_in_a_study_on_ray(outside, tmp_path):
    folder, arguments = outside
    with traced(tmp_path / "trace") as strace:
        study = ["study.models=[pop,latest]", "study.ray=true", "output=study"]
        succeed("tagnn.study", *arguments, *study, cwd=folder, under=strace)
    _, pop, latest = (line.split(",") for line in (folder / "study/results.csv").read_text().splitlines())
    assert float(latest[2]) > 2 * float(pop[2])


def test_they_run_in_a_sweep(outside):
    folder, arguments = outside
    printed = succeed("ray_jobs.sweep", *arguments, "model=latest", "sweep=latest", "sweep.trials=2", cwd=folder)
    assert "model.options.events=2 train.loss=mine.smoothed" in printed
    assert "failed" not in printed


def test_an_option_that_the_model_never_reads_is_refused(outside):
    folder, arguments = outside
    done = command("tagnn.train", *arguments, "model=latest", "model.options.evnts=5", cwd=folder)
    assert "model.options.evnts: latest has only these: events" in done.stderr


DIRECT = """
import mine

class Direct(mine.LatestItems):
    def item_vectors(self, items):
        return self.embedding[items]
"""


def test_a_model_that_reads_the_table_directly_trains_on_two_ranks_as_on_one(outside):
    folder, arguments = outside
    (folder / "direct.py").write_text(DIRECT)
    arguments += ["model=latest", "model.architecture=direct.Direct", "train.loss=sampled_softmax"]
    arguments += ["trainer.max_steps=10", "trainer.precision=32", "train.final_epochs=0"]
    for ranks in (1, 2):
        succeed("tagnn.train", *arguments, f"trainer.devices={ranks}", f"output={ranks}", cwd=folder)
    one, two = (torch.load(folder / f"{ranks}/checkpoint.pt", weights_only=True)["weights"] for ranks in (1, 2))
    torch.testing.assert_close(one, two, rtol=0, atol=1e-3)  # A step moves them by 1e-2.
