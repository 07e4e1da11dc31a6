"""The recommender that a server answers with, replaced when its folder changes."""

import logging
import re
import tempfile
import threading
import time
from pathlib import Path

from tagnn.data.location import Location
from tagnn.errors import UserError
from tagnn.serving.card import read_card
from tagnn.serving.folder import OWN_FILES
from tagnn.serving.recommender import Recommender

_LOG = logging.getLogger("uvicorn.error")
_LONGEST_WAIT = 30  # looks at the folder, between two tries of one model
State = dict[str, tuple[int, int]]  # the size and time of each file


class Live:
    def __init__(self, folder: str) -> None:
        self._folder, self.problem, self.swaps = Location.of(folder), "", 0
        self._loaded = self._state()
        self.recommender = self._load()

    def watch(self, seconds: float, stop: threading.Event) -> None:
        """A model that failed to load is tried again, at growing intervals: the cause may be a full disk."""
        tried, wait, due = self._loaded, seconds, 0.0
        while not stop.wait(seconds):
            try:
                state = self._state()
                if state == self._loaded:
                    self.problem = ""
                elif state != tried or time.monotonic() >= due:
                    wait = min(2 * wait, _LONGEST_WAIT * seconds) if state == tried else seconds
                    tried, due = state, time.monotonic() + wait
                    self._swap(state)
            except Exception as error:
                if str(error) != self.problem:
                    _LOG.warning("The old model stays: %s", error)
                self.problem = str(error)

    def _swap(self, state: State) -> None:
        """Requests that are under way finish with the old model."""
        self.recommender, self._loaded, self.problem = self._load(), state, ""
        self.swaps += 1
        _LOG.info("Now serving the new model in %s", self._folder)

    def _state(self) -> State:
        files = self._folder.children(recursive=True).items()
        return {name: (info.size, info.mtime_ns) for name, info in files if re.fullmatch(OWN_FILES, name)}

    def _load(self) -> Recommender:
        """From a copy, since the index is mapped and the folder may be overwritten. Maps outlive their files."""
        read_card(str(self._folder))
        with tempfile.TemporaryDirectory(prefix="tagnn-") as copy:
            for name in self._state():
                (self._folder / name).copy_to(Location.of(Path(copy, name)))
            try:
                recommender = Recommender.load(copy)
            except UserError as error:
                raise UserError(str(error).replace(copy, str(self._folder))) from None
        recommender.recommend([item for item, _ in recommender.recommend([], k=2)])  # The first call compiles.
        return recommender
