"""Many requests' answers, as rows and as a file."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from tagnn.data.location import Location
from tagnn.data.requests import Requests
from tagnn.data.store import UNKNOWN
from tagnn.serving.engine import Engine, Wishes

_ANSWERS = pa.schema({"session": pa.string(), "rank": pa.int32(), "item": pa.string(), "score": pa.float64()})


def answer_schema(shared_ids: bool) -> pa.Schema:
    """Where users share session ids, a ``user`` column tells their answers apart."""
    return _ANSWERS.append(pa.field("user", pa.string())) if shared_ids else _ANSWERS


def answer_rows(engine: Engine, requests: Requests, wishes: Wishes, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    done = 0
    for items, scores, _ in engine.answer(engine.queries(requests), wishes):
        owners, places = found = np.nonzero(items != UNKNOWN)
        columns = {
            "session": requests.sessions.take(done + owners),
            "rank": places + 1,
            "item": engine.store.items.names(items[found]),
            "score": scores[found],
            "user": requests.users.take(done + owners),
        }
        yield pa.record_batch(columns).select(schema.names).cast(schema)
        done += len(items)


def write_answers(batches: Iterable[pa.RecordBatch], schema: pa.Schema, target: Location) -> tuple[int, int]:
    """Returns how many sessions were answered, and how many of them by the fallback."""
    sessions, fallbacks = 0, 0
    with target.create() as file:
        if target.name.lower().endswith(".parquet"):
            writer = pq.ParquetWriter(file, schema)
        else:
            file.write(",".join(schema.names).encode() + b"\n")
            writer = pyarrow.csv.CSVWriter(file, schema, write_options=pyarrow.csv.WriteOptions(include_header=False))
        with writer:
            for rows in batches:
                writer.write_batch(rows)
                best = rows["score"].to_numpy()[rows["rank"].to_numpy() == 1]
                sessions, fallbacks = sessions + len(best), fallbacks + int((best == 0).sum())
    return sessions, fallbacks
