"""What is known of each scored sample, for comparing models group by group."""

import numpy as np
import pyarrow as pa

from tagnn.data.store import UNKNOWN, Store
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import Samples
from tagnn.graphs.timelines import timelines_of

HISTORY_EVENTS = 2000
_POPULAR_SHARE = 0.1


class Facts:
    def __init__(self, store: Store) -> None:
        counts = store.column("items", "fitted")
        self.store, self._popular = store, np.zeros(len(counts), bool)
        self._popular[np.argsort(-counts, kind="stable")[: int(np.ceil(_POPULAR_SHARE * len(counts)))]] = True

    def of(self, samples: Samples, targets: Array) -> dict[str, Array]:
        """``samples`` needs the columns prefix, user and horizon."""
        events = timelines_of(samples, self.store.index, HISTORY_EVENTS).items
        owners = events.owners
        return {
            "history": events.lengths - samples["prefix"].lengths,
            "repeated": np.bincount(owners[events.values == targets[owners]], minlength=len(targets)) > 0,
            "popular": self._popular[targets] & (targets != UNKNOWN),
        }

    def of_stored(self, samples: Samples, ranks: Array) -> pa.Table:
        store, (users, sessions, targets) = self.store, (samples[name].values for name in ("user", "session", "target"))
        named = {
            "user": store.users.ids.take(pa.array(users, mask=users < 0)),
            "session": store.tables["sessions"]["id"].take(sessions),
            "length": samples["length"].values,
            "target": store.items.names(targets),
        }
        return pa.table(named | self.of(samples, targets) | {"rank": ranks})
