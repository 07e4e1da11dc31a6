"""Search for the settings that do best on validation. Test data is never scored.

    python -m ray_jobs.sweep +experiment=tmall data.path=LOG output=DIR sweep.trials=32

The same command resumes an interrupted sweep.
"""

import sys

from ray_jobs.cluster import connected
from ray_jobs.settings import SweepSettings
from tagnn import cli
from tagnn.errors import UserError


def main(settings: SweepSettings) -> None:
    from ray_jobs.data import prepare_all
    from ray_jobs.folder import claimed, trials_in
    from tagnn.data.holds import release
    from tagnn.training.implied import with_implied

    settings = with_implied(settings, sys.argv[1:])
    with claimed(settings) as folder:
        prepared = prepare_all(settings, folder)
        with connected(settings.sweep.address, dashboard=settings.sweep.workers > 1):
            from ray_jobs.results import leaderboard, write_best
            from ray_jobs.search import search
            from ray_jobs.trial import Setup

            setup = Setup(settings, folder, prepared)
            outcomes = search(setup)
    print(leaderboard(outcomes))
    if sum(outcome.over for outcome in outcomes) < settings.sweep.trials:
        raise UserError("the sweep was interrupted. The same command resumes it.")
    file = folder / "best.yaml"
    print(f"Wrote {file}: trial {write_best(setup, outcomes, file).number}.")
    for data in prepared.values():
        release(data.folder, folder, *trials_in(folder))
    print("Next:", cli.command_line("tagnn.train", "--config", str(file), f"output={folder / 'best'}"))


if __name__ == "__main__":
    cli.run(main, SweepSettings, __doc__)
