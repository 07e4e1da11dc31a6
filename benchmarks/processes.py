"""Time and memory of a command, seen from outside. Linux only."""

import json
import re
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    peak_mb: Counter[str]  # private memory of the largest process in each role, and of 'all' together


def private_mb(process: psutil.Process) -> int:
    found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) >> 10 if found else 0


def measured(module: str, *arguments: object, status: int = 0) -> Cost:
    """The command's own output goes to standard error."""
    started, peaks = time.monotonic(), Counter[str]()
    job = psutil.Popen([sys.executable, "-m", module, *map(str, arguments)], stdout=sys.stderr)
    while job.poll() is None:
        with suppress(psutil.Error, OSError):
            sizes = {process: private_mb(process) for process in (job, *job.children(recursive=True))}
            peaks["all"] = max(peaks["all"], sum(sizes.values()))
            for process, size in sizes.items():
                role = "driver" if process is job else "JVM" if process.name() == "java" else "worker"
                peaks[role] = max(peaks[role], size)
        time.sleep(min(0.25, 0.01 + (time.monotonic() - started) / 100))
    if job.returncode != status:
        sys.exit(f"{module} exited with {job.returncode}.")
    return Cost(time.monotonic() - started, peaks)


def metrics_in(folder: Path) -> dict:
    return json.loads((folder / "metrics.json").read_text())


def evaluated(run: Path, log: Path) -> dict[str, float]:
    measured("tagnn.evaluate", f"model_dir={run / 'model'}", f"input={log}", f"output={run / 'later'}")
    return metrics_in(run / "later")["test"]


def accuracy(metrics: dict[str, float]) -> str:
    return f"{metrics['recall@20']:.4f} / {metrics['mrr@20']:.4f}"
