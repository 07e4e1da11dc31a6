import pytest
import torch

from tagnn.errors import UserError
from tagnn.evaluation.metrics import DEPTH, ranks_of
from tagnn.models import ranking
from tagnn.models.ranking import Barred, Bonus, Catalogue, Scores, best_items


def random_scores(items, strength):
    """The first sample's bonus is weak, and the second's mostly padding."""
    torch.manual_seed(0)
    queries, vectors = torch.randn(5, 16) / 4, torch.nn.functional.normalize(torch.randn(items, 16))
    bonus = Bonus(torch.rand(5, items).argsort()[:, :30], strength * torch.rand(5, 30))
    bonus.values[0] /= 100
    bonus.items[1, 3:] = -1
    logits = (queries @ vectors.T).scatter_add(1, bonus.items.clamp(min=0), bonus.values * (bonus.items >= 0))
    return Scores(queries, bonus), Catalogue(vectors), logits


@pytest.mark.parametrize(("items", "tolerance"), [(101, 1e-5), (5000, 0.02)])
@pytest.mark.parametrize("k", [7, 40])
@pytest.mark.parametrize("barring", [False, True])
def test_chunks_and_shortlists_give_the_ranking_of_the_whole_catalogue(monkeypatch, items, tolerance, k, barring):
    monkeypatch.setattr(ranking, "_CHUNK_SCORES", 64)
    scores, catalogue, logits = random_scores(items, 10)
    expected, barred = logits.log_softmax(1), None
    if barring:
        always, (rows, own) = torch.rand(items) < 0.2, (torch.rand(5, items) < 0.2).nonzero().T
        expected[:, always], expected[rows, own], barred = -torch.inf, -torch.inf, Barred(always, rows << 32 | own)
    found = best_items(scores, catalogue, k, barred)
    assert torch.equal(found.items, expected.topk(k).indices)
    torch.testing.assert_close(found.log_probabilities, expected.topk(k).values, rtol=0, atol=tolerance)


def test_equal_scores_never_favour_the_target():
    best = best_items(Scores(torch.zeros(50, 4)), Catalogue(torch.ones(50, 4)), DEPTH)
    assert ranks_of(torch.arange(50), best).tolist() == [DEPTH] * 50


@pytest.mark.parametrize("items", [101, 5000])
def test_scores_that_are_not_numbers_are_an_error(items):
    scores, catalogue, _ = random_scores(items, 10)
    scores.queries[3, 0] = torch.nan
    with pytest.raises(UserError, match="not numbers"):
        best_items(scores, catalogue, DEPTH)
