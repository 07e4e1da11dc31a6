import pytest
import torch

from tagnn.errors import UserError
from tagnn.evaluation.metrics import DEPTH, ranks_of
from tagnn.models import ranking


def test_chunks_give_the_ranking_of_the_whole_catalogue(monkeypatch):
    monkeypatch.setattr(ranking, "_CHUNK_SCORES", 64)
    torch.manual_seed(0)
    queries, catalogue = torch.randn(5, 4), torch.randn(101, 4)
    bonus = ranking.Bonus(torch.randint(101, (5, 9)), torch.randn(5, 9))
    logits = (queries @ catalogue.T).scatter_add(1, *bonus)
    torch.testing.assert_close(
        tuple(ranking.best_items(queries, catalogue, 7, bonus)), tuple(logits.log_softmax(1).topk(7))
    )


def test_equal_scores_never_favour_the_target():
    best = ranking.best_items(torch.zeros(50, 4), torch.ones(50, 4), DEPTH)
    assert ranks_of(torch.arange(50), best).tolist() == [DEPTH] * 50


def test_scores_that_are_not_numbers_are_an_error():
    with pytest.raises(UserError, match="not numbers"):
        ranking.best_items(torch.tensor([[1.0], [torch.nan]]), torch.ones(30, 1), DEPTH)
