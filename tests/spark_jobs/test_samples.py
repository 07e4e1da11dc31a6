"""What the job stores, against the definitions."""

import json
import random
from collections import Counter
from itertools import groupby

import pytest

from spark_jobs import graphs as graphs_stage
from spark_jobs import index as index_stage
from tests.corpora import assert_same_graphs, random_corpus, row
from tests.helpers import contents, events_of, samples_of, save_csv, succeed
from tests.reference import graphs

START = 1_700_000_000
WORKED_EXAMPLE = [
    ("u1", "a1", "ABCD", [0, 10, 110, 310]),
    ("u2", "b1", "BEFA", [10_000, 10_020, 10_040, 10_060]),
    ("u3", "c1", "AGHI", [20_000, 20_010, 20_020, 20_030]),
    ("u1", "a2", "ABBEF", [30_000, 30_030, 30_035, 30_095, 30_100]),
    ("u4", "d1", "EJ", [29_990, 30_050]),
    ("u5", "e1", "BK", [40_000, 40_010]),
]


def rows_of(sessions):
    return [
        (u, s, item, START + time) for u, s, items, times in sessions for item, time in zip(items, times, strict=True)
    ]


def random_rows(seed, sessions):
    rows = [
        (s.user if s.user is None else f"u{s.user}", s.id, f"i{item}", time // 1000)
        for s in random_corpus(seed, sessions)
        for item, time in zip(s.items, s.times, strict=True)
    ]
    return random.Random(seed).sample(rows, len(rows))


def test_the_worked_example(prepare, tmp_path):
    prepared = prepare(
        save_csv(tmp_path / "log.csv", rows_of(WORKED_EXAMPLE)), "data.min_item_support=1", "data.split=none"
    )

    def show(length):
        return json.loads(succeed("tagnn.show", f"data.prepared={prepared.folder}", "session=a2", f"length={length}"))

    def edge(source, destination, time, out, into):
        return pytest.approx({"from": source, "to": destination, "time": time, "out": out, "in": into})

    assert show(4) == {
        "items": list("ABBE"),
        "target": "F",
        "user_graph": [
            edge("A", "B", 1, 1, 2 / 3),
            edge("B", "C", 5 / 9, 1 / 3, None),
            edge("B", "E", 7 / 9, 1 / 3, 1),
        ],
        "neighbour_graph": [["A", "B"], ["A", "F"], ["B", "E"], ["E", "F"]],
    }
    assert show(1)["neighbour_graph"] == [["A", "F"], ["A", "G"]]


def stored_corpus(prepared, rows):
    """The log's sessions in the order of their ends, with the job's item numbers and splits."""
    splits = {event["session"]: event["split"] for event in events_of(prepared)}
    ordered = sorted(enumerate(rows), key=lambda entry: (entry[1][1], entry[1][3], entry[0]))
    sessions = sorted(
        (list(g) for _, g in groupby(ordered, lambda entry: entry[1][1])), key=lambda s: (s[-1][1][3], s[-1][0])
    )
    by_time = prepared.manifest.settings.data.split == "time"
    return splits, [
        graphs.Session(
            name := events[0][1][1],
            events[0][1][0],
            [prepared.store.items.number(event[2]) for _, event in events],
            [1000 * event[3] for _, event in events],
            by_time or splits[name] == "train",
        )
        for events in sessions
    ]


def assert_fold(prepared, corpus, fold, expected):
    """``expected`` holds the cut-off of each (session number, length)."""
    samples, settings = samples_of(prepared, fold), prepared.manifest.settings.graph
    keys = list(zip(samples["session"].values.tolist(), samples["length"].values.tolist(), strict=True))
    assert sorted(keys) == sorted(expected)
    for number, (session, length) in enumerate(keys):
        own, sample = corpus[session], row(samples, number)
        plain = graphs.build(
            corpus, own.user, own.items[:length], own.times[:length], expected[session, length], settings
        )
        assert_same_graphs(sample, plain, settings.hops)
        assert sample["target"] == [own.items[length]]


def test_the_time_split_stores_what_the_definitions_say(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(index_stage, "PART_EVENTS", 200)
    monkeypatch.setattr(graphs_stage, "SHARD_SAMPLES", 150)
    rows = random_rows(1, 100)
    settings = ["data.validation=0.1", "data.test=0.2", "graph.hops=2", "graph.max_session=6", "graph.candidates=9"]
    prepared = prepare(save_csv(tmp_path / "log.csv", rows), *settings)
    assert len(prepared.manifest.index_files) > 6
    splits, corpus = stored_corpus(prepared, rows)
    starts = sorted(session.times[0] for session in corpus)
    test = starts[-20]
    validation = [start for start in starts if start < test][-10]
    expected = {"train": {}, "validation": {}, "test": {}, "final": {}}
    for number, session in enumerate(corpus):
        start = session.times[0]
        periods = [("train", start, validation), ("validation", validation, test), ("test", test, 2**60)]
        split, cutoff, end = next(period for period in periods if start < period[2])
        assert splits[session.id] == split
        for length in range(1, len(session.items)):
            if session.times[length] < end:
                expected[split][number, length] = cutoff
            if session.times[length] >= validation:
                expected["final"][number, length] = start
    for fold, samples in expected.items():
        assert_fold(prepared, corpus, fold, samples)
    fitted = Counter(item for s in corpus for item, time in zip(s.items, s.times, strict=True) if time < validation)
    assert prepared.store.column("items", "fitted").tolist() == [
        fitted[item] for item in range(len(prepared.store.items))
    ]


def test_the_papers_split_holds_out_each_users_last_session(prepare, tmp_path):
    rows = [row for row in random_rows(2, 60) if row[0]]
    prepared = prepare(save_csv(tmp_path / "log.csv", rows), "+experiment=30music", "data.min_item_support=1")
    splits, corpus = stored_corpus(prepared, rows)
    for user in {session.user for session in corpus}:
        own = [splits[s.id] for s in sorted(corpus, key=lambda s: s.times[0]) if s.user == user]
        assert own[-1] == "test"
        assert set(own[:-2]) == {"train"}
    assert Counter(splits.values())["validation"] == 1
    for fold in ("train", "validation", "test"):
        last = {(n, len(s.items) - 1): s.times[0] for n, s in enumerate(corpus) if splits[s.id] == fold}
        assert_fold(prepared, corpus, fold, last)


def test_filters_run_once_in_the_papers_order(prepare, tmp_path):
    sessions = [
        ("u1", "alone", "Y"),  # Dropped first, so Y has support 1.
        ("u1", "kept", "AAY"),
        ("u1", "also", "AB"),  # B has support 2 when it is counted, and 1 in the end.
        ("u2", "shrinks", "BZ"),
        ("u2", "only", "AA"),
    ]
    log = save_csv(
        tmp_path / "log.csv", rows_of([(*s, range(10 * n, 10 * n + len(s[2]))) for n, s in enumerate(sessions)])
    )
    prepared = prepare(log, "data.min_item_support=2", "data.min_user_sessions=2", "data.split=none")
    assert [(e["session"], e["item"], e["position"]) for e in events_of(prepared)] == [
        ("kept", "A", 0),
        ("kept", "A", 1),
        ("also", "A", 0),
        ("also", "B", 1),
    ]
    assert [(s.events, s.sessions) for s in prepared.manifest.steps[1:]] == [(10, 5), (9, 4), (7, 4), (6, 3), (4, 2)]
    assert prepared.manifest.counts.model_dump() == {"users": 1, "items": 2, "sessions": 2, "events": 4}


def test_prepared_data_is_the_same_under_any_partitioning(prepare, spark, tmp_path, monkeypatch):
    rows = random_rows(3, 80)
    whole = prepare(save_csv(tmp_path / "log.csv", rows))
    (tmp_path / "parts").mkdir()
    for number in range(0, len(rows), 100):
        save_csv(tmp_path / "parts" / f"{number:04}.csv", rows[number : number + 100])
    monkeypatch.setattr("spark_jobs.session._ROWS_A_TASK", len(rows) // 5)
    spark.conf.set("spark.sql.adaptive.enabled", "false")
    try:
        assert contents(prepare(tmp_path / "parts")) == contents(whole)
    finally:
        spark.conf.unset("spark.sql.adaptive.enabled")
