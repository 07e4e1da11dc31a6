"""Votes for the next item, from the prefix, the user's history, the corpus's transitions and the neighbours.

Each source adds to its own columns of one table, which has a row for each item that any of them mentions.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tagnn.graphs.index import History, Index, latest_events, visible_postings
from tagnn.graphs.kernel import Array, kernel, looping


class Vote(IntEnum):
    IN_PREFIX = 0
    PREFIX_RECENCY = 1  # 1 / (how many events ago)
    IN_HISTORY = 2
    HISTORY_RECENCY = 3  # fades by sessions ago
    HISTORY_MATCH = 4  # in the user's sessions that resemble the prefix
    OWN_NEXT = 5  # straight after the last item, in the history or the prefix
    OWN_AFTER = 6  # soon after any of the latest items
    OWN_BEFORE = 7
    NEXT = 8  # straight after the last item, in the corpus
    AFTER = 9
    PREVIOUS = 10
    BEFORE = 11
    FRESH = 12  # near the last item, in the very latest sessions
    MATCHED_AFTER = 13  # as the first items not yet seen, where the last item had the prefix's items around it
    MATCHED_BEFORE = 14
    AFTER_SECOND = 15  # after the item before the last
    AROUND_EARLIER = 16  # near the few items before the last
    SIMILAR = 17  # in the neighbours
    SIMILAR_LATELY = 18  # in the neighbours that share the latest items
    SIMILAR_AFTER = 19  # there, after the latest shared item
    TRENDING = 20  # in the corpus's latest events
    TRENDING_NEXT = 21  # in the very latest ones, other than as a session's first


VOTES = len(Vote)
SCANNED_SESSIONS, EARLIER_ITEMS, EARLIER_SESSIONS, NEIGHBOURS = 300, 4, 80, 100
REACH, EARLIER_REACH, NEIGHBOUR_REACH, OWN_SOURCES = 6, 3, 25, 3


class Ballot(NamedTuple):
    rows: Array  # by item, from 1; 0 for items without votes
    items: Array  # by row; entry 0 holds how many rows are in use
    votes: Array  # [rows, VOTES]
    totals: Array  # [VOTES], what each column is a share of


@kernel
def new_ballot(marks: Array, own_events: int, trending: int) -> Ballot:
    corpus = 2 * (SCANNED_SESSIONS * REACH + EARLIER_ITEMS * EARLIER_SESSIONS * EARLIER_REACH)
    size = 1 + min(len(marks), own_events + trending + corpus + NEIGHBOURS * (2 * NEIGHBOUR_REACH + 1))
    return Ballot(marks, np.zeros(size, np.int32), np.empty((size, VOTES), np.float32), np.zeros(VOTES, np.float32))


@looping
def row_of(ballot: Ballot, item: int) -> int:
    row: int = ballot.rows[item]
    if row == 0:
        row = ballot.items[0] = ballot.rows[item] = ballot.items[0] + 1
        ballot.items[row] = item
        for column in range(VOTES):
            ballot.votes[row, column] = 0
    return row


@looping
def count_prefix(ballot: Ballot, prefix: Array) -> int:
    """This comes first, so that the prefix's items take the first rows, latest first. Returns their number."""
    for back in range(len(prefix)):
        row = row_of(ballot, prefix[-1 - back])
        ballot.votes[row, Vote.IN_PREFIX.value] += 1
        ballot.votes[row, Vote.PREFIX_RECENCY.value] = max(ballot.votes[row, Vote.PREFIX_RECENCY.value], 1 / (1 + back))
    return int(ballot.items[0])


@looping
def count_history(ballot: Ballot, history: History, seen: int) -> None:
    votes, stop = ballot.votes, len(history.items)
    while stop > 0:
        start, match = stop, 0.0
        while start > 0 and history.sessions_ago[start - 1] == history.sessions_ago[stop - 1]:
            start -= 1
            row = ballot.rows[history.items[start]]
            match += np.sqrt(votes[row, Vote.PREFIX_RECENCY.value]) if 0 < row <= seen else 0.0
        recency, match = 1 / (1 + history.sessions_ago[start]) ** 1.5, match**2 / (stop - start)
        for event in range(start, stop):
            row = row_of(ballot, history.items[event])
            votes[row, Vote.IN_HISTORY.value] += 1
            votes[row, Vote.HISTORY_RECENCY.value] += recency
            votes[row, Vote.HISTORY_MATCH.value] += match
        count_own_transitions(ballot, history.items[start:stop], seen, recency**0.25)
        stop = start


@looping
def count_own_transitions(ballot: Ballot, items: Array, seen: int, weight: float) -> None:
    for event in range(len(items)):
        source = ballot.rows[items[event]]
        if source <= min(seen, OWN_SOURCES):
            for other in range(max(0, event - REACH), min(len(items), event + REACH + 1)):
                row, distance = ballot.rows[items[other]], other - event
                if distance == 1 and source == 1:
                    ballot.votes[row, Vote.OWN_NEXT.value] += weight
                elif distance != 0:
                    column = Vote.OWN_AFTER.value if distance > 0 else Vote.OWN_BEFORE.value
                    ballot.votes[row, column] += weight / (abs(distance) * source)


@looping
def count_transitions(ballot: Ballot, index: Index, item: int, horizon: int, seen: int) -> int:
    """What surrounds ``item`` in the latest sessions that hold it. Returns how many those are."""
    votes, totals = ballot.votes, ballot.totals
    oldest, stop = visible_postings(index, item, horizon)
    count = min(stop - oldest, SCANNED_SESSIONS)
    for age in range(count):
        anchor, low, high = _around(index, stop - 1 - age, REACH)
        weight, fresh, behind, ahead = 100 / (100 + age), 1 / (1 + age / 6) ** 2, 0.0, 0.0
        for event in range(low, high):
            row = ballot.rows[index.items[event]]
            if 1 < row <= seen:
                match = votes[row, Vote.PREFIX_RECENCY.value] / abs(event - anchor) ** 0.5
                behind, ahead = (behind + match, ahead) if event < anchor else (behind, ahead + match)
        # A session that met the prefix's items in reverse speaks for what came before.
        forwards, backwards = (
            weight * (0.05 + 2 * behind + ahead / 2) ** 2,
            weight * (0.05 + 2 * ahead + behind / 2) ** 2,
        )
        totals[Vote.NEXT.value] += weight
        totals[Vote.FRESH.value] += fresh
        totals[Vote.MATCHED_AFTER.value] += (forwards + backwards) / 2
        for step, end, first, matched, unseen in (
            (1, high, Vote.NEXT.value, Vote.MATCHED_AFTER.value, forwards),
            (-1, low - 1, Vote.PREVIOUS.value, Vote.MATCHED_BEFORE.value, backwards),
        ):
            for event in range(anchor + step, end, step):
                row, distance = row_of(ballot, index.items[event]), abs(event - anchor)
                votes[row, first + (distance > 1)] += weight / distance
                votes[row, Vote.FRESH.value] += fresh / (distance + (step < 0)) ** 2
                votes[row, matched] += unseen
                unseen *= 0.4 if row > seen else 1.0
    totals[Vote.AFTER.value : Vote.BEFORE.value + 1] = totals[Vote.NEXT.value]
    totals[Vote.MATCHED_BEFORE.value] = totals[Vote.MATCHED_AFTER.value]
    return count


@looping
def count_earlier_transitions(ballot: Ballot, index: Index, horizon: int, seen: int) -> None:
    for source in range(2, min(seen, 1 + EARLIER_ITEMS) + 1):
        oldest, stop = visible_postings(index, ballot.items[source], horizon)
        count = min(stop - oldest, EARLIER_SESSIONS)
        for posting in range(stop - count, stop):
            anchor, low, high = _around(index, posting, EARLIER_REACH)
            for event in range(low, high):
                distance = event - anchor
                if distance != 0:
                    row, share = row_of(ballot, index.items[event]), 1 / (count + 2)
                    ballot.votes[row, Vote.AROUND_EARLIER.value] += share / (source * abs(distance) ** 0.5)
                    if source == 2 and distance > 0:
                        ballot.votes[row, Vote.AFTER_SECOND.value] += share * (1.0 if distance < 3 else 0.4)


@looping
def count_neighbours(ballot: Ballot, index: Index, neighbours: Array, max_session: int, seen: int) -> float:
    """Returns the highest similarity."""
    votes, totals, best = ballot.votes, ballot.totals, 0.0
    for session in neighbours:
        start, stop = latest_events(index, session, max_session)
        anchor, anchor_row, shared, lately = start, seen, 0, 0.0
        for event in range(start, stop):
            row = ballot.rows[index.items[event]]
            if 0 < row <= seen:
                shared += 1
                lately += votes[row, Vote.PREFIX_RECENCY.value]
                if row <= anchor_row:
                    anchor, anchor_row = event, row
        similarity = min(1.0, shared / np.sqrt(seen * (stop - start)))
        similar, lately, best = similarity**2, lately**3 / np.sqrt(stop - start), max(best, similarity)
        totals[Vote.SIMILAR.value] += similar
        totals[Vote.SIMILAR_LATELY.value] += lately
        for event in range(max(start, anchor - NEIGHBOUR_REACH), min(stop, anchor + NEIGHBOUR_REACH + 1)):
            row = row_of(ballot, index.items[event])
            votes[row, Vote.SIMILAR.value] += similar
            votes[row, Vote.SIMILAR_LATELY.value] += lately
            if event > anchor:
                votes[row, Vote.SIMILAR_AFTER.value] += lately / (event - anchor)
    totals[Vote.SIMILAR_AFTER.value] = totals[Vote.SIMILAR_LATELY.value]
    return best


@looping
def _around(index: Index, posting: int, reach: int) -> tuple[int, int, int]:
    """A posting's event, and the range of its session's events within ``reach`` of it."""
    session = index.postings[posting]
    start, stop = index.session_offsets[session], index.session_offsets[session + 1]
    anchor = start + index.posting_places[posting]
    return anchor, max(start, anchor - reach), min(stop, anchor + reach + 1)
