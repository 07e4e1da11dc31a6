import csv
import json
import re
from html.parser import HTMLParser

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy import stats

from tagnn.data.demo import DemoSettings, generate
from tagnn.evaluation.significance import margin, paired
from tests.helpers import command, save_csv, succeed

HOSTILE = "<script>alert(1)</script>_50%&$x$|"
MODELS = ["pop", "sequential_rules", "tagnn_plain", "tagnn", "tagnn_plus"]


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text, self.links = set(), [], []
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("study"), generate(DemoSettings(users=100, items=50, sessions=700))
    save_csv(folder / "log.csv", log.set_column(2, "item", pc.replace_substring(log["item"], "topic", HOSTILE)))
    arguments = ["+experiment=30music", "data.path=log.csv", "output=out", "logger=disabled", "trainer.max_epochs=2"]
    arguments += [f"study.models=[{','.join(MODELS)}]", "study.seeds=[0,1]"]
    succeed("tagnn.study", *arguments, cwd=folder)
    return folder / "out", arguments


def test_results_follow_from_each_samples_rank(study):
    rows, ranks = (
        list(csv.reader((study[0] / "results.csv").read_text().split())),
        pq.read_table(study[0] / "ranks.parquet"),
    )
    assert rows[0] == ["model", "seed", "recall@20", "mrr@20"]
    assert [row[:2] for row in rows[1:]] == [[model, seed] for model in MODELS for seed in "01"]
    for model, seed, recall, mrr in rows[1:]:
        own = ranks.filter((pc.field("model") == model) & (pc.field("seed") == int(seed)))["rank"].to_numpy()
        assert (float(recall), float(mrr)) == pytest.approx(((own <= 20).mean(), ((own <= 20) / own).mean()))


def test_each_samples_facts_are_those_of_the_log(study):
    events = pq.read_table(next(study[0].parent.glob("prepared/*/events"))).to_pylist()
    sessions = {}
    for event in events:
        sessions.setdefault((event["user"], event["session"]), []).append(event)
    for sample in pq.read_table(study[0] / "runs/pop-0/ranks.parquet").to_pylist():
        *prefix, target = sessions[sample["user"], sample["session"]]
        ended = [
            s for (user, _), s in sessions.items() if user == sample["user"] and s[-1]["time_ms"] < prefix[0]["time_ms"]
        ]
        seen = {event["item"] for session in (*ended, prefix) for event in session}
        expected = (len(prefix), target["item"], sum(map(len, ended)), target["item"] in seen)
        assert (sample["length"], sample["target"], sample["history"], sample["repeated"]) == expected


def test_the_report_is_whole_offline_and_keeps_ids_as_text(study):
    page = Page(study[0] / "report.html")
    assert "svg" in page.tags
    assert not {"script", "link", "img"} & page.tags
    assert all(link.startswith("#") for link in page.links)
    text = " ".join(page.text)
    wanted = ["Table 1", "Table 2", "Table 3", "Figure 4", "Figure 5", "in quantiles", "training time", "Coverage"]
    wanted += ["0.2843 / 0.1548", "different sample", "did not all learn from the same targets", HOSTILE]
    assert [part for part in wanted if part not in text] == []
    escaped = r"\textless{}script\textgreater{}alert(1)\textless{}/script\textgreater{}\_50\%\&\$x\$\textbar{}"
    assert escaped in (study[0] / "tables.tex").read_text()
    assert not re.search(r"(?<!\\)<script", (study[0] / "tables.md").read_text())


def test_finished_runs_are_skipped_and_other_settings_refused(study):
    folder, arguments = study
    before = (folder / "runs/tagnn-0/metrics.json").stat().st_mtime_ns
    assert "10 of 15 runs are finished" in succeed("tagnn.study", *arguments, "study.seeds=[0,1,2]", cwd=folder.parent)
    assert (folder / "runs/tagnn-0/metrics.json").stat().st_mtime_ns == before
    assert "holds another run" in command("tagnn.study", *arguments, "model.dim=5", cwd=folder.parent).stderr


def test_a_users_many_samples_count_as_one():
    random = np.random.default_rng(0)
    ours, theirs, users = random.random(40), random.random(40), np.arange(40)
    assert paired(ours, theirs, users)[1] == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)
    assert margin(ours, users) == pytest.approx(stats.t.ppf(0.975, 39) * stats.sem(ours))
    assert paired(*(np.repeat(column, 9) for column in (ours, theirs, users))) == pytest.approx(
        paired(ours, theirs, users)
    )
    assert margin(np.repeat(ours, 9), np.repeat(users, 9)) == pytest.approx(margin(ours, users))


def test_evaluate_agrees_with_asking_for_each_prefix(recommender, demo_run, tmp_path):
    rows = [tuple(row.values()) for row in generate(DemoSettings(users=200, items=325, sessions=60)).to_pylist()]
    rows = [(user, session, item, time + 10**8) for user, session, item, time in rows]
    save_csv(tmp_path / "later.csv", [*rows, *(("user-1", "early", "topic1-item1", 1_700_000_000 + n) for n in (0, 1))])
    succeed("tagnn.evaluate", f"model_dir={demo_run[0]}/model", "input=later.csv", "output=out", cwd=tmp_path)
    gains = []
    for place, (user, session, target, _) in enumerate(rows):
        if prefix := [row for row in rows[:place] if row[1] == session]:
            answer = list(dict(recommender.recommend([row[2] for row in prefix], user, [row[3] for row in prefix])))
            gains.append(1 / (1 + answer.index(target)) if target in answer else 0)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())["test"]
    assert (metrics["samples"], metrics["mrr@20"]) == (len(gains), pytest.approx(np.mean(gains)))
    assert metrics["recall@20"] == pytest.approx(np.count_nonzero(gains) / len(gains))
    assert "Figure 5" in " ".join(Page(tmp_path / "out/report.html").text)


def test_evaluate_refuses_a_log_that_the_model_has_learnt(demo_run, demo_log, tmp_path):
    done = command("tagnn.evaluate", f"model_dir={demo_run[0]}/model", f"input={demo_log}", cwd=tmp_path)
    assert "Give a later log" in done.stderr
    assert not list(tmp_path.iterdir())
