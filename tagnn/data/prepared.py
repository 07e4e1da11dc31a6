"""A prepared folder: its manifest, the fingerprints that name its parts, and how to open it."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from pydantic import BaseModel

from tagnn.config import Columns, DataSettings, GraphSettings, LogSettings, fingerprint
from tagnn.data.datasets import log_path
from tagnn.data.files import find_files
from tagnn.data.location import Checksums, Listing, Location
from tagnn.data.privacy import closed_to
from tagnn.data.records import read_record
from tagnn.data.shards import Shard
from tagnn.data.store import Store
from tagnn.errors import DamageError, UserError
from tagnn.versions import CURRENT, Versions

FORMAT = 2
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
    fingerprint: str  # of the input and the settings
    versions: Versions = Versions()
    settings: PreparedWith
    columns: Columns
    date_order: str | None
    timeless: bool = False  # If so, times number the events in order.
    counts: Counts
    steps: list[Step]
    notes: list[str]
    periods: Periods
    index_folder: str
    index_files: Listing
    event_files: Listing = {}
    checksums: Checksums = {}  # of those two kinds; each shard has its own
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

    def stage_name(self, stage: str) -> str:
        versions = CURRENT.model_dump() if stage == STAGES[-1] else CURRENT.reading
        return f"{stage}-{fingerprint(self.keys[stage], versions)}"


def plan(data: DataSettings, graph: GraphSettings, table_digest: object = None) -> Plan:
    files = {} if data.table else find_files(log_path(data))
    key = fingerprint(1, data.table, table_digest, [(str(file), i.size, i.mtime_ns) for file, i in files.items()])
    values, keys = data.model_dump() | graph.model_dump(), {}
    for stage, names in _STAGE_SETTINGS.items():
        key = keys[stage] = fingerprint(key, {name: values[name] for name in names & set(values)})
    if data.table and not data.prepared:
        raise UserError("with data.table, say where the prepared data goes: data.prepared=FOLDER.")
    root = Location.of(data.prepared or DEFAULT_ROOT)
    if any(str(file).startswith(f"{root}/") for file in files):
        raise UserError(f"{log_path(data)} includes {root}, where prepared data goes. Keep the two apart.")
    cache = Location.of(data.cache) if data.cache else root / "stages"
    return Plan(list(files), keys, root if data.prepared else root / key, cache)


class Prepared:
    """A folder's current data or, given its ``manifest``, data that is kept for a run."""

    def __init__(self, folder: Location, manifest: Manifest | None = None) -> None:
        if not manifest and not (folder / MANIFEST).exists():
            raise UserError(f"{folder} holds no finished prepared data. Add data.path=LOG to prepare it.")
        self.folder = folder
        self.manifest = manifest or read_record(folder / MANIFEST, Manifest)
        self.index_folder, self.shard_folder = folder / self.manifest.index_folder, folder / self.manifest.shard_folder

    @property
    def edition(self) -> tuple[str, Versions]:
        """Data of one edition has the same contents."""
        return self.manifest.fingerprint, self.manifest.versions

    @property
    def closed(self) -> int:
        """The permissions that the log withheld."""
        return closed_to(self.index_folder / name for name in self.manifest.index_files)

    def faults(self) -> list[str]:
        """By size. The store and the shards verify their checksums as they are read."""
        shards = {shard.name: shard.size for fold in self.manifest.shards.values() for shard in fold}
        return self.shard_folder.faults(shards) + self.index_folder.faults(self.manifest.index_files)

    def is_whole(self) -> bool:
        return not (self.faults() or self.index_folder.faults(self.manifest.index_files, self.manifest.checksums))

    @cached_property
    def store(self) -> Store:
        manifest = self.manifest
        return Store(self.index_folder, manifest.index_files, manifest.checksums, manifest.versions)


def current_in(folder: Location) -> Prepared | None:
    """None if the manifest is missing or damaged: preparing again mends both."""
    with suppress(DamageError):
        return Prepared(folder) if (folder / MANIFEST).exists() else None
    return None


def finished(wanted: Plan) -> Prepared | None:
    """The plan's result, if it is there, current and whole."""
    prepared = current_in(wanted.target)
    if not prepared or prepared.edition != (wanted.keys["graphs"], CURRENT) or not prepared.is_whole():
        return None
    return None if prepared.folder.faults(prepared.manifest.event_files, prepared.manifest.checksums) else prepared
