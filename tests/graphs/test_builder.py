import random

import numpy as np
import pytest

from tagnn.graphs.builder import Builder, Queries
from tagnn.graphs.index import ANONYMOUS
from tagnn.graphs.kernel import largest
from tests.corpora import (
    ITEMS,
    assert_same_graphs,
    fast_samples,
    index_of,
    plain_samples,
    random_corpus,
    random_settings,
    row,
)
from tests.reference import graphs

LABELS = ("session", "length", "target")


def request(builder, user, items, times, cutoff):
    user = ANONYMOUS if user is None else user
    return row(builder.build(Queries([0, len(items)], items, times, [user], [cutoff], [len(items)])), 0)


@pytest.mark.parametrize("seed", range(30))
def test_fast_graphs_equal_plain_ones(seed):
    corpus, settings = random_corpus(seed), random_settings(seed)
    fast = fast_samples(corpus, settings)
    for number, plain in enumerate(plain_samples(corpus, settings)):
        assert_same_graphs(row(fast, number), plain, settings.hops)


@pytest.mark.parametrize("seed", range(10))
def test_unknown_intervals_weigh_one_and_stay_out_of_the_range(seed):
    corpus, settings, items = random_corpus(seed), random_settings(seed), random.Random(seed).choices(range(ITEMS), k=6)
    fast = request(Builder(index_of(corpus, settings.max_session), settings), 1, items, [np.nan] * 6, 2**60)
    assert_same_graphs(fast, graphs.build(corpus, 1, items, [None] * 6, 2**60, settings), settings.hops)


@pytest.mark.parametrize("seed", range(30))
def test_changing_the_target_or_anything_unfinished_at_the_cutoff_changes_no_input(seed):
    rng, corpus, settings = random.Random(seed), random_corpus(seed), random_settings(seed)
    own = rng.choice(corpus[15:])
    length = rng.randrange(1, len(own.items))

    def rewritten(session):
        keep = length if session is own else len(session.items) if session.times[-1] < own.times[0] else 0
        extra = 0 if keep == len(session.items) else rng.randrange(3)
        items = session.items[:keep] + rng.choices(range(ITEMS), k=len(session.items) - keep + extra)
        times = session.times[:keep] + [time + 5000 for time in session.times[keep:] + session.times[-1:] * extra]
        return session._replace(items=items, times=times)

    future = [s for s in map(rewritten, corpus) if s.times[-1] < own.times[0] or s.id == own.id or rng.random() < 0.7]
    future.sort(key=lambda session: session.times[-1])
    before, after = (
        row(fast_samples(log, settings, [[s.id for s in log].index(own.id)]), length - 1, LABELS)
        for log in (corpus, future)
    )
    assert before == after


@pytest.mark.parametrize("seed", range(10))
def test_a_prefix_built_alone_equals_the_one_built_with_its_session(seed):
    corpus, settings = random_corpus(seed), random_settings(seed)
    builder, stored = Builder(index_of(corpus, settings.max_session), settings), fast_samples(corpus, settings)
    for number, (session, length) in enumerate(zip(stored["session"].values, stored["length"].values, strict=True)):
        own = corpus[session]
        assert request(builder, own.user, own.items[:length], own.times[:length], own.times[0]) == row(
            stored, number, LABELS
        )


@pytest.mark.parametrize("seed", range(20))
def test_largest_prefers_earlier_places_among_ties(seed):
    rng = np.random.default_rng(seed)
    values, count = rng.integers(6, size=rng.integers(40)).astype(float), int(rng.integers(45))
    assert largest(values, count).tolist() == sorted(np.argsort(-values, kind="stable")[:count])
