"""The stored corpus: sessions, items and users, as Arrow parts that executors write and readers memory-map."""

import bisect
import hashlib
import os
import tempfile
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.data.ids import as_ids
from tagnn.data.location import Checksums, Listing, Location, Output
from tagnn.errors import DamageError
from tagnn.graphs.index import Index, is_sound
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import offsets_of
from tagnn.versions import Versions

UNKNOWN = -1
_FEW = 256
_REMEDY = "Copy the folder again, or prepare the data again with data.path=LOG."
_NUMBERS = pa.large_list(pa.int32())
SCHEMAS = {
    "sessions": pa.schema(
        {
            "id": pa.large_string(),
            "user": pa.int32(),
            "end": pa.int64(),
            "distinct": pa.int32(),
            "items": _NUMBERS,
            "times": pa.large_list(pa.int64()),
        }
    ),
    "items": pa.schema(
        {"id": pa.large_string(), "fitted": pa.int64(), "events": pa.int64(), "sessions": _NUMBERS, "places": _NUMBERS}
    ),
    "users": pa.schema({"id": pa.large_string(), "sessions": _NUMBERS}),
}


def write_part(folder: Location, table: str, part: int, columns: dict[str, object]) -> dict[str, Output]:
    batch, name = pa.table(columns, SCHEMAS[table]).combine_chunks(), f"{table}-{part:05}.arrow"
    with (folder / name).create() as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_table(batch)
    return {name: file}


class Ids:
    """The log's own ids. Items and users are numbered in the order of these, so a search finds them in place."""

    def __init__(self, ids: pa.ChunkedArray, respell: bool = False) -> None:
        """With ``respell``, an id that was stored as 7.0 is also found as 7, which is how requests now spell it."""
        self.ids, self._respell = ids, respell
        self.number = lru_cache(1 << 17)(self._number)
        self.name = lru_cache(1 << 17)(lambda number: self.ids[number].as_py())

    def __len__(self) -> int:
        return len(self.ids)

    def placeholders(self) -> Array:
        """The numbers of stored ids, such as NULL, that requests now read as missing."""
        return np.flatnonzero(as_ids(self._whole).is_null()) if self._respell else np.arange(0)

    def are_sorted(self) -> bool:
        return len(self) < 2 or bool(pc.all(pc.less(self.ids[:-1], self.ids[1:])).as_py())

    def _number(self, name: str) -> int:
        place = bisect.bisect_left(self.ids, name, key=lambda scalar: scalar.as_py())
        return place if place < len(self) and self.ids[place].as_py() == name else self._aliases.get(name, UNKNOWN)

    def numbers(self, names: pa.Array) -> Array:
        if len(names) > max(_FEW, len(self) // _FEW):  # Hashing all ids is then quicker than searching for each.
            places = pc.index_in(names.cast(pa.large_string()), self.ids)
            if self._aliases:
                other = pc.index_in(names.cast(pa.string()), pa.array(self._aliases, pa.string()))
                places = pc.coalesce(places, pa.array(self._aliases.values(), pa.int32()).take(other))
            return np.asarray(places.fill_null(UNKNOWN).to_numpy())
        return np.array([UNKNOWN if name is None else self.number(name) for name in names.to_pylist()], np.int32)

    def names(self, numbers: Array) -> pa.Array:
        return self._whole.take(numbers).cast(pa.string())

    @cached_property
    def _aliases(self) -> dict[str, int]:
        if not self._respell or not len(self):
            return {}
        spelt = as_ids(self._whole)
        numbers = pc.indices_nonzero(pc.not_equal(spelt, self._whole.cast(pa.string())))
        return dict(zip(spelt.take(numbers).to_pylist(), numbers.to_pylist(), strict=True))

    @cached_property
    def _whole(self) -> pa.Array:
        """Arrow would join the parts for every ``take``."""
        return self.ids.combine_chunks()


class Store:
    """One local part is mapped as it is. Others are first laid end to end in ``scratch``, which processes can share."""

    def __init__(
        self, folder: Location, files: Listing, checksums: Checksums, versions: Versions, scratch: str | None = None
    ) -> None:
        self.folder, self.files, self.checksums, self.versions = folder, files, checksums, versions
        self._shared_scratch = scratch
        if faults := folder.faults(files):
            raise DamageError(f"{faults[0]}. {_REMEDY}")
        self.tables = {
            table: pa.concat_tables(
                [self._mapped(name, schema) for name in sorted(files) if name.startswith(table)]
                or [schema.empty_table()]
            )
            for table, schema in SCHEMAS.items()
        }
        self.items, self.users = (Ids(self.tables[name]["id"], versions.reading == 1) for name in ("items", "users"))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Store, (self.folder, self.files, self.checksums, self.versions, self._shared_scratch)

    @cached_property
    def index(self) -> Index:
        index = Index(
            session_user=self.column("sessions", "user"),
            session_end=self.column("sessions", "end"),
            session_distinct=self.column("sessions", "distinct"),
            session_offsets=self._offsets("sessions", "items"),
            items=self.column("sessions", "items"),
            times=self.column("sessions", "times"),
            item_offsets=self._offsets("items", "sessions"),
            postings=self.column("items", "sessions"),
            posting_places=self.column("items", "places"),
            user_offsets=self._offsets("users", "sessions"),
            user_sessions=self.column("users", "sessions"),
        )
        if not (is_sound(index) and self.items.are_sorted() and self.users.are_sorted()):
            raise DamageError(f"the index in {self.folder} is damaged: its parts don't fit together. {_REMEDY}")
        return index

    def column(self, table: str, name: str) -> Array:
        """A column's numbers; those of a list column, end to end."""
        column = self.tables[table][name]
        nested = pa.types.is_large_list(column.type)
        dtype = np.int64 if (column.type.value_type if nested else column.type) == pa.int64() else np.int32
        parts = [(chunk.values if nested else chunk).to_numpy() for chunk in column.chunks]
        return self._joined(f"{table}.{name}", [part for part in parts if len(part)], dtype)

    def _offsets(self, table: str, name: str) -> Array:
        parts = [chunk.offsets.to_numpy() for chunk in self.tables[table][name].chunks if len(chunk)]
        parts = parts or [np.zeros(1, np.int64)]
        bases = offsets_of(np.array([part[-1] for part in parts]))

        def shifted() -> Iterator[Array]:
            yield parts[0]
            yield from (part[1:] + base for part, base in zip(parts[1:], bases[1:], strict=False))

        return _frozen(parts[0]) if len(parts) == 1 else self._spilled(f"{table}.offsets", shifted(), np.int64)

    def _joined(self, name: str, parts: list[Array], dtype: type) -> Array:
        if len(parts) > 1:
            return self._spilled(name, iter(parts), dtype)
        return _frozen(parts[0] if parts else np.empty(0, dtype))

    def _spilled(self, name: str, parts: Iterator[Array], dtype: type) -> Array:
        target = self._scratch / name
        with (self._scratch / "lock").locked(quiet=True):
            if not target.exists():
                with target.create() as file:
                    for part in parts:
                        file.write(part)
        return _frozen(np.frombuffer(pa.memory_map(target.path).read_buffer(), dtype))

    def _mapped(self, name: str, schema: pa.Schema) -> pa.Table:
        file = self.folder / name
        if not file.is_local:
            with (self._scratch / "lock").locked(quiet=True):
                if not (self._scratch / name).exists():
                    file.copy_to(self._scratch / name)
            file = self._scratch / name
        try:
            if name in self.checksums and file.checksum() != self.checksums[name]:
                raise ValueError("its checksum differs")
            table = pa.ipc.open_file(pa.memory_map(file.path)).read_all()
            if table.schema != schema:
                raise ValueError("it has other columns")
            table.validate(full=True)
            lists = [chunk.values for column in table.columns if column.type.num_fields for chunk in column.chunks]
            if any(values.null_count for values in (*table.columns, *lists)):
                raise ValueError("it has gaps")
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DamageError(f"{self.folder / name} is damaged ({error}). {_REMEDY}") from None
        return table

    @cached_property
    def _scratch(self) -> Location:
        if self._shared_scratch:
            return Location.of(self._shared_scratch) / hashlib.sha256(os.fsencode(str(self.folder))).hexdigest()[:16]
        self._own_scratch = tempfile.TemporaryDirectory(prefix="tagnn-")
        return Location.of(self._own_scratch.name)


def _frozen(array: Array) -> Array:
    """Numba compiles anew for a writable array."""
    array.flags.writeable = False
    return array
