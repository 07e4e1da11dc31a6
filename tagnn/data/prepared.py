"""A prepared folder: its manifest, the fingerprints that name its parts, and how to open it."""

import json
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from tagnn.config import Columns, DataSettings, GraphSettings, LogSettings, fingerprint
from tagnn.data.datasets import log_path
from tagnn.data.files import find_files
from tagnn.data.location import Listing, Location
from tagnn.data.shards import Shard
from tagnn.data.store import Store
from tagnn.errors import UserError

FORMAT = 1
MANIFEST = "manifest.json"
FOLDS = ("train", "validation", "test", "final")
DEFAULT_ROOT = "prepared"
PLACES = {"path", "table", "dataset", "prepared", "cache"}  # Settings that say where data is, not what it is.

# The settings that each stage adds to those of the stages before it.
_STAGE_SETTINGS = {
    "read": set(LogSettings.model_fields) - {"session_gap"},
    "sessionize": {"session_gap", "drop_duplicates"},
    "filter": {"sample_users", "min_item_support", "min_user_sessions", "seed"},
    "split": {"split", "validation", "test", "new_after_ms"},
    "index": {"max_session"},
    "graphs": {*DataSettings.model_fields, *GraphSettings.model_fields} - PLACES,
}
STAGES = tuple(_STAGE_SETTINGS)
M = TypeVar("M", bound=BaseModel)


class Counts(BaseModel):
    users: int
    items: int
    sessions: int
    events: int


class Step(BaseModel):
    """What is left after one step of the funnel. Before there are sessions, only rows are counted."""

    name: str
    events: int
    sessions: int | None = None
    items: int | None = None
    users: int | None = None


class Periods(BaseModel):
    last_event_ms: int
    validation_start_ms: int | None = None
    test_start_ms: int | None = None


class PreparedWith(BaseModel):
    data: DataSettings
    graph: GraphSettings


class Manifest(BaseModel):
    format: int = FORMAT
    fingerprint: str
    settings: PreparedWith
    columns: Columns
    date_order: str | None
    counts: Counts
    steps: list[Step]
    notes: list[str]
    periods: Periods
    index_folder: str
    index_files: Listing
    shard_folder: str
    shards: dict[str, list[Shard]]

    def samples(self, fold: str) -> int:
        return sum(shard.samples for shard in self.shards[fold])


class Plan(NamedTuple):
    """What preparing a log would read and write."""

    files: list[Location]
    keys: dict[str, str]  # a fingerprint for each stage
    target: Location
    cache: Location


def plan(data: DataSettings, graph: GraphSettings, table_digest: object = None) -> Plan:
    files = {} if data.table else find_files(log_path(data))
    key = fingerprint(FORMAT, data.table, table_digest, [(str(file), i.size, i.mtime_ns) for file, i in files.items()])
    values, keys = data.model_dump() | graph.model_dump(), {}
    for stage, names in _STAGE_SETTINGS.items():
        key = keys[stage] = fingerprint(key, {name: values[name] for name in names})
    if data.table and not data.prepared:
        raise UserError("with data.table, say where the prepared data goes: data.prepared=FOLDER.")
    root = Location.of(data.prepared or DEFAULT_ROOT)
    if any(str(file).startswith(f"{root}/") for file in files):
        raise UserError(f"{log_path(data)} includes {root}, where prepared data goes. Keep the two apart.")
    cache = Location.of(data.cache) if data.cache else root / "stages"
    return Plan(list(files), keys, root if data.prepared else root / key, cache)


def read_versioned(file: Location, schema: type[M], version: int) -> M:
    """Read a JSON file with a ``format`` number."""
    try:
        content: dict[str, Any] = json.loads(file.read())
        if content["format"] > version:
            raise UserError(f"{file} has format {content['format']}, and this tagnn reads {version}. Upgrade tagnn.")
        return schema.model_validate(content)
    except (ValueError, ValidationError, KeyError, TypeError):
        raise UserError(f"{file} is damaged, or was not written by tagnn.") from None


class Prepared:
    def __init__(self, folder: Location) -> None:
        if not (folder / MANIFEST).exists():
            raise UserError(f"{folder} holds no finished prepared data. Add data.path=LOG to prepare it.")
        self.folder = folder
        self.manifest = read_versioned(folder / MANIFEST, Manifest, FORMAT)
        self.shard_folder = folder / self.manifest.shard_folder

    def faults(self) -> list[str]:
        shards = {shard.name: shard.size for fold in self.manifest.shards.values() for shard in fold}
        index = self.folder / self.manifest.index_folder
        return self.shard_folder.faults(shards) + index.faults(self.manifest.index_files)

    @cached_property
    def store(self) -> Store:
        return Store(self.folder / self.manifest.index_folder, self.manifest.index_files)


def finished(wanted: Plan) -> Prepared | None:
    """The plan's result, if it is there, current and whole."""
    if not (wanted.target / MANIFEST).exists():
        return None
    prepared = Prepared(wanted.target)
    return prepared if prepared.manifest.fingerprint == wanted.keys["graphs"] and not prepared.faults() else None
