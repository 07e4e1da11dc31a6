"""Print one stored sample as JSON, without self-loops.

python -m tagnn.show data.prepared=FOLDER session=a2 length=4
"""

import json

from pydantic import PositiveInt

from tagnn import cli
from tagnn.config import Section


class Source(Section):
    prepared: str
    """The prepared folder."""


class ShowSettings(Section):
    data: Source
    session: str
    """The session's id."""
    user: str | None = None
    """Its user, where session ids repeat."""
    length: PositiveInt | None = None
    """The prefix's length. Unset: the longest."""


def main(settings: ShowSettings) -> None:
    from tagnn.data.location import Location
    from tagnn.data.lookup import describe, find_sample, find_session
    from tagnn.data.prepared import Prepared

    prepared = Prepared(Location.of(settings.data.prepared))
    sample = find_sample(prepared, find_session(prepared, settings.session, settings.user), settings.length)
    print(json.dumps(describe(sample, prepared.store.items), indent=1))


if __name__ == "__main__":
    cli.run(main, ShowSettings, __doc__)
