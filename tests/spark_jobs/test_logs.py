"""Faults of whole logs, through the job."""

import json
from collections import Counter
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import pytest

from spark_jobs.prepare import funnel
from spark_jobs.strays import late_days
from tagnn import Recommender
from tagnn.cli import parse
from tagnn.config import LogSettings, Settings
from tagnn.data.demo import DemoSettings, generate
from tagnn.data.location import Location
from tagnn.data.spool import spooled
from tagnn.errors import UserError
from tagnn.evaluation.later import score_later
from tagnn.training.stages import train
from tests.helpers import contents, events_of, samples_of, save_csv, sessions_in

T = 1_700_000_000
IDS = ["0", "007", "7", "NA", "null", "12345678901234567890", "12345678901234567891", "é", 'a "b"', "c,d", "𝒳", "＄"]  # noqa: RUF001
KEEP_ALL = ("data.min_item_support=1", "data.split=none")


def sessions_of(prepared):
    runs = groupby(events_of(prepared), lambda event: (event["user"], event["session"]))
    return {key: [event["item"] for event in events] for key, events in runs}


def test_ids_sessions_and_gaps_come_out_as_the_local_reader_has_them(prepare, tmp_path):
    rows = [("ids", "all", item, T) for item in IDS]
    rows += [("ann", "1", "A", T), ("bob", "1", "B", T), ("ann", "1", "C", T + 1), ("bob", "1", "D", T + 1)]
    rows += [(None, "1", "E", T), (None, "1", "F", T + 1)]
    rows += [
        (None, "login", "G", T),
        ("cat", "login", "H", T + 1),
        ("guest", "nobody", "I", T),
        (None, "nobody", "J", T),
    ]
    rows += [("dan", None, item, T + time) for item, time in zip("NMLK", [3602, 3601, 1800, 0], strict=True)]
    log = save_csv(tmp_path / "log.csv", rows)
    prepared = prepare(log, *KEEP_ALL, "data.anonymous_users=[guest]")
    expected = {
        ("ids", "all"): IDS,
        ("ann", "1"): ["A", "C"],
        ("bob", "1"): ["B", "D"],
        (None, "1"): ["E", "F"],
        ("cat", "login"): ["G", "H"],
        (None, "nobody"): ["I", "J"],
        ("dan", "dan#1"): ["K", "L"],
        ("dan", "dan#2"): ["M", "N"],
    }
    assert sessions_of(prepared) == expected
    assert {(user, name): items for name, user, items, _ in sessions_in(log, anonymous_users=["guest"])} == expected
    items = prepared.store.items
    assert items.names(items.numbers(pyarrow.array(IDS))).to_pylist() == IDS
    assert np.isfinite(samples_of(prepared, "train")["user_time"].values).all()


@pytest.fixture
def messy(demo_log, tmp_path):
    """The demo log among rows and files that should change nothing."""
    lines = demo_log.read_text().splitlines()
    text = f"{lines[0]},Status\n" + "".join(f"{line},click\n" for line in lines[1:])
    (tmp_path / "log").mkdir()
    (tmp_path / "log/a.csv").write_text(text)
    (tmp_path / "log/b (copy).csv").write_text(text)
    odd = ["", f"u,s,,{T},search", "u,s,A,soon,click", "u,s", "user-1,session-1,A,4070908800,click", "u,s,A,0,click"]
    (tmp_path / "log/c.csv").write_text("\n".join([f"{lines[0]},Status", f"u,s,A,{T},view", *odd]) + "\n")
    return tmp_path / "log"


def test_the_funnel_accounts_for_every_row(prepare, demo, messy):
    prepared = prepare(messy, "data.where=status = 'click'", "data.max_bad_rows=2", "data.drop_duplicates=files")
    assert contents(prepared) == contents(demo)
    assert prepared.manifest.periods == demo.manifest.periods
    steps, events = prepared.manifest.steps, demo.manifest.steps[0].events
    assert steps[0].events == 2 * events + 7
    assert [(step.name, before.events - step.events) for before, step in pairwise(steps[:7])] == [
        ("empty rows", 1),
        ("data.where", 2),
        ("unreadable rows", 2),
        ("stray times near 1970-01-01", 1),
        ("stray times near 2099-01-01", 1),
        ("data.drop_duplicates", events),
    ]
    [listing] = Path(prepared.manifest.notes[0].rpartition(" in ")[2]).glob("*.json")
    bad = [json.loads(line) for line in listing.read_text().splitlines()]
    assert [(Path(row["file"]).name, row["row"], row["reason"][:10]) for row in bad] == [
        ("c.csv", 5, "can't read"),
        ("c.csv", 6, "2 cells wh"),
    ]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.where=status = 'click'", r"c.csv, row 5: can't read the time 'soon'.*data.max_bad_rows=2"),
        ("data.where=kind = 'click'", r"data.where=kind.*`kind` cannot be resolved"),
        ("data.where=status > 1", r"data.where=status > 1.*cannot be cast"),
    ],
)
def test_the_job_stops_with_the_cause(prepare, messy, setting, message):
    with pytest.raises(UserError, match=message):
        prepare(messy, setting)


def test_an_executors_complaint_reaches_the_user(prepare, messy):
    (messy / "d.csv").write_text(f"session,item,time\ns,A,{T}\n")
    with pytest.raises(UserError, match=r"d.csv has no column 'user'"):
        prepare(messy)


def test_a_guest_user_and_a_repeated_file_are_named_with_their_settings(prepare, tmp_path):
    rows = [("guest" if n % 3 == 0 else f"u{n}", f"s{n}", item, T + n) for n in range(120) for item in "AB"]
    (tmp_path / "log").mkdir()
    for name in ("a.csv", "b.csv"):
        save_csv(tmp_path / "log" / name, rows)
    text = funnel(prepare(tmp_path / "log").manifest)
    assert "b.csv repeats all 240 events of" in text
    assert "data.drop_duplicates=files" in text
    assert "User 'guest' has 33% of the events" in text
    assert "data.anonymous_users=[guest]" in text


def test_a_spark_table_gives_what_its_file_gives(prepare, spark, demo, demo_log):
    spark.createDataFrame(pyarrow.csv.read_csv(demo_log)).createOrReplaceTempView("clicks")
    assert contents(prepare(None, "data.table=clicks")) == contents(demo)


def test_caps_and_windows_choose_samples_and_change_none(prepare, demo, demo_log):
    def by_prefix(prepared):
        samples = samples_of(prepared, "train")
        keys = zip(samples["session"].values.tolist(), samples["length"].values.tolist(), strict=True)
        return {key: [column.row(n).tobytes() for column in samples.values()] for n, key in enumerate(keys)}

    prepared = prepare(demo_log, "data.targets_since=30d", "data.max_user_samples=20", "data.max_samples=1500")
    every, index, expected, taken = by_prefix(demo), demo.store.index, {}, Counter()
    for session, length in sorted(every, reverse=True):
        user, start = index.session_user[session], index.times[index.session_offsets[session]]
        if start >= demo.manifest.periods.last_event_ms - 30 * 86_400_000 and taken[user] < 20 and len(expected) < 1500:
            expected[session, length] = every[session, length]
            taken[user] += 1
    assert by_prefix(prepared) == expected
    left_out = [int(note.split()[3].replace(",", "")) for note in prepared.manifest.notes if "train samples" in note]
    assert (len(left_out), sum(left_out)) == (3, len(every) - 1500)


def test_a_user_sample_and_periods_given_as_durations(prepare, demo_log):
    prepared = prepare(demo_log, "data.sample_users=40", "data.validation=3d", "data.test=48h")
    periods, day = prepared.manifest.periods, 86_400_000
    assert prepared.manifest.counts.users == 40
    assert periods.last_event_ms + 1 - periods.test_start_ms == 2 * day
    assert periods.test_start_ms - periods.validation_start_ms == 3 * day


def test_a_few_events_from_next_year_never_set_the_end_of_the_log(prepare, demo, demo_log, tmp_path):
    late = demo.manifest.periods.last_event_ms // 1000 + 365 * 86_400
    (log := tmp_path / "log.csv").write_text(demo_log.read_text() + f"user-1,ahead,topic1-item1,{late}\n" * 2)
    prepared = prepare(log)
    assert prepared.manifest.periods == demo.manifest.periods
    assert prepared.manifest.counts.events == demo.manifest.counts.events + 2
    assert "2 stray events from" in funnel(prepared.manifest)


@pytest.mark.parametrize(
    ("days", "strays"),
    [
        ([*((day, 200) for day in range(60)), (64, 1), (90, 3)], [(64, 1), (90, 3)]),
        ([*((day, 200) for day in range(200)), (230, 150)], []),  # A shop that has opened again,
        ([*((day, 200) for day in range(60)), (60, 1)], []),  # a log that was cut just after midnight,
        ([*((day, 200) for day in range(60) if day % 7 < 5), (63, 1)], []),  # and after a weekend.
        ([(0, 8), (30, 2)], []),
    ],
)
def test_only_a_sliver_after_an_unusual_silence_is_stray(days, strays):
    assert late_days(days) == strays


@pytest.mark.parametrize("column", [None, "add_to_cart_order", "time"])
def test_without_times_the_order_is_learnt_and_served_as_it_was_scored(prepare, tmp_path, column):
    log = generate(DemoSettings(users=10, items=25, sessions=300, predictability=1)).select(["session", "item"])
    expected = {name: list(items) for name, items in log.to_pandas().groupby("session")["item"]}
    if column:  # Then each session's rows may come in any order.
        frame = log.to_pandas().assign(**{column: lambda rows: rows.groupby("session").cumcount() + 1})
        log = pyarrow.table(frame.groupby("session", sort=False).sample(frac=1, random_state=0).reset_index(drop=True))
    prepared = prepare(save_csv(tmp_path / "log.csv", log))
    assert {name: items for (_, name), items in sessions_of(prepared).items()} == expected
    assert {event["session"] for event in events_of(prepared) if event["split"] == "test"} == {
        f"session-{n}" for n in range(285, 300)
    }
    folder, _ = train(parse(Settings, [f"output={tmp_path}/run", "logger=disabled", "trainer.max_steps=60"]), prepared)
    recommender, asked = Recommender.load(folder / "model"), ["topic0-item6", "topic0-item7"]
    assert "topic0-item8" in dict(recommender.recommend(asked, k=3))
    assert recommender.recommend(asked, times=[T, T + 900]) == recommender.recommend(asked)
    later = generate(DemoSettings(users=10, items=25, sessions=20, seed=1)).select(["session", "item"]).to_pandas()
    pd.concat(
        [pd.DataFrame(events_of(prepared))[["session", "item"]], later.assign(session="new-" + later["session"])]
    ).to_csv(tmp_path / "both.csv", index=False)
    with spooled([Location.of(tmp_path / "both.csv")], LogSettings()) as spool:
        counts = score_later(recommender.engine, spool.parts).counts
    assert (counts["Sessions"], counts["Sessions left out, as too early"]) == (20, 300)


def test_nested_rows_of_a_table_are_so_many_events(prepare, spark):
    rows = [{"session": n, "events": [{"aid": 2, "ts": T + 9 * n + 1}, {"aid": n, "ts": T + 9 * n}]} for n in (5, 6)]
    spark.createDataFrame(pyarrow.Table.from_pylist(rows)).createOrReplaceTempView("nested")
    assert sessions_of(prepare(None, "data.table=nested", *KEEP_ALL)) == {
        (None, "5"): ["5", "2"],
        (None, "6"): ["6", "2"],
    }


def test_the_job_takes_a_condition_on_types_that_spark_lacks(prepare, tmp_path):
    columns = {
        "session": ["s"] * 3,
        "item": list("abc"),
        "time": [T] * 3,
        "kind": pyarrow.array(list("xxx")).dictionary_encode(),
    }
    columns |= {
        "n": pyarrow.array([1, 2**64 - 1, 2], pyarrow.uint64()),
        "at": pyarrow.array([1, 2, 3], pyarrow.timestamp("ns")),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), log := tmp_path / "log.parquet")
    prepared = prepare(log, "data.where=kind = 'x' AND n < 5 AND at < '1971-01-01'", *KEEP_ALL)
    assert sessions_of(prepared) == {(None, "s"): ["a", "c"]}
