"""Time every command from outside, and training against RecBole, on the same cores. Linux only.

    python -m benchmarks.speed output=NEW_FOLDER logs=[small.csv,large.csv] rates=LOG race=FOLDER 2>commands.log

Logs are CSV files with the columns user, session, item and time, in seconds. Each part is optional.
"""

from pathlib import Path

from benchmarks import interfaces, peers
from tagnn import cli
from tagnn.config import Section


class SpeedSettings(Section):
    output: str
    """A folder for the runs, and for RecBole's environment."""
    logs: list[str] = []
    """Time each command on each of these."""
    rates: str | None = None
    """Compare samples a second on this log."""
    race: str | None = None
    """Compare the time to an accurate model, on this folder's train.csv.gz and test.csv.gz."""


def main(settings: SpeedSettings) -> None:
    output = Path(settings.output).resolve()
    interfaces.start_up()
    for number, log in enumerate(settings.logs):
        interfaces.commands(Path(log), output / f"log-{number}")
    if settings.rates:
        peers.rates(Path(settings.rates), output)
    if settings.race:
        peers.race(Path(settings.race), output)


if __name__ == "__main__":
    cli.run(main, SpeedSettings, __doc__)
