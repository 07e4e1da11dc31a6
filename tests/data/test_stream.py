import numpy as np
import pytest

from tagnn.data.location import Location
from tagnn.data.shards import write_shard
from tagnn.data.stream import SampleStream
from tagnn.errors import UserError
from tagnn.graphs.samples import one_each
from tagnn.training.steps import Steps
from tests.helpers import samples_of


@pytest.fixture
def stream(tmp_path):
    folder, ends = Location.of(tmp_path), np.cumsum(np.random.default_rng(0).integers(1, 200, 70))
    parts = np.split(np.arange(ends[-1]), ends[:-1])
    return SampleStream(
        folder, [write_shard(folder, "train", n, 70, {"n": one_each(p)}, 0) for n, p in enumerate(parts)], 0
    )


def test_an_epoch_holds_each_sample_once_however_it_is_sliced(stream):
    epochs = [stream.read(epoch, 0, len(stream))["n"].values.tolist() for epoch in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(len(stream)))
    assert epochs[0] != epochs[1]
    for start, stop in np.sort(np.random.default_rng(1).choice(len(stream), (20, 2), replace=False)):
        assert stream.read(0, start, stop)["n"].values.tolist() == epochs[0][start:stop]


@pytest.mark.parametrize("place", [40, -3])
def test_a_damaged_shard_is_named(stream, tmp_path, place):
    file = tmp_path / stream.shards[7].name
    content = bytearray(file.read_bytes())
    content[place] ^= 1
    file.write_bytes(content)
    with pytest.raises(UserError, match=f"{file.name} is damaged"):
        stream.read(0, 0, len(stream))


@pytest.mark.parametrize(("batch_size", "ranks"), [(100, 3), (2, 5)])
def test_ranks_share_out_one_global_batch(demo, batch_size, ranks):
    stream = SampleStream(demo.shard_folder, demo.manifest.shards["train"], 0)
    for step in (0, len(stream) // batch_size, 1234):
        whole = Steps(stream, batch_size, lambda *_: None)[step]
        shares = [Steps(stream, batch_size, lambda *_: None, None, rank, ranks)[step] for rank in range(ranks)]
        assert [t for share in shares if share.weight for t in share.targets.tolist()] == whole.targets.tolist()
        assert sum(share.weight * len(share.targets) for share in shares) == pytest.approx(ranks)


def test_a_block_mixes_users(demo):
    assert len(set(demo.store.index.session_user[samples_of(demo, "train")["session"].values[:64]])) > 35
