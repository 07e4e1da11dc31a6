"""The recommender that a server answers with, replaced when its folder changes."""

import logging
import tempfile
import threading
from pathlib import Path

from tagnn.data.location import Location
from tagnn.errors import UserError
from tagnn.serving.card import CARD, read_card
from tagnn.serving.recommender import Recommender

_LOG = logging.getLogger("uvicorn.error")


class Live:
    def __init__(self, folder: str) -> None:
        self._folder, self.problem, self.swaps = Location.of(folder), "", 0
        self._seen = self._state()
        self.recommender = self._load()

    def watch(self, seconds: float, stop: threading.Event) -> None:
        while not stop.wait(seconds):
            self.refresh()

    def refresh(self) -> None:
        """Requests that are under way finish with the old model, and so do all if the new one fails."""
        try:
            if (state := self._state()) == self._seen:
                return
            self._seen = state
            self.recommender, self.problem = self._load(), ""
        except Exception as error:
            self.problem = str(error)
            _LOG.warning("The old model stays: %s", error)
        else:
            self.swaps += 1
            _LOG.info("Now serving the new model in %s", self._folder)

    def _state(self) -> dict[str, tuple[int, int]]:
        return {name: (info.size, info.mtime_ns) for name, info in self._folder.children(recursive=True).items()}

    def _load(self) -> Recommender:
        """From a copy, since the index is mapped and the folder may be overwritten. Maps outlive their files."""
        read_card(str(self._folder))
        with tempfile.TemporaryDirectory(prefix="tagnn-") as copy:
            for name in self._folder.listing():
                if name == CARD or name.endswith((".arrow", ".safetensors")):
                    (self._folder / name).copy_to(Location.of(Path(copy, name)))
            try:
                recommender = Recommender.load(copy)
            except UserError as error:
                raise UserError(str(error).replace(copy, str(self._folder))) from None
        recommender.recommend([item for item, _ in recommender.recommend([], k=2)])  # The first call compiles.
        return recommender
