"""Compilation of the builder's functions, and the array helpers that they share."""

import contextlib
import hashlib
import os
import pickle
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])
_CONFIG: Any = numba.config


def _cache_folder() -> str | None:
    """None if it can't be written to.

    Numba notices an edit to a function's own file, but not to the files it calls into, so all of them name the folder.
    """
    sources = (file.read_bytes() for file in sorted(Path(__file__).parent.parent.rglob("*.py")))
    name = hashlib.sha256(b"".join(text for text in sources if re.search(rb"(?m)^@(kernel|looping)", text))).hexdigest()
    try:
        root = _CONFIG.CACHE_DIR or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tagnn"
        os.makedirs(folder := os.path.join(root, name[:12]), exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        return None
    return folder


_CACHE = _cache_folder()


def kernel(function: F, **options: bool) -> F:
    """Compile on first use, and keep the result on disk where that is possible."""
    configured, _CONFIG.CACHE_DIR = _CONFIG.CACHE_DIR, _CACHE
    try:
        compiled: Any = numba.njit(cache=bool(_CACHE), nogil=True, error_model="numpy", **options)(function)
    finally:
        _CONFIG.CACHE_DIR = configured
    cache = compiled._cache
    cache.load_overload, cache.save_overload = (
        _optional(use, cache) for use in (cache.load_overload, cache.save_overload)
    )
    return cast("F", compiled)


def _optional(use: Callable[..., Any], cache: Any) -> Callable[..., Any]:
    """A cache that is full or damaged is emptied, and costs only a compilation."""

    def attempt(*arguments: object) -> Any:
        try:
            return use(*arguments)
        except (OSError, EOFError, pickle.UnpicklingError):
            with contextlib.suppress(OSError):
                cache.flush()
        return None

    return attempt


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
