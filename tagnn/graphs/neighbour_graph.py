"""The neighbourhood graph: undirected edges of the neighbours and the prefix that touch the prefix's items."""

from typing import NamedTuple

import numpy as np

from tagnn.graphs.edges import edge_key, edges_at, far_end, set_marks, widened
from tagnn.graphs.index import Index, latest_events
from tagnn.graphs.kernel import Array, kernel, looping, sorted_distinct


class NeighbourGraph(NamedTuple):
    """One row of edges for each node. The diagonal is left out."""

    nodes: Array
    degrees: Array
    ends: Array


@kernel
def neighbour_graph(
    index: Index, neighbours: Array, prefix: Array, nodes: Array, hops: int, max_session: int, marks: Array
) -> NeighbourGraph:
    """The rows that ``hops`` steps need to compute ``nodes``."""
    room = len(prefix)
    for session in neighbours:
        start, stop = latest_events(index, session, max_session)
        room += stop - start
    keys = np.empty(2 * room, np.int64)
    set_marks(marks, nodes if hops == 1 else prefix, 1)
    size = _collect(keys, prefix, marks, hops > 1)
    for session in neighbours:
        start, stop = latest_events(index, session, max_session)
        size += _collect(keys[size:], index.items[start:stop], marks, hops > 1)
    set_marks(marks, prefix, 0)
    keys = sorted_distinct(keys[:size])
    graph = _rows(keys, nodes)
    for _ in range(hops - 1):
        graph = _rows(keys, widened(graph.nodes, graph.ends, marks))
    return graph


@looping
def _collect(keys: Array, items: Array, marks: Array, both_ways: bool) -> int:
    """Write the edges that leave a marked item and, with ``both_ways``, those that reach one."""
    size = 0
    for event in range(1, len(items)):
        for near, far in ((items[event - 1], items[event]), (items[event], items[event - 1])):
            if near != far and (marks[near] or (both_ways and marks[far])):
                keys[size] = edge_key(near, far)
                size += 1
    return size


@kernel
def _rows(keys: Array, nodes: Array) -> NeighbourGraph:
    degrees, ends = np.empty(len(nodes), np.int32), np.empty(len(keys), np.int32)
    size = 0
    for row, node in enumerate(nodes):
        start, stop = edges_at(keys, node)
        degrees[row] = stop - start
        for key in keys[start:stop]:
            ends[size] = far_end(key)
            size += 1
    return NeighbourGraph(nodes, degrees, ends[:size])
