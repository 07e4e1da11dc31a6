"""Samples as named ragged columns."""

from typing import NamedTuple

import numpy as np

from tagnn.graphs.kernel import Array


class Ragged(NamedTuple):
    """Lists laid end to end: list ``i`` is ``values[offsets[i]:offsets[i + 1]]``."""

    values: Array
    offsets: Array

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> Array:
        """The list that each value belongs to."""
        return np.arange(len(self.offsets) - 1).repeat(self.lengths)

    def row(self, number: int) -> Array:
        return self.values[self.offsets[number] : self.offsets[number + 1]]

    def latest(self, count: int) -> "Ragged":
        """At most ``count`` values from the end of each list."""
        lengths = np.minimum(self.lengths, count)
        places, offsets = ranges(self.offsets[1:] - lengths, lengths)
        return Ragged(self.values[places], offsets)

    def copy(self) -> "Ragged":
        """Numba compiles anew for the read-only arrays that Arrow hands out."""
        return Ragged(self.values.copy(), self.offsets.copy())


Samples = dict[str, Ragged]


def offsets_of(lengths: Array) -> Array:
    """
    >>> offsets_of(np.array([2, 0, 3])).tolist()
    [0, 2, 2, 5]
    """
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Array, lengths: Array) -> Ragged:
    """
    >>> ranges(np.array([5, 1]), np.array([2, 3])).values.tolist()
    [5, 6, 1, 2, 3]
    """
    offsets = offsets_of(lengths)
    return Ragged(np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths), offsets)


def one_each(values: Array) -> Ragged:
    return Ragged(values.astype(np.int32), np.arange(len(values) + 1))
