"""Compilation of the builder's functions, and the array helpers that they share."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# Numba notices an edit to a function's own file, but not to the files it calls into: key the cache by all of them.
_SOURCE = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py"))))
_CACHE = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "tagnn" / _SOURCE.hexdigest()[:12]


def kernel(function: F, **options: bool) -> F:
    """Compile on first use, and keep the result on disk."""
    config: Any = numba.config
    configured = config.CACHE_DIR
    config.CACHE_DIR = os.path.join(configured, _CACHE.name) if configured else os.fspath(_CACHE)
    try:
        return cast("F", numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))
    finally:
        config.CACHE_DIR = configured


def looping(function: F) -> F:
    """A kernel that allocates nothing. It skips the reference counting that would dominate its loops."""
    return kernel(function, _nrt=False)


@looping
def first_at_least(values: Array, low: int, high: int, bound: int) -> int:
    """Where the sorted ``values[low:high]`` reach ``bound``."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < bound:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def largest(values: Array, count: int) -> Array:
    """The places of the ``count`` largest values, in their own order. Earlier places win ties."""
    count = min(count, len(values))
    places = np.empty(count, np.int32)
    if count == 0:
        return places
    least = _select(values.copy(), len(values) - count)
    ties = count
    for value in values:
        ties -= value > least
    taken = 0
    for place in range(len(values)):
        tied = values[place] == least
        if values[place] > least or (tied and ties > 0):
            places[taken] = place
            taken += 1
            ties -= tied
    return places


@kernel
def _select(values: Array, rank: int) -> float:
    """Quickselect, with branch-free partitions that set ties aside."""
    low, high = 0, len(values)
    while True:
        pivot = values[(low + high) >> 1]
        below = low
        for place in range(low, high):
            value = values[place]
            values[place], values[below] = values[below], value
            below += value < pivot
        if rank < below:
            high = below
            continue
        low = below
        for place in range(below, high):
            value = values[place]
            values[place], values[low] = values[low], value
            low += value <= pivot
        if rank < low:
            return float(pivot)


@kernel
def sorted_distinct(keys: Array) -> Array:
    keys = np.sort(keys)
    count = 0
    for key in keys:
        if count == 0 or key != keys[count - 1]:
            keys[count] = key
            count += 1
    return keys[:count]
