"""A change to what the builder computes needs a new version, or stored shards and models would be misread."""

import zlib

import pytest

from tagnn import versions
from tagnn.config import DataSettings, GraphSettings
from tagnn.data.prepared import plan
from tagnn.graphs.builder import BYTE_COLUMNS
from tests.corpora import fast_samples, random_corpus
from tests.helpers import RELEASED

CHECKSUMS = {("graphs", 1): 2954436356, ("evidence", 1): 2590087899}  # Add a line for a new version. Never change one.


@pytest.mark.parametrize("kind", ["graphs", "evidence"])
def test_each_version_computes_what_it_always_has(kind):
    samples, checksum = fast_samples(random_corpus(0, 120), GraphSettings(evidence=10, hops=2)), 0
    for name, column in sorted(samples.items()):
        if (name in ("candidates", *BYTE_COLUMNS)) == (kind == "evidence"):
            checksum = zlib.crc32(column.values.tobytes(), checksum)
    assert checksum == CHECKSUMS[kind, getattr(versions.CURRENT, kind)]


def test_a_new_version_reuses_no_shards(monkeypatch):
    wanted = plan(DataSettings(path=str(RELEASED / "log.csv")), GraphSettings())
    before = wanted.stage_name("index"), wanted.stage_name("graphs")
    monkeypatch.setattr("tagnn.data.prepared.CURRENT", versions.CURRENT.model_copy(update={"evidence": 99}))
    assert (wanted.stage_name("index") == before[0], wanted.stage_name("graphs") == before[1]) == (True, False)
