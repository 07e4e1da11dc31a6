"""Samples as tensors. A batch is one graph with a component for each sample; nothing is padded to the longest."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tagnn.config import ModelSettings
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import Ragged, Samples, offsets_of
from tagnn.models.shortlist import Evidence, evidence_of

_BUCKETS_AN_OCTAVE = 8


class Graph(NamedTuple):
    """Rows of adjacency matrices, in the form that ``embedding_bag`` takes."""

    nodes: Tensor  # [nodes], places in ``Batch.items``
    ends: Tensor  # [edges], likewise
    later_ends: Tensor  # [edges], places in the items followed by the nodes' states; for steps after the first
    offsets: Tensor  # [rows], where each row starts in ``ends``
    weights: Tensor  # [kinds, edges]; no kinds if all weights are 1
    places: Tensor  # [positions], each prefix event's node


class Prefixes(NamedTuple):
    owner: Tensor  # [positions], each event's sample; padding belongs to one sample too many
    back: Tensor  # [positions], how far from the prefix's end
    last: Tensor  # [samples], the position of each one's last event


class Batch(NamedTuple):
    items: Tensor  # the distinct items that the graphs touch
    prefixes: Prefixes
    user: Graph
    neighbour: Graph | None
    evidence: Evidence | None


def collate(samples: Samples, model: ModelSettings, training: bool = False) -> Batch:
    """For training, nodes and positions are padded to one of a few sizes, whose matrix kernels get reused."""
    names = ["user", "neighbour"] if model.neighbours else ["user"]
    touched = [samples[f"{name}_{part}"].values for name in names for part in ("nodes", "ends")]
    coded = pa.array(np.concatenate(touched)).dictionary_encode()
    numbers, bounds = coded.indices.to_numpy().astype(np.int64), [0, *accumulate(map(len, touched))]
    codes = [numbers[start:stop] for start, stop in pairwise(bounds)]
    places = samples["places"]
    owner = places.owners

    def graph(name: str, nodes: Array, ends: Array, weights: list[Array]) -> Graph:
        offsets, owners = offsets_of(samples[f"{name}_degrees"].values), samples[f"{name}_nodes"]
        later = _later_ends(owners, samples[f"{name}_ends"], ends, len(coded.dictionary)) if model.steps > 1 else ends
        return Graph(
            nodes=_padded(nodes, training),
            ends=torch.from_numpy(ends),
            later_ends=torch.from_numpy(later),
            offsets=_padded(offsets[:-1], training, offsets[-1], each=(len(offsets) - 1) // len(nodes)),
            weights=torch.from_numpy(np.array(weights, np.float32).reshape(len(weights), len(ends))),
            places=_padded(places.values + owners.offsets[owner], training),
        )

    weights = ["user_time", "user_share"] if model.time_aware else ["user_share"]
    return Batch(
        items=torch.from_numpy(coded.dictionary.to_numpy().astype(np.int64)),
        prefixes=prefixes_of(places, training),
        user=graph("user", codes[0], codes[1], [samples[name].values for name in weights]),
        neighbour=graph("neighbour", codes[2], codes[3], _means(samples) if model.normalised else [])
        if model.neighbours
        else None,
        evidence=evidence_of(samples, training) if model.evidence_dim else None,
    )


def prefixes_of(positions: Ragged, bucketed: bool) -> Prefixes:
    owner, last = positions.owners, positions.offsets[1:] - 1
    back = last[owner] - np.arange(len(owner))
    return Prefixes(_padded(owner, bucketed, len(last)), _padded(back, bucketed), torch.from_numpy(last))


def _padded(values: Array, bucketed: bool, fill: int = 0, each: int = 1) -> Tensor:
    if bucketed:
        count = len(values) // each
        values = np.concatenate([values, np.full((_bucket(count) - count) * each, fill)])
    return torch.from_numpy(values)


def _means(samples: Samples) -> list[Array]:
    degrees = samples["neighbour_degrees"].values
    return [1 / np.repeat(degrees, degrees)]


def _bucket(count: int) -> int:
    """
    >>> [_bucket(count) for count in (5, 1024, 1025)]
    [5, 1024, 1152]
    """
    step = max(1, (1 << count.bit_length() - 1) // _BUCKETS_AN_OCTAVE)
    return -(-count // step) * step


def _later_ends(nodes: Ragged, ends: Ragged, codes: Array, item_count: int) -> Array:
    """An end that is a node of its own sample reads that node's state. Others lie too far out to matter."""
    node_keys, end_keys = (column.owners << 32 | column.values for column in (nodes, ends))
    order = np.argsort(node_keys)
    found = order[np.searchsorted(node_keys, end_keys, sorter=order).clip(max=len(order) - 1)]
    return np.where(node_keys[found] == end_keys, item_count + found, codes)
