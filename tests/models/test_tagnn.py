import pytest
import torch

from tagnn.data.shards import from_arrow, to_arrow
from tagnn.models.batch import collate
from tagnn.models.ranking import best_items
from tagnn.training.losses import full_loss
from tests.corpora import ITEMS, fast_samples, model_for, plain_samples, random_corpus, random_settings
from tests.reference.dense import dense_batch, dense_scores, printed_loss


@pytest.mark.parametrize("name", ["tagnn", "tagnn_no_time", "tagnn_no_neighbours", "tagnn_plain"])
@pytest.mark.parametrize(("steps", "hops"), [(1, 1), (2, 2), (1, 2), (3, 3)])
@pytest.mark.parametrize("seed", range(2))
def test_scores_and_gradients_equal_the_dense_model(name, steps, hops, seed):
    corpus, graph = random_corpus(seed), random_settings(seed + steps, hops=hops)
    model = model_for(corpus, f"model={name}", "model.dim=8", f"model.steps={steps}")
    samples = fast_samples(corpus, graph)
    batch, targets = model.collate(samples, training=bool(seed)), torch.tensor(samples["target"].values).long()
    fast = model(batch) @ model.all_vectors().T
    dense = dense_scores(model, *dense_batch(plain_samples(corpus, graph), model.settings))
    torch.testing.assert_close(fast, dense)
    losses = full_loss("binary_cross_entropy", fast, targets), printed_loss(dense, targets)
    torch.testing.assert_close(*losses)
    gradients = [torch.autograd.grad(loss, list(model.parameters())) for loss in losses]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)
    assert all(gradient.abs().max() > 1e-4 for gradient in gradients[0])


@pytest.mark.parametrize("name", ["tagnn", "tagnn_plus"])
def test_batch_mates_change_no_score(name):
    model = model_for(random_corpus(0), f"model={name}", "model.steps=2").eval()
    model.graph_weight.fill_(0.5)

    def scores(samples):
        best = best_items(model.scores(model.collate(from_arrow(samples))), model.catalogue(), ITEMS)
        return best.log_probabilities.gather(1, best.items.argsort())

    samples = to_arrow(fast_samples(random_corpus(0), random_settings(0, hops=2)))
    torch.testing.assert_close(torch.cat([scores(samples.slice(n, 1)) for n in range(len(samples))]), scores(samples))


def test_the_blend_multiplies_the_two_parts_probabilities():
    model = model_for(random_corpus(0)).eval()
    model.graph_weight.fill_(0.3)
    batch = collate(fast_samples(random_corpus(0), random_settings(0, evidence=5)), model.settings)
    graph, head = (model(batch) @ model.all_vectors().T).softmax(1), model.head(batch.evidence).softmax(1)
    best = best_items(model.scores(batch), model.catalogue(), ITEMS)
    for sample, candidates in enumerate(batch.evidence.candidates.tolist()):
        others = ITEMS - len(set(candidates) - {-1})
        by_head = [
            head[sample, candidates.index(i)] if i in candidates else head[sample, -1] / others for i in range(ITEMS)
        ]
        product = graph[sample] ** 0.3 * torch.stack(by_head) ** 0.7
        torch.testing.assert_close(best.log_probabilities[sample].exp(), (product / product.sum())[best.items[sample]])
