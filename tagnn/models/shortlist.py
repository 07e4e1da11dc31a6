"""A batch's evidence as the head's inputs.

Training shows the head one candidate from each of a few strata: single ones at the top of the list, and ever wider
ones down it. The target stands for its own stratum. With the logarithm of each stratum's size added to its logit,
the softmax is the target's exact probability given that draw, so the head learns the same as from whole lists.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tagnn.graphs.evidence import CONTEXT, FEATURES
from tagnn.graphs.kernel import Array, looping
from tagnn.graphs.samples import Samples

STRATA = 32
_UNIT = np.float32(1 / 16)  # of a code: four doublings of a count make 1


class Evidence(NamedTuple):
    candidates: Tensor  # [samples, slots], padded with NO_ITEM
    features: Tensor  # [samples, slots, FEATURES], less their means over the whole list
    overview: Tensor  # [samples, 2 * FEATURES + CONTEXT]: the whole list's maxima and means, and the context
    log_sizes: Tensor  # [slots], of the strata


def strata_bounds(candidates: int, slots: int) -> Array:
    """
    >>> strata_bounds(20, 4).tolist()
    [0, 1, 4, 9, 20]
    """
    steps = np.arange(slots + 1)
    return steps + (candidates - slots) * steps**3 // slots**3


def evidence_of(samples: Samples, training: bool) -> Evidence:
    size = len(samples["candidates"].offsets) - 1
    listed = samples["candidates"].values.reshape(size, -1).astype(np.int64)
    count = listed.shape[1]
    if training and count > STRATA:
        bounds = strata_bounds(count, STRATA)
        sizes, places = np.diff(bounds), _draw(samples, listed, bounds)
        listed = np.take_along_axis(listed, places, 1)
    else:
        sizes, places = np.ones(count), np.arange(count)[None].repeat(size, 0)
    features = np.empty((*places.shape, FEATURES), np.float32)
    overview = np.empty((size, 2 * FEATURES + CONTEXT), np.float32)
    codes, context = (
        samples["evidence"].values.reshape(size, FEATURES, count),
        samples["context"].values.reshape(size, -1),
    )
    _decode(codes, context, places, features, overview)
    return Evidence(*map(torch.from_numpy, (listed, features, overview, np.log(sizes, dtype=np.float32))))


def _draw(samples: Samples, listed: Array, bounds: Array) -> Array:
    """A sample's draw is a hash of its session and length, so it is the same in any batch."""
    keys = (samples["session"].values.astype(np.int64) << 20 ^ samples["length"].values).astype(np.uint64)
    mixed = (keys[:, None] * np.uint64(STRATA) + np.arange(STRATA, dtype=np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(40)
    places: Array = bounds[:-1] + mixed.astype(np.int64) % np.diff(bounds)
    rows, own = np.nonzero(listed == samples["target"].values[:, None])
    places[rows, np.searchsorted(bounds, own, "right") - 1] = own
    return places


@looping
def _decode(codes: Array, context: Array, places: Array, features: Array, overview: Array) -> None:
    for sample in range(len(codes)):
        means = overview[sample, FEATURES:]
        for feature in range(FEATURES):
            row, peak, total = codes[sample, feature], np.uint8(0), np.int32(0)
            for place in range(len(row)):
                peak, total = max(peak, row[place]), np.int32(total + row[place])
            overview[sample, feature], means[feature] = peak * _UNIT, total * _UNIT / len(row)
        for fact in range(CONTEXT):
            overview[sample, 2 * FEATURES + fact] = context[sample, fact] * _UNIT - 1
        for slot, place in enumerate(places[sample]):
            for feature in range(FEATURES):
                features[sample, slot, feature] = np.float32(codes[sample, feature, place]) * _UNIT - means[feature]
