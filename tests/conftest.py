import os
import shutil

import pytest

from spark_jobs import session
from spark_jobs.pipeline import prepare as run_stages
from tagnn import Recommender
from tagnn.cli import parse
from tagnn.config import Settings
from tagnn.data.demo import DemoSettings, generate
from tagnn.training.stages import train
from tests.helpers import RELEASED, save_csv

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    os.environ["PYSPARK_SUBMIT_ARGS"] = (
        f"--conf spark.sql.warehouse.dir={tmp_path_factory.mktemp('tables')} pyspark-shell"
    )
    with session.start() as started:
        del os.environ["PYSPARK_SUBMIT_ARGS"]
        yield started


@pytest.fixture(scope="session")
def prepare(spark, tmp_path_factory):
    def run(log, *arguments, target=None, until="graphs"):
        target = target or tmp_path_factory.mktemp("prepared")
        settings = parse(Settings, [*[f"data.path={log}"] * bool(log), f"data.prepared={target}", *arguments])
        return run_stages(spark, settings.data, settings.graph_for_model(), until)

    return run


@pytest.fixture(scope="session")
def demo_log(tmp_path_factory):
    return save_csv(
        tmp_path_factory.mktemp("log") / "log.csv", generate(DemoSettings(users=150, items=300, sessions=2000))
    )


@pytest.fixture(scope="session")
def demo(prepare, demo_log):
    return prepare(demo_log)


@pytest.fixture(scope="session")
def demo_run(demo, tmp_path_factory):
    """The folder and the metrics of a short training with the default model."""
    return train(parse(Settings, [f"output={tmp_path_factory.mktemp('run')}", "trainer.max_epochs=4"]), demo)


@pytest.fixture(scope="session")
def recommender(demo_run, tmp_path_factory):
    return Recommender.load(shutil.copytree(demo_run[0] / "model", tmp_path_factory.mktemp("moved") / "model"))


@pytest.fixture
def released(tmp_path):
    """A copy of the prepared data, the unfinished run and the model folders of format 1. They need no Spark."""
    return shutil.copytree(RELEASED, tmp_path / "released")
