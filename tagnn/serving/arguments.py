"""Lists of ids, from whatever callers hold them in. What can't be converted is refused."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tagnn.config import LogSettings, listed
from tagnn.data.columns import values_of
from tagnn.data.files import find_files
from tagnn.data.ids import as_ids, flaws, texts_of
from tagnn.data.names import usual
from tagnn.data.tables import read_rows
from tagnn.errors import UserError
from tagnn.serving.answer_files import unescaped

_FILE_NAME = r"(?i)(file|s3a?|gs|hdfs):/.*|[^,:]*\.(txt|csv|tsv|jsonl?|parquet|gz|zip|lst|list|xlsx?)"


def scalars(values: Any, what: str) -> list[object]:
    """The values of a list, an array, a tensor or a series."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        raise UserError(f"{what} must be a list.")
    if set(map(type, values := list(values))) <= {str, int, float}:
        return list(values)
    plain = [value.as_py() if isinstance(value, pa.Scalar) else _unwrapped(value) for value in values]
    if any(not isinstance(value, str | bytes) and isinstance(value, Iterable | bool) for value in plain):
        raise UserError(f"{what} takes single values, such as text or numbers.")
    return plain


def _unwrapped(value: Any) -> object:
    """An entry of a tensor. NumPy's scalars keep their type, which tells how exact a float is."""
    return value.item() if getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic) else value


def ids_of(values: Any, what: str, missing: Sequence[str] = ()) -> pa.Array:
    return _checked(as_ids(texts_of(scalars(values, what)), missing), what)


def item_list(values: Any, what: str) -> pa.Array | None:
    """Also takes an earlier answer, a data frame, and the ``Path`` of a file."""
    if values is None:
        return None
    if isinstance(values, os.PathLike):
        return _in_files(os.fspath(values), what)
    if hasattr(values, "columns"):
        index = getattr(getattr(values, "index", None), "name", None)  # Pandas may hold the items there.
        frame = values.reset_index() if usual("item", [str(index)]) else values
        names = list(getattr(frame, "column_names", frame.columns))
        return ids_of(frame[names[_item_column(list(map(str, names)), what)]], what)
    if isinstance(values, str):
        raise UserError(f"{what} must be a list, or the pathlib.Path of a file of ids.")
    if isinstance(values, Iterable) and not hasattr(values, "ndim") and not isinstance(values, bytes):
        values = [value[0] if isinstance(value, tuple | list) and _is_scored(value) else value for value in values]
    return ids_of(values, what)


def item_setting(setting: list[str] | str | None, what: str) -> pa.Array | None:
    """On a command line, text without brackets names a file if that or its folder exists, or if it ends like one."""
    if isinstance(setting, str):
        path = os.path.expanduser(setting)
        is_path = (
            re.fullmatch(_FILE_NAME, setting)
            or os.path.exists(path)
            or os.path.isdir(os.path.dirname(path).rstrip("/"))
        )
        return _in_files(setting, what) if is_path else ids_of(listed(setting), what)
    return item_list(setting, what)


def _is_scored(pair: Sequence[object]) -> bool:
    return len(pair) == 2 and isinstance(pair[0], str) and isinstance(pair[1], float)


def _in_files(path: str, what: str) -> pa.Array:
    """One id on each line, or a table with an item column."""
    columns, what = [], f"{what}={path}"
    try:
        for rows in (rows for file in find_files(path) for rows in read_rows(file, LogSettings(names=["item"]))):
            if any(rows.malformed.values()):
                raise UserError(f"{what} must hold one id on each line, or have a header with an item column.")
            if len(rows.numbers):
                columns.append(unescaped(as_ids(values_of(rows, rows.names[_item_column(rows.names, what)]))))
    except UserError as error:
        raise UserError(re.sub("Name its encoding.*", "Save it as UTF-8.", str(error))) from None
    ids = pa.chunked_array(columns, pa.string()).combine_chunks()
    if re.fullmatch(r'\[(".*"|\d+)?\]?', str(ids[0]) if len(ids) else ""):
        raise UserError(f"{what} holds a JSON list. Put one id on each line.")
    return _checked(ids, what)


def _item_column(names: list[str], what: str) -> int:
    if len(found := names if len(names) == 1 else usual("item", names)) != 1:
        raise UserError(f"{what} must have one column, or one that is named item. It has: {', '.join(names)[:500]}.")
    return names.index(found[0])


def _checked(ids: pa.Array, what: str) -> pa.Array:
    if (reasons := flaws(ids)).null_count < len(ids):
        raise UserError(f"{what}: {reasons.drop_null()[0]}.")
    return ids
