"""Every model, through the one trainer and model folder."""

import pytest

from tagnn import Recommender
from tagnn.cli import parse
from tagnn.config import BASELINES, Settings
from tagnn.data.demo import DemoSettings, generate
from tagnn.errors import UserError
from tagnn.training.stages import train
from tests.helpers import events_of, save_csv

MODELS = [*BASELINES, "tagnn", "tagnn_no_time", "tagnn_no_neighbours", "tagnn_plain", "tagnn_plus"]
QUICK = ["model.dim=16", "train.learning_rate=0.02", "trainer.max_epochs=2", "logger=disabled"]


def trained(prepared, folder, *arguments):
    return train(parse(Settings, [f"output={folder}", *QUICK, *arguments]), prepared)


@pytest.fixture(scope="module")
def noise(prepare, tmp_path_factory):
    log = generate(DemoSettings(users=100, items=200, sessions=1500, predictability=0))
    return prepare(save_csv(tmp_path_factory.mktemp("noise") / "log.csv", log), "data.test=0.2")


@pytest.mark.parametrize("model", sorted(set(MODELS) - {"pop"}))
def test_a_model_clears_pop_and_recommends(demo, tmp_path, model):
    pop = trained(demo, tmp_path / "pop", "model=pop")[1]["test"]
    folder, metrics = trained(demo, tmp_path / "run", f"model={model}", "train.final_epochs=1", "trainer.max_epochs=5")
    assert metrics["test"]["recall@20"] > 2 * pop["recall@20"]
    recommender = Recommender.load(folder / "model")
    for user in (None, "user-3"):
        answer = dict(recommender.recommend(["topic1-item3", "topic1-item4"], user, history=[["topic1-item2"]], k=30))
        assert "topic1-item5" in answer


@pytest.mark.parametrize("model", MODELS)
def test_a_log_of_random_items_scores_at_chance(noise, tmp_path, model):
    recall = trained(noise, tmp_path, f"model={model}", "train.final_epochs=0")[1]["test"]["recall@20"]
    assert recall == pytest.approx(20 / 200, abs=0.025)  # Three standard errors.


@pytest.mark.parametrize("split", ["time", "last_session"])
def test_pop_counts_the_fitted_events_and_then_all(prepare, demo, demo_log, tmp_path, split):
    prepared = demo if split == "time" else prepare(demo_log, "data.split=last_session")
    for passes, column in ((0, "fitted"), (1, "events" if split == "time" else "fitted")):
        folder, _ = trained(prepared, tmp_path / str(passes), "model=pop", f"train.final_epochs={passes}")
        answer = dict(Recommender.load(folder / "model").recommend([events_of(demo)[0]["item"]], k=1000))
        counts = prepared.store.column("items", column) + 0.5
        assert [answer[item] for item in prepared.store.items.ids.to_pylist()] == pytest.approx(
            counts / counts.sum(), rel=1e-4
        )


def test_a_counting_models_option_is_fixed_or_refused(demo, tmp_path):
    chosen = trained(demo, tmp_path / "a", "model=sequential_rules", "model.options.reach=3")[1]["train"]["chosen"]
    assert chosen["reach"] == 3
    with pytest.raises(UserError, match="reach, hidden"):
        trained(demo, tmp_path / "b", "model=sequential_rules", "model.options.depth=3")
