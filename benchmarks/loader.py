"""Speed and peak private memory of the loader alone, on batches spread over an epoch. Linux only.

python -m benchmarks.loader data.prepared=FOLDER
"""

import time

import psutil

from benchmarks.processes import private_mb
from tagnn import cli
from tagnn.config import Settings
from tagnn.data.stream import SampleStream
from tagnn.models.registry import new_model
from tagnn.training.inputs import prepared_for
from tagnn.training.steps import Steps

BATCHES = 1000


def main(settings: Settings) -> None:
    prepared = prepared_for(settings, [])
    stream = SampleStream(prepared.shard_folder, prepared.manifest.shards["train"], settings.seed)
    steps = Steps(stream, settings.train.batch_size, new_model(settings.model, prepared.store).collate)
    started, samples, peak = time.monotonic(), 0, 0
    for number in range(BATCHES):
        samples += steps[number * steps.an_epoch // BATCHES].samples
        peak = max(peak, private_mb(psutil.Process()))
    print(f"{len(stream):,} samples: {samples / (time.monotonic() - started):,.0f} a second, at most {peak} MB")


if __name__ == "__main__":
    cli.run(main, Settings, __doc__)
