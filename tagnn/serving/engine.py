"""From requests to ranked item numbers. Every interface answers through this."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from tagnn.data.location import Location
from tagnn.data.requests import Requests
from tagnn.data.store import UNKNOWN
from tagnn.errors import UserError
from tagnn.graphs.builder import NOTHING_RECENT, Builder, Queries, Recent
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import Ragged, offsets_of
from tagnn.models.ranking import Barred, best_items
from tagnn.serving.folder import load_model

_BATCH_REQUESTS = 256
_RECENT_EVENTS = 10_000


class Wishes(NamedTuple):
    """What holds for all requests of a call."""

    k: int
    barred: Array | None = None  # by item, whether it may not be recommended
    hide_seen: bool = False
    recent: Recent = NOTHING_RECENT
    replay: bool = False


class Answers(NamedTuple):
    """For consecutive requests."""

    items: Array  # [requests, k], best first; UNKNOWN once no item is left
    scores: Array  # [requests, k], the model's probabilities; 0 in a fallback
    fallback: Array  # [requests]


class Engine:
    """Threads may share it."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = str(Location.of(folder).resolved())
        self.card, self.model = load_model(folder)
        self.store, self._catalogue = self.model.store, self.model.catalogue()
        self.builder = Builder(self.store.index, self.card.graph)
        self._first_event_ms = int(self.store.index.times.min())

    def barred(self, exclude: pa.Array | None, allow: pa.Array | None) -> Array | None:
        if exclude is None and allow is None:
            return None
        barred = np.full(len(self._catalogue) + 1, allow is not None)  # Unknown ids land on the last.
        for names, value in ((allow, False), (exclude, True)):
            if names is not None:
                barred[self.store.items.numbers(names)] = value
        if exclude is not None and exclude.null_count:
            barred[self.store.items.placeholders()] = True
        return barred[:-1]

    def queries(self, requests: Requests, replay: bool = False) -> Queries:
        """One for each request, of its known items. It may have none.

        With ``replay``, a request sees only the sessions that had ended before its first event.
        """
        items, times = self.store.items.numbers(requests.items), requests.times
        kept, lengths = items != UNKNOWN, np.diff(requests.offsets)
        offsets, starts = offsets_of(kept)[requests.offsets], np.append(times, np.nan)[requests.offsets[:-1]]
        cutoff = np.full(len(starts), self.card.last_event_ms + 1.0)
        if replay:
            if self.card.timeless or np.isnan(times).any():
                raise UserError("replay needs times, in the request and in the log that the model was trained on.")
            cutoff = np.where(lengths > 0, starts, cutoff)
        if self.card.timeless:  # In training, no time passed between events.
            times = np.zeros(len(times))
        elif (early := starts < self._first_event_ms).any():  # Such as positions: they only order the items.
            times = np.where(early.repeat(lengths), np.nan, times)
        users = self.store.users.numbers(requests.users)
        return Queries(offsets, items[kept], times[kept], users, cutoff, offsets[1:] - offsets[:-1])

    def answer(self, queries: Queries, wishes: Wishes) -> Iterator[Answers]:
        wishes, count = wishes._replace(k=min(wishes.k, len(self._catalogue))), len(queries.user)
        for start in range(0, count, _BATCH_REQUESTS):
            some = queries if count == 1 else queries.take(np.arange(start, min(count, start + _BATCH_REQUESTS)))
            if not (fallback := some.shortest == 0).any():
                yield Answers(*self._ranked(some, wishes), fallback)
                continue
            items, scores = np.full((len(fallback), wishes.k), UNKNOWN), np.zeros((len(fallback), wishes.k))
            popular = self._popular if wishes.barred is None else self._popular[~wishes.barred[self._popular]]
            items[:, : len(popular)] = popular[: wishes.k]
            if len(known := np.flatnonzero(~fallback)):
                items[known], scores[known] = self._ranked(some.take(known), wishes)
            yield Answers(items, scores, fallback)

    @torch.inference_mode()
    def _ranked(self, queries: Queries, wishes: Wishes) -> tuple[Array, Array]:
        barred = None
        if wishes.hide_seen or wishes.barred is not None:
            seen = Ragged(queries.items, queries.offsets).owners << 32 | queries.items if wishes.hide_seen else None
            barred = Barred(*(None if part is None else torch.from_numpy(part) for part in (wishes.barred, seen)))
        batch = self.model.collate(self.builder.build(queries, wishes.recent))
        ranking = best_items(self.model.scores(batch), self._catalogue, wishes.k, barred)
        logarithms = ranking.log_probabilities.numpy().astype(np.float64)
        return np.where(logarithms > -np.inf, ranking.items.numpy(), UNKNOWN), np.exp(logarithms.clip(-700))

    @cached_property
    def _popular(self) -> Array:
        recent = np.bincount(self.store.index.items[-_RECENT_EVENTS:], minlength=len(self._catalogue))
        return np.lexsort((-self.store.column("items", "events"), -recent))
