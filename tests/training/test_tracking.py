import json

from tests.helpers import free_port, succeed, traced
from tests.wandb_runs import offline_runs


def test_the_offline_run_holds_the_settings_and_the_metrics(demo, demo_run):
    folder, metrics = demo_run
    [run] = offline_runs(folder)
    assert run["config"]["data_fingerprint"] == demo.manifest.fingerprint
    assert run["config"]["train"]["batch_size"] == 512
    logged = {name: [row[name] for row in run["history"] if name in row] for name in set().union(*run["history"])}
    assert logged["test/recall@20"] == [metrics["test"]["recall@20"]]
    assert max(logged["validation/ndcg@20"]) == metrics["validation"]["ndcg@20"]
    assert logged["loss"][-1] < logged["loss"][0]
    assert min(logged["samples_per_second"]) > 0
    assert not run["files"]


def test_two_ranks_log_one_run_on_loopback_only_and_a_resume_continues_it(demo, demo_log, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "staging"))
    arguments = [
        f"data.path={demo_log}",
        f"data.prepared={tmp_path}/data",
        f"output={tmp_path}/run",
        "logger.artifact=true",
    ]
    with traced(tmp_path / "trace") as strace:
        succeed("tagnn.train", *arguments, "trainer.devices=2", "trainer.max_steps=10", under=strace)
    succeed("tagnn.train", *arguments, "trainer.max_steps=20")
    first, second = offline_runs(tmp_path / "run")
    assert first["id"] == second["id"]
    assert [[row["step"] for row in run["history"] if "loss" in row] for run in (first, second)] == [[10], [20]]
    assert second["files"] == {"weights.safetensors", "settings.json"}


def test_an_unreachable_server_costs_no_training(demo, tmp_path):
    server = {"WANDB_BASE_URL": f"http://127.0.0.1:{free_port()}", "WANDB_API_KEY": "0" * 40, "HOME": str(tmp_path)}
    succeed(
        "tagnn.train",
        f"data.prepared={demo.folder}",
        f"output={tmp_path}",
        "logger=online",
        "trainer.max_steps=2",
        **server,
    )
    assert json.loads((tmp_path / "metrics.json").read_text())["train"]["steps"] == 2
    assert len(offline_runs(tmp_path)) == 1
