"""Score stored samples, each exactly once, on any number of ranks."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor
from tqdm import tqdm

from tagnn.data.stream import SampleStream
from tagnn.evaluation.metrics import CUTOFFS, DEPTH, Metrics, ranks_of, summarise
from tagnn.graphs.samples import Samples
from tagnn.models.base import Model
from tagnn.models.ranking import best_items
from tagnn.models.tagnn import TAGNN

_BATCH_SAMPLES = 256
_BLENDS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.75, 0.9)
Observer = Callable[[Samples, Tensor], None]  # is shown samples, and their targets' ranks


def own_batches(
    model: Model, stream: SampleStream, limit: int | None = None, label: str | None = None
) -> Iterator[tuple[Samples, Any, Tensor]]:
    """This rank's turns of the stream's first ``limit`` samples, with their batch and targets.

    Batches are the same for any number of ranks.
    """
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    size, device = min(len(stream), limit or len(stream)), model.embedding.device
    starts = range(0, size, _BATCH_SAMPLES)[rank::ranks]
    for start in tqdm(starts, label, leave=False, disable=True if rank or not label else None):
        samples = stream.read(0, start, min(size, start + _BATCH_SAMPLES))
        batch = model.collate(samples)
        batch = batch if device.type == "cpu" else apply_to_collection(batch, Tensor, Tensor.to, device)
        yield samples, batch, torch.tensor(samples["target"].values, dtype=torch.int64, device=device)


@torch.no_grad()
def fit_blend(model: TAGNN, stream: SampleStream, limit: int) -> None:
    """Give the graph model the weight under which the targets that are candidates are likeliest."""
    assert model.head
    weights = torch.tensor(_BLENDS, device=model.embedding.device)[:, None, None]
    was_training, likelihoods = model.training, torch.zeros(len(weights), dtype=torch.float64, device=weights.device)
    for _, batch, targets in own_batches(model.eval(), stream, limit):
        candidates = batch.evidence.candidates
        graph = (model.item_vectors(candidates.clamp(min=0)) @ model(batch)[..., None]).squeeze(2)
        blended = (weights * graph + (1 - weights) * model.head(batch.evidence)[:, :-1]).log_softmax(2)
        likelihoods += blended[:, candidates == targets[:, None]].sum(1)
    if dist.is_initialized():
        dist.all_reduce(likelihoods)
    model.train(was_training).graph_weight.fill_(_BLENDS[likelihoods.argmax()])


@torch.no_grad()
def score(
    model: Model,
    stream: SampleStream,
    limit: int | None = None,
    label: str | None = None,
    observe: Observer | None = None,
) -> Metrics:
    """In fp32, whatever the precision of training."""
    was_training, catalogue = model.training, model.eval().catalogue()
    counts = torch.zeros(DEPTH + len(catalogue), dtype=torch.int64, device=model.embedding.device)
    rank_counts, recommended = counts[:DEPTH], counts[DEPTH:]
    for samples, batch, targets in own_batches(model, stream, limit, label):
        ranking = best_items(model.scores(batch), catalogue, DEPTH)
        ranks = ranks_of(targets, ranking)
        rank_counts += torch.bincount(ranks - 1, minlength=DEPTH)
        recommended[ranking.items[:, : CUTOFFS[-1]]] = 1
        if observe:
            observe(samples, ranks)
    if dist.is_initialized():
        dist.all_reduce(counts)
    model.train(was_training)
    return summarise(rank_counts, recommended)
