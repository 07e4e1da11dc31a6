"""Training speed of the ragged model against the tests' dense one: same samples, loss, batch size and precision.

    python -m benchmarks.dense data.prepared=FOLDER +experiment=30music

The ragged model's time includes loading. The dense model's graphs and matrices are built off the clock.
"""

import time
from collections.abc import Callable

import torch

from tagnn import cli
from tagnn.config import Settings
from tagnn.data.stream import SampleStream
from tagnn.graphs.index import ANONYMOUS, Index
from tagnn.memory import reuse_freed_memory
from tagnn.models.tagnn import TAGNN
from tagnn.training.hardware import precision_for
from tagnn.training.inputs import prepared_for
from tagnn.training.losses import full_loss
from tagnn.training.steps import Steps
from tests.reference import graphs
from tests.reference.dense import dense_batch, dense_scores

DENSE_STEPS, RAGGED_STEPS = 12, 80


def corpus_of(index: Index) -> list[graphs.Session]:
    searchable, corpus = set(index.postings.tolist()), []
    for number, user in enumerate(index.session_user.tolist()):
        events = slice(*index.session_offsets[number : number + 2])
        items, times = index.items[events].tolist(), index.times[events].tolist()
        corpus.append(
            graphs.Session(str(number), None if user == ANONYMOUS else user, items, times, number in searchable)
        )
    return corpus


def main(settings: Settings) -> None:
    prepared, size = prepared_for(settings, []), settings.train.batch_size
    stream = SampleStream(prepared.shard_folder, prepared.manifest.shards["train"], settings.seed)
    model = TAGNN(settings.model, prepared.store)
    steps, corpus = Steps(stream, size, model.collate), corpus_of(prepared.store.index)
    optimizer, precision = (
        torch.optim.Adam(model.parameters(), fused=True),
        precision_for(settings.trainer.precision, False),
    )
    reuse_freed_memory()

    def timed(forward: Callable[[], tuple[torch.Tensor, torch.Tensor]]) -> float:
        started = time.perf_counter()
        with torch.autocast("cpu", enabled=precision == "bf16-mixed"):
            loss = full_loss(settings.train.loss, *forward()) / size
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return time.perf_counter() - started

    def ragged(step: int) -> float:
        return timed(lambda: (model((read := steps[step]).batch) @ model.all_vectors().T, read.targets))

    def dense(step: int) -> float:
        samples, graph = stream.read(0, step * size, (step + 1) * size), prepared.manifest.settings.graph
        prefixes = zip((corpus[number] for number in samples["session"].values), samples["length"].values, strict=True)
        plain = [graphs.build(corpus, s.user, s.items[:n], s.times[:n], s.times[0], graph) for s, n in prefixes]
        matrices, targets = dense_batch(plain, settings.model), steps[step].targets
        return timed(lambda: (dense_scores(model, *matrices), targets))

    rates = {}
    for name, step, count in (("ragged", ragged, RAGGED_STEPS), ("dense", dense, DENSE_STEPS)):
        step(0)
        rates[name] = count * size / sum(map(step, range(1, count + 1)))
        print(f"{name:<7}{rates[name]:>8,.0f} samples/s")
    print(f"{rates['ragged'] / rates['dense']:.1f}x, {settings.train.loss}, {precision}")


if __name__ == "__main__":
    cli.run(main, Settings, __doc__)
