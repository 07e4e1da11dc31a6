"""Full disks, kills and damaged files lose nothing, and are never silent."""

import json
import shutil
import stat

import pytest
import torch

from tagnn import Recommender, versions
from tagnn.cli import parse
from tagnn.config import Settings
from tagnn.data import publishing
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared
from tagnn.errors import UserError
from tagnn.serving.folder import load_model, save_model
from tagnn.training.inputs import prepared_for
from tagnn.training.stages import train
from tagnn.training.state import State
from tests.faults import outcomes
from tests.helpers import MODEL, command, limited
from tests.released.write import COMMON, MODELS


@pytest.fixture
def run(released):
    """Trains on the released data, in this process. Its unfinished run has these settings."""

    def start(output, *more):
        places = [f"data.prepared={released}/prepared", f"output={released / output}"]
        settings = parse(Settings, [*places, *COMMON, *MODELS["tagnn_plus"], *more])
        return train(settings, prepared_for(settings, []))

    return start


def flip(file, place):
    content = bytearray(file.read_bytes())
    content[place] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_model_folder_survives_a_failure_at_each_write(released, monkeypatch, can_exchange):
    folder, (card, new) = released / "models/tagnn", load_model(MODEL)
    prepared = Prepared(Location.of(released / "prepared"))
    (folder / "notes.txt").write_text("mine")
    if not can_exchange:
        monkeypatch.setattr(publishing, "_exchange", lambda *_: False)

    def save():
        save_model(folder, new, card.train, prepared, 0)

    for succeeded in outcomes(folder.parent, save):
        usable = folder if folder.exists() or can_exchange else folder.with_name(".tagnn.old")
        assert load_model(usable)[0].model.name in ("tagnn_plus", "tagnn")
        assert not succeeded
        save()
        assert sorted(file.name for file in folder.parent.iterdir()) == sorted(MODELS)
        assert (folder / "notes.txt").read_text() == "mine"


def test_a_checkpoint_survives_a_failure_at_each_write(tmp_path):
    State(step=1, weights={"a": torch.zeros(9)}).save(file := tmp_path / "run/checkpoint.pt")
    for succeeded in outcomes(file.parent, lambda: State(step=2, weights={"a": torch.ones(9)}).save(file)):
        state = State.load(file)
        assert state.weights["a"].tolist() == [state.step - 1] * 9
        assert not succeeded


@pytest.mark.parametrize(("arguments", "lost"), [(["model=pop"], "model"), (MODELS["tagnn_plus"], "checkpoint.pt")])
def test_too_little_space_is_one_line_and_publishes_nothing(released, arguments, lost):
    words = ["data.prepared=prepared", "output=new", *COMMON, *arguments]
    done = command("tagnn.train", *words, cwd=released, under=limited("-f 10"))
    assert (done.returncode, len(done.stderr.splitlines()), "File too large" in done.stderr) == (1, 1, True), (
        done.stderr
    )
    assert not {lost, "metrics.json"} & {file.name for file in (released / "new").iterdir()}


def test_a_zeroed_block_of_a_checkpoint_is_refused(released, run):
    content = (file := released / "run/checkpoint.pt").read_bytes()
    tensor = torch.load(file, weights_only=True)["weights"]["embedding"].numpy().tobytes()
    file.write_bytes(content.replace(tensor, bytes(len(tensor))))
    with pytest.raises(UserError, match=r"checkpoint\.pt is damaged"):
        run("run")


@pytest.mark.parametrize("name", ["model/weights.safetensors", "model/model.json", "model/index/users-00000.arrow"])
def test_a_finished_run_says_what_it_has_lost_and_can_write_it_again(run, name):
    folder, metrics = run("run")
    (folder / name).unlink()
    with pytest.raises(UserError, match=f"{name} is missing. Delete"):
        run("run")
    shutil.rmtree(folder / "model")
    assert run("run")[1]["test"] == metrics["test"]
    assert Recommender.load(folder / "model").recommend([7])


@pytest.mark.parametrize("name", ["metrics.json", "run.json", "model/model.json"])
def test_a_changed_digit_in_a_record_is_found(run, name):
    file = run("run")[0] / name
    whole = file.read_bytes()
    for content in (whole.replace(b"60", b"61").replace(b"200", b"201"), whole[:-9], b"[]"):
        file.write_bytes(content)
        with pytest.raises(UserError, match=f"{name} is damaged"):
            run("run")


def test_a_wrong_number_in_an_index_without_checksums_is_refused(released, run):
    items = Prepared(Location.of(released / "prepared")).store.index.items.tobytes()
    file = next(released.glob("prepared/index-*/sessions-00000.arrow"))
    flip(file, file.read_bytes().index(items) + 43)
    with pytest.raises(UserError, match=r"index in .* is damaged"):
        run("new")
    assert not (released / "new").exists()


def test_files_of_the_users_own_stay_in_a_run(released, run):
    (released / "run/final-best.pt").write_text("mine")
    run("run")
    assert (released / "run/final-best.pt").read_text() == "mine"


@pytest.mark.parametrize(("module", "name"), [("tagnn.study", "results.csv"), ("ray_jobs.sweep", "best.yaml")])
def test_a_study_or_sweep_replaces_no_file_of_the_users(released, module, name):
    (released / name).write_text("mine")
    more = ["study.models=[pop]"] if module == "tagnn.study" else ["sweep.trials=1", "trainer.max_epochs=1"]
    done = command(module, "data.prepared=prepared", "output=.", "logger=disabled", *more, cwd=released)
    assert (f"{name} is there already" in done.stderr, (released / name).read_text()) == (True, "mine")


def test_features_of_another_version_are_never_mixed_with_these(run, monkeypatch):
    monkeypatch.setattr(versions, "CURRENT", versions.CURRENT.model_copy(update={"evidence": 99}))
    for use in (lambda: run("new"), lambda: Recommender.load(MODEL)):
        with pytest.raises(UserError, match="version 1 of the evidence, not 99"):
            use()
    assert Recommender.load(MODEL.with_name("tagnn")).recommend([7])


def test_a_model_is_no_more_open_than_its_data(released, run):
    for file in released.glob("prepared/index-*/*"):
        file.chmod(0o600)
    folder, _ = run("new")
    assert {stat.S_IMODE(file.stat().st_mode) & 0o077 for file in (folder, *folder.rglob("*"))} == {0}


@pytest.mark.parametrize("uri", ["file:{}", "file://{}", "file://localhost{}"])
def test_a_file_uri_is_its_path(released, run, uri, monkeypatch):
    monkeypatch.chdir(released)
    run("", f"output={uri.format(released)}/my%20run", f"data.prepared={uri.format(released)}/prepared")
    assert json.loads((released / "my run/metrics.json").read_text())["model"] == "tagnn_plus"


@pytest.mark.parametrize("uri", ["dbfs:/x", "s3:/x", "file://elsewhere/x"])
def test_a_uri_that_cannot_be_opened_is_no_folder_here(released, run, uri, monkeypatch):
    monkeypatch.chdir(released)
    with pytest.raises(UserError, match=f"can't open {uri}"):
        run("", f"output={uri}")


def test_links_in_and_to_a_model_folder_stay_links(released, run):
    folder, _ = run("new", "trainer.max_steps=5")
    (shared := released / "shared").mkdir()
    (shared / "mine.txt").write_text("mine")
    (folder / "model/assets").symlink_to(shared)
    (folder / "model").symlink_to((folder / "model").rename(released / "elsewhere"))
    (released / "elsewhere").chmod(0o700)
    before = (released / "elsewhere/weights.safetensors").read_bytes()
    run("new", "trainer.max_steps=30")
    assert [(folder / name).is_symlink() for name in ("model", "model/assets")] == [True, True]
    assert (released / "elsewhere/weights.safetensors").read_bytes() != before
    assert ((shared / "mine.txt").read_text(), (folder / "model").stat().st_mode & 0o077) == ("mine", 0)


def test_a_file_that_is_written_again_keeps_its_link_and_its_privacy(tmp_path):
    (file := tmp_path / "answers.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(file)
    Location.of(link).write("new")
    assert (link.is_symlink(), file.read_text(), file.stat().st_mode & 0o077) == (True, "new", 0)


def test_any_flipped_bit_of_a_checkpoint_is_refused_and_so_is_another_runs(tmp_path):
    State("one", weights={"a": torch.ones(3)}).save(file := tmp_path / "checkpoint.pt")
    assert torch.load(file, weights_only=True)["run"] == "one"
    with pytest.raises(UserError, match="is another run's"):
        State.load(file, "other")
    for place in range(file.stat().st_size):
        flip(file, place)
        with pytest.raises(UserError, match="is damaged"):
            State.load(file, "one")
        flip(file, place)


@pytest.mark.parametrize(("number", "status"), [("SIGTERM", 143), ("SIGINT", 130)])
def test_a_signal_during_the_last_validation_ends_the_run(released, number, status):
    (released / "signalled.py").write_text(
        "import runpy, signal; from tagnn.training import descent; score = descent.score\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"descent.score = lambda *given: (signal.raise_signal(signal.{number}), score(*given))[1]\n"
        "runpy.run_module('tagnn.train', run_name='__main__')"
    )
    done = command("signalled", "data.prepared=prepared", "output=new", *COMMON, "trainer.max_steps=3", cwd=released)
    assert (done.returncode, (released / "new/metrics.json").exists()) == (status, False), done.stderr
