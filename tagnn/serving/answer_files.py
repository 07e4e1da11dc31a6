"""Answers as a CSV or Parquet file."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tagnn.data.location import Location
from tagnn.errors import UserError

_ANSWERS = pa.schema({"session": pa.string(), "rank": pa.int32(), "item": pa.string(), "score": pa.float64()})
_FORMULA_START, _NUMBER = r"[=+\-@\t\r]", r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


class Written(NamedTuple):
    sessions: int
    fallbacks: int
    escaped_cells: int


def answer_schema(shared_ids: bool) -> pa.Schema:
    """Where users share session ids, a ``user`` column tells their answers apart."""
    return _ANSWERS.append(pa.field("user", pa.string())) if shared_ids else _ANSWERS


def check_target(target: Location, inputs: Sequence[Location]) -> None:
    """Only an empty file or earlier answers may be replaced."""
    if not target.name.lower().endswith((".csv", ".parquet")) or target in inputs:
        raise UserError(f"output={target}: give a .csv or .parquet file that is not part of the input.")
    if not target.exists() or target.info().size == 0:
        return
    with suppress(IndexError, pa.ArrowException, OSError), target.open() as file:
        is_parquet = file.read(4) == b"PAR1"
        header = file.read_at(200, 0).decode("utf-8-sig", "replace").splitlines()[0]
        names = pq.read_schema(file).names if is_parquet else header.split(",")
        if names in (answer_schema(False).names, answer_schema(True).names):
            return
    raise UserError(f"output={target} is there already, and holds no earlier answers. Choose another file.")


def write_answers(batches: Iterable[pa.RecordBatch], schema: pa.Schema, target: Location) -> Written:
    sessions, fallbacks, escaped, is_csv = 0, 0, 0, target.name.lower().endswith(".csv")
    with target.create() as file:
        if is_csv:
            file.write(",".join(schema.names).encode() + b"\n")
            writer = pyarrow.csv.CSVWriter(file, schema, write_options=pyarrow.csv.WriteOptions(include_header=False))
        else:
            writer = pq.ParquetWriter(file, schema)
        with writer:
            for rows in batches:
                rows, count = _escaped(rows) if is_csv else (rows, 0)
                writer.write_batch(rows)
                best = rows["score"].to_numpy()[rows["rank"].to_numpy() == 1]
                sessions, fallbacks, escaped = sessions + len(best), fallbacks + int((best == 0).sum()), escaped + count
    return Written(sessions, fallbacks, escaped)


def _escaped(rows: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    """The rows with an apostrophe before each cell that a spreadsheet would run, and the number of those."""
    count = 0
    for place, cells in enumerate(rows.columns):
        if cells.type == pa.string() and (starts := pc.match_substring_regex(cells, f"^{_FORMULA_START}")).true_count:
            formulas = pc.and_not(starts, pc.match_substring_regex(cells, _NUMBER))
            marked = pc.if_else(formulas, pc.binary_join_element_wise("'", cells, ""), cells)
            rows, count = rows.set_column(place, rows.field(place), marked), count + formulas.true_count
    return rows, count


def unescaped(ids: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(ids, f"^'({_FORMULA_START})", r"\1")
