"""A report's tables."""

from collections import Counter

import numpy as np

from tagnn.config import BASELINES
from tagnn.data.prepared import Manifest
from tagnn.evaluation.significance import ALPHA, margin, paired
from tagnn.graphs.kernel import Array
from tagnn.report import published
from tagnn.report.findings import METRICS, Findings
from tagnn.report.groups import Grouping
from tagnn.report.markup import Table

ABLATIONS = ("tagnn_plain", "tagnn_no_time", "tagnn_no_neighbours")
_INTERVALS = "± is half a 95% interval over users, for the mean of the seeds; an anonymous session counts as a user."
_FREQUENT_TARGETS = 10


def data_tables(findings: Findings) -> list[Table]:
    scored = {"Test samples": len(findings.samples), "Test users": len(np.unique(findings.users))}
    if not (manifest := findings.manifest):
        return [Table("The log", ["", "Count"], [[name, _count(n)] for name, n in (findings.counts | scored).items()])]
    counts = manifest.counts
    values: dict[str, float | None] = {name.title(): number for name, number in counts}
    values["Events a session"] = counts.events / counts.sessions
    values["Sessions a user"] = counts.sessions / counts.users if counts.users else None
    values |= {"Training samples": manifest.samples("train"), "Validation samples": manifest.samples("validation")}
    table = Table("Data (Table 1)", ["", "This log"], [[name, _count(n)] for name, n in (values | scored).items()])
    if (dataset := _dataset(findings)) is not None:
        theirs = {name: _count(numbers[dataset]) for name, numbers in published.STATISTICS.items()}
        table = table.widened(["Published"], lambda name: [theirs.get(name, "")], published.NOTE)
    return [table, _funnel(manifest)]


def model_tables(findings: Findings) -> list[Table]:
    means = {model: gains.mean(1) for model, gains in findings.gains.items()}
    main = [model for model in means if model not in ABLATIONS or "tagnn" not in means]
    if baselines := [model for model in main if model in BASELINES]:
        best = [max(baselines, key=lambda model: means[model][metric]) for metric in range(len(METRICS))]
        against = f"the best baseline ({best[0]} in recall, {best[1]} in MRR)"
    else:
        best, against = [], ""
    tables = [_comparison(findings, "Models (Table 2)" if findings.manifest else "Accuracy", main, best, against)]
    if "tagnn" in means and (ablations := [model for model in ABLATIONS if model in means]):
        tables.append(_comparison(findings, "Ablations (Table 3)", [*ablations, "tagnn"], ["tagnn"] * 2, "tagnn"))
    return [*tables, _costs(findings)]


def group_table(findings: Findings, grouping: Grouping) -> Table:
    rows = [["Samples", *(_count(mask.sum()) for mask in grouping.members)]]
    for model, gains in findings.gains.items():
        rows.append([model, *(f"{a:.3f} / {b:.3f}" if a == a else "" for a, b in grouping.means(gains).T)])
    return Table(grouping.title, ["", *grouping.labels], rows, f"{grouping.axis}. Cells are {' / '.join(METRICS)}.")


def target_table(findings: Findings) -> Table:
    targets, model = findings.column("target"), max(findings.gains, key=lambda name: findings.gains[name][0].mean())
    rows = [
        [item, _count(count), f"{findings.gains[model][0, targets == item].mean():.3f}"]
        for item, count in Counter(targets).most_common(_FREQUENT_TARGETS)
    ]
    return Table("The most frequent targets", ["Item", "Samples", f"{METRICS[0]} of {model}"], rows)


def _funnel(manifest: Manifest) -> Table:
    rows = [[step.name, *map(_count, (step.events, step.sessions, step.items, step.users))] for step in manifest.steps]
    return Table("What each step left", ["Step", "Events", "Sessions", "Items", "Users"], rows)


def _comparison(findings: Findings, title: str, models: list[str], rivals: list[str], against: str) -> Table:
    def cells(model: str, metric: int) -> list[str]:
        gains = findings.gains[model][metric]
        interval = f"{gains.mean():.4f} ± {margin(gains, findings.users):.4f}".removesuffix(" ± nan")
        return (
            [interval, _verdict(gains, findings.gains[rivals[metric]][metric], findings.users)]
            if rivals
            else [interval]
        )

    header = ["Model", *(name for metric in METRICS for name in ([metric, "p"] if rivals else [metric]))]
    test = f" p is of a paired t-test on the users' means, against {against}. (+) and (-) mark p < {ALPHA}."
    rows = [[model, *cells(model, 0), *cells(model, 1)] for model in models]
    table = Table(title, header, rows, _INTERVALS + test * bool(rivals))
    if findings.manifest:
        differ = len({findings.runs[model][0].learnt_from for model in models}) > 1
        note = "These models did not all learn from the same targets." if differ else "All had the same targets."
        table = table.widened(["Learnt from"], lambda model: [findings.runs[model][0].learnt_from], note)
    if (dataset := _dataset(findings)) is not None:
        theirs = {model: "{:.4f} / {:.4f}".format(*pairs[dataset]) for model, pairs in published.ACCURACY.items()}
        note = f"{published.NOTE} {published.MISPRINTS * (published.DATASETS[dataset] == 'nowplaying')}"
        table = table.widened(["Published"], lambda model: [theirs.get(model, "")], note)
    return table


def _verdict(ours: Array, theirs: Array, users: Array) -> str:
    difference, p = paired(ours, theirs, users)
    if np.isnan(p):
        return ""
    return ("< 0.001" if p < 0.001 else f"{p:.3f}") + (f" ({'+' if difference > 0 else '-'})" if p < ALPHA else "")


def _costs(findings: Findings) -> Table:
    names, rows = ("recall@5", "recall@10", "ndcg@20", "coverage@20"), []
    for model, runs in findings.runs.items():
        rows.append([model, *(f"{np.mean([run.metrics[name] for run in runs]):.4f}" for name in names)])
    header = ["Model", "Recall@5", "Recall@10", "NDCG@20", "Coverage@20"]
    table = Table(
        "Coverage and other metrics", header, rows, "Coverage is the share of items that were in some top 20."
    )
    if not findings.manifest:
        return table

    def effort(model: str) -> list[str]:
        runs = findings.runs[model]
        spread = f"{np.std([run.metrics['recall@20'] for run in runs], ddof=1):.4f}" if len(runs) > 1 else ""
        return [str(len(runs)), spread, f"{np.mean([run.seconds or 0 for run in runs]):,.1f}"]

    note = "Seconds are of the steps or, for a counting model, of its search."
    return table.widened(["Seeds", "SD of Recall@20", "Training seconds"], effort, note)


def _dataset(findings: Findings) -> int | None:
    name = findings.manifest.settings.data.dataset if findings.manifest else None
    return published.DATASETS.index(name) if name else None


def _count(number: float | None) -> str:
    return "" if number is None else f"{number:,.2f}" if isinstance(number, float) else f"{number:,}"
