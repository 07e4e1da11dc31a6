import numpy as np
import pytest
import torch

from tagnn.graphs.samples import Ragged, offsets_of
from tagnn.models.ranking import best_items
from tests.corpora import ITEMS, fast_samples, model_for, random_corpus, random_settings
from tests.reference import baselines

SESSIONS = [[0, 1, 2], [0, 2], [0, 1, 1], [3, 1], [4, 3], [1, 3]]
OPTIONS = {"narm": ["events=3"], "binn": ["events=2", "history=12"], "i3gn": ["heads=3"], "a_pgnn": ["sessions=3"]}


def ragged(lists):
    return Ragged(np.concatenate(lists).astype(np.int32), offsets_of(np.array(list(map(len, lists)))))


def counted(name, **choice):
    model = model_for(random_corpus(0), f"model={name}")
    model.count(ragged(SESSIONS), choice)
    return model


def votes(model, samples):
    return [{i: s for i, s in zip(*row, strict=True) if i >= 0} for row in zip(*model.votes(samples), strict=True)]


def best(model, prefix, k):
    scores = model.scores(model.collate({"prefix": ragged([prefix])}))
    return best_items(scores, model.catalogue(), k).items[0].tolist()


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("seed", range(3))
def test_queries_and_gradients_equal_the_literal_model(name, seed):
    corpus, graph = random_corpus(seed, 25), random_settings(seed, max_session=200)
    model = model_for(corpus, f"model={name}", "model.dim=8", *(f"model.options.{o}" for o in OPTIONS[name])).eval()
    for parameter in model.parameters():
        torch.nn.init.uniform_(parameter, -0.5, 0.5)
    fast = model(model.collate(fast_samples(corpus, graph), training=bool(seed)))
    literal = torch.stack([getattr(baselines, name)(model, case) for case in baselines.cases(corpus, graph)])
    torch.testing.assert_close(fast, literal)
    gradients = [torch.autograd.grad(queries.square().sum(), list(model.parameters())) for queries in (fast, literal)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_pop_ranks_by_frequency():
    assert best(counted("pop"), [4], 5) in ([1, 0, 3, 2, 4], [1, 3, 0, 2, 4])


def test_item_knn_counts_shared_sessions():
    last = {"prefix": ragged([[4, 1]])}
    assert votes(counted("item_knn", damping=0, hidden=0), last) == [{0: 2, 1: 4, 2: 1, 3: 2}]
    damped = votes(counted("item_knn", damping=1, hidden=0), last)
    assert damped == [pytest.approx({0: 2 / 3, 1: 4 / 5, 2: 1 / 2, 3: 2 / 3})]


def test_sequential_rules_weigh_by_distance():
    last = {"prefix": ragged([[0], [1], [2]])}
    assert votes(counted("sequential_rules", reach=10, hidden=0), last) == [{1: 2.5, 2: 1.5}, {1: 1, 2: 1, 3: 1}, {}]
    assert votes(counted("sequential_rules", reach=1, hidden=0), last)[0] == {1: 2, 2: 1}


def test_popularity_breaks_ties_and_hidden_items_get_no_votes():
    assert best(counted("sequential_rules", reach=10, hidden=0), [1], 5) == [1, 3, 2, 0, 4]
    assert best(counted("sequential_rules", reach=10, hidden=1), [3, 1], 5) == [3, 2, 1, 0, 4]
    assert best(counted("sequential_rules", reach=10, hidden=200), [3, 1], 2) == [2, 1]


@pytest.mark.parametrize("seed", range(3))
def test_vstan_equals_the_literal_version(seed):
    corpus, graph = random_corpus(seed), random_settings(seed, max_session=200)
    choice = {"hidden": 0, "distance": 0.5, "anchor": 0.3, "position": 0.2, "age": 100, "neighbours": (3, 8, 99)[seed]}
    model = model_for(corpus, "model=vstan")
    model.count(ragged([range(ITEMS)]), choice)
    expected = [pytest.approx(baselines.vstan(case, choice), rel=1e-5) for case in baselines.cases(corpus, graph)]
    assert votes(model, fast_samples(corpus, graph)) == expected
