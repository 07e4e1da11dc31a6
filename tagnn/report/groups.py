"""Test samples, in the groups that the figures compare."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tagnn.evaluation.facts import HISTORY_EVENTS
from tagnn.graphs.kernel import Array
from tagnn.report.findings import Findings

FEW_SAMPLES = 30
_HISTORY_BOUNDS, _LENGTH_BOUNDS = range(100, 800, 100), (6, 16)


class Grouping(NamedTuple):
    name: str
    title: str
    axis: str
    labels: list[str]
    members: list[Array]  # a mask for each label

    def means(self, gains: Array) -> Array:
        """[metrics, groups]; NaN for an empty group."""
        return np.array(
            [gains[:, mask].mean(1) if mask.any() else np.full(len(gains), np.nan) for mask in self.members]
        ).T


def groupings(findings: Findings) -> list[Grouping]:
    history, length = findings.column("history"), findings.column("length")
    repeated, popular = findings.column("repeated"), findings.column("popular")
    earlier = f"Events in the user's history, counted up to {HISTORY_EVENTS:,}"
    return [
        *_ranges("history", "By history length (Figure 4)", earlier, history, list(_HISTORY_BOUNDS), 0),
        *_ranges("length", "By session length (Figure 5)", "Events before the target", length, list(_LENGTH_BOUNDS), 1),
        Grouping(
            "repeats",
            "Repeated and new items",
            "Whether the target is in the user's history or session",
            ["repeated", "new"],
            [repeated, ~repeated],
        ),
        Grouping(
            "popularity",
            "Popular and rare items",
            "Whether the target is in the catalogue's most frequent tenth",
            ["popular", "rare"],
            [popular, ~popular],
        ),
    ]


def _ranges(name: str, title: str, axis: str, values: Array, bounds: list[int], least: int) -> list[Grouping]:
    """The paper's groups and, if any of them is nearly empty, quantiles."""

    def cut(name: str, title: str, bounds: list[int]) -> Grouping:
        starts, groups = [least, *bounds], np.searchsorted(bounds, values, "right")
        labels = [f"{a} to {b - 1}" if b - a > 1 else str(a) for a, b in pairwise(starts)] + [f"{starts[-1]}+"]
        return Grouping(name, title, axis, labels, [groups == number for number in range(len(starts))])

    papers = cut(name, title, bounds)
    if min(mask.sum() for mask in papers.members) >= FEW_SAMPLES:
        return [papers]
    quantiles = np.unique(np.quantile(values, [0.2, 0.4, 0.6, 0.8], method="lower") + 1)
    return [
        papers,
        cut(
            f"{name}-quantiles",
            f"{title.partition(' (')[0]}, in quantiles",
            quantiles[quantiles <= values.max()].tolist(),
        ),
    ]
