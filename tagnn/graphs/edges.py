"""Edges as sorted 64-bit keys, and the part of a graph that a few steps of message passing reach."""

import numpy as np

from tagnn.graphs.kernel import Array, first_at_least, kernel, looping


@kernel
def edge_key(near: int, far: int) -> int:
    return np.int64(near) << 32 | far  # type: ignore[return-value]


@kernel
def far_end(key: int) -> int:
    return key & 0xFFFFFFFF


@kernel
def flipped(key: int) -> int:
    return edge_key(far_end(key), key >> 32)


@looping
def edges_at(keys: Array, item: int) -> tuple[int, int]:
    """The range of the keys whose near end is ``item``."""
    start = first_at_least(keys, 0, len(keys), edge_key(item, 0))
    return start, first_at_least(keys, start, len(keys), edge_key(item + 1, 0))


@kernel
def distinct_items(items: Array, marks: Array) -> tuple[Array, Array]:
    """The distinct items in order of first occurrence, and each event's place among them.

    ``marks`` is a catalogue-sized array of zeros. Every function that borrows it hands it back zeroed.
    """
    nodes, places = np.empty(len(items), np.int32), np.empty(len(items), np.int32)
    count = 0
    for event, item in enumerate(items):
        if marks[item] == 0:
            nodes[count] = item
            count += 1
            marks[item] = count
        places[event] = marks[item] - 1
    set_marks(marks, nodes[:count], 0)
    return nodes[:count], places


@looping
def set_marks(marks: Array, items: Array, value: int) -> None:
    for item in items:
        marks[item] = value


@kernel
def widened(nodes: Array, ends: Array, marks: Array) -> Array:
    """``nodes``, followed by those ends of their edges that are new."""
    items = np.empty(len(nodes) + len(ends), np.int32)
    for place in range(len(items)):
        items[place] = nodes[place] if place < len(nodes) else ends[place - len(nodes)]
    return distinct_items(items, marks)[0]
