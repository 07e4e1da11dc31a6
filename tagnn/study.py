"""Compare models on one log, and write the paper's tables and figures for it.

    python -m tagnn.study +experiment=tmall data.path=LOG output=DIR
    python -m tagnn.study data.path=LOG output=DIR study.models=[pop,vstan,narm,tagnn_plus] study.seeds=[0,1,2]

Other settings hold for every model. The same command skips the runs that are finished.
"""

import sys
from pathlib import Path
from typing import Annotated

from pydantic import Field

from tagnn import cli
from tagnn.config import BASELINES, Section, Settings, fingerprint
from tagnn.errors import UserError

_MODELS = [*BASELINES, "tagnn_plain", "tagnn_no_time", "tagnn_no_neighbours", "tagnn", "tagnn_plus"]


class Study(Section):
    models: Annotated[list[str], Field(min_length=1)] = _MODELS
    """Options of model=, as [a,b]."""
    seeds: Annotated[list[int], Field(min_length=1)] = [0]
    """Each model runs once with each."""
    ray: bool = False
    """Run them side by side, on Ray."""
    address: str | None = None
    """A Ray cluster to run them on, such as auto."""
    cpus: Annotated[int, Field(gt=0)] = 1
    """For each run on Ray."""
    gpus: Annotated[float, Field(ge=0, le=1)] = 0
    """For each run on Ray. It may be a fraction."""


class StudySettings(Settings):
    study: Study = Study()


def main(settings: StudySettings) -> None:
    cli.require("all", "pytorch_lightning", "matplotlib", "scipy")
    study, arguments = settings.study, sys.argv[1:]
    if {"model", "model.name", "seed", "init_from"} & cli.keys_in(arguments):
        raise UserError("a study takes study.models=[a,b] and study.seeds=[0,1], and no model, seed or init_from.")
    if settings.trainer.devices * settings.trainer.num_nodes > 1:
        raise UserError("each run of a study has one device. To use more, set study.ray=true and study.gpus=1.")
    from tagnn.data.location import Location

    folder = Location.of(settings.output or f"runs/study-{fingerprint(settings.data.model_dump())[:8]}").on_disk()
    runs = [
        _settings_of(arguments, model, seed, folder)
        for model in dict.fromkeys(study.models)
        for seed in dict.fromkeys(study.seeds)
    ]
    from tagnn.training.study import conduct

    on_ray = study.model_dump(include={"address", "cpus", "gpus"}) if study.ray or study.address else None
    findings = conduct(runs, folder, on_ray)
    from tagnn.data.privacy import closed_to, withholding
    from tagnn.report.files import write_report

    with withholding(closed_to(map(Location.of, folder.glob("runs/*/ranks.parquet")))):
        print("\n" + write_report(findings, Location.of(folder)).markdown())
    print(f"Wrote {folder / 'report.html'}, with results.csv, tables, figures and ranks beside it.")
    kept = [word for word in arguments if not word.lstrip("+").startswith(("study.", "output="))]
    print("Next, for a model to deploy:", cli.command_line("tagnn.train", *kept))


def _settings_of(arguments: list[str], model: str, seed: int, folder: Path) -> Settings:
    own = [f"model={model}", f"model.name={model}", f"seed={seed}", f"output={folder}/runs/{model}-{seed}"]
    parsed = cli.parse(StudySettings, [*arguments, *own])
    group = {"logger.group": parsed.logger.group or folder.name}
    return cli.validated(Settings, parsed.model_dump(exclude={"study"}, exclude_unset=True), group)


if __name__ == "__main__":
    cli.run(main, StudySettings, __doc__)
