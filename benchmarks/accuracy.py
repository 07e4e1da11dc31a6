"""Train on LOG/train.csv.gz, then answer every prefix of every session of LOG/test.csv.gz from the model folder.

    python -m benchmarks.accuracy log=FOLDER output=runs/accuracy variants=[default,paper] seeds=[0]

A model with an evidence head is also scored with each of its two parts alone.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tagnn import Recommender, cli
from tagnn.config import Section
from tagnn.data.location import Location
from tagnn.data.requests import Requests, read_requests
from tagnn.graphs.samples import ranges

VARIANTS = {
    "default": [],
    "no_time": ["model.time_aware=false"],
    "no_neighbours": ["model.neighbours=false"],
    "paper": ["model=tagnn"],
}
PARTS = {"graph model alone": 1.0, "evidence head alone": 1e-6}


class AccuracySettings(Section):
    log: str
    """The folder with train.csv.gz and test.csv.gz."""
    output: str = "runs/accuracy"
    """Where runs are kept."""
    variants: list[str] = list(VARIANTS)
    """Which models to train."""
    seeds: list[int] = [0]
    """One run for each."""


def prefixes(sessions: Requests) -> tuple[Requests, np.ndarray]:
    """A request for each proper prefix, and the items that came next."""
    counts = np.diff(sessions.offsets) - 1
    owners, lengths = np.repeat(np.arange(len(counts)), counts), ranges(np.ones_like(counts), counts).values
    events, offsets = ranges(sessions.offsets[owners], lengths)
    names, users = sessions.sessions.take(owners), sessions.users.take(owners)
    requests = Requests(names, users, offsets, sessions.items.take(events), sessions.times[events])
    return requests, sessions.items.take(sessions.offsets[owners] + lengths)


def scored(recommender: Recommender, requests: Requests, targets: np.ndarray) -> str:
    answers = np.concatenate([answer.items for answer in recommender.answer(requests, 20)])
    hits = answers == recommender.store.items.numbers(targets)[:, None]
    return f"recall@20 {hits.sum(1).mean():.4f}  mrr@20 {(hits / np.arange(1, 21)).sum(1).mean():.4f}"


def main(settings: AccuracySettings) -> None:
    log = Path(settings.log)
    for variant in settings.variants:
        for seed in settings.seeds:
            run, started = Path(settings.output, f"{log.name}-{variant}-{seed}"), time.monotonic()
            arguments = [f"data.path={log / 'train.csv.gz'}", f"output={run}", f"seed={seed}", *VARIANTS[variant]]
            subprocess.run([sys.executable, "-m", "tagnn.train", *arguments], check=True, stdout=sys.stderr)
            seconds, recommender = time.monotonic() - started, Recommender.load(run / "model")
            test = prefixes(read_requests([Location.of(log / "test.csv.gz")], recommender.card.log)[0])
            print(f"{run.name:<28}{scored(recommender, *test)}  {seconds:.0f} s", flush=True)
            for part, weight in PARTS.items() if variant == "default" and seed == 0 else ():
                recommender.model.graph_weight.fill_(weight)
                print(f"  {part:<26}{scored(recommender, *test)}", flush=True)


if __name__ == "__main__":
    cli.run(main, AccuracySettings, __doc__)
