import pytest
import torch

from tagnn.cli import parse
from tagnn.config import ModelSettings, Settings
from tagnn.data.shards import from_arrow, to_arrow
from tagnn.models.batch import collate
from tagnn.models.tagnn import TAGNN
from tagnn.training.losses import full_loss
from tests.corpora import ITEMS, fast_samples, plain_samples, random_corpus, random_settings
from tests.reference.dense import dense_batch, dense_scores, printed_loss


@pytest.mark.parametrize("name", ["tagnn", "tagnn_no_time", "tagnn_no_neighbours", "tagnn_plain"])
@pytest.mark.parametrize(("steps", "hops"), [(1, 1), (2, 2), (1, 2), (3, 3)])
@pytest.mark.parametrize("seed", range(2))
def test_scores_and_gradients_equal_the_dense_model(name, steps, hops, seed):
    torch.manual_seed(seed)
    corpus, graph = random_corpus(seed), random_settings(seed + steps, hops=hops)
    model = TAGNN(parse(Settings, [f"model={name}", "model.dim=8", f"model.steps={steps}"]).model, ITEMS)
    batch = collate(fast_samples(corpus, graph), model.settings, bucketed=bool(seed))
    fast = model(batch) @ model.catalogue().T
    dense = dense_scores(model, *dense_batch(plain_samples(corpus, graph), model.settings))
    torch.testing.assert_close(fast, dense)
    losses = full_loss("binary_cross_entropy", fast, batch.target), printed_loss(dense, batch.target)
    torch.testing.assert_close(*losses)
    gradients = [torch.autograd.grad(loss, list(model.parameters())) for loss in losses]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)
    assert all(gradient.abs().max() > 1e-4 for gradient in gradients[0])


def test_batch_mates_change_no_score():
    torch.manual_seed(0)
    model = TAGNN(ModelSettings(dim=8, steps=2), ITEMS)
    samples = to_arrow(fast_samples(random_corpus(0), random_settings(0, hops=2)))
    alone = [model(collate(from_arrow(samples.slice(n, 1)), model.settings)) for n in range(len(samples))]
    torch.testing.assert_close(torch.cat(alone), model(collate(from_arrow(samples), model.settings)))
