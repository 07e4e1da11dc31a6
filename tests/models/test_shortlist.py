import numpy as np
import torch

from tagnn.graphs.evidence import FEATURES
from tagnn.graphs.samples import Ragged
from tagnn.models.shortlist import STRATA, evidence_of, strata_bounds
from tests.helpers import samples_of


def test_features_are_the_codes_less_their_means(demo):
    samples = samples_of(demo, "validation")
    evidence = evidence_of(samples, training=False)
    codes = torch.tensor(samples["evidence"].values).view(len(evidence.features), FEATURES, -1).mT / 16
    torch.testing.assert_close(evidence.features, codes - codes.mean(1, keepdim=True))
    torch.testing.assert_close(evidence.overview[:, : 2 * FEATURES], torch.cat([codes.amax(1), codes.mean(1)], 1))
    assert not evidence.log_sizes.any()


def test_training_draws_evenly_from_each_stratum_and_keeps_the_target(demo):
    samples = samples_of(demo, "train")
    size, count = len(samples["target"].values), demo.manifest.settings.graph.evidence
    samples["candidates"] = samples["candidates"]._replace(values=np.tile(np.arange(count), size))
    targets = np.random.default_rng(0).integers(10 * count, size=size)
    samples["target"] = Ragged(targets, np.arange(size + 1))
    whole, drawn, bounds = evidence_of(samples, False), evidence_of(samples, True), strata_bounds(count, STRATA)
    places = drawn.candidates.numpy()
    assert ((bounds[:-1] <= places) & (places < bounds[1:])).all()
    assert (places == targets[:, None]).any(1).tolist() == (targets < count).tolist()
    shown = np.bincount(places.ravel(), np.tile(drawn.log_sizes.exp(), size)) / size
    np.testing.assert_allclose(shown, 1, atol=0.2)
    assert torch.equal(drawn.features, whole.features.take_along_dim(drawn.candidates[..., None], 1))
    assert torch.equal(drawn.overview, whole.overview)
