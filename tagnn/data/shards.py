"""The shard format: well-mixed samples, in small blocks that can be read alone.

A block is an Arrow IPC stream of list columns, compressed with zstd. After the blocks comes a table with
each one's end, uncompressed size and CRC-32, as little-endian 64-bit integers.
"""

import zlib

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from tagnn.data.location import Location
from tagnn.errors import DamageError
from tagnn.graphs.samples import Ragged, Samples

BLOCK_SAMPLES = 64
_ENTRY_BYTES = 24
_ZSTD = pa.Codec("zstd")


class Shard(BaseModel):
    name: str
    number: int  # It holds the sessions whose number leaves this remainder
    of: int  # when divided by this.
    samples: int
    size: int
    checksum: int  # of the block table

    @property
    def blocks(self) -> int:
        return -(-self.samples // BLOCK_SAMPLES)


def to_arrow(samples: Samples) -> pa.RecordBatch:
    lists = {name: pa.LargeListArray.from_arrays(column.offsets, column.values) for name, column in samples.items()}
    return pa.record_batch(lists)


def from_arrow(batch: pa.RecordBatch) -> Samples:
    samples = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        offsets = column.offsets.to_numpy()
        samples[name] = Ragged(column.values.to_numpy()[offsets[0] : offsets[-1]], offsets - offsets[0])
    return samples


def write_shard(folder: Location, fold: str, number: int, of: int, samples: Samples, seed: int) -> Shard:
    batch, target, table, end = to_arrow(samples), folder / f"{fold}-{number:06}.shard", [], 0
    order = np.random.default_rng([seed, number]).permutation(len(batch))
    with target.create() as file:
        for start in range(0, len(order), BLOCK_SAMPLES):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch.take(order[start : start + BLOCK_SAMPLES]))
            plain = sink.getvalue()
            packed = _ZSTD.compress(plain)
            end += file.write(packed)
            table.append((end, plain.size, zlib.crc32(packed)))
        footer = np.array(table, "<i8").tobytes()
        file.write(footer)
    size, checksum = end + len(footer), zlib.crc32(footer)
    return Shard(name=target.name, number=number, of=of, samples=len(order), size=size, checksum=checksum)


class ShardReader:
    def __init__(self, folder: Location, shard: Shard) -> None:
        self.location = folder / shard.name
        self._file = self.location.open()
        self._size = self._file.size()
        footer = self._checked(shard.size - shard.blocks * _ENTRY_BYTES, shard.size, shard.checksum)
        self._table = np.frombuffer(footer, "<i8").reshape(-1, 3).tolist()

    def block(self, number: int) -> pa.RecordBatch:
        end, size, checksum = self._table[number]
        packed = self._checked(self._table[number - 1][0] if number else 0, end, checksum)
        return pa.ipc.open_stream(_ZSTD.decompress(packed, size)).read_next_batch()

    def _checked(self, start: int, stop: int, checksum: int) -> bytes:
        content: bytes = self._file.read_at(stop - start, start) if 0 <= start <= stop <= self._size else b""
        if not content or zlib.crc32(content) != checksum:
            raise DamageError(f"the shard {self.location} is damaged. Delete it, and prepare the data again.")
        return content
