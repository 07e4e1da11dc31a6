"""One stored sample, in the log's own ids."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from tagnn.data.ids import as_ids, texts_of
from tagnn.data.prepared import Prepared
from tagnn.data.shards import ShardReader, from_arrow
from tagnn.data.store import Ids
from tagnn.errors import UserError
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import Samples


def find_session(prepared: Prepared, session: str, user: str | None) -> int:
    store, (session, user) = prepared.store, as_ids(texts_of([session, user])).to_pylist()
    numbers = np.flatnonzero(
        pc.equal(as_ids(store.tables["sessions"]["id"].combine_chunks()), session).fill_null(False)
    )
    if user is not None:
        numbers = numbers[store.index.session_user[numbers] == store.users.number(user)]
    if not len(numbers):
        raise UserError(f"{prepared.folder} has no session {session!r}. Its events/ folder lists those that were kept.")
    if len(numbers) > 1:
        raise UserError(f"{len(numbers)} users have a session {session!r}. Choose one with user=ID.")
    return int(numbers[0])


def find_sample(prepared: Prepared, session: int, length: int | None) -> Samples:
    """The longest, without ``length``. A held-out sample is preferred to its twin in the final pass."""
    found: dict[int, Samples] = {}
    for shards in prepared.manifest.shards.values():
        for shard in (shard for shard in shards if session % shard.of == shard.number):
            reader = ShardReader(prepared.shard_folder, shard)
            for block in map(reader.block, range(shard.blocks)):
                columns = from_arrow(block)
                for row in np.flatnonzero(columns["session"].values == session):
                    found.setdefault(int(columns["length"].values[row]), from_arrow(block.slice(row, 1)))
    if not found or (length and length not in found):
        stored = f"those of lengths {min(found)} to {max(found)}" if found else "none"
        raise UserError(f"that sample is not stored. Of this session's prefixes, {stored} are.")
    return found[length or max(found)]


def describe(sample: Samples, items: Ids) -> dict[str, Any]:
    def names(numbers: Array) -> list[str]:
        return list(items.names(numbers).to_pylist())

    cell = {name: column.values for name, column in sample.items()}
    rows = np.repeat(np.arange(len(cell["user_degrees"])), cell["user_degrees"])
    near, far = names(cell["user_nodes"][rows // 2]), names(cell["user_ends"])
    edges: dict[tuple[str, str], dict[str, Any]] = {}
    for edge, incoming in enumerate(rows % 2):
        pair = (far[edge], near[edge]) if incoming else (near[edge], far[edge])
        entry = {"from": pair[0], "to": pair[1], "time": float(cell["user_time"][edge]), "out": None, "in": None}
        edges.setdefault(pair, entry)["in" if incoming else "out"] = float(cell["user_share"][edge])
    sources = names(np.repeat(cell["neighbour_nodes"], cell["neighbour_degrees"]))
    links = {tuple(sorted(pair)) for pair in zip(sources, names(cell["neighbour_ends"]), strict=True)}
    return {
        "items": names(cell["user_nodes"][cell["places"]]),
        "target": names(cell["target"])[0],
        "user_graph": [edges[pair] for pair in sorted(edges)],
        "neighbour_graph": sorted(map(list, links)),
    }
