"""What a report is made from."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.data.prepared import Manifest
from tagnn.evaluation.metrics import CUTOFFS, Metrics
from tagnn.graphs.kernel import Array

METRICS = ("Recall@20", "MRR@20")


class Result(NamedTuple):
    model: str
    seed: int | None
    metrics: Metrics
    ranks: Array
    learnt_from: str = ""
    seconds: float | None = None


@dataclass
class Findings:
    title: str
    samples: pa.Table  # the facts of the test samples, in the order of each result's ranks
    results: list[Result]
    counts: dict[str, int] = field(default_factory=dict)  # of a later log
    manifest: Manifest | None = None  # of a study

    @cached_property
    def runs(self) -> dict[str, list[Result]]:
        return {first.model: [run for run in self.results if run.model == first.model] for first in self.results}

    @cached_property
    def gains(self) -> dict[str, Array]:
        """For each model, [METRICS, samples], as means over its seeds."""
        ranks = {model: np.array([run.ranks for run in runs]) for model, runs in self.runs.items()}
        hits = {model: ranked <= CUTOFFS[-1] for model, ranked in ranks.items()}
        return {model: np.array([hit.mean(0), (hit / ranks[model]).mean(0)]) for model, hit in hits.items()}

    @cached_property
    def users(self) -> Array:
        """A number for each sample's user. An anonymous session counts as a user."""
        named, sessions = (pc.dictionary_encode(self.samples[name].combine_chunks()) for name in ("user", "session"))
        alone = len(named.dictionary) + sessions.indices.to_numpy()
        return np.asarray(pc.coalesce(named.indices, pa.array(alone)))

    def column(self, name: str) -> Array:
        return np.asarray(self.samples[name])
