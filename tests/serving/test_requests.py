"""Whatever a request holds is honoured or refused, and means the same in every interface."""

import csv
import json
import pickle
import shutil
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tagnn import Recommender
from tagnn.errors import UserError
from tests.helpers import MODEL, command, save_csv, succeed

ITEMS, LATER = ["topic0-item3", "topic0-item4"], 1_800_000_000


@pytest.fixture(scope="module")
def model():
    return Recommender.load(MODEL)


@pytest.fixture
def recommend(tmp_path):
    """Runs the command on one session, and gives the process."""
    save_csv(tmp_path / "in.csv", [("user-1", "s", item, LATER) for item in ITEMS])

    def run(*arguments):
        return command(
            "tagnn.recommend", f"model_dir={MODEL}", "input=in.csv", "output=out.csv", *arguments, cwd=tmp_path
        )

    return run


def rows_in(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def trained_with(tmp_path, **rules):
    """A model folder whose training log was read with these settings."""
    card = shutil.copytree(MODEL, tmp_path / "model") / "model.json"
    content = json.loads(card.read_text())
    card.write_text(json.dumps(content | {"log": content["log"] | rules}))
    return card.parent


def test_positions_as_times_only_order_the_items(model):
    plain = model.recommend(ITEMS, "user-1")
    assert (
        model.recommend(ITEMS, "user-1", [0, 10]) == model.recommend(ITEMS[::-1], "user-1", [45_000, 40_000]) == plain
    )
    frame = pd.DataFrame({"user": "user-1", "session": "s", "item": ITEMS, "time": [0, 1]})
    assert list(model.recommend_batch(frame)["item"]) == list(dict(plain))


def test_the_past_is_replayed_only_when_asked(model):
    early, late = ([start, start + 30] for start in (1_701_000_000, LATER))
    today = model.recommend(ITEMS, "user-1", late)
    assert model.recommend(ITEMS, "user-1", early) == today == model.recommend(ITEMS, "user-1", late, replay=True)
    assert model.recommend(ITEMS, "user-1", early, replay=True) != today
    with pytest.raises(UserError, match="replay needs times"):
        model.recommend(ITEMS, replay=True)


def test_every_spelling_of_an_id_is_one_id(model):
    expected = model.recommend(["7.0"])
    for item in (7, 7.0, "7", " 7.00 ", np.float32(7), np.int64(7), Decimal("7.000"), b"7", torch.tensor(7)):
        assert model.recommend([item]) == expected
    for column in ([7.0], [7], ["7.0"], pd.Categorical([7]), pd.array([7], "Int64")):
        answers = model.recommend_batch(pd.DataFrame({"session": [1.0], "item": column}))
        assert list(zip(answers["session"], answers["item"], strict=True)) == [("1", item) for item, _ in expected]
    assert model.recommend([7, None, float("nan"), pd.NA], float("nan")) == expected
    assert not expected.fallback
    with pytest.raises(UserError, match="rounded"):
        model.recommend([2.0**60])


def test_lists_of_items_are_taken_from_what_holds_them(model, tmp_path):
    answer = model.recommend([7], k=3)
    best, expected = list(dict(answer)), model.recommend([7], exclude=list(dict(answer)))
    (tmp_path / "ids.txt").write_text("\n".join([best[0], "Time", "product", *best]))
    frame = pd.DataFrame({"sku": best}, index=[4, 2, 9])
    earlier = model.recommend_batch(pa.table({"session": [1], "item": [7]}), k=3)
    tensor = torch.tensor([float(item) for item in best])
    frames = (frame, frame["sku"], frame.assign(note=[1, "a", None]).set_index("sku"), earlier, earlier["item"])
    for held in (answer, set(best), tensor, tmp_path / "ids.txt", *frames):
        assert model.recommend([7], exclude=held) == expected
    assert not set(best) & set(dict(expected))


@pytest.mark.parametrize(
    "arguments",
    [
        {"exclude": "sold_out.txt"},
        {"exclude": [["a"], ["b"]]},
        {"exclude": torch.ones(2, 2)},
        {"exclude": pd.Series([True, False])},
        {"exclude": pd.DataFrame({"a": [1], "b": [2]})},
        {"allow": 7},
        {"hide_seen": "false"},
        {"history": ITEMS},
        {"user": ["a"]},
    ],
    ids=str,
)
def test_what_cannot_be_converted_is_refused(model, arguments):
    with pytest.raises(UserError, match=next(iter(arguments))):
        model.recommend(ITEMS, **arguments)


def test_the_command_reads_a_file_of_ids_and_takes_an_empty_list_at_its_word(recommend, tmp_path):
    def items(*arguments):
        assert (done := recommend(*arguments)).returncode == 0, done.stderr
        return [row["item"] for row in rows_in(tmp_path / "out.csv")]

    best = items()
    (tmp_path / "sold_out.txt").write_text(f"\ufeff{best[0]}\r\n\r\n{best[1]}\r\n")
    assert items("exclude=sold_out.txt", "k=18") == best[2:]
    assert items("allow=[]") == []
    assert "there is no file at sold_uot.txt" in recommend("exclude=sold_uot.txt").stderr


def test_only_earlier_answers_are_replaced(recommend, tmp_path):
    pq.write_table(pa.table({"session": ["s"], "item": ["a"]}), tmp_path / "mine.parquet")
    for file in (shutil.copy(tmp_path / "in.csv", tmp_path / "mine.csv"), tmp_path / "mine.parquet"):
        before = file.read_bytes()
        assert "holds no earlier answers" in recommend(f"output={file}").stderr
        assert file.read_bytes() == before


def test_a_spreadsheet_runs_no_cell_of_the_answers(recommend, tmp_path):
    sessions = ["=2+5", "@a", "+x", "-1+1", "-1.5", "a=b"]
    save_csv(tmp_path / "in.csv", [("u", session, ITEMS[0], LATER) for session in sessions])
    assert "4 cells have a leading apostrophe" in recommend("k=1").stdout
    assert [row["session"] for row in rows_in(tmp_path / "out.csv")] == ["'=2+5", "'@a", "'+x", "'-1+1", "-1.5", "a=b"]
    recommend("k=1", "output=out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["session"].to_pylist() == sessions


def test_an_encoding_belongs_to_a_file(recommend, tmp_path):
    save_csv(tmp_path / "in.csv", [("u", "séance", ITEMS[0], LATER)])
    recommend(f"model_dir={trained_with(tmp_path, encoding='cp1252', time_format='%d|%m|%Y')}", "k=1")
    assert [row["session"] for row in rows_in(tmp_path / "out.csv")] == ["séance"]


def test_an_inherited_condition_applies_as_far_as_the_input_has_its_columns(recommend, tmp_path):
    folder = trained_with(tmp_path, where="action = 'click' AND price > 0.0")
    assert recommend(f"model_dir={folder}").returncode == 0
    (tmp_path / "in.csv").write_text(f"session,item,time,action\na,7,{LATER},click\nb,7,{LATER},remove\n")
    recommend(f"model_dir={folder}", "k=1")
    assert [row["session"] for row in rows_in(tmp_path / "out.csv")] == ["a"]
    assert "`actoin` cannot be resolved" in recommend("data.where=actoin = 'click'").stderr


def test_an_unknown_item_that_comes_again_is_a_repeat(tmp_path):
    save_csv(tmp_path / "in.csv", [("u", "s", item, LATER + n) for n, item in enumerate(["NEW", "NEW", "NEWER"])])
    succeed("tagnn.evaluate", f"model_dir={MODEL}", "input=in.csv", "output=out", cwd=tmp_path)
    assert pq.read_table(tmp_path / "out/ranks.parquet")["repeated"].to_pylist() == [True, False]


def test_a_recommender_pickles_as_its_path(model):
    assert len(pickled := pickle.dumps(model)) < 500
    assert pickle.loads(pickled).recommend(ITEMS) == model.recommend(ITEMS)
