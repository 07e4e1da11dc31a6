"""Warm starts against a full retraining, scored on LOG/test.csv.gz. Times are in seconds.

    python -m benchmarks.refresh log=FOLDER output=runs/accuracy

One model of all but the last day is refreshed once for each seed. Another is refreshed on each of the last seven days.
"""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.processes import accuracy, evaluated, measured, metrics_in
from tagnn import cli
from tagnn.config import Section

DAY, CHAINED = 86_400, 7


class RefreshSettings(Section):
    log: str
    """The folder with train.csv.gz and test.csv.gz."""
    output: str = "runs/accuracy"
    """Where runs are kept."""
    seeds: list[int] = [0, 1, 2]
    """One full run and one warm start for each."""


def main(settings: RefreshSettings) -> None:
    log, output = Path(settings.log), Path(settings.output)
    events = pyarrow.csv.read_csv(log / "train.csv.gz")
    output.mkdir(parents=True, exist_ok=True)

    def trained(name: str, days_short: int, seed: int = 0, start: Path | None = None) -> Path:
        file, run = (
            output / f"{log.name}-{days_short}.csv" if days_short else log / "train.csv.gz",
            output / f"{log.name}-{name}",
        )
        if not file.exists():
            pyarrow.csv.write_csv(
                events.filter(pc.field("time") <= pc.max(events["time"]).as_py() - days_short * DAY), file
            )
        measured(
            "tagnn.train",
            f"data.path={file}",
            f"output={run}",
            f"seed={seed}",
            *[f"init_from={start}/model"] * bool(start),
        )
        return run

    def report(name: str, runs: list[Path]) -> None:
        scores = [evaluated(run, log / "test.csv.gz") for run in runs]
        means = {key: np.mean([score[key] for score in scores]) for key in scores[0]}
        seconds = np.mean([sum(metrics_in(run)[stage]["seconds"] for stage in ("train", "final")) for run in runs])
        print(f"{name:<24}{accuracy(means)}  {seconds:.1f} s of steps, {len(runs)} runs", flush=True)

    report("full", [trained(f"default-{seed}", 0, seed) for seed in settings.seeds])
    report("a day old", [yesterday := trained("old-1", 1)])
    report("warm", [trained(f"warm-{seed}", 0, seed, yesterday) for seed in settings.seeds])
    run = trained(f"old-{CHAINED}", CHAINED)
    for days_short in reversed(range(CHAINED)):
        run = trained(f"chain-{days_short}", days_short, start=run)
    report(f"{CHAINED} warm in a row", [run])


if __name__ == "__main__":
    cli.run(main, RefreshSettings, __doc__)
