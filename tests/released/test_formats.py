"""What a release has stored opens whole. ``write.py`` made these files from a generated log."""

import json
import os
import sys

import pyarrow as pa
import pytest

from tagnn import Recommender
from tests.helpers import MODEL, succeed
from tests.released.write import COMMON, DATA, LOG_MTIME, MODELS, REQUESTS


def scores(file):
    metrics = json.loads(file.read_text())
    return {f"{fold} {name}": value for fold in ("validation", "test") for name, value in metrics[fold].items()}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_folder_gives_the_same_answers(released, name):
    recommender = Recommender.load(released / "models" / name)
    for request, answer in zip(REQUESTS, json.loads((released / "answers.json").read_text())[name], strict=True):
        assert recommender.recommend(**request, k=5) == [(item, pytest.approx(p, rel=1e-4)) for item, p in answer]


def test_prepared_data_trains_the_same_model(released):
    succeed("tagnn.train", "data.prepared=prepared", *COMMON, *MODELS["tagnn_plus"], "output=new", cwd=released)
    assert scores(released / "new/metrics.json") == pytest.approx(scores(released / "unbroken-metrics.json"), abs=0.03)


@pytest.mark.parametrize("data", [DATA, ["data.prepared=prepared"]], ids=["the same command", "without the log"])
def test_an_unfinished_run_resumes(released, data):
    if data == DATA and sys.platform != "linux":
        pytest.skip("the log's path is under /proc")
    os.utime(released / "log.csv", (LOG_MTIME, LOG_MTIME))
    arguments = [*data, *COMMON, *MODELS["tagnn_plus"], "output=run"]
    assert "Resuming at step 20." in succeed("tagnn.train", *arguments, cwd=released, JAVA_HOME="/nowhere")
    assert scores(released / "run/metrics.json") == pytest.approx(scores(released / "unbroken-metrics.json"), abs=0.03)


def test_a_model_folder_starts_a_refresh(released):
    arguments = ["data.prepared=prepared", "init_from=models/tagnn_plus", "trainer.max_epochs=0", "output=new"]
    succeed("tagnn.train", *arguments, *COMMON, cwd=released)
    old, new = (Recommender.load(released / folder) for folder in ("models/tagnn_plus", "new/model"))
    assert [new.recommend(**request) for request in REQUESTS] == [old.recommend(**request) for request in REQUESTS]


def test_a_null_that_was_stored_as_an_item_can_still_be_excluded():
    recommender = Recommender.load(MODEL)
    items = recommender.engine.store.items
    items.ids = pa.chunked_array([[*items.ids.to_pylist()[:-1], "\\N"]], pa.large_string())
    assert "\\N" in dict(recommender.recommend([], k=99))
    assert "\\N" not in dict(recommender.recommend([], k=99, exclude=["\\N"]))
