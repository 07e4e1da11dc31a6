"""Preparing a folder again loses nothing that a run needs, or that the user put there."""

import shutil
import stat
from pathlib import Path

import pytest

from spark_jobs import index
from spark_jobs.stage import cached
from tagnn.cli import parse
from tagnn.config import Settings
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared
from tagnn.errors import UserError
from tagnn.training.inputs import prepared_for
from tagnn.training.stages import new_run, train
from tests.faults import outcomes
from tests.helpers import RELEASED, command, contents, events_of, limited
from tests.released.write import COMMON, MODELS

LOG, OTHER = RELEASED / "log.csv", "data.min_item_support=8"


@pytest.fixture(scope="module")
def first(prepare):
    return prepare(LOG)


@pytest.fixture
def folder(first, tmp_path):
    return Path(shutil.copytree(first.folder.path, tmp_path / "data"))


def settings_of(folder, output, *more):
    return parse(Settings, [f"data.prepared={folder}", f"output={output}", *COMMON, *MODELS["tagnn_plus"], *more])


def test_an_unfinished_run_keeps_its_data_until_it_has_finished(prepare, first, folder, tmp_path, capsys):
    settings = settings_of(folder, tmp_path / "run")
    with new_run(settings_of(folder, tmp_path / "run", "trainer.max_steps=5"), prepared_for(settings, [])) as run:
        run.fit()
    assert prepare(LOG, OTHER, target=folder).manifest.counts != first.manifest.counts
    assert f"Earlier data stays, for the unfinished run {tmp_path / 'run'}" in capsys.readouterr().out
    assert train(settings, prepared_for(settings, []))[1]["test"]["samples"] == first.manifest.samples("test")
    assert "Resuming at step 5." in capsys.readouterr().out
    prepare(LOG, OTHER, target=folder)
    assert [len(list(folder.glob(f"{stage}-*/"))) for stage in ("index", "graphs")] == [1, 1]


def test_data_of_the_first_release_stays_for_its_runs(prepare, released):
    prepare(LOG, OTHER, target=released / "prepared")
    settings = settings_of(released / "prepared", released / "run")
    assert train(settings, prepared_for(settings, []))[1]["train"]["steps"] == 60


def test_a_run_that_will_be_refused_is_refused_before_any_work(released):
    before = contents(Prepared(Location.of(released / "prepared")))
    arguments = ["data.path=log.csv", "data.prepared=prepared", OTHER, *COMMON, *MODELS["tagnn_plus"]]
    for more, message in {
        "output=run": "give data.prepared=prepared and no data.path",
        "output=log.csv": "is a file",
        "data.split=none": "holds nothing out",
        "model.options.evnts=5": "model.options.evnts",
        "init_from=models/tagnn": "Leave model settings out",
    }.items():
        done = command("tagnn.train", *arguments, more, cwd=released)
        assert (done.stdout, message in done.stderr) == ("", True), done.stderr
    assert contents(Prepared(Location.of(released / "prepared"))) == before


def test_the_users_own_files_stay(prepare, first, folder):
    names = ["read-instructions.txt", "events/part-mine.csv", "events/part-00007.parquet", "stages/index-explained.md"]
    mine = [folder / name for name in (*names, f"{first.manifest.index_folder}/notes.txt", "graphs-presentation/a.png")]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    prepare(LOG, OTHER, target=folder)
    assert {file.read_text() for file in mine} == {"mine"}
    assert not (folder / first.manifest.shard_folder).exists()


def test_the_last_good_data_survives_a_failure_at_each_write_of_publishing(prepare, first, folder, tmp_path):
    """Both versions' stages are finished, so each run is the driver's own writes."""
    second = prepare(LOG, OTHER, target=shutil.copytree(folder, tmp_path / "second"))
    shutil.copytree(
        second.folder.path,
        folder,
        ignore=lambda at, _: ["manifest.json", "events"] * (at == second.folder.path),
        dirs_exist_ok=True,
    )
    for succeeded in outcomes(folder, lambda: prepare(LOG, OTHER, target=folder)):
        found = Prepared(Location.of(folder))
        assert (found.edition in (first.edition, second.edition), found.is_whole(), succeeded) == (True, True, False)
        assert len(events_of(found)) in (first.manifest.counts.events, second.manifest.counts.events)
        assert contents(prepare(LOG, OTHER, target=folder)) == contents(second)


def test_a_stage_that_fails_or_is_killed_at_any_write_is_never_used(tmp_path):
    def work(target):
        for number in range(2):
            (target / f"train-00000{number}.shard").write("whole")
        return {}

    (parent := tmp_path / "data").mkdir()
    for succeeded in outcomes(parent, lambda: cached(Location.of(parent), f"graphs-{0:012}", work)):
        result = cached(Location.of(parent), f"graphs-{0:012}", work)
        assert ([(result.folder / name).read() for name in result.files], succeeded) == ([b"whole"] * 2, False)
        assert len(list(parent.glob("graphs-*/"))) == 1


@pytest.mark.parametrize("kilobytes", [8, 1000])
def test_a_full_disk_while_preparing_is_one_line_and_leaves_the_old_data(first, folder, demo_log, kilobytes):
    """The JVM meets the lower limit, and our executors the higher."""
    arguments = [f"data.path={demo_log}", f"data.prepared={folder}"]
    done = command("spark_jobs.prepare", *arguments, under=limited(f"-f {kilobytes}"))
    assert (done.returncode, len(done.stderr.splitlines()), "can't write" in done.stderr) == (1, 1, True), done.stderr
    assert contents(Prepared(Location.of(folder))) == contents(first)


def test_one_flipped_bit_in_the_index_is_refused_and_prepared_again(prepare, first, folder, tmp_path):
    file = folder / first.manifest.index_folder / "sessions-00000.arrow"
    content = bytearray(file.read_bytes())
    content[content.index(first.store.index.times.tobytes())] ^= 1
    file.write_bytes(content)
    with pytest.raises(UserError, match=r"sessions-00000.arrow is damaged"):
        train(settings := settings_of(folder, tmp_path / "run"), prepared_for(settings, []))
    assert contents(prepare(LOG, target=folder)) == contents(first)


def test_a_part_that_the_driver_does_not_see_stops_the_job(prepare, folder, monkeypatch):
    def without_a_part(self, listing=Location.listing):
        return {name: size for name, size in listing(self).items() if name != "items-00001.arrow"}

    monkeypatch.setattr(index, "PART_EVENTS", 200)
    monkeypatch.setattr(Location, "listing", without_a_part)
    with pytest.raises(UserError, match=r"items-00001.arrow is missing"):
        prepare(LOG, "graph.max_session=50", target=folder)


def test_histories_are_no_more_open_than_their_log(prepare, tmp_path):
    Path(log := shutil.copy(LOG, tmp_path)).chmod(0o600)
    folder = Path(prepare(log, target=tmp_path / "data").folder.path)
    assert {stat.S_IMODE(file.stat().st_mode) & 0o077 for file in (folder, *folder.rglob("*"))} == {0}


def test_a_hold_follows_a_run_that_is_moved_and_ends_with_one_that_is_deleted(
    prepare, first, folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (folder / "hold-out.json").write_text("{}")
    settings = settings_of(folder, "null", "trainer.max_steps=5")
    with new_run(settings, prepared_for(settings, [])) as run:
        run.fit()
    second = prepare(LOG, OTHER, target=folder)
    assert prepared_for(settings, []).edition == first.edition
    assert prepared_for(settings_of(folder, "."), []).edition == second.edition
    run.folder.path.rename("moved")
    prepare(LOG, OTHER, target=folder)
    assert prepared_for(settings_of(folder, "moved"), []).edition == first.edition
    shutil.rmtree("moved")
    prepare(LOG, OTHER, target=folder)
    assert not (folder / first.manifest.shard_folder).exists()
