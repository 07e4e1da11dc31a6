import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tagnn import Recommender
from tagnn.cli import parse
from tagnn.config import Settings
from tagnn.errors import UserError
from tagnn.training.stages import train
from tests.corpora import row
from tests.helpers import events_of, requests_in, samples_of, save_csv

ITEMS = ["topic1-item3", "topic1-item4"]


@pytest.mark.parametrize("fold", ["train", "final"])
def test_a_request_builds_the_stored_sample(recommender, demo, fold, tmp_path):
    stored, names, events = samples_of(demo, fold), demo.store.tables["sessions"]["id"].to_pylist(), events_of(demo)
    rows = [
        (event["user"], f"r{number}", event["item"], event["time_ms"])
        for number in range(100)
        for event in events
        if event["session"] == names[stored["session"].values[number]]
        and event["position"] < stored["length"].values[number]
    ]
    [requests] = requests_in(save_csv(tmp_path / "requests.csv", rows))
    built = recommender.engine.builder.build(recommender.engine.queries(requests, replay=True))
    for number in range(100):
        assert row(built, number) == row(stored, number, ("session", "length", "target"))


def test_the_next_item_on_the_ring_is_recommended(recommender):
    answer = recommender.recommend(ITEMS, k=5)
    assert "topic1-item5" in dict(answer)
    assert [score for _, score in answer] == sorted((score for _, score in answer), reverse=True)


def test_unknown_items_and_users_are_skipped(recommender):
    assert recommender.recommend([ITEMS[0], "new", ITEMS[1]], user="stranger") == recommender.recommend(ITEMS)


def test_a_known_users_history_changes_the_answer(recommender, demo):
    event = events_of(demo)[0]
    assert recommender.recommend([event["item"]], event["user"]) != recommender.recommend([event["item"]])


@pytest.mark.parametrize("items", [[], ["new"]])
def test_with_nothing_known_the_answer_is_a_marked_fallback(recommender, items):
    answer = recommender.recommend(items, k=3)
    assert ([score for _, score in answer], answer.fallback) == ([0, 0, 0], True)
    assert recommender.recommend(items, k=2, exclude=[answer[0][0]]) == answer[1:]
    assert recommender.recommend(items, allow=["topic1-item1"]) == [("topic1-item1", 0)]


def test_k_above_the_catalogue_gives_every_item_once(recommender, demo):
    answer = dict(recommender.recommend(ITEMS, k=10_000))
    assert len(answer) == demo.manifest.counts.items
    assert sum(answer.values()) == pytest.approx(1, abs=1e-4)


def test_lists_and_hiding_only_remove_items(recommender):
    whole = recommender.recommend(ITEMS, k=1000)
    some = [item for item, _ in whole[::7]]
    assert recommender.recommend(ITEMS, exclude=[*some, "new"]) == [row for row in whole if row[0] not in some][:20]
    assert recommender.recommend(ITEMS, k=99, allow=[*some, "new"], exclude=some[:1]) == whole[7::7]
    assert recommender.recommend(ITEMS, k=1000, hide_seen=True) == [row for row in whole if row[0] not in ITEMS]
    assert recommender.recommend(ITEMS, allow=[]) == []


def test_recent_sessions_count_as_history(recommender):
    history = [["topic7-item7", "topic9-item2"], ["new"], ["topic7-item7", "topic9-item2"]]
    without, told = (dict(recommender.recommend(ITEMS, k=1000, history=given)) for given in ((), history))
    assert told["topic7-item7"] > 5 * without["topic7-item7"]


def test_times_in_any_spelling_order_the_items(recommender):
    seconds = [1_800_000_020, 1_800_000_000]
    moments = [datetime.fromtimestamp(second, UTC) for second in seconds]
    expected = recommender.recommend(ITEMS, times=seconds[::-1])
    for times in (seconds, moments, [moment.isoformat() for moment in moments], [1000.0 * s for s in seconds]):
        assert recommender.recommend(ITEMS[::-1], times=times) == expected


def test_ids_may_be_integers(prepare, tmp_path):
    rows = [(n % 7, n, item, 1_700_000_000 + 5000 * n + item) for n in range(60) for item in (n % 3, n % 3 + 1)]
    prepared = prepare(save_csv(tmp_path / "log.csv", rows))
    folder, _ = train(
        parse(Settings, ["model=sequential_rules", f"output={tmp_path}/run", "logger=disabled"]), prepared
    )
    recommender = Recommender.load(folder / "model")
    assert [item for item, _ in recommender.recommend([0], 3, k=1)] == ["1"]
    assert recommender.recommend([2.0], exclude=[3]) == recommender.recommend(["2"], exclude=["3"])


def test_threads_get_the_answers_of_one(recommender):
    def ask(number):
        return recommender.recommend([f"topic{number % 12}-item{number % 25}", ITEMS[0]], f"user-{number % 150}")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(300))) == list(map(ask, range(300)))


def test_recommending_imports_no_engine_of_training(demo_run):
    code = f"import sys, tagnn; tagnn.Recommender.load({str(demo_run[0] / 'model')!r}).recommend({ITEMS})\n"
    code += "print({'pyspark', 'ray', 'pytorch_lightning', 'hydra', 'wandb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "index/items-00000.arrow"])
def test_a_truncated_model_folder_is_named(demo_run, tmp_path, name):
    file = shutil.copytree(demo_run[0] / "model", tmp_path / "model") / name
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(UserError, match=name):
        Recommender.load(tmp_path / "model")


def test_a_newer_format_is_refused(demo_run, tmp_path):
    card = shutil.copytree(demo_run[0] / "model", tmp_path / "model") / "model.json"
    card.write_text(card.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(UserError, match="Upgrade tagnn"):
        Recommender.load(card.parent)
