import json
import shutil

import pytest
import torch

from tagnn import Recommender
from tagnn.cli import parse
from tagnn.config import Settings
from tagnn.data.demo import DemoSettings, generate
from tagnn.errors import UserError
from tagnn.training.inputs import prepared_for
from tagnn.training.run import train
from tests.helpers import save_csv, succeed


def test_the_model_learns_the_planted_structure(demo, demo_run):
    folder, metrics = demo_run
    assert json.loads((folder / "metrics.json").read_text()) == metrics
    assert metrics["test"]["samples"] == demo.manifest.samples("test")
    assert metrics["test"]["recall@20"] > 0.5  # Chance is 20 / 300.
    assert metrics["test"]["recall@5"] < metrics["test"]["recall@10"] < metrics["test"]["recall@20"]


def test_a_log_of_random_items_scores_at_chance(prepare, tmp_path):
    log = save_csv(
        tmp_path / "noise.csv", generate(DemoSettings(users=100, items=200, sessions=1500, predictability=0))
    )
    prepared = prepare(log, "data.test=0.2")
    _, metrics = train(
        parse(Settings, [f"output={tmp_path / 'run'}", "trainer.max_epochs=3", "logger=disabled"]), prepared
    )
    assert metrics["test"]["recall@20"] == pytest.approx(20 / 200, abs=0.025)  # Three standard errors.


def test_one_checkpoint_scores_the_same_on_two_ranks(demo, demo_run, tmp_path):
    folder = shutil.copytree(demo_run[0], tmp_path / "run")
    (folder / "metrics.json").unlink()
    arguments = [f"data.prepared={demo.folder}", f"output={folder}", "trainer.max_epochs=4", "trainer.devices=2"]
    assert succeed("tagnn.train", *arguments).count("coverage@20") == 1
    assert json.loads((folder / "metrics.json").read_text())["test"] == demo_run[1]["test"]


def test_training_stops_when_validation_stalls_and_keeps_the_best_weights(demo, tmp_path):
    arguments = ["model=tagnn", "model.dim=16", "train.learning_rate=0.05", "train.patience=1", "logger=disabled"]
    folder, metrics = train(parse(Settings, [f"output={tmp_path}", *arguments]), demo)
    assert metrics["train"]["stopped_early"]
    assert metrics["train"]["best_step"] < metrics["train"]["steps"]
    best = torch.load(folder / "checkpoint.pt", weights_only=True)["best_weights"]
    torch.testing.assert_close(Recommender.load(folder / "model").model.embedding.data, best["embedding"])


def test_a_finished_run_is_not_overwritten(demo, demo_run):
    folder = demo_run[0]
    written = (folder / "metrics.json").stat().st_mtime_ns
    assert train(parse(Settings, [f"output={folder}", "trainer.max_epochs=4"]), demo) == demo_run
    with pytest.raises(UserError, match="holds another run: seed was 0, not 1"):
        train(parse(Settings, [f"output={folder}", "seed=1"]), demo)
    assert (folder / "metrics.json").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.steps=2", r"needs more than(.|\n)*spark_jobs.prepare data.path=.*graph.hops=2"),
        ("graph.neighbours=3", "was prepared with graph.neighbours=120, not 3"),
    ],
)
def test_prepared_data_that_does_not_fit_is_refused(demo, setting, message):
    with pytest.raises(UserError, match=message):
        prepared_for(parse(Settings, [f"data.prepared={demo.folder}", setting]), [])
