"""A batch of a log's rows, whatever held them. Dotted names reach into objects, and a list gives a list column."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagnn.data.ids import MAX_ID_BYTES, texts_of
from tagnn.errors import UserError
from tagnn.graphs.kernel import Array
from tagnn.graphs.samples import offsets_of

MAX_NESTING, BATCH_ROWS = 64, 1 << 16


class Rows(NamedTuple):
    names: list[str]
    cells: Callable[[str], pa.Array]  # gives a column, by its name
    numbers: Array
    malformed: dict[int, str | None] = {}  # rows that have no cells: the reason, or None if blank
    sparse: bool = False  # Whether other rows may have names that these lack. Such a column is empty here.


def rows_of_records(records: list[dict[str, Any]], numbers: Array, malformed: dict[int, str | None]) -> Rows:
    def cells(name: str) -> pa.Array:
        values = [value if type(value := record.get(name)) is str else _at(record, name) for record in records]
        if list not in set(map(type, values)):
            return texts_of(values)
        lists = list(map(_listed, values))
        return pa.LargeListArray.from_arrays(offsets_of(np.array([*map(len, lists)])), texts_of(chain(*lists)))

    return Rows(list(dict.fromkeys(_leaves(records, "", 0))), cells, numbers, malformed, sparse=True)


def rows_of_table(table: pa.RecordBatch, numbers: Array) -> Rows:
    columns = dict(zip(distinct(table.schema.names), table.columns, strict=True))
    nested = {name: columns.pop(name) for name, column in list(columns.items()) if _holds_objects(column.type)}
    records: list[dict[str, Any]] = [{} for _ in range(len(table))] if nested else []
    for name, column in nested.items():
        with suppress(OverflowError):  # With a date that Python can't hold, the column counts as missing.
            for record, value in zip(records, column.to_pylist(maps_as_pydicts="lossy"), strict=True):
                record[name] = value
    inner = rows_of_records(records, numbers, {})

    def cells(name: str) -> pa.Array:
        return _decoded(columns[name], name) if name in columns else inner.cells(name)

    return Rows([*columns, *inner.names], cells, numbers, sparse=bool(nested))


def _holds_objects(kind: pa.DataType) -> bool:
    return bool(pa.types.is_map(kind) or pa.types.is_nested(getattr(kind, "value_type", kind)))


def _decoded(cells: pa.Array, name: str) -> pa.Array:
    """A dictionary can hold one long text for many rows."""
    if not pa.types.is_dictionary(cells.type):
        return cells
    if re.search("string|binary", str(cells.type.value_type)):
        size = pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
        if size > MAX_ID_BYTES * max(len(cells), BATCH_ROWS):
            raise UserError(f"the cells of {name} are longer than the limit of {MAX_ID_BYTES:,} bytes.")
    return cells.dictionary_decode()


def distinct(names: list[str]) -> list[str]:
    """
    >>> distinct(["item", "time", "item"])
    ['item', 'time', 'item#2']
    """
    repeats = defaultdict(lambda: count(1))  # type: ignore[var-annotated]
    return [f"{name}#{number}" if (number := next(repeats[name])) > 1 else name for name in names]


def _leaves(values: list[Any], name: str, depth: int) -> Iterator[str]:
    if depth > MAX_NESTING:
        raise UserError(f"{name[:80]}... is nested deeper than the limit of {MAX_NESTING} levels.")
    if (kinds := set(map(type, values))) - {list, dict, type(None)} or (name and kinds == {type(None)}):
        yield name
    if list in kinds:
        entries = [each for value in values if type(value) is list for each in _entries(value)]
        yield from _leaves(entries, name, depth + 1)
    fields = defaultdict(list)
    for record in (value for value in values if type(value) is dict) if dict in kinds else ():
        for key, value in record.items():
            fields[key].append(value)
    for key, inner in fields.items():
        yield from _leaves(inner, f"{name}.{key}" if name else key, depth + 1)


def _at(value: Any, name: str) -> Any:
    """A scalar, or a flat list of them."""
    if type(value) is list:
        if (entries := _entries(value)) is not value:
            return _at(entries[0], name)
        return [leaf for each in value for leaf in _listed(_at(each, name)) or [None]]
    if type(value) is not dict:
        return None if name else value
    key, _, rest = (name, "", "") if name in value else name.partition(".")
    while key not in value and rest:  # A key may hold dots of its own.
        more, _, rest = rest.partition(".")
        key = f"{key}.{more}"
    return _at(value.get(key), rest)


def _entries(values: list[Any]) -> list[Any]:
    """A list of keys with values, as in GA4's event_params, is one object."""
    if values and all(type(each) is dict and each.keys() == {"key", "value"} for each in values):
        return [{str(each["key"]): each["value"] for each in values}]
    return values


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [] if value is None else [value]
