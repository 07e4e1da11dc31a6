"""Train on LOG/train.csv.gz, then answer every prefix of every session of LOG/test.csv.gz from the model folder.

    python -m benchmarks.accuracy log=FOLDER output=runs/accuracy variants=[default,tagnn] seeds=[0]

A variant is default, no_time, no_neighbours, or an option of model=. The default's first seed is also scored
with each of its two parts alone, and on requests without times.
"""

from pathlib import Path

import numpy as np

from benchmarks.processes import accuracy, evaluated, measured
from tagnn import cli
from tagnn.config import Section
from tagnn.data.location import Location
from tagnn.data.requests import Requests
from tagnn.data.spool import spooled
from tagnn.evaluation.later import score_later
from tagnn.graphs.builder import Queries
from tagnn.serving.engine import Engine

VARIANTS = {"default": [], "no_time": ["model.time_aware=false"], "no_neighbours": ["model.neighbours=false"]}
PARTS = {"graph model alone": 1.0, "evidence head alone": 1e-6}


class AccuracySettings(Section):
    log: str
    """The folder with train.csv.gz and test.csv.gz."""
    output: str = "runs/accuracy"
    """Where runs are kept."""
    variants: list[str] = [*VARIANTS, "tagnn"]
    """Which models to train."""
    seeds: list[int] = [0]
    """One run for each."""


class Timeless(Engine):
    def queries(self, requests: Requests, replay: bool = False) -> Queries:
        return super().queries(requests._replace(times=np.full(len(requests.times), np.nan)))


def scored(engine: Engine, log: Path) -> str:
    with spooled([Location.of(log)], engine.card.log) as spool:
        return accuracy(score_later(engine, spool.parts).metrics)


def main(settings: AccuracySettings) -> None:
    log = Path(settings.log)
    for variant in settings.variants:
        for seed in settings.seeds:
            run, test = Path(settings.output, f"{log.name}-{variant}-{seed}"), log / "test.csv.gz"
            changes = VARIANTS.get(variant, [f"model={variant}"])
            cost = measured(
                "tagnn.train", f"data.path={log / 'train.csv.gz'}", f"output={run}", f"seed={seed}", *changes
            )
            print(f"{run.name:<28}{accuracy(evaluated(run, test))}  {cost.seconds:.0f} s", flush=True)
            if variant == "default" and seed == 0:
                print(f"  {'without times':<26}{scored(Timeless(run / 'model'), test)}", flush=True)
                for part, weight in PARTS.items():
                    (engine := Engine(run / "model")).model.graph_weight.fill_(weight)
                    print(f"  {part:<26}{scored(engine, test)}", flush=True)


if __name__ == "__main__":
    cli.run(main, AccuracySettings, __doc__)
