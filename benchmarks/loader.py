"""Speed and peak private memory of the loader alone, on batches spread over an epoch. Linux only.

python -m benchmarks.loader data.prepared=FOLDER [trainer.workers=2]
"""

import time

import psutil

from benchmarks.processes import private_mb
from tagnn import cli
from tagnn.config import Settings
from tagnn.data.stream import SampleStream
from tagnn.memory import reuse_freed_memory
from tagnn.models.registry import new_model
from tagnn.training.inputs import prepared_for
from tagnn.training.loading import loader_of
from tagnn.training.steps import Steps

BATCHES = 1000


def main(settings: Settings) -> None:
    prepared = prepared_for(settings, [])
    stream = SampleStream(prepared.shard_folder, prepared.manifest.shards["train"], settings.seed)
    steps = Steps(stream, settings.train.batch_size, new_model(settings.model, prepared.store).collate)
    reuse_freed_memory()
    numbers = [number * steps.an_epoch // BATCHES for number in range(BATCHES)]
    loader = iter(loader_of(steps, numbers, settings.trainer.workers, gpu=False))
    next(loader)
    started, samples, peak = time.monotonic(), 0, 0
    for step in loader:
        samples += (step.to("cpu") if settings.trainer.workers else step).samples
        peak = max(peak, private_mb(psutil.Process()))
    print(f"{len(stream):,} samples: {samples / (time.monotonic() - started):,.0f} a second, at most {peak} MB")


if __name__ == "__main__":
    cli.run(main, Settings, __doc__)
