"""Write a generated log with planted structure. No real person is in it.

    python -m tagnn.data.demo output=demo/generated-log.csv

Items lie on rings, one for each topic. A short gap leads to one of the next items on the ring, so similar
sessions share items. A long gap leads to one of the user's favourites.
"""

from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.csv
from pydantic import Field, NonNegativeInt, PositiveInt

from tagnn import cli
from tagnn.config import Section
from tagnn.data.location import Location

_START, _SPAN = 1_700_000_000, 60 * 86_400
_RING, _FAVOURITES = 25, 6


class DemoSettings(Section):
    output: str = "demo/generated-log.csv"
    """The file to write."""
    users: PositiveInt = 600
    """How many users."""
    items: Annotated[int, Field(ge=_RING, multiple_of=_RING)] = 1000
    """How many items."""
    sessions: PositiveInt = 6000
    """How many sessions."""
    predictability: Annotated[float, Field(ge=0, le=1)] = 0.85
    """The share of events that follow the structure. The others are uniformly random."""
    seed: NonNegativeInt = 0
    """Seeds the generator."""


def generate(settings: DemoSettings) -> pa.Table:
    random = np.random.default_rng(settings.seed)
    favourites = random.integers(settings.items, size=(settings.users, _FAVOURITES))
    rows = []
    for session, start in enumerate(np.sort(random.integers(_START, _START + _SPAN, settings.sessions))):
        user, time, item = int(random.integers(settings.users)), int(start), None
        for _ in range(1 + random.geometric(0.2)):
            if item is not None and random.random() < 0.7:
                item = item // _RING * _RING + (item + random.geometric(0.6)) % _RING
                time += int(random.integers(5, 40))
            else:
                item = int(favourites[user, random.integers(_FAVOURITES)])
                time += int(random.integers(200, 900))
            if random.random() >= settings.predictability:
                item = int(random.integers(settings.items))
            rows.append((f"user-{user}", f"session-{session}", f"topic{item // _RING}-item{item % _RING}", time))
    return pa.table(list(zip(*rows, strict=True)), names=["user", "session", "item", "time"])


def write(settings: DemoSettings) -> None:
    log, sink, target = generate(settings), pa.BufferOutputStream(), Location.of(settings.output)
    pyarrow.csv.write_csv(log, sink)
    content = sink.getvalue().to_pybytes()
    if not target.exists():
        target.write(content)
    elif target.read() != content:
        raise FileExistsError(f"{settings.output} holds something else. Remove it, or choose another output=FILE.")
    print(f"Wrote {settings.output}: {len(log):,} generated events.")
    print("Next:", cli.command_line("tagnn.train", f"data.path={settings.output}"))


if __name__ == "__main__":
    cli.run(write, DemoSettings, __doc__)
