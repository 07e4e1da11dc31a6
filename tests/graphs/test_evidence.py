import numpy as np
import pytest

from tagnn.config import GraphSettings
from tagnn.graphs.evidence import FEATURES, NO_ITEM, _quantised
from tagnn.graphs.votes import VOTES, Vote
from tests.corpora import fast_samples, random_corpus, random_settings, row
from tests.reference.graphs import Session

A, B, C, D, E, F, G = range(7)


def test_each_source_votes_for_the_items_it_saw():
    corpus = [
        Session("own", 0, [B, C], [0, 1]),
        Session("other", 1, [A, B, D, E], [10, 11, 12, 13]),
        Session("now", 0, [A, B, F], [20, 21, 22]),
        Session("unfinished", 2, [B, G], [15, 23]),
    ]
    sample = row(fast_samples(corpus, GraphSettings(evidence=8), [2]), 1)
    candidates, features = np.array(sample["candidates"]), np.reshape(sample["evidence"], (FEATURES, 8))
    assert sorted(candidates) == [NO_ITEM] * 3 + [A, B, C, D, E]
    expected = {
        Vote.IN_PREFIX: {A, B},
        Vote.IN_HISTORY: {B, C},
        Vote.OWN_NEXT: {C},
        Vote.NEXT: {C, D},
        Vote.AFTER: {E},
        Vote.PREVIOUS: {A},
        Vote.AFTER_SECOND: {B, D, E},
        Vote.SIMILAR: {A, B, D, E},
        Vote.SIMILAR_AFTER: {D, E},
        Vote.TRENDING_NEXT: {B, C, D, E},
    }
    assert {vote: set(candidates[features[vote] > 0]) for vote in expected} == expected
    by_item = {item: features[:, place] for place, item in enumerate(candidates)}
    assert by_item[D][Vote.MATCHED_AFTER] > by_item[C][Vote.MATCHED_AFTER]  # Only D followed A, B.
    assert (by_item[B][VOTES + 5], by_item[D][VOTES + 5]) == (6, 4)  # 4 log2(1 + sessions)


@pytest.mark.parametrize("seed", range(10))
def test_candidates_are_distinct_items_that_the_sample_may_see(seed):
    corpus = random_corpus(seed)
    samples = fast_samples(corpus, random_settings(seed))
    for number, (session, length) in enumerate(zip(samples["session"].values, samples["length"].values, strict=True)):
        own, candidates = corpus[session], [item for item in samples["candidates"].row(number) if item != NO_ITEM]
        visible = {item for other in corpus if other.times[-1] < own.times[0] for item in other.items}
        assert 0 < len(candidates) == len(set(candidates))
        assert set(candidates) <= visible | set(own.items[:length])


def test_a_byte_is_within_one_of_four_times_the_logarithm():
    values = np.append(0, np.geomspace(0.01, 1e15, 999)).astype(np.float32)
    codes = _quantised(values.copy())
    assert codes[0] == 0
    np.testing.assert_allclose(codes, 4 * np.log2(1 + values), atol=1)
