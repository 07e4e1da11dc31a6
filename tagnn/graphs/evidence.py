"""Evidence: a sample's likeliest next items, and the counts that speak for each, as one byte a count."""

from typing import NamedTuple

import numpy as np

from tagnn.graphs.edges import distinct_items, set_marks
from tagnn.graphs.index import History, Index, visible_postings
from tagnn.graphs.kernel import Array, kernel, largest, looping
from tagnn.graphs.votes import (
    VOTES,
    Ballot,
    Vote,
    count_earlier_transitions,
    count_history,
    count_neighbours,
    count_own_transitions,
    count_prefix,
    count_transitions,
    row_of,
)

NO_ITEM = -1
_TREND_EVENTS = 2000
_RATE_SESSIONS = (1, 4, 16, 64, 256)
_POPULARITY = len(_RATE_SESSIONS) + 6
FEATURES = VOTES + _POPULARITY
CONTEXT = 11 + _POPULARITY

# For each vote: its weight when candidates are picked, and the smallest value that its byte tells from zero.
_SCALES = {
    Vote.IN_PREFIX: (0.002, 1),
    Vote.PREFIX_RECENCY: (0.03, 1 / 64),
    Vote.IN_HISTORY: (0.002, 1),
    Vote.HISTORY_RECENCY: (0.004, 1 / 64),
    Vote.HISTORY_MATCH: (0.02, 1 / 64),
    Vote.OWN_NEXT: (0.2, 1 / 4),
    Vote.OWN_AFTER: (0.05, 1 / 16),
    Vote.OWN_BEFORE: (0.03, 1 / 16),
    Vote.NEXT: (0.5, 1 / 256),
    Vote.AFTER: (0.25, 1 / 256),
    Vote.PREVIOUS: (0.2, 1 / 256),
    Vote.BEFORE: (0.1, 1 / 256),
    Vote.FRESH: (0.1, 1 / 128),
    Vote.MATCHED_AFTER: (0.2, 1 / 256),
    Vote.MATCHED_BEFORE: (0.1, 1 / 256),
    Vote.AFTER_SECOND: (0.1, 1 / 64),
    Vote.AROUND_EARLIER: (0.2, 1 / 256),
    Vote.SIMILAR: (0.05, 1 / 64),
    Vote.SIMILAR_LATELY: (0.04, 1 / 64),
    Vote.SIMILAR_AFTER: (0.05, 1 / 128),
    Vote.TRENDING: (0.5, 1 / 512),
    Vote.TRENDING_NEXT: (0.5, 1 / 512),
}
_PRIOR, _GRAIN = np.array([_SCALES[vote] for vote in Vote], np.float32).T.copy()


class Backdrop(NamedTuple):
    """What all prefixes of a session share."""

    horizon: int
    history: History
    trending: Array
    trend_shares: Array
    next_shares: Array
    user_facts: tuple[float, float, float, float]


class Evidence(NamedTuple):
    candidates: Array  # likeliest first, and padded with NO_ITEM
    features: Array  # [FEATURES, candidates], flat
    context: Array  # [CONTEXT]


@kernel
def backdrop_of(index: Index, history: History, horizon: int, count: int, marks: Array) -> Backdrop:
    stop = index.session_offsets[horizon]
    recent = np.empty(min(stop, _TREND_EVENTS), np.int32)
    for back in range(len(recent)):
        recent[back] = index.items[stop - 1 - back]
    items, places = distinct_items(recent, marks)
    shares, nexts, session = np.zeros(len(items)), np.zeros(len(items)), horizon - 1
    for back, place in enumerate(places):
        shares[place] += 2 * (len(recent) - back) / len(recent) ** 2
        if stop - 1 - back == index.session_offsets[session]:
            session -= 1
        else:
            nexts[place] += 300 / (300 + back) ** 2
    top = largest(shares, count)
    for taken, place in enumerate(top):
        items[taken], shares[taken], nexts[taken] = items[place], shares[place], nexts[place]
    facts, events = (0.0, 0.0, 0.0, 0.0), len(history.items)
    if events:
        repeats = 1 - len(distinct_items(history.items, marks)[0]) / events
        # The latest visible session's end stands for "now", however long ago the index was built.
        hours_away = (
            0.0 if np.isnan(history.times[-1]) else (index.session_end[horizon - 1] - history.times[-1]) / 3.6e6
        )
        facts = (float(events), 1.0 + history.sessions_ago[0], 32 * repeats, 1 + hours_away)
    return Backdrop(horizon, history, items[: len(top)], shares[: len(top)], nexts[: len(top)], facts)


@kernel
def evidence_for(
    ballot: Ballot,
    index: Index,
    backdrop: Backdrop,
    prefix: Array,
    gap: float,
    neighbours: Array,
    max_session: int,
    count: int,
) -> Evidence:
    """``gap`` is the time before the prefix's last event; NaN if unknown."""
    seen = count_prefix(ballot, prefix)
    count_own_transitions(ballot, prefix, seen, 1.0)
    count_history(ballot, backdrop.history, seen)
    scanned = count_transitions(ballot, index, prefix[-1], backdrop.horizon, seen)
    count_earlier_transitions(ballot, index, backdrop.horizon, seen)
    similarity = count_neighbours(ballot, index, neighbours, max_session, seen)
    for place, item in enumerate(backdrop.trending):
        row = row_of(ballot, item)
        ballot.votes[row, Vote.TRENDING.value] = backdrop.trend_shares[place]
        ballot.votes[row, Vote.TRENDING_NEXT.value] = backdrop.next_shares[place]
    candidates, features = _best(ballot, count)
    for place, item in enumerate(candidates):
        if item != NO_ITEM:
            _popularity(index, item, backdrop.horizon, features[VOTES:, place])

    context, familiar = np.zeros(CONTEXT, np.float32), 0
    for row in range(1, seen + 1):
        familiar += ballot.votes[row, Vote.IN_HISTORY.value] > 0
    seconds = 0.0 if np.isnan(gap) else 1 + gap / 1000
    matched = 16.0 * ballot.totals[Vote.MATCHED_AFTER.value]
    facts = (float(len(prefix)), 32 * (1 - seen / len(prefix)), 32 * familiar / seen, seconds, 32 * similarity)
    for place, fact in enumerate((*facts, matched, float(scanned), *backdrop.user_facts)):
        context[place] = fact
    _popularity(index, prefix[-1], backdrop.horizon, context[-_POPULARITY:])

    set_marks(ballot.rows, ballot.items[1 : 1 + ballot.items[0]], 0)
    ballot.items[0], ballot.totals[:] = 0, 0
    return Evidence(candidates, _quantised(features.reshape(-1)), _quantised(context))


@kernel
def _best(ballot: Ballot, count: int) -> tuple[Array, Array]:
    scale, priors = np.empty(VOTES, np.float32), np.empty(ballot.items[0])
    for column in range(VOTES):
        scale[column] = _PRIOR[column] / (ballot.totals[column] or 1.0)
    for row in range(len(priors)):
        prior = np.float32(0)
        for column in range(VOTES):
            prior += ballot.votes[row + 1, column] * scale[column]
        priors[row] = prior
    for column in range(VOTES):
        scale[column] /= _PRIOR[column] * _GRAIN[column]
    candidates, features = np.full(count, NO_ITEM, np.int32), np.zeros((FEATURES, count), np.float32)
    rows = largest(priors, count)
    for place, row in enumerate(rows[np.argsort(-priors[rows], kind="mergesort")]):
        candidates[place] = ballot.items[row + 1]
        for column in range(VOTES):
            features[column, place] = ballot.votes[row + 1, column] * scale[column]
    return candidates, features


@looping
def _popularity(index: Index, item: int, horizon: int, out: Array) -> None:
    """The item's rate among sessions since each of its n-th latest, its count, its ages, and how seldom it opens one.

    Rates count time in sessions, so that one set of scales fits a news site and a wholesaler.
    """
    oldest, stop = visible_postings(index, item, horizon)
    if stop == oldest:
        return
    for place, count in enumerate(_RATE_SESSIONS):
        posting = max(oldest, stop - count)
        out[place] = 4096 * (stop - posting) / (horizon - index.postings[posting] + 8)
    rest = out[len(_RATE_SESSIONS) :]
    rest[0], rest[1] = stop - oldest, (horizon - index.postings[oldest]) / 64
    for place, posting in enumerate((oldest, min(oldest + 4, stop - 1), (oldest + stop) // 2)):
        rest[2 + place] = (index.session_end[horizon - 1] - index.session_end[index.postings[posting]]) / 6e5
    latest, inside = index.posting_places[max(oldest, stop - 16) : stop], 0
    for position in latest:
        inside += position > 0
    rest[5] = 16 * (inside + 1) / (len(latest) + 2)


@kernel
def _quantised(values: Array) -> Array:
    """About 4 log2(1 + value), read off the float's exponent and first two bits, so that all machines agree."""
    for place in range(len(values)):
        values[place] += 1
    bits, codes = values.view(np.int32), np.empty(len(values), np.uint8)
    for place in range(len(values)):
        codes[place] = min(255, (bits[place] + (1 << 20) >> 21) - 4 * 127)
    return codes
