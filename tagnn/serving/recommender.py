"""Recommendations in the log's own ids."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.data.columns import as_text, as_users
from tagnn.data.requests import Requests, requests_in
from tagnn.data.store import UNKNOWN
from tagnn.data.times import guess_format, to_ms
from tagnn.errors import UserError
from tagnn.graphs.builder import NOTHING_RECENT, Queries, Recent
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import offsets_of
from tagnn.serving.bulk import answer_rows, answer_schema
from tagnn.serving.engine import Engine, Wishes

Id = str | int


class Recommendations(list[tuple[str, float]]):
    """(item, score), best first."""

    fallback = False


class Asked(NamedTuple):
    queries: Queries  # of one request
    wishes: Wishes


class Recommender:
    """Threads may share it."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @classmethod
    def load(cls, folder: str | Path) -> "Recommender":
        return cls(Engine(folder))

    def recommend(
        self,
        items: Iterable[Id],
        user: Id | None = None,
        times: Iterable[object] | None = None,
        k: int = 20,
        *,
        history: Iterable[Iterable[Id]] = (),
        exclude: Iterable[Id] | None = None,
        allow: Iterable[Id] | None = None,
        hide_seen: bool = False,
    ) -> Recommendations:
        """The ``k`` likeliest next items after ``items``, with their probabilities.

        Unknown items are skipped. If none is known, the answer is a ``fallback``: recent popular items, scored 0.
        ``times`` may be spelt in any way that a log's may. ``history`` holds the user's sessions since the model
        folder was written, oldest first.
        """
        return self.answers([self.asked(items, user, times, k, history, exclude, allow, hide_seen)])[0]

    def asked(
        self,
        items: Iterable[Id],
        user: Id | None,
        times: Iterable[object] | None,
        k: int,
        history: Iterable[Iterable[Id]],
        exclude: Iterable[Id] | None,
        allow: Iterable[Id] | None,
        hide_seen: bool,
    ) -> Asked:
        """The first half of ``recommend``, which finds any mistake in its arguments."""
        engine, names = self.engine, _ids(items, "items")
        times_ms = np.full(len(names), np.nan)
        if times is not None:
            times_ms = self._times(times, len(names))
            order = times_ms.argsort(kind="stable")
            names, times_ms = names.take(order), times_ms[order]
        users = pa.nulls(1, pa.string())
        if user is not None:
            users = as_users(pa.array([str(user)], pa.string()), engine.card.log.anonymous_users)
        queries = engine.queries(Requests(users, users, np.array([0, len(names)]), names, times_ms))
        return Asked(queries, self._wishes(k, exclude, allow, hide_seen, self._recent(history)))

    def answers(self, asked: Sequence[Asked]) -> list[Recommendations]:
        """The second half. Requests with the same wishes, and no lists of their own, are scored together."""
        groups: dict[object, list[int]] = {}
        for place, (_, wishes) in enumerate(asked):
            plain = wishes.barred is None and wishes.recent is NOTHING_RECENT
            groups.setdefault((wishes.k, wishes.hide_seen) if plain else place, []).append(place)
        results, name = [Recommendations() for _ in asked], self.engine.store.items.name
        for places in groups.values():
            parts = self.engine.answer(_joined([asked[place].queries for place in places]), asked[places[0]].wishes)
            rows = (row for part in parts for row in zip(*part, strict=True))
            for place, (items, scores, fallback) in zip(places, rows, strict=True):
                results[place].extend(zip(map(name, items[items != UNKNOWN].tolist()), scores.tolist(), strict=False))
                results[place].fallback = bool(fallback)
        return results

    def recommend_batch(
        self,
        events: Any,
        k: int = 20,
        *,
        exclude: Iterable[Id] | None = None,
        allow: Iterable[Id] | None = None,
        hide_seen: bool = False,
    ) -> Any:
        """Answer each session of a data frame that has a log's columns. The time column may be missing.

        The columns returned are session, rank, item and score. A pandas frame gets one back; others get an Arrow table.
        """
        wishes, answers = self._wishes(k, exclude, allow, hide_seen), answer_schema(False).empty_table()
        try:
            table = pa.table(events)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise UserError(f"events must be a data frame with one type in each column: {error}") from None
        if len(table):
            requests = requests_in(table, self.engine.card.rules_for(table.column_names))
            schema = answer_schema(pc.count_distinct(requests.sessions).as_py() < len(requests.sessions))
            answers = pa.Table.from_batches(answer_rows(self.engine, requests, wishes, schema), schema)
        return answers.to_pandas() if type(events).__module__.startswith("pandas") else answers

    def _wishes(
        self,
        k: int,
        exclude: Iterable[Id] | None,
        allow: Iterable[Id] | None,
        hide_seen: bool,
        recent: Recent = NOTHING_RECENT,
    ) -> Wishes:
        if not isinstance(k, int | np.integer) or k < 1:
            raise UserError("k must be a whole number, at least 1.")
        lists = (None if ids is None else _ids(ids, name) for name, ids in (("exclude", exclude), ("allow", allow)))
        return Wishes(int(k), self.engine.barred(*lists), hide_seen, recent)

    def _times(self, times: Iterable[object], count: int) -> Array:
        numeric = isinstance(times, list) and all(type(time) in (int, float) and abs(time) < 1e19 for time in times)
        cells = pa.array(np.array(times, np.float64)) if numeric else _ids(times, "times")
        rules = self.engine.card.log
        parsed = to_ms(cells, rules.time_format, rules.date_order) if rules.time_format else None
        if parsed is None or parsed.null_count:
            parsed = to_ms(cells, guess_format(cells, "times"), rules.date_order)
        if parsed.null_count or len(parsed) != count:
            raise UserError("times must hold one readable time for each item.")
        return np.asarray(parsed.to_numpy(), np.float64)

    def _recent(self, history: Iterable[Iterable[Id]]) -> Recent:
        numbered = [self.engine.store.items.numbers(_ids(items, "each session of history")) for items in history]
        sessions: Sequence[Array] = [known for items in numbered if len(known := items[items != UNKNOWN])]
        if not sessions:
            return NOTHING_RECENT
        ago = np.arange(len(sessions), dtype=np.int32)[::-1].repeat(list(map(len, sessions)))
        return Recent(np.concatenate(sessions), ago)


def _joined(each: list[Queries]) -> Queries:
    joined = Queries(*map(np.concatenate, zip(*each, strict=True)))
    return joined._replace(offsets=offsets_of(joined.shortest))


def _ids(values: Iterable[object], what: str) -> pa.Array:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise UserError(f"{what} must be a list.")
    whole = (int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
    return as_text(pa.array(list(map(str, whole)), pa.string()))
