"""``model.json``: what a model folder says of itself."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from tagnn.config import OF_A_FILE, Columns, GraphSettings, LogSettings, ModelSettings, Recipe
from tagnn.data.columns import values_of
from tagnn.data.layout import first_rows
from tagnn.data.location import Checksums, Listing, Location
from tagnn.data.names import ABSENT, matching, parts_of, usual
from tagnn.data.records import read_record
from tagnn.data.rows import Rows
from tagnn.data.times import to_ms
from tagnn.errors import UserError
from tagnn.versions import Versions

FORMAT = 2
CARD, WEIGHTS, INDEX = "model.json", "weights.safetensors", "index"


class Card(BaseModel):
    format: int = FORMAT
    versions: Versions = Versions()
    model: ModelSettings
    train: Recipe
    graph: GraphSettings
    log: LogSettings
    columns: Columns  # as found in the training log
    timeless: bool = False  # Whether that had no times.
    index_files: Listing
    checksums: Checksums  # of each other file
    last_event_ms: int  # of the index
    learnt_until_ms: int  # No later event has shaped the weights.

    def rules_for(self, rows: Rows, given: LogSettings | None = None) -> LogSettings:
        """How to read a log with these first rows: as ``given``, or by the training log's rules where they fit."""
        changes = given.model_dump(exclude_unset=True) if given else {}
        columns = {role: name if name == ABSENT else None for role, name in self.log.columns}
        for role, name in self.columns:
            if (parts := parts_of(name, rows.names)) and all(matching(part, rows.names) for part in parts):
                columns[role] = name
        columns |= changes.get("columns", {})
        rules: dict[str, Any] = {"columns": Columns(**columns)}
        if self.log.where and "where" not in changes:
            from tagnn.data.condition import applicable

            rules["where"] = applicable(self.log.where, rows.names)
        named = parts_of(columns["time"], rows.names)
        if times := matching(named[0], rows.names) if named else usual("time", rows.names):
            rules["time_format"] = self.time_format_for(values_of(rows, times[0]))
        return self._passed_on().model_copy(update=rules | {key: changes[key] for key in set(changes) - {"columns"}})

    def rules_for_files(self, files: Sequence[Location], given: LogSettings) -> LogSettings:
        changes = given.model_dump(exclude_unset=True, exclude={"columns"})
        columns = self.columns.model_copy(update=given.columns.model_dump(exclude_unset=True))
        _, rows = first_rows(files, self._passed_on().model_copy(update=changes | {"columns": columns}))
        return self.rules_for(rows, given)

    def time_format_for(self, cells: pa.Array) -> str | None:
        """The format that training was given, unless these times are spelt otherwise."""
        named = self.log.time_format
        return named if named and len(to_ms(cells, named, self.log.date_order).drop_null()) else None

    def _passed_on(self) -> LogSettings:
        return LogSettings.model_validate(self.log.model_dump(exclude=OF_A_FILE))


def read_card(path: str | Path) -> Card:
    folder = Location.of(path)
    if not (folder / CARD).exists():
        hint = f"Did you mean {Path(path) / 'model'}?" if (folder / "model" / CARD).exists() else "Give RUN/model."
        raise UserError(f"{path} is not a model folder: it has no {CARD}. {hint}")
    return read_record(folder / CARD, Card)
