"""Recommendations in the log's own ids."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from tagnn.data.columns import as_text, as_users
from tagnn.data.requests import Requests
from tagnn.data.store import UNKNOWN
from tagnn.data.times import guess_format, to_ms
from tagnn.errors import UserError
from tagnn.graphs.builder import Builder, Queries
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import offsets_of
from tagnn.models.batch import collate
from tagnn.serving.folder import load_model

_BATCH_REQUESTS = 256
_RECENT_EVENTS = 10_000


class Answers(NamedTuple):
    """For consecutive requests. A fallback has the score 0."""

    items: Array  # [requests, k], best first
    scores: Array  # [requests, k], the model's probabilities


class Recommender:
    def __init__(self, folder: str | Path) -> None:
        self.card, self.model, self.store = load_model(folder)
        self.builder = Builder(self.store.index, self.card.graph)
        self._catalogue = self.model.catalogue()

    @classmethod
    def load(cls, folder: str | Path) -> "Recommender":
        return cls(folder)

    def recommend(
        self,
        items: Sequence[str | int],
        user: str | int | None = None,
        times: Sequence[object] | None = None,
        k: int = 20,
    ) -> list[tuple[str, float]]:
        """The ``k`` likeliest next items after ``items``, with their probabilities.

        Unknown items are skipped. If none is known, the answer is recent popular items, with the score 0.
        ``times`` may be spelt in any way that a log's may.
        """
        if isinstance(items, str) or k < 1:
            raise UserError("items must be a list of ids, and k at least 1.")
        names, times_ms = as_text(pa.array(map(str, items), pa.string())), np.full(len(items), np.nan)
        if times is not None:
            cells = pa.array(map(str, times), pa.string())
            parsed = to_ms(cells, self.card.log.time_format or guess_format(cells, "times"), self.card.log.date_order)
            if parsed.null_count or len(parsed) != len(items):
                raise UserError("times must hold one readable time for each item.")
            order = np.argsort(parsed.to_numpy(), kind="stable")
            names, times_ms = names.take(order), parsed.to_numpy()[order].astype(np.float64)
        users = as_users(pa.array([None if user is None else str(user)], pa.string()), self.card.log.anonymous_users)
        [answer] = self.answer(Requests(pa.array([""]), users, np.array([0, len(items)]), names, times_ms), k)
        return list(zip(self.store.items.names(answer.items[0]).to_pylist(), answer.scores[0].tolist(), strict=True))

    def answer(self, requests: Requests, k: int) -> Iterator[Answers]:
        k = min(k, len(self._catalogue))
        for start in range(0, len(requests.users), _BATCH_REQUESTS):
            queries, known = self.queries(requests.slice(start, _BATCH_REQUESTS))
            answers = Answers(np.empty((len(known), k), np.int64), np.zeros((len(known), k)))
            if known.any():
                with torch.inference_mode():
                    ranking = self.model.rank(collate(self.builder.build(queries), self.card.model), self._catalogue, k)
                answers.items[known] = ranking.items.numpy()
                answers.scores[known] = ranking.log_probabilities.double().exp().numpy()
            if not known.all():
                answers.items[~known] = self._popular[:k]
            yield answers

    def queries(self, requests: Requests) -> tuple[Queries, Array]:
        """Queries for the requests that hold a known item, and which those are."""
        items = self.store.items.numbers(requests.items)
        kept = items != UNKNOWN
        lengths = np.diff(offsets_of(kept)[requests.offsets])
        known = lengths > 0
        first_times = requests.times[requests.offsets[:-1][known]]
        cutoff = np.where(np.isnan(first_times), self.card.last_event_ms + 1, first_times)
        users = self.store.users.numbers(requests.users)[known]
        return Queries(
            offsets_of(lengths[known]), items[kept], requests.times[kept], users, cutoff, lengths[known]
        ), known

    @cached_property
    def _popular(self) -> Array:
        recent = np.bincount(self.store.index.items[-_RECENT_EVENTS:], minlength=len(self._catalogue))
        return np.lexsort((-self.store.column("items", "events"), -recent))
