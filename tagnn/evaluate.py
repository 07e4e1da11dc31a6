"""Score a saved model on every prefix of a later log's sessions, and write a report.

    python -m tagnn.evaluate model_dir=RUN/model input=LATER_LOG output=DIR

The log is read as the training log was; data.* keys change that.
"""

import json

from tagnn import cli
from tagnn.config import fingerprint
from tagnn.errors import UserError
from tagnn.serving.settings import ModelAndLog

_RECORD = "evaluation.json"


class EvaluateSettings(ModelAndLog):
    output: str | None = None
    """A folder for the report. Unset: one under runs/, named from the settings."""


def main(settings: EvaluateSettings) -> None:
    cli.require("report", "matplotlib", "scipy", "torch")
    from tagnn.data.files import find_files
    from tagnn.data.location import Location
    from tagnn.data.privacy import closed_to, withholding
    from tagnn.data.spool import spooled
    from tagnn.serving.card import read_card

    files, card = list(find_files(settings.input)), read_card(settings.model_dir)
    folder = Location.of(settings.output or f"runs/evaluation-{fingerprint(settings.model_dump())[:8]}")
    if folder.info().is_file or (folder.children() and not (folder / _RECORD).exists()):
        raise UserError(f"{folder} holds other files. Give output a new or empty folder.")
    with spooled(files, card.rules_for_files(files, settings.data)) as spool:
        print(spool.report)
        from tagnn.evaluation.later import score_later
        from tagnn.memory import reuse_freed_memory
        from tagnn.serving.engine import Engine

        reuse_freed_memory()
        samples, metrics, counts = score_later(Engine(settings.model_dir), spool.parts)
    from tagnn.report.files import write_report
    from tagnn.report.findings import Findings, Result

    result = Result(card.model.name, None, metrics, samples["rank"].to_numpy())
    with withholding(closed_to(files)):
        (folder / _RECORD).write(settings.model_dump_json(indent=1))
        (folder / "metrics.json").write(json.dumps({"model": card.model.name, "test": metrics}, indent=1) + "\n")
        write_report(Findings(f"{card.model.name} on {settings.input}", samples, [result], counts), folder)
    for name, value in (metrics | counts).items():
        print(f"{name.lower():<34}{value:>12{',' if isinstance(value, int) else '.4f'}}")
    print(f"Wrote {folder / 'report.html'}, with metrics.json, tables and ranks beside it.")
    print("Next:", cli.command_line("tagnn.serve", f"model_dir={settings.model_dir}"))


if __name__ == "__main__":
    cli.run(main, EvaluateSettings, __doc__)
