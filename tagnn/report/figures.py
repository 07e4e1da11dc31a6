"""A report's figures, as SVG."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from tagnn.report.findings import METRICS, Findings
from tagnn.report.groups import FEW_SAMPLES, Grouping

_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "tagnn", "text.parse_math": False, "font.size": 9}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.alpha": 0.25}
_MARKERS = "osD^vP<X>h*pd"


@matplotlib.rc_context(_STYLE)
def by_group(findings: Findings, grouping: Grouping) -> str:
    figure, panels = _figure(grouping.axis)
    sizes, places = np.array([mask.sum() for mask in grouping.members]), np.arange(len(grouping.labels))
    ordered = len(places) > 2  # Two kinds of target get no line between them.
    for number, (model, gains) in enumerate(findings.gains.items()):
        look, shift = _look(number, model), 0 if ordered else 0.7 * ((number + 0.5) / len(findings.gains) - 0.5)
        for panel, means in zip(panels, grouping.means(gains), strict=True):
            enough = np.where(sizes >= FEW_SAMPLES, means, np.nan)
            panel.plot(places + shift, enough, label=model, linestyle="-" if ordered else "", **look)
            panel.plot(places + shift, np.where(sizes < FEW_SAMPLES, means, np.nan), linestyle="", alpha=0.3, **look)
    for panel in panels:
        labels = [
            f"{label.replace(' to ', '-')}\nn={size:,}" for label, size in zip(grouping.labels, sizes, strict=True)
        ]
        panel.set_xticks(places, labels, fontsize=7 if len(places) > 5 else 9)
        panel.set_xlim(-0.5, len(places) - 0.5)
    return _svg(figure, panels)


@matplotlib.rc_context(_STYLE)
def by_time(findings: Findings) -> str:
    figure, panels = _figure("Seconds of training")
    for number, (model, runs) in enumerate(findings.runs.items()):
        seconds = max(0.01, np.mean([run.seconds or 0 for run in runs]))
        for panel, mean in zip(panels, findings.gains[model].mean(1), strict=True):
            panel.plot(seconds, mean, label=model, linestyle="", **_look(number, model))
    for panel in panels:
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter("")
    return _svg(figure, panels)


def _figure(axis: str) -> tuple[Figure, Any]:
    figure = Figure((11, 3.8), layout="constrained")
    panels = figure.subplots(1, len(METRICS))
    for panel, metric in zip(panels, METRICS, strict=True):
        panel.set(xlabel=axis, ylabel=metric)
    return figure, panels


def _look(number: int, model: str) -> dict[str, Any]:
    colour = "black" if model == "tagnn_plus" else f"C{number % 10}"
    return {"color": colour, "marker": _MARKERS[number % len(_MARKERS)], "markersize": 5, "linewidth": 1.2}


def _svg(figure: Figure, panels: Any) -> str:
    for panel in panels:
        panel.set_ylim(bottom=0)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
