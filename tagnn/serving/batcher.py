"""Requests that reach the server together share one pass through the model. None waits for a timer."""

import asyncio
from functools import cached_property

from tagnn.serving.recommender import Asked, Recommendations, Recommender

_TURNS = 3  # of the event loop, which take a request from its socket to its handler


class _Batch:
    def __init__(self, recommender: Recommender) -> None:
        self.recommender = recommender
        self.asked: list[Asked] = []

    @cached_property
    def answers(self) -> list[Recommendations]:
        return self.recommender.answers(self.asked)


class Batcher:
    def __init__(self) -> None:
        self._open: _Batch | None = None

    async def answer(self, recommender: Recommender, asked: Asked) -> Recommendations:
        if not self._open or self._open.recommender is not recommender:
            self._open = _Batch(recommender)
        batch, place = self._open, len(self._open.asked)
        batch.asked.append(asked)
        for _ in range(_TURNS):
            await asyncio.sleep(0)
        if self._open is batch:
            self._open = None
        return batch.answers[place]
