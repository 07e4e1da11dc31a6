"""A few events with a wrong date must not set a log's split, or its "now"."""

import itertools

import numpy as np

_FAR_DAYS = 5 * 365
_SHARE = 0.01
_FEWEST_EVENTS = 50  # In a smaller log, no silence is unusual.
Days = list[tuple[int, int]]  # (day, events), in order


def stray_days(days: Days) -> list[tuple[int, int, int]]:
    """(first day, last day, events) of each handful of events that lies years away from all others.

    >>> stray_days([(0, 1), (19000, 50), (19001, 50)])
    [(0, 0, 1)]
    """
    spells = [[days[0]]]
    for before, day in itertools.pairwise(days):
        if day[0] - before[0] > _FAR_DAYS:
            spells.append([])
        spells[-1].append(day)
    handful = min(max(2, _SHARE * _events(days)), max(map(_events, spells)) / 4)
    return [(spell[0][0], spell[-1][0], _events(spell)) for spell in spells if _events(spell) <= handful]


def late_days(days: Days) -> Days:
    """The last days, if they follow an unusual silence and hold only a sliver of a usual day's events."""
    (dates, counts), total = np.array(days).T, _events(days)
    usual = np.quantile(counts, 0.5, weights=counts, method="inverted_cdf")  # on the day of the median event
    few = max(2, min(_SHARE * total, max(10, usual / 20)))
    first = int(np.argmax(counts[::-1].cumsum()[::-1] <= few))
    if not first or total < _FEWEST_EVENTS:
        return []
    silences = np.diff(dates[:first][counts[:first] >= usual / 20])
    longest = 2 * (np.quantile(silences, 0.9) if len(silences) else 1)
    return next((days[n:] for n in range(first, len(days)) if dates[n] - dates[n - 1] > longest), [])


def _events(days: Days) -> int:
    return sum(count for _, count in days)
