"""Time, peak private memory and disk of preparing a log, start-up included. Linux only.

    python -m benchmarks.prepare log=FILE.csv output=NEW_FOLDER [hostile=true]

The log has the columns user, session, item and time, in seconds.
"""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.processes import measured
from tagnn import cli
from tagnn.config import Section
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared

BOT_EVENTS, LONG_SESSION, BOT_SESSION = 1_000_000, 100_000, 50


class PrepareSettings(Section):
    log: str
    """A CSV file."""
    output: str
    """A new folder."""
    hostile: bool = False
    """First put one item in every session, and add a bot with a million events, 100,000 of them in one session."""


def made_hostile(source: str, target: Path) -> Path:
    text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(("user", "session", "item"), pa.string()))
    log, random = pyarrow.csv.read_csv(source, convert_options=text), np.random.default_rng(0)
    first, last = (bound.as_py() for bound in pc.min_max(log["time"]).values())
    sessions = np.maximum(0, 1 + (np.arange(BOT_EVENTS)[::-1] - LONG_SESSION) // BOT_SESSION)
    bot = {
        "user": ["bot"] * BOT_EVENTS,
        "session": pa.array(sessions).cast(pa.string()),
        "item": log["item"].take(random.integers(len(log), size=BOT_EVENTS)),
        "time": np.linspace(first, last, BOT_EVENTS).astype(np.int64),
    }
    log = pa.concat_tables([log, pa.table(bot, log.schema)])
    starts = log.group_by(["user", "session"]).aggregate([("time", "min")]).rename_columns({"time_min": "time"})
    hot = starts.append_column("item", pa.repeat("hot", len(starts))).select(log.column_names)
    pyarrow.csv.write_csv(pa.concat_tables([hot, log]), target)
    return target


def main(settings: PrepareSettings) -> None:
    output = Path(settings.output)
    output.mkdir(parents=True)
    log = made_hostile(settings.log, output / "hostile.csv") if settings.hostile else settings.log
    seconds, peaks = measured("spark_jobs.prepare", f"data.path={log}", f"data.prepared={output / 'prepared'}")
    prepared = Prepared(Location.of(output / "prepared"))
    rows, sizes = prepared.manifest.steps[0].events, Counter()
    for name, size in prepared.folder.listing().items():
        sizes[re.split("[-/]", name)[0]] += size / 2**20
    print(f"{rows:,} events in {seconds:.0f} s, {rows / seconds:,.0f} a second. Peak private MB: {dict(peaks)}")
    print("Disk, MB:", {name: round(sizes[name]) for name in ("graphs", "index", "events", "stages")})


if __name__ == "__main__":
    cli.run(main, PrepareSettings, __doc__)
