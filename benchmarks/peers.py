"""Against RecBole 1.2.1, which gets an environment of its own and the allocator settings that tagnn gives itself."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.processes import accuracy, evaluated, measured, metrics_in

_NEEDS = "numpy pandas scipy scikit-learn pyyaml tqdm colorlog colorama tensorboard texttable psutil".split()
_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


def recbole(output: Path, *arguments: object) -> list[dict]:
    python = output / "recbole/bin/python"
    if not (installed := output / "recbole/installed").exists():
        subprocess.run([sys.executable, "-m", "venv", output / "recbole"], check=True)
        for wanted in ([f"torch=={version('torch').partition('+')[0]}", *_NEEDS], ["--no-deps", "recbole==1.2.1"]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        installed.touch()
    words = [python, Path(__file__).with_name("recbole_side.py"), *arguments]
    printed = subprocess.check_output(list(map(str, words)), env=os.environ | _ALLOCATOR, text=True)
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


def rates(log: Path, output: Path) -> None:
    theirs = {(peer["model"], peer["dim"]): peer for peer in recbole(output, "rates", log)}
    for model, steps, rivals in (("tagnn_plus", 1000, [("SRGNN", 64), ("NARM", 64)]), ("tagnn", 400, [("SRGNN", 100)])):
        run, brief = output / f"rate-{model}", [f"trainer.max_steps={steps}", "train.final_epochs=0"]
        measured("tagnn.train", f"data.path={log}", f"model={model}", f"output={run}", *brief)
        ours = metrics_in(run)["train"]
        print(f"{model}: {ours['samples_per_second']:,.0f} samples/s, {ours['waiting_share']:.1%} waiting for batches")
        for peer in map(theirs.get, rivals):
            setup = f"d={peer['dim']}, batch {peer['batch']}, {'bf16' if peer['bf16'] else 'fp32'}"
            ratio = ours["samples_per_second"] / peer["rate"]
            print(f"  {ratio:.1f}x RecBole's {peer['model']} ({setup}): {peer['rate']:,.0f} samples/s", flush=True)


def race(folder: Path, output: Path) -> None:
    """From the raw file to a trained model."""
    log, test = folder / "train.csv.gz", folder / "test.csv.gz"
    [peer] = recbole(output, "converge", log, test)
    print(f"RecBole's NARM: {peer['seconds']:.0f} s for {peer['epochs']} epochs: {accuracy(peer['plain'])};", end=" ")
    print(f"with the last item hidden {accuracy(peer['last hidden'])}")
    for name, changes in (("defaults", []), ("one epoch", ["trainer.max_epochs=1"])):
        run = output / f"race-{name.replace(' ', '-')}"
        cost = measured("tagnn.train", f"data.path={log}", f"data.prepared={run}-data", f"output={run}", *changes)
        share = cost.seconds / peer["seconds"]
        print(f"tagnn, {name}: {cost.seconds:.0f} s, {share:.2f} of that: {accuracy(evaluated(run, test))}", flush=True)
