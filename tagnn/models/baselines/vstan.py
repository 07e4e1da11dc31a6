"""VSTAN (Ludewig et al., 2021): similar sessions vote for their items."""

from typing import NamedTuple

import numpy as np

from tagnn.data.times import DAY_MS
from tagnn.graphs.edges import set_marks
from tagnn.graphs.index import ANONYMOUS, Index, latest_events
from tagnn.graphs.kernel import Array, kernel, largest, looping
from tagnn.graphs.neighbours import extended, new_search
from tagnn.graphs.samples import Ragged, Samples
from tagnn.models.baselines.counting import HIDDEN, Tally, Votes, Voting, move_best, new_tally, new_votes, vote

_CANDIDATES, _KEPT, _SESSION_EVENTS = 2500, 256, 200


class _Rates(NamedTuple):
    """Each weight is exp(-rate * how far)."""

    position: float  # of a shared item in the similarity, by events since the prefix last had it
    anchor: float  # of a neighbour, by the same for its anchor: the latest item that it shares
    age: float  # of a neighbour, by days
    distance: float  # of a neighbour's item, by events from the anchor


class VSTAN(Voting):
    CHOICES = {
        "hidden": HIDDEN,
        "distance": (0.5, 0.1, 0.25, 1),
        "anchor": (0.5, 0, 0.15, 1.5),
        "position": (0, 0.1, 0.5),
        "age": (0, 0.01, 0.1, 1, 10),
        "neighbours": (500, 100, 1500),
    }

    def votes(self, samples: Samples) -> Votes:
        choice, horizons, size = self.choice, samples["horizon"].values.astype(np.int64), len(self.embedding)
        rates, votes = _Rates(*(choice[name] for name in _Rates._fields)), new_votes(len(horizons), _KEPT)
        prefixes, marks = samples["prefix"].copy(), np.zeros(size, np.int32)
        _votes(self.store.index, prefixes, horizons, int(choice["neighbours"]), rates, marks, new_tally(size), votes)
        return votes


@kernel
def _votes(
    index: Index, prefixes: Ragged, horizons: Array, count: int, rates: _Rates, marks: Array, tally: Tally, votes: Votes
) -> None:
    by_distance = np.exp(-rates.distance * np.arange(_SESSION_EVENTS))
    for sample, horizon in enumerate(horizons):
        prefix, search = prefixes.values[prefixes.offsets[sample] : prefixes.offsets[sample + 1]], new_search()
        for place, item in enumerate(prefix):
            search = extended(search, index, prefix[: place + 1], ANONYMOUS, horizon, _CANDIDATES)
            marks[item] = len(prefix) - place
        by_position, counted = np.exp(-rates.position * np.arange(len(prefix))), np.full(len(prefix), -1)
        similarities, anchors = np.empty(len(search.sessions)), np.empty(len(search.sessions), np.int64)
        for place, session in enumerate(search.sessions):
            shared, anchors[place] = _overlap(index, session, marks, by_position, counted)
            days = (index.session_end[search.sessions[0]] - index.session_end[session]) / DAY_MS
            similarities[place] = shared / np.sqrt(index.session_distinct[session]) * np.exp(-rates.age * days)
        for place in largest(similarities, count):
            start, stop = latest_events(index, search.sessions[place], _SESSION_EVENTS)
            weight = similarities[place] * np.exp(-rates.anchor * (marks[index.items[anchors[place]]] - 1))
            for event in range(stop - 1, start - 1, -1):
                vote(tally, index.items[event], 1 + place, weight * by_distance[abs(event - anchors[place])])
        set_marks(marks, prefix, 0)
        move_best(tally, votes, sample)


@looping
def _overlap(index: Index, session: int, marks: Array, weights: Array, counted: Array) -> tuple[float, int]:
    """The weight of the distinct items that a session shares with the marked prefix, and its anchor's event."""
    start, stop = latest_events(index, session, _SESSION_EVENTS)
    total, anchor, nearest = 0.0, start, len(weights)
    for event in range(stop - 1, start - 1, -1):
        back = marks[index.items[event]] - 1
        if back >= 0 and counted[back] != session:
            counted[back] = session
            total += weights[back]
            if back < nearest:
                anchor, nearest = event, back
    return total, anchor
