"""The run of a model that counts: a small search on validation, one setting at a time, in one process."""

import time
from collections.abc import Callable

import numpy as np

from tagnn.errors import UserError
from tagnn.evaluation.metrics import CHOSEN_BY
from tagnn.evaluation.scoring import score
from tagnn.graphs.samples import Ragged, offsets_of
from tagnn.models.baselines.counting import Counting
from tagnn.training.launch import is_launched
from tagnn.training.run import Run, Summary
from tagnn.training.state import State

_SEARCH_SAMPLES = 4096


class CountingRun(Run):
    model: Counting

    def fit(self, report: Callable[[State], None] = lambda _: None) -> State:
        if is_launched():
            raise UserError(f"model={self.settings.model.name} only counts. Start it as one process, with no launcher.")
        self.lead()
        started, stream, limit = time.monotonic(), self.held_out("validation"), self.settings.train.validation_samples
        sessions = self._sessions(self.prepared.manifest.periods.validation_start_ms)
        tried: dict[tuple[float, ...], float] = {}

        def merit(choice: dict[str, float]) -> float:
            if (key := tuple(choice.values())) not in tried:
                self.model.count(sessions, choice)
                tried[key] = score(self.model, stream, min(limit, _SEARCH_SAMPLES))[CHOSEN_BY]
            return tried[key]

        choices = self._choices()
        best = {name: values[0] for name, values in choices.items()}
        for name, values in choices.items():
            best = max((best | {name: value} for value in values), key=merit)
        self.model.count(sessions, best)
        state = State(step=len(tried), samples=len(sessions.values), seconds=time.monotonic() - started)
        state.best_metrics = score(self.model, stream, limit, self.label("validation"))
        self.tracker.log({f"validation/{name}": value for name, value in state.best_metrics.items()})
        report(state)
        return state

    def summary(self, state: State) -> Summary:
        return state.progress() | {"epochs": 1, "chosen": self.model.choice}

    def final_pass(self, fitted: State) -> Summary:
        started = time.monotonic()
        self.model.count(self._sessions(None), self.model.choice)
        return {"steps": 1, "seconds": time.monotonic() - started}

    def _choices(self) -> dict[str, tuple[float, ...]]:
        """``model.options`` fixes a value."""
        return self.model.CHOICES | {name: (float(value),) for name, value in self.settings.model.options.items()}

    def _sessions(self, before_ms: int | None) -> Ragged:
        """The sessions that may be neighbours, up to a time."""
        index = self.prepared.store.index
        searchable = np.zeros(len(index.session_end), bool)
        searchable[index.postings] = True
        kept = np.repeat(searchable, np.diff(index.session_offsets))
        if before_ms is not None:
            kept &= index.times < before_ms
        return Ragged(index.items[kept], offsets_of(kept)[index.session_offsets])
