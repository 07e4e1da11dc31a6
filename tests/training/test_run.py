import json
import shutil

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

from tagnn import Recommender
from tagnn.cli import parse
from tagnn.config import Settings
from tagnn.data.demo import DemoSettings, generate
from tagnn.errors import UserError
from tagnn.training.implied import with_implied
from tagnn.training.inputs import prepared_for
from tagnn.training.stages import train
from tests.helpers import save_csv, succeed


def test_the_model_learns_the_planted_structure(demo, demo_run):
    folder, metrics = demo_run
    assert json.loads((folder / "metrics.json").read_text()) == metrics
    assert metrics["test"]["samples"] == demo.manifest.samples("test")
    assert metrics["test"]["recall@20"] > 0.5  # Chance is 20 / 300.
    assert metrics["test"]["recall@5"] < metrics["test"]["recall@10"] < metrics["test"]["recall@20"]


def test_the_saved_model_has_learnt_the_held_out_periods(prepare, tmp_path):
    rows = [tuple(row.values()) for row in generate(DemoSettings(users=50, items=100, sessions=600)).to_pylist()]
    end = max(row[3] for row in rows)
    rows += [
        (f"fan-{n}", f"late-{n}", item, end + 100 * n + t)
        for n in range(20)
        for t, item in enumerate(["new", "sequel"])
    ]
    prepared = prepare(save_csv(tmp_path / "log.csv", rows))
    weights = {}
    for epochs in (0, 2):
        arguments = [f"output={tmp_path / str(epochs)}", f"train.final_epochs={epochs}", "logger=disabled"]
        folder, metrics = train(parse(Settings, [*arguments, "trainer.max_steps=40"]), prepared)
        recommender = Recommender.load(folder / "model")
        assert recommender.recommend(["new"], k=1)[0][0] == "sequel"
        assert ("final" in metrics) == ("trained further" in metrics["saved"]) == bool(epochs)
        weights[epochs] = (
            metrics["test"],
            recommender.engine.model.embedding[recommender.engine.store.items.number("sequel")],
        )
    assert weights[0][0] == weights[2][0]
    assert not torch.equal(weights[0][1], weights[2][1])


@pytest.mark.parametrize("kind", ["200 events", "no users", "dates only"])
def test_the_defaults_behave_on_odd_logs(prepare, tmp_path, kind):
    log = generate(DemoSettings(users=10, items=25, sessions=300, predictability=1))
    days = pc.strftime(log["time"].cast(pa.timestamp("s")), "%Y-%m-%d")
    log = {
        "200 events": log[:200],
        "no users": log.drop_columns("user"),
        "dates only": log.set_column(3, "time", days),
    }[kind]
    prepared = prepare(save_csv(tmp_path / "log.csv", log))
    folder, metrics = train(parse(Settings, [f"output={tmp_path / 'run'}", "logger=disabled"]), prepared)
    assert metrics["test"]["recall@5"] > 0.45  # Chance is 0.2.
    assert "topic0-item8" in dict(Recommender.load(folder / "model").recommend(["topic0-item6", "topic0-item7"], k=5))


def test_one_checkpoint_scores_the_same_on_two_ranks(demo, demo_run, tmp_path):
    folder = shutil.copytree(demo_run[0], tmp_path / "run")
    (folder / "metrics.json").unlink()
    arguments = [f"data.prepared={demo.folder}", f"output={folder}", "trainer.max_epochs=4", "trainer.devices=2"]
    assert succeed("tagnn.train", *arguments).count("coverage@20") == 1
    assert json.loads((folder / "metrics.json").read_text())["test"] == demo_run[1]["test"]


def test_training_stops_when_validation_stalls_and_keeps_the_best_weights(demo, tmp_path):
    arguments = [
        "model=tagnn",
        "model.dim=16",
        "train.learning_rate=0.05",
        "train.patience=1",
        "train.final_epochs=0",
        "logger=disabled",
    ]
    folder, metrics = train(parse(Settings, [f"output={tmp_path}", *arguments]), demo)
    assert metrics["train"]["stopped_early"]
    assert metrics["train"]["best_step"] < metrics["train"]["steps"]
    best = torch.load(folder / "checkpoint.pt", weights_only=True)["best_weights"]
    torch.testing.assert_close(Recommender.load(folder / "model").engine.model.embedding.data, best["embedding"])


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


def test_data_prepared_for_the_papers_model_trains_that_model(prepare, demo, demo_log, tmp_path):
    folder = prepare(demo_log, "model=tagnn", target=shutil.copytree(demo.folder.path, tmp_path / "paper")).folder
    alone, named = [f"data.prepared={folder}"], [f"data.prepared={folder}", "model=tagnn_plus"]
    assert with_implied(parse(Settings, alone), alone).model.name == "tagnn"
    with pytest.raises(UserError, match=r"needs more than(.|\n)*graph.evidence=128"):
        prepared_for(with_implied(parse(Settings, named), named), named)
