"""Training speed, loading included, against the number of ranks and the size of the catalogue.

    OMP_NUM_THREADS=1 python -m benchmarks.steps data.prepared=FOLDER trainer.devices=2 spread=20

Each item becomes ``spread`` items, one of which each session uses, so the catalogue is that many times larger.
"""

import statistics
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from pydantic import PositiveInt

from tagnn import cli
from tagnn.config import Settings
from tagnn.data.stream import SampleStream
from tagnn.graphs.samples import Samples
from tagnn.models.tagnn import TAGNN
from tagnn.training.hardware import new_trainer
from tagnn.training.inputs import prepared_for
from tagnn.training.module import Training
from tagnn.training.state import State
from tagnn.training.steps import Negatives, Steps
from tagnn.training.supervisor import Supervisor

ITEM_COLUMNS = ("user_nodes", "user_ends", "neighbour_nodes", "neighbour_ends", "candidates", "target")


class StepSettings(Settings):
    spread: PositiveInt = 1
    """Multiplies the catalogue."""


class SpreadStream(SampleStream):
    spread = 1

    def read(self, epoch: int, start: int, stop: int) -> Samples:
        samples = super().read(epoch, start, stop)
        for name in ITEM_COLUMNS:
            column = samples[name]
            spread = column.values * self.spread + np.repeat(samples["session"].values % self.spread, column.lengths)
            samples[name] = column._replace(values=np.where(column.values < 0, column.values, spread))
        return samples


def main(settings: StepSettings) -> None:
    prepared, recipe, logged = prepared_for(settings, []), settings.train, []
    stream = SpreadStream(prepared.shard_folder, prepared.manifest.shards["train"], settings.seed)
    stream.spread = settings.spread
    counts = np.repeat(prepared.store.column("items", "fitted"), settings.spread)
    torch.manual_seed(settings.seed)
    model = TAGNN(settings.model, SimpleNamespace(items=counts))
    steps = Steps(stream, recipe.batch_size, model.collate, Negatives(counts, recipe.negatives, settings.seed))
    training = Training(model, settings, steps, State(), settings.trainer.max_steps or 200)
    with tempfile.TemporaryDirectory() as scratch:
        supervisor = Supervisor(training, Path(scratch, "checkpoint.pt"), logged.append, None)
        (trainer := new_trainer(settings.trainer, [supervisor])).fit(training)
    if trainer.is_global_zero:
        rate = statistics.median(row["samples_per_second"] for row in logged)
        step_ms = 1000 * recipe.batch_size / rate
        print(f"{len(counts):,} items, {trainer.world_size} ranks: {rate:,.0f} samples/s, {step_ms:.1f} ms a step")


if __name__ == "__main__":
    cli.run(main, StepSettings, __doc__)
