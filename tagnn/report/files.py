"""Write a report's files."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

import jinja2
import pyarrow as pa
import pyarrow.parquet as pq

from tagnn.data.location import Location
from tagnn.report import figures, tables
from tagnn.report.findings import Findings
from tagnn.report.groups import FEW_SAMPLES, groupings
from tagnn.report.markup import Table

REPORT_FILES = ("report.html", "results.csv", "ranks.parquet", "tables.md", "tables.tex", "figures")


class Part(NamedTuple):
    title: str
    table: Table | None
    name: str = ""
    figure: str = ""


def write_report(findings: Findings, folder: Location) -> Table:
    """Returns the main table."""
    compared = tables.model_tables(findings)
    parts = [Part(table.title, table) for table in (*tables.data_tables(findings), *compared)]
    if findings.manifest:
        parts.append(Part("Accuracy against training time", None, "time", figures.by_time(findings)))
    for grouping in groupings(findings):
        numbers = tables.group_table(findings, grouping)
        parts.append(Part(grouping.title, numbers, grouping.name, figures.by_group(findings, grouping)))
    parts.append(Part((targets := tables.target_table(findings)).title, targets))
    for part in parts:
        if part.figure:
            (folder / f"figures/{part.name}.svg").write(part.figure)
    (folder / "tables.md").write("\n".join(part.table.markdown() for part in parts if part.table))
    (folder / "tables.tex").write("\n".join(part.table.latex() for part in parts if part.table))
    _write_results(findings, folder)
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    (folder / "report.html").write(template.render(title=findings.title, parts=parts, few=FEW_SAMPLES))
    return compared[0]


def _write_results(findings: Findings, folder: Location) -> None:
    rows = [(run.model, run.seed, run.metrics["recall@20"], run.metrics["mrr@20"]) for run in findings.results]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([("model", "seed", "recall@20", "mrr@20"), *rows])
    (folder / "results.csv").write(text.getvalue())
    facts, size = findings.samples.drop_columns("rank"), len(findings.samples)
    columns = {name: facts[name] for name in facts.column_names}
    each = [
        pa.table({"model": pa.repeat(run.model, size), "seed": pa.repeat(run.seed, size), **columns, "rank": run.ranks})
        for run in findings.results
    ]
    with (folder / "ranks.parquet").create() as file:
        pq.write_table(pa.concat_tables(each), file)
