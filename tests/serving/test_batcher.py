import asyncio
import random

import pytest

from tagnn.serving.batcher import Batcher


def test_requests_that_arrive_together_get_the_answers_that_they_get_alone(recommender, monkeypatch):
    draw, items = random.Random(0), [*recommender.engine.store.items.ids.to_pylist()[:30], "unknown"]
    questions = [
        {
            "items": draw.sample(items, draw.randrange(4)),
            "user": draw.choice([None, "user-3"]),
            "times": None,
            "k": draw.choice([3, 5]),
            "history": draw.choice([[], [], [items[:3]]]),
            "exclude": draw.choice([None, None, items]),
            "allow": None,
            "hide_seen": draw.random() < 0.5,
        }
        for _ in range(60)
    ]
    alone, batches, answers = [recommender.recommend(**question) for question in questions], [], recommender.answers
    monkeypatch.setattr(recommender, "answers", lambda asked: batches.append(len(asked)) or answers(asked))

    async def in_two_waves(batcher):
        waves = [[recommender.asked(**question) for question in some] for some in (questions[:50], questions[50:])]
        return [a for wave in waves for a in await asyncio.gather(*(batcher.answer(recommender, q) for q in wave))]

    for together, expected in zip(asyncio.run(in_two_waves(Batcher())), alone, strict=True):
        assert dict(together) == pytest.approx(dict(expected), abs=1e-5)
        assert together.fallback == expected.fallback
    assert batches == [50, 10]
