"""Answer a log of requests into a file."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tagnn.data.location import Location
from tagnn.data.requests import Requests
from tagnn.serving.recommender import Recommender

_ANSWERS = pa.schema({"session": pa.string(), "rank": pa.int32(), "item": pa.string(), "score": pa.float64()})


def write_answers(recommender: Recommender, requests: Requests, k: int, target: Location) -> int:
    """Returns how many requests got the fallback. If session ids repeat between users, a ``user`` column is added."""
    repeated = pc.count_distinct(requests.sessions).as_py() < len(requests.sessions)
    schema, fallbacks = _ANSWERS.append(pa.field("user", pa.string())) if repeated else _ANSWERS, 0
    with target.create() as file:
        if target.name.lower().endswith(".parquet"):
            writer = pq.ParquetWriter(file, schema)
        else:
            file.write(",".join(schema.names).encode() + b"\n")
            writer = pyarrow.csv.CSVWriter(file, schema, write_options=pyarrow.csv.WriteOptions(include_header=False))
        with writer:
            for rows in _rows(recommender, requests, k):
                writer.write_table(rows.select(schema.names).cast(schema))
                fallbacks += len(rows.filter((pc.field("rank") == 1) & (pc.field("score") == 0)))
    return fallbacks


def _rows(recommender: Recommender, requests: Requests, k: int) -> Iterator[pa.Table]:
    done = 0
    for items, scores in recommender.answer(requests, k):
        owners, ranks = np.divmod(np.arange(items.size), items.shape[1])
        yield pa.table(
            {
                "session": requests.sessions.take(done + owners),
                "rank": ranks + 1,
                "item": recommender.store.items.names(items.ravel()),
                "score": scores.ravel(),
                "user": requests.users.take(done + owners),
            }
        )
        done += len(items)
