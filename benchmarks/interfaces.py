"""Each command as users call it, on one log."""

import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.processes import measured, metrics_in, private_mb
from tagnn.config import BASELINES

STEPS = 100
_LATER_SHARE = 0.05


def _row(name: str, module: str, *arguments: object, status: int = 0, run: Path | None = None) -> None:
    cost = measured(module, *arguments, status=status)
    rate = f"{metrics_in(run)['train']['samples_per_second']:>12,.0f} samples/s" if run else ""
    print(f"{name:<32}{cost.seconds:>8.1f} s{cost.peak_mb['all']:>8,} MB{rate}", flush=True)


def start_up() -> None:
    _row("--help", "tagnn.train", "--help")
    _row("a mistyped key", "tagnn.train", "trainer.max_epoch=1", status=1)


def commands(log: Path, output: Path) -> None:
    """The log has a numeric column 'time'. Its latest events are set aside, to evaluate and recommend on."""
    output.mkdir(parents=True)
    events, earlier, later = pyarrow.csv.read_csv(log), output / "earlier.csv", output / "later.csv"
    is_later = pc.field("time") > pc.quantile(events["time"], 1 - _LATER_SHARE)[0].as_py()
    for file, rows in ((earlier, ~is_later), (later, is_later)):
        pyarrow.csv.write_csv(events.filter(rows), file)
    print(f"\n{log.name}: {len(events):,} events. Each training is cut at {STEPS} steps.")
    data, brief = f"data.prepared={output / 'prepared'}", [f"trainer.max_steps={STEPS}", "train.final_epochs=0"]
    _row("prepare", "spark_jobs.prepare", f"data.path={earlier}", data)
    for model in ("tagnn_plus", "tagnn", *BASELINES):
        _row(
            f"train {model}",
            "tagnn.train",
            data,
            f"model={model}",
            f"output={output / model}",
            *brief,
            run=output / model,
        )
    use = [f"model_dir={output / 'tagnn_plus/model'}", f"input={later}"]
    _row("evaluate", "tagnn.evaluate", *use, f"output={output / 'evaluation'}")
    _row("recommend", "tagnn.recommend", *use, f"output={output / 'answers.csv'}")
    _row("recommend on Spark", "spark_jobs.recommend", *use, f"output={output / 'answers'}")
    _server(use[0])
    _row("sweep, 2 trials", "ray_jobs.sweep", data, "sweep.trials=2", f"output={output / 'sweep'}", *brief)
    _row("study, 2 models", "tagnn.study", data, "study.models=[pop,tagnn_plus]", f"output={output / 'study'}", *brief)


def _server(model: str) -> None:
    started, words = time.monotonic(), [sys.executable, "-m", "tagnn.serve", model, "port=0"]
    with psutil.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        assert re.match("Serving", server.stdout.readline())
        print(f"{'serve, until ready':<32}{time.monotonic() - started:>8.1f} s{private_mb(server):>8,} MB", flush=True)
        server.terminate()
