"""Score a saved model on a later log: every proper prefix of a session is a request, and its next item the target."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from tagnn.data.requests import Requests
from tagnn.data.store import UNKNOWN, Store
from tagnn.data.times import iso
from tagnn.errors import UserError
from tagnn.evaluation.facts import Facts
from tagnn.evaluation.metrics import CUTOFFS, DEPTH, Metrics, ranks_of, summarise
from tagnn.graphs.builder import Queries
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import Ragged, offsets_of, one_each, ranges
from tagnn.models.ranking import Ranking
from tagnn.serving.engine import Engine, Wishes

_CHUNK_SAMPLES = 4096


class Scored(NamedTuple):
    samples: pa.Table
    metrics: Metrics
    counts: dict[str, int]


def score_later(engine: Engine, parts: Iterable[Requests]) -> Scored:
    """A session that began before the model's learning ended is left out. An unknown target is a miss.

    For a model of a log without times, that is a session which the model's index holds.
    """
    facts, learnt, timeless = Facts(engine.store), engine.card.learnt_until_ms, engine.card.timeless
    tables, recommended = [], np.zeros(len(engine.store.items), bool)
    counts = dict.fromkeys(("Sessions", "Sessions left out, as too early", "Unknown targets", "Fallbacks"), 0)
    stored = _stored_keys(engine.store) if timeless else None
    for requests in parts:
        starts = requests.offsets[:-1]
        if not timeless and np.isnan(requests.times).any():
            raise UserError("this log has no times, so nothing shows that it is later than what the model has learnt.")
        later = _are_new(engine, requests, stored) if timeless else requests.times[starts] > learnt
        repeats = _repeats(requests)
        counts["Sessions"] += int(later.sum())
        counts["Sessions left out, as too early"] += int((~later).sum())
        events = ranges(starts + 1, (np.diff(requests.offsets) - 1) * later)
        for owners, places, queries, targets in _chunks(engine, requests, events):
            items, scores, fallback = map(np.concatenate, zip(*engine.answer(queries, Wishes(DEPTH)), strict=True))
            scores[fallback] = -np.arange(items.shape[1])  # Its order stands, though its scores are equal.
            ranks = ranks_of(torch.from_numpy(targets), Ranking(torch.from_numpy(scores), torch.from_numpy(items)))
            recommended[items[:, : CUTOFFS[-1]]] = True
            counts["Unknown targets"] += int((targets == UNKNOWN).sum())
            counts["Fallbacks"] += int(fallback.sum())
            seen = {
                "prefix": Ragged(queries.items, queries.offsets),
                "user": one_each(queries.user),
                "horizon": one_each(np.searchsorted(engine.store.index.session_end, queries.cutoff.astype(np.int64))),
            }
            named = {
                "user": requests.users.take(owners),
                "session": requests.sessions.take(owners),
                "length": places - starts[owners],
                "target": requests.items.take(places),
            }
            known = facts.of(seen, targets)
            known["repeated"] |= repeats[places]
            tables.append(pa.table(named | known | {"rank": ranks.numpy()}))
    if not tables:
        late = "is new to the model" if timeless else f"starts after {iso(learnt)}, where the model's learning ends"
        raise UserError(f"no session of two or more events {late}. Give a later log.")
    samples = pa.concat_tables(tables)
    rank_counts = np.bincount(samples["rank"].to_numpy() - 1, minlength=DEPTH)
    return Scored(samples, summarise(torch.from_numpy(rank_counts), torch.from_numpy(recommended)), counts)


def _session_keys(sessions: pa.Array, users: Array, first_items: Array) -> pa.Array:
    """Without times, a session is known by its id, its user and its first known item."""
    parts = (pa.array(users), pa.array(first_items), sessions)
    return pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), " ")


def _stored_keys(store: Store) -> pa.Array:
    index, sessions = store.index, store.tables["sessions"]["id"].combine_chunks()
    return _session_keys(sessions, index.session_user, index.items[index.session_offsets[:-1]])


def _are_new(engine: Engine, requests: Requests, stored: pa.Array) -> Array:
    asked = engine.queries(requests)
    firsts = np.where(asked.shortest > 0, np.append(asked.items, UNKNOWN)[asked.offsets[:-1]], UNKNOWN)
    return ~np.asarray(pc.is_in(_session_keys(requests.sessions, asked.user, firsts), stored))


def _repeats(requests: Requests) -> Array:
    """Whether each event's item came earlier in its session, be it known to the model or not."""
    items = requests.items.dictionary_encode().indices.to_numpy()
    repeats = np.ones(len(items), bool)
    repeats[np.unique(Ragged(items, requests.offsets).owners << 32 | items, return_index=True)[1]] = False
    return repeats


def _chunks(engine: Engine, requests: Requests, events: Ragged) -> Iterator[tuple[Array, Array, Queries, Array]]:
    """For some targets: their sessions, their places in ``requests``, their prefixes and their items."""
    whole, items = engine.queries(requests, not engine.card.timeless), engine.store.items.numbers(requests.items)
    known_before, all_owners = offsets_of(items != UNKNOWN), events.owners
    for start in range(0, len(all_owners), _CHUNK_SAMPLES):
        owners, places = (column[start : start + _CHUNK_SAMPLES] for column in (all_owners, events.values))
        lengths = np.minimum(known_before[places] - whole.offsets[owners], engine.card.graph.max_session)
        own, offsets = ranges(known_before[places] - lengths, lengths)
        queries = Queries(
            offsets, whole.items[own], whole.times[own], whole.user[owners], whole.cutoff[owners], lengths
        )
        yield owners, places, queries, items[places]
