import json

import pytest
import torch

from spark_jobs import split
from tagnn import Recommender
from tagnn.cli import parse
from tagnn.config import Settings
from tagnn.data.demo import DemoSettings, generate
from tagnn.errors import UserError
from tagnn.serving.card import read_card
from tagnn.training.implied import with_implied
from tagnn.training.inputs import prepared_for
from tagnn.training.stages import train
from tests.helpers import events_of, samples_of, save_csv, succeed


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    """The demo's log and a day more, with new items whose ids sort first."""
    rows = [tuple(row.values()) for row in generate(DemoSettings(users=150, items=300, sessions=2000)).to_pylist()]
    end = max(row[3] for row in rows)
    items = ["a-new", "a-sequel", "topic1-item3"]
    rows += [(f"fan-{n}", f"late-{n}", item, end + 1 + 500 * n + t) for n in range(100) for t, item in enumerate(items)]
    return save_csv(tmp_path_factory.mktemp("today") / "log.csv", rows)


def implied(*arguments):
    return with_implied(parse(Settings, arguments), arguments)


def vector(folder, item):
    engine = Recommender.load(folder).engine
    return engine.model.embedding[engine.store.items.number(item)]


def test_a_warm_start_holds_out_only_later_sessions_and_learns_new_items(demo_run, today, prepare, tmp_path):
    old = demo_run[0] / "model"
    settings = implied(f"data.path={today}", f"init_from={old}", f"output={tmp_path}", "trainer.max_steps=20")
    learnt = read_card(old).learnt_until_ms
    assert settings.data.new_after_ms == learnt == read_card(old).last_event_ms
    prepared = prepare(today, f"data.new_after_ms={learnt}")
    held_out = [event for event in events_of(prepared) if event["split"] != "train"]
    assert {event["session"] for event in held_out} == {f"late-{n}" for n in range(90, 100)}
    folder, _ = train(settings, prepared)
    recommender = Recommender.load(folder / "model")
    assert recommender.recommend(["a-new"], k=1)[0][0] == "a-sequel"
    assert "topic2-item5" in dict(recommender.recommend(["topic2-item3", "topic2-item4"], k=5))
    assert torch.cosine_similarity(vector(old, "topic5-item5"), vector(folder / "model", "topic5-item5"), 0) > 0.9
    assert read_card(folder / "model").learnt_until_ms == prepared.manifest.periods.last_event_ms > learnt


def test_a_warm_start_replays_as_many_older_sessions_as_there_are_new_ones(demo_run, today, prepare, monkeypatch):
    monkeypatch.setattr(split, "_FEWEST_REPLAYED", 10)
    prepared = prepare(today, f"data.new_after_ms={read_card(demo_run[0] / 'model').learnt_until_ms}")
    names = prepared.store.tables["sessions"]["id"].take(samples_of(prepared, "train")["session"].values).to_pylist()
    assert set(names) == {f"late-{n}" for n in range(90)} | {f"session-{n}" for n in range(1900, 2000)}


def test_zero_epochs_refresh_only_the_index_and_histories(demo_run, today, tmp_path):
    old, new = demo_run[0] / "model", tmp_path / "run/model"
    succeed("tagnn.train", f"data.path={today}", f"init_from={old}", "output=run", "trainer.max_epochs=0", cwd=tmp_path)
    assert torch.equal(vector(old, "topic5-item5"), vector(new, "topic5-item5"))
    assert Recommender.load(new).recommend(["a-new"], "fan-3", k=1)[0][0] == "a-sequel"
    assert read_card(old).learnt_until_ms == read_card(new).learnt_until_ms < read_card(new).last_event_ms
    assert "test" not in json.loads((tmp_path / "run/metrics.json").read_text())


def test_sessions_that_were_learnt_are_never_held_out(demo, demo_log, demo_run, prepare):
    old = demo_run[0] / "model"
    with pytest.raises(UserError, match="holds out sessions that init_from has learnt"):
        prepared_for(implied(f"data.prepared={demo.folder}", f"init_from={old}"), [])
    with pytest.raises(UserError, match=r"0 sessions start after .* trainer.max_epochs=0"):
        prepare(demo_log, f"data.new_after_ms={read_card(old).learnt_until_ms}")


def test_a_warm_start_inherits_the_model_and_refuses_another(demo, tmp_path):
    common = [f"data.prepared={demo.folder}", "logger=disabled"]
    first = ["model=a_pgnn", "model.dim=8", "trainer.max_steps=3", f"output={tmp_path}/old"]
    old = train(parse(Settings, [*common, *first]), demo)[0] / "model"
    again = [*common, f"init_from={old}", "trainer.max_epochs=0"]
    new = train(implied(*again, f"output={tmp_path}/new"), demo)[0] / "model"
    assert (old / "weights.safetensors").read_bytes() == (new / "weights.safetensors").read_bytes()
    with pytest.raises(UserError, match=r"has model\.dim=8, not 9"):
        train(implied(*again, f"output={tmp_path}/other", "model.dim=9"), demo)


def test_a_log_that_lacks_most_of_the_old_items_needs_leave_and_is_counted(demo_run, prepare, tmp_path, capsys):
    day = prepare(save_csv(tmp_path / "day.csv", generate(DemoSettings(users=150, items=50, sessions=300))))
    arguments = [f"data.prepared={day.folder}", f"init_from={demo_run[0]}/model", f"output={tmp_path}/run"]
    with pytest.raises(UserError, match=r"250 of its 300 items and \d+ of its 150 users.*allow_shrinking=true"):
        train(implied(*arguments, "trainer.max_epochs=0"), day)
    train(implied(*arguments, "trainer.max_epochs=0", "allow_shrinking=true"), day)
    assert "250 of its 300 items" in capsys.readouterr().out
