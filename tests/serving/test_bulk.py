"""The command, data frames and the Spark job answer as single calls do."""

import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spark_jobs.answers import write_answers
from tagnn.config import LogSettings
from tagnn.data import spool
from tagnn.data.demo import DemoSettings, generate
from tagnn.data.location import Location
from tagnn.errors import UserError
from tagnn.serving.settings import RecommendSettings
from tests.helpers import save_csv, sessions_in, succeed

ITEMS = ["topic1-item3", "topic1-item4"]
WISHES = {"k": 4, "hide_seen": True, "exclude": ["topic1-item5", "topic2-item2"]}


@pytest.fixture(scope="module")
def log():
    """Shuffled, and with some unknown items and users."""
    table = generate(DemoSettings(users=200, items=325, sessions=300, seed=1))
    return table.take(np.random.default_rng(0).permutation(len(table)))


@pytest.fixture(scope="module")
def expected(recommender, log):
    return {
        session: recommender.recommend(rows["item"], rows["user"].iloc[0], rows["time"], **WISHES)
        for session, rows in log.to_pandas().groupby("session")
    }


def assert_same(answers, expected):
    found = {session: rows.sort_values("rank") for session, rows in answers.groupby("session")}
    assert found.keys() == expected.keys()
    for session, rows in found.items():
        assert list(zip(rows["item"], rows["score"], strict=True)) == [
            (item, pytest.approx(score, abs=1e-5)) for item, score in expected[session]
        ]


def test_a_data_frame_gets_a_data_frame(recommender, log, expected):
    assert_same(recommender.recommend_batch(log.to_pandas(), **WISHES), expected)
    assert_same(recommender.recommend_batch(log, **WISHES).to_pandas(), expected)


def test_a_data_frame_needs_no_times_and_no_rows(recommender):
    frame = pd.DataFrame({"session": [7, 7], "item": ITEMS}, index=[5, 3])
    assert_same(recommender.recommend_batch(frame), {"7": recommender.recommend(ITEMS)})
    assert list(recommender.recommend_batch(frame[:0])) == ["session", "rank", "item", "score"]
    with pytest.raises(UserError, match=r"row 1 of the data frame.*no item"):
        recommender.recommend_batch(pd.DataFrame({"session": [7, 7], "item": ["a", None]}))


def test_the_command_and_the_spark_job_agree(demo_run, log, expected, tmp_path):
    save_csv(tmp_path / "in.csv", log)
    arguments = [f"model_dir={demo_run[0]}/model", "input=in.csv", "k=4", "hide_seen=true"]
    for module, output in (("tagnn.recommend", "out.parquet"), ("spark_jobs.recommend", "out")):
        printed = succeed(module, *arguments, "exclude=[topic1-item5,topic2-item2]", f"output={output}", cwd=tmp_path)
        assert "for 300 sessions" in printed
        assert_same(pd.read_parquet(tmp_path / output), expected)


def test_spark_answers_a_table_whose_users_share_session_ids(spark, recommender, demo_run, tmp_path):
    rows = {"user": ["user-1", "user-2"], "session": [1, 1], "item": ITEMS, "time": [1_800_000_000] * 2}
    spark.createDataFrame(pa.table(rows)).createOrReplaceTempView("asked")
    settings = RecommendSettings(model_dir=f"{demo_run[0]}/model", input="", output=str(tmp_path / "out"))
    assert write_answers(spark, settings, "asked", recommender.engine.card, []) == 2
    answers = pd.read_parquet(tmp_path / "out").sort_values(["user", "rank"], ignore_index=True)
    pd.testing.assert_frame_equal(answers, recommender.recommend_batch(pd.DataFrame(rows)), atol=1e-5)


@pytest.mark.parametrize("columns", [["user", "session", "item", "time"], ["user", "item", "time"]])
def test_a_log_in_small_parts_gives_the_same_requests(log, tmp_path, monkeypatch, columns):
    file = save_csv(tmp_path / "in.csv", log.select(columns))
    whole = sessions_in(file)
    monkeypatch.setattr(spool, "PART_ROWS", 10)
    assert sorted(sessions_in(file)) == sorted(whole)
    with spool.spooled([Location.of(file)], LogSettings()) as spooled:
        assert max(len(part.items) for part in spooled.parts) < 100


@pytest.mark.parametrize("output", ["réponses (1).csv", "answers.parquet"])
def test_the_command_writes_ids_as_given_and_marks_fallbacks(recommender, demo_run, tmp_path, output):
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
