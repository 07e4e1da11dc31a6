"""``model.json``: what a model folder says of itself."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from tagnn.config import Columns, GraphSettings, LogSettings, ModelSettings, Recipe
from tagnn.data.location import Checksums, Listing, Location
from tagnn.data.records import read_record
from tagnn.data.requests import with_trained_columns
from tagnn.data.tables import open_table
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
    index_files: Listing
    checksums: Checksums  # of each other file
    last_event_ms: int  # of the index
    learnt_until_ms: int  # No later event has shaped the weights.

    def rules_for(self, names: Sequence[str], given: LogSettings | None = None) -> LogSettings:
        """How to read a log with these columns: as the training log was, but for what is ``given``."""
        rules = with_trained_columns(self.log, self.columns, names)
        changes = given.model_dump(exclude_unset=True) if given else {}
        return rules.model_copy(update=changes | {"columns": rules.columns.model_copy(update=changes.get("columns"))})

    def rules_for_files(self, files: Sequence[Location], given: LogSettings) -> LogSettings:
        tables = (open_table(file, self.rules_for([*dict(self.columns).values()], given)) for file in files)
        return self.rules_for(next((table.schema.names for table in tables if table), []), given)


def read_card(path: str | Path) -> Card:
    folder = Location.of(path)
    if not (folder / CARD).exists():
        hint = f"Did you mean {Path(path) / 'model'}?" if (folder / "model" / CARD).exists() else "Give RUN/model."
        raise UserError(f"{path} is not a model folder: it has no {CARD}. {hint}")
    return read_record(folder / CARD, Card)
