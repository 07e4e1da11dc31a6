"""Recommendations in the log's own ids."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.config import LogSettings
from tagnn.data.ids import texts_of
from tagnn.data.requests import Requests, requests_in
from tagnn.data.rows import rows_of_table
from tagnn.data.store import UNKNOWN
from tagnn.data.times import date_order_in, guess_format, to_ms
from tagnn.errors import UserError
from tagnn.graphs.builder import NOTHING_RECENT, Queries, Recent
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import offsets_of
from tagnn.serving.answer_files import answer_schema
from tagnn.serving.arguments import ids_of, item_list, scalars
from tagnn.serving.bulk import answer_rows
from tagnn.serving.engine import Engine, Wishes

Id = str | int | float
Listed = Iterable[Any] | Path | None  # ids, an earlier answer, a data frame, a tensor or a file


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

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle holds only the folder's path."""
        return type(self).load, (self.engine.folder,)

    def recommend(
        self,
        items: Iterable[Id],
        user: Id | None = None,
        times: Iterable[object] | None = None,
        k: int = 20,
        *,
        history: Iterable[Iterable[Id]] = (),
        exclude: Listed = None,
        allow: Listed = None,
        hide_seen: bool = False,
        replay: bool = False,
    ) -> Recommendations:
        """The ``k`` likeliest next items after ``items``, with their probabilities.

        Unknown items are skipped. If none is known, the answer is a ``fallback``: recent popular items, scored 0.
        ``times`` may be spelt in any way that a log's may. ``history`` holds the user's sessions since the model
        folder was written, oldest first. With ``replay``, only sessions that had ended by the first time are seen.
        """
        return self.answers([self.asked(items, user, times, k, history, exclude, allow, hide_seen, replay)])[0]

    def asked(
        self,
        items: Iterable[Id],
        user: Id | None,
        times: Iterable[object] | None,
        k: int,
        history: Iterable[Iterable[Id]],
        exclude: Listed,
        allow: Listed,
        hide_seen: bool,
        replay: bool = False,
    ) -> Asked:
        """The first half of ``recommend``, which finds any mistake in its arguments."""
        engine, names = self.engine, ids_of(items, "items")
        times_ms = np.full(len(names), np.nan)
        if times is not None:
            times_ms = self._times(times, len(names))
            order = times_ms.argsort(kind="stable")
            names, times_ms = names.take(order), times_ms[order]
        users = pa.nulls(1, pa.string())
        if user is not None:
            users = ids_of([user], "user", engine.card.log.anonymous_users)
        wishes = self._wishes(k, exclude, allow, hide_seen, replay, self._recent(history))
        requests = Requests(users, users, np.array([0, len(names)]), names, times_ms)
        return Asked(engine.queries(requests, wishes.replay), wishes)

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
        exclude: Listed = None,
        allow: Listed = None,
        hide_seen: bool = False,
        replay: bool = False,
    ) -> Any:
        """Answer each session of a data frame that has a log's columns. The time column may be missing.

        The columns returned are session, rank, item and score. A pandas frame gets one back; others get an Arrow table.
        """
        wishes, answers = self._wishes(k, exclude, allow, hide_seen, replay), answer_schema(False).empty_table()
        try:
            table = pa.table(events)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise UserError(f"events must be a data frame with one type in each column: {error}") from None
        if len(table):
            rows = rows_of_table(table.combine_chunks().to_batches()[0], np.arange(len(table)))
            requests = requests_in(rows, self.engine.card.rules_for(rows, LogSettings(where=None)))
            schema = answer_schema(pc.count_distinct(requests.sessions).as_py() < len(requests.sessions))
            answers = pa.Table.from_batches(answer_rows(self.engine, requests, wishes, schema), schema)
        return answers.to_pandas() if type(events).__module__.startswith("pandas") else answers

    def _wishes(
        self, k: int, exclude: Listed, allow: Listed, hide_seen: bool, replay: bool, recent: Recent = NOTHING_RECENT
    ) -> Wishes:
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise UserError("k must be a whole number, at least 1.")
        if not all(isinstance(flag, int | np.bool_) for flag in (hide_seen, replay)):
            raise UserError("hide_seen and replay must be True or False.")
        lists = (item_list(ids, name) for name, ids in (("exclude", exclude), ("allow", allow)))
        return Wishes(int(k), self.engine.barred(*lists), bool(hide_seen), recent, bool(replay))

    def _times(self, times: Iterable[object], count: int) -> Array:
        values, card = scalars(times, "times"), self.engine.card
        numeric = all(type(time) in (int, float) and abs(cast("float", time)) < 1e19 for time in values)
        cells = pa.array(np.array(values, np.float64)) if numeric else texts_of(values)
        time_format = card.time_format_for(cells) or guess_format(cells)
        order = card.log.date_order or (date_order_in(cells) if time_format == "date" else None)
        parsed = to_ms(cells, time_format, order)
        if parsed.null_count or len(parsed) != count:
            raise UserError("times must hold one readable time for each item.")
        return np.asarray(parsed.to_numpy(), np.float64)

    def _recent(self, history: Iterable[Iterable[Id]]) -> Recent:
        if isinstance(history, str) or not isinstance(history, Iterable):
            raise UserError("history must be a list of sessions.")
        numbered = [self.engine.store.items.numbers(ids_of(items, "each session of history")) for items in history]
        sessions: Sequence[Array] = [known for items in numbered if len(known := items[items != UNKNOWN])]
        if not sessions:
            return NOTHING_RECENT
        ago = np.arange(len(sessions), dtype=np.int32)[::-1].repeat(list(map(len, sessions)))
        return Recent(np.concatenate(sessions), ago)


def _joined(each: list[Queries]) -> Queries:
    joined = Queries(*map(np.concatenate, zip(*each, strict=True)))
    return joined._replace(offsets=offsets_of(joined.shortest))
