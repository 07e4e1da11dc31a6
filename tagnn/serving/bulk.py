"""Many requests' answers, as rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tagnn.data.requests import Requests
from tagnn.data.store import UNKNOWN
from tagnn.serving.engine import Engine, Wishes


def answer_rows(engine: Engine, requests: Requests, wishes: Wishes, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    done = 0
    for items, scores, _ in engine.answer(engine.queries(requests, wishes.replay), wishes):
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
