import os
import subprocess
import sys

from tests.helpers import ROOT, succeed


def test_a_wheel_prepares_trains_and_recommends_outside_the_checkout(demo_log, tmp_path):
    site = tmp_path / "site"
    succeed("hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    succeed("pip", "install", "--no-deps", "--no-index", "--target", site, next(tmp_path.glob("*.whl")))
    there = {"cwd": tmp_path, "PYTHONPATH": str(site)}
    where = [sys.executable, "-c", "from tagnn.cli import CONF; print(CONF)"]
    found = subprocess.check_output(where, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, text=True)
    assert found == f"{site}/tagnn/conf\n"
    printed = succeed("tagnn.train", f"data.path={demo_log}", "output=run", "trainer.max_steps=3", **there)
    assert "rows read" in printed
    succeed("tagnn.recommend", "model_dir=run/model", f"input={demo_log}", "output=out.csv", "k=2", **there)
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + 2 * 2000
