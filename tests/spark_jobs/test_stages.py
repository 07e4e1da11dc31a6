"""Stages are cached by fingerprint, and nothing stale or half-written is used."""

import re
import shutil
from pathlib import Path

import pytest

from tagnn.data.prepared import STAGES
from tagnn.errors import UserError
from tests.helpers import contents, save_csv


def ran(capsys):
    return re.findall(r"^(\w+) +[\d.]+ s$", capsys.readouterr().out, re.MULTILINE)


@pytest.fixture
def copy(demo, tmp_path, capsys):
    capsys.readouterr()
    holds = shutil.ignore_patterns("hold-*")  # of the runs that other tests have left unfinished
    return Path(shutil.copytree(demo.folder.path, tmp_path / "dt=1 [é]", ignore=holds))


def test_changing_k_only_builds_graphs_again(prepare, demo, demo_log, copy, capsys):
    prepared = prepare(demo_log, "graph.neighbours=1", target=copy)
    assert ran(capsys) == ["graphs"]
    assert prepared.manifest.shards != demo.manifest.shards
    assert not (copy / demo.manifest.shard_folder).exists()


def test_a_half_written_stage_runs_again(prepare, demo, demo_log, copy, capsys):
    (copy / demo.manifest.shard_folder / demo.manifest.shards["train"][0].name).write_bytes(b"cut short")
    next(copy.glob("stages/split-*.json")).unlink()
    assert contents(prepare(demo_log, target=copy)) == contents(demo)
    assert ran(capsys) == ["split", "graphs"]


def test_a_changed_log_is_read_again_and_a_stage_publishes_nothing_alone(prepare, tmp_path, capsys):
    for items in ("AB", "ABC"):
        log = save_csv(tmp_path / "log.csv", [("u", "s", item, 1) for item in items])
        assert prepare(log, target=tmp_path / "out", until=STAGES[0]) is None
        assert ran(capsys) == ["read"]
    assert not (tmp_path / "out/manifest.json").exists()


def test_filters_that_leave_nothing_are_named(prepare, demo_log, copy):
    (copy / "manifest.json").unlink()
    with pytest.raises(UserError, match=r"data.min_item_support=9999.*2,000 sessions.*Lower data.min_item_support"):
        prepare(demo_log, "data.min_item_support=9999", target=copy)
    assert not (copy / "manifest.json").exists()


def test_a_folder_with_other_files_is_left_alone(prepare, demo_log, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UserError, match="holds other files"):
        prepare(demo_log, target=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
    with pytest.raises(UserError, match="Keep the two apart"):
        prepare(demo_log, target=demo_log.parent)
    assert [file.name for file in demo_log.parent.iterdir()] == ["log.csv"]
