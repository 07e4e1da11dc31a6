"""Score a saved model on a later log: every proper prefix of a session is a request, and its next item the target."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from tagnn.data.requests import Requests
from tagnn.data.store import UNKNOWN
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
    """A session that began before the model's learning ended is left out. An unknown target is a miss."""
    facts, learnt = Facts(engine.store), engine.card.learnt_until_ms
    tables, recommended = [], np.zeros(len(engine.store.items), bool)
    counts = dict.fromkeys(("Sessions", "Sessions left out, as too early", "Unknown targets", "Fallbacks"), 0)
    for requests in parts:
        starts = requests.offsets[:-1]
        later = requests.times[starts] > learnt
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
            tables.append(pa.table(named | facts.of(seen, targets) | {"rank": ranks.numpy()}))
    if not tables:
        raise UserError(
            f"no session of two or more events starts after {iso(learnt)}, where the model's learning ends. "
            "Give a later log."
        )
    samples = pa.concat_tables(tables)
    rank_counts = np.bincount(samples["rank"].to_numpy() - 1, minlength=DEPTH)
    return Scored(samples, summarise(torch.from_numpy(rank_counts), torch.from_numpy(recommended)), counts)


def _chunks(engine: Engine, requests: Requests, events: Ragged) -> Iterator[tuple[Array, Array, Queries, Array]]:
    """For some targets: their sessions, their places in ``requests``, their prefixes and their items."""
    whole, items = engine.queries(requests), engine.store.items.numbers(requests.items)
    known_before, all_owners = offsets_of(items != UNKNOWN), events.owners
    for start in range(0, len(all_owners), _CHUNK_SAMPLES):
        owners, places = (column[start : start + _CHUNK_SAMPLES] for column in (all_owners, events.values))
        lengths = np.minimum(known_before[places] - whole.offsets[owners], engine.card.graph.max_session)
        own, offsets = ranges(known_before[places] - lengths, lengths)
        queries = Queries(
            offsets, whole.items[own], whole.times[own], whole.user[owners], whole.cutoff[owners], lengths
        )
        yield owners, places, queries, items[places]
