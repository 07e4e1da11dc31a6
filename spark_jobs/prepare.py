"""Turn a raw log into sharded graph tensors.

python -m spark_jobs.prepare data.path=LOG [data.prepared=FOLDER]
spark-submit [--master ...] spark_jobs/prepare.py +experiment=tmall data.path=LOG data.prepared=FOLDER
"""

import sys
from typing import TYPE_CHECKING, Literal

from spark_jobs import session
from tagnn import cli
from tagnn.config import Settings

if TYPE_CHECKING:
    from tagnn.data.prepared import Manifest


class PrepareSettings(Settings):
    until: Literal["read", "sessionize", "filter", "split", "index", "graphs"] = "graphs"
    """Stop after this stage. With the stages before it cached, it runs alone."""
    next_command: bool = True
    """End by printing the command that trains."""


def main(settings: PrepareSettings) -> None:
    from tagnn.data.layout import find_layout
    from tagnn.data.prepared import finished, plan
    from tagnn.data.privacy import closed_to, withholding
    from tagnn.training.implied import with_implied

    settings = with_implied(settings, sys.argv[1:]) if settings.init_from else settings
    data, graph, prepared = settings.data, settings.graph_for_model(), None
    closed = 0
    if not data.table:  # Mistakes show before Spark starts.
        wanted = plan(data, graph)
        closed = closed_to(wanted.files)
        if not (prepared := finished(wanted)):
            find_layout(wanted.files, data)
    if not prepared:
        with withholding(closed), session.start() as spark:
            from spark_jobs.pipeline import prepare

            prepared = prepare(spark, data, graph, settings.until)
    rest = [
        word for word in sys.argv[1:] if not word.startswith(("data.path=", "data.table=", "data.prepared=", "until="))
    ]
    if prepared:
        print(funnel(prepared.manifest), f"Wrote {prepared.folder}", sep="\n")
        if settings.next_command:
            print("Next:", cli.command_line("tagnn.train", f"data.prepared={prepared.folder}", *rest))
    else:
        print(f"Stopped after {settings.until}. Next: the same command without until=.")


def funnel(manifest: "Manifest") -> str:
    lines = [f"\n{'Step':<34}{'removed':>12}{'events':>14}{'sessions':>12}{'items':>11}{'users':>11}"]
    before = manifest.steps[0].events
    for step in manifest.steps:
        sessions, items, users = (f"{n:,}" if n is not None else "" for n in (step.sessions, step.items, step.users))
        removed = f"{before - step.events:,}" if step.events < before else ""
        lines.append(f"{step.name:<34}{removed:>12}{step.events:>14,}{sessions:>12}{items:>11}{users:>11}".rstrip())
        before = step.events
    samples = ", ".join(f"{manifest.samples(fold):,} {fold}" for fold, shards in manifest.shards.items() if shards)
    return "\n".join([*lines, f"Samples: {samples}.", *(f"Note: {note}" for note in manifest.notes)])


if __name__ == "__main__":
    cli.run(main, PrepareSettings, __doc__)
