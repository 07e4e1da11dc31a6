import csv
import shutil

import pyarrow.parquet as pq
import pytest

from tagnn import Recommender
from tagnn.config import LogSettings
from tagnn.data.location import Location
from tagnn.data.requests import read_requests
from tagnn.errors import UserError
from tests.corpora import row
from tests.helpers import events_of, samples_of, save_csv, succeed

ITEMS = ["topic1-item3", "topic1-item4"]


@pytest.fixture(scope="module")
def recommender(demo_run, tmp_path_factory):
    return Recommender.load(shutil.copytree(demo_run[0] / "model", tmp_path_factory.mktemp("moved") / "model"))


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
    requests, _ = read_requests([Location.of(save_csv(tmp_path / "requests.csv", rows))], LogSettings())
    built = recommender.builder.build(recommender.queries(requests)[0])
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
    assert [score for _, score in recommender.recommend(items, k=3)] == [0, 0, 0]


def test_k_above_the_catalogue_gives_every_item_once(recommender, demo):
    answer = dict(recommender.recommend(ITEMS, k=10_000))
    assert len(answer) == demo.manifest.counts.items
    assert sum(answer.values()) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("output", ["réponses (1).csv", "answers.parquet"])
def test_the_command_answers_each_session_as_the_api_does(recommender, demo_run, tmp_path, output):
    times = [1_800_000_000, 1_800_000_020]
    rows = [
        ("user-3", "007", ITEMS[1], times[1]),
        ("user-4", 'a,"b"', "new", times[0]),
        ("user-3", "007", ITEMS[0], times[0]),
    ]
    save_csv(tmp_path / "in.csv", rows)
    printed = succeed(
        "tagnn.recommend", f"model_dir={demo_run[0]}/model", "input=in.csv", f"output={output}", "k=4", cwd=tmp_path
    )
    assert "1 sessions hold no item" in printed
    file = tmp_path / output
    answers = (
        pq.read_table(file).to_pylist() if "parquet" in output else list(csv.DictReader(file.read_text().splitlines()))
    )
    assert list(answers[0]) == ["session", "rank", "item", "score"]
    assert [(a["session"], int(a["rank"])) for a in answers] == [(s, r) for s in ("007", 'a,"b"') for r in (1, 2, 3, 4)]
    expected = recommender.recommend(ITEMS, "user-3", times, 4) + recommender.recommend([], k=4)
    assert [(a["item"], float(a["score"])) for a in answers] == expected


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "index/items-00000.arrow"])
def test_a_truncated_model_folder_is_named(demo_run, tmp_path, name):
    file = shutil.copytree(demo_run[0] / "model", tmp_path / "model") / name
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(UserError, match=name):
        Recommender.load(tmp_path / "model")


def test_a_newer_format_is_refused(demo_run, tmp_path):
    card = shutil.copytree(demo_run[0] / "model", tmp_path / "model") / "model.json"
    card.write_text(card.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(UserError, match="Upgrade tagnn"):
        Recommender.load(card.parent)
