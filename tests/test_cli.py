import subprocess
import sys

import pytest

from ray_jobs.settings import SweepSettings
from tagnn.cli import CONF, parse
from tagnn.config import Settings
from tagnn.errors import UserError
from tests.helpers import command, succeed


@pytest.mark.parametrize("file", sorted(CONF.glob("*/*.yaml")), ids=lambda file: f"{file.parent.name}={file.stem}")
def test_every_config_composes(file):
    settings = parse(SweepSettings, [f"{file.parent.name}={file.stem}"])
    assert settings.trial(settings.defaults()).train == settings.train
    assert file.parent.name != "model" or settings.model.name == file.stem


@pytest.mark.parametrize("name", ["tmall", "30music", "nowplaying"])
def test_experiments_are_the_papers_set_up(name):
    settings = parse(Settings, [f"+experiment={name}"])
    data, graph, recipe = settings.data, settings.graph, settings.train
    assert (data.min_item_support, data.min_user_sessions, data.split) == (10, 2, "last_session")
    assert (data.train_targets, data.test_targets, settings.model.name, settings.model.dim) == (
        "last",
        "last",
        "tagnn",
        100,
    )
    assert (graph.neighbours, graph.candidates, graph.min_similarity) == (120, 1000, 0.5)
    assert (graph.max_positions, graph.max_session, graph.max_history) == (200, 200, 2000)
    assert (recipe.loss, recipe.learning_rate, recipe.batch_size) == ("binary_cross_entropy", 0.01, 256)


@pytest.mark.parametrize(
    "text", ["s3a://b/dt=2024-01-01", "log (1).csv", "données.csv", "{a,b}.csv", "a = 'b'", "${x}", "007"]
)
def test_values_are_taken_literally(text):
    assert parse(Settings, [f"data.path={text}"]).data.path == text


def test_a_users_own_configs_are_found_and_never_ignored(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\nseed: 7\n")
    assert parse(Settings, ["--config-dir", str(tmp_path), "+experiment=mine"]).seed == 7
    (tmp_path / "experiment/tmall.yaml").touch()
    with pytest.raises(UserError, match="Rename it"):
        parse(Settings, ["--config-dir", str(tmp_path)])


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["+experiment=tmall"], {}, ["tianchi.aliyun.com/dataset/42", "data/tmall"]),
        ([], {}, ["data.path=LOG"]),
        (["data.path=nowhere.csv"], {}, ["no file at nowhere.csv"]),
        (["data.path=log.csv", "data.columns.item=sku"], {}, ["no column 'sku'", "user, item, time"]),
        (["data.path=log.csv"], {"JAVA_HOME": "/nowhere"}, ["Java 17", "Install it"]),
        (["data.path=log.csv", "trainer.max_epoch=1"], {}, ["Did you mean trainer.max_epochs?"]),
        (["data.path=log.csv", "graph.neighbours=-1"], {}, ["graph.neighbours=-1", "greater than 0"]),
        (["model=nothing"], {}, ["Choose from: a_pgnn"]),
        (["train.loss=mine.loss"], {}, ["choose from binary_cross_entropy"]),
        (["trainer.max_epochs=0"], {}, ["init_from"]),
        (["data.prepared=."], {}, ["no finished prepared data"]),
        (["data.path=log.csv", "trainer.num_nodes=2"], {}, ["python -m spark_jobs.prepare data.path=log.csv"]),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(tmp_path, arguments, environment, message):
    (tmp_path / "log.csv").write_text("user,item,time\nu,A,1\nu,B,2\n")
    done = command("tagnn.train", *arguments, cwd=tmp_path, TAGNN_DATA="data", **environment)
    assert done.returncode == 1
    assert all(part in done.stderr for part in message), done.stderr
    assert len(done.stderr.splitlines()) <= 3
    assert [file.name for file in tmp_path.iterdir()] == ["log.csv"]


@pytest.mark.parametrize(
    "module",
    [
        *(f"tagnn.{name}" for name in "train recommend show evaluate study serve".split()),
        "spark_jobs.prepare",
        "ray_jobs.sweep",
    ],
)
def test_help_describes_every_key(module):
    text = succeed(module, "--help")
    assert f"python -m {module}" in text
    assert " None\n" not in text


def test_entry_points_import_nothing_heavy():
    code = "import sys, tagnn.train, tagnn.recommend; print({'torch', 'numba', 'pyspark'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_model_that_is_named_wins_over_a_config_files(tmp_path):
    (file := tmp_path / "best.yaml").write_text("model: {name: tagnn_plus, dim: 7}\ntrain: {patience: 9}\nseed: 3\n")
    narm, tuned = (parse(Settings, ["--config", str(file), f"model={name}"]) for name in ("narm", "tagnn_plus"))
    assert narm == parse(Settings, ["model=narm", "seed=3"])
    assert (tuned.model.dim, tuned.train.patience) == (7, 9)


def test_interpolations_are_resolved_last(tmp_path):
    (tmp_path / "experiment").mkdir()
    (file := tmp_path / "experiment/mine.yaml").write_text("# @package _global_\noutput: d${model.dim}-${data.path}\n")
    for source in (["--config-dir", str(tmp_path), "+experiment=mine"], ["--config", str(file)]):
        assert parse(Settings, [*source, "model.dim=128", "data.path=${x}"]).output == "d128-${x}"
