"""The order in which samples are read. It depends on the seed and the epoch alone, so any rank can read any part."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tagnn.data.location import Location
from tagnn.data.shards import BLOCK_SAMPLES, Shard, ShardReader, from_arrow
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import Samples, offsets_of, ranges

_WINDOW_SHARDS = 32
_REMOTE_READS = 16


class _Window(NamedTuple):
    """The shuffled blocks of a few shards: all that a reader holds."""

    key: tuple[int, int]  # epoch, number
    shards: Array
    blocks: Array
    offsets: Array  # where each block starts in the epoch
    readers: dict[int, ShardReader]


class SampleStream:
    """Each epoch shuffles the shards, then the blocks within each window of shards."""

    def __init__(self, folder: Location, shards: Sequence[Shard], seed: int) -> None:
        self.folder, self.shards, self.seed = folder, list(shards), seed
        self._sizes = np.array([shard.samples for shard in shards], np.int64)
        self._window: _Window | None = None

    def __len__(self) -> int:
        return int(self._sizes.sum())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_window": None}

    def read(self, epoch: int, start: int, stop: int) -> Samples:
        """The samples from place ``start`` to ``stop`` of an epoch."""
        pieces = []
        while start < stop:
            window = self._window_at(epoch, start)
            place = np.searchsorted(window.offsets, start, "right") - 1
            shard, first = window.shards[place], window.offsets[place]
            if shard not in window.readers:
                window.readers[shard] = ShardReader(self.folder, self.shards[shard])
            end = min(stop, window.offsets[place + 1])
            pieces.append((window.readers[shard], window.blocks[place], start - first, end - start))
            start = end
        if self.folder.is_local:
            return from_arrow(pa.concat_batches(list(map(_read, pieces))))
        with ThreadPoolExecutor(_REMOTE_READS) as pool:
            return from_arrow(pa.concat_batches(list(pool.map(_read, pieces))))

    def _window_at(self, epoch: int, place: int) -> _Window:
        if (held := self._window) and held.key[0] == epoch and held.offsets[0] <= place < held.offsets[-1]:
            return held
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.shards))
        starts = offsets_of(self._sizes[order])[:-1:_WINDOW_SHARDS]
        number = int(np.searchsorted(starts, place, "right")) - 1
        members = order[number * _WINDOW_SHARDS :][:_WINDOW_SHARDS]
        counts = np.array([self.shards[member].blocks for member in members])
        shuffle = np.random.default_rng([self.seed, epoch, number + 1]).permutation(counts.sum())
        shards, blocks = np.repeat(members, counts)[shuffle], ranges(0 * counts, counts).values[shuffle]
        sizes = np.minimum(BLOCK_SAMPLES, self._sizes[shards] - blocks * BLOCK_SAMPLES)
        self._window = _Window((epoch, number), shards, blocks, starts[number] + offsets_of(sizes), {})
        return self._window


def _read(piece: tuple[ShardReader, int, int, int]) -> pa.RecordBatch:
    reader, block, skip, count = piece
    return reader.block(block).slice(skip, count)
