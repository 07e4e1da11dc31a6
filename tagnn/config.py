"""Typed settings. Their defaults live here; the files in ``conf/`` are named diffs against them."""

import codecs
import hashlib
import json
import re
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from tagnn.errors import UserError

CANDIDATES = 128
OF_A_FILE = {"encoding", "separator", "quoting"}  # Settings that a model doesn't pass on to other files.
BASELINES = {
    "pop": "counting.Pop",
    "item_knn": "related.ItemKNN",
    "sequential_rules": "related.SequentialRules",
    "vstan": "vstan.VSTAN",
    "narm": "recurrent.NARM",
    "i3gn": "i3gn.I3GN",
    "binn": "recurrent.BINN",
    "a_pgnn": "a_pgnn.APGNN",
}
ARCHITECTURES = {"tagnn": "tagnn.models.tagnn.TAGNN"} | {
    name: f"tagnn.models.baselines.{place}" for name, place in BASELINES.items()
}
LOSSES = ("binary_cross_entropy", "cross_entropy", "sampled_softmax")
UNIT_MS = {"s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


def duration_ms(text: str) -> int:
    """Read a duration such as ``36h`` or ``7d``.

    >>> duration_ms("1.5m")
    90000
    """
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text)
    if not match:
        raise ValueError("expected a share of the sessions, such as 0.05, or a duration, such as 36h or 7d")
    return round(float(match[1]) * UNIT_MS[match[2]])


def fingerprint(*parts: Any) -> str:
    """A short name for any JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def listed(text: str) -> list[str]:
    """Read a list as a command line spells it.

    >>> listed("[a, 'b,c', d]"), listed("[]")
    (['a', 'b,c', 'd'], [])
    """
    parts = re.findall(r""" *(?:'([^']*)' *|"([^"]*)" *|([^,]+))(?:,|$)""", text.removeprefix("[").removesuffix("]"))
    return ["".join(part).strip() for part in parts]


def _period(value: float | str) -> float | str:
    try:
        share = float(value)
    except ValueError:
        duration_ms(str(value))
        return value
    if not 0 < share < 0.5:
        raise ValueError("a share of the sessions must lie between 0 and 0.5")
    return share


def since_ms(text: str, last_event_ms: int) -> int:
    """
    >>> since_ms("1s", 5000), since_ms("1970-01-02", 5000)
    (4000, 86400000)
    """
    try:
        if text[-1:].islower():
            return last_event_ms - duration_ms(text)
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("expected an ISO date, or a duration such as 30d") from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


def _since(text: str) -> str:
    since_ms(text, 0)
    return text


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError as error:
        raise ValueError(str(error)) from None


def _separator(text: str) -> str:
    if '"' in text or "\n" in text:
        raise ValueError("a separator holds no quote and no line break")
    return text.replace("\\t", "\t")


def _unless_set(default: Any) -> Any:
    """A field that dumps leave out at its default, so that fingerprints from before it existed still hold."""
    return Field(default, exclude_if=lambda value: value == default)


Period = Annotated[float | str, AfterValidator(_period)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Targets = Literal["all", "last"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        protected_namespaces=(),
    )


class Columns(Section):
    user: str | None = None
    """The user's column. Unset: found by its usual names. 'none': don't use one."""
    session: str | None = None
    """The session's column, likewise."""
    item: str | None = None
    """The item's column."""
    time: str | None = None
    """The time's column, or a date's and a finer one as date+clock. 'none': the rows' order counts."""


class LogSettings(Section):
    """How the rows of a log become events in sessions, for training and for requests alike."""

    columns: Columns = Columns()
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    """The encoding of text files."""
    names: list[str] = _unless_set([])
    """The columns of files that have no header, in order, as [session,time,item]."""
    separator: Annotated[str, Field(min_length=1), AfterValidator(_separator)] | None = _unless_set(None)
    """What separates cells. Unset: a comma, a semicolon, a tab, a bar or ::, told from the header."""
    quoting: Literal["double", "backslash", "none"] | None = _unless_set(None)
    """A quote in a cell is doubled, follows a backslash, or is plain text. Unset: doubled, and stray ones are found."""
    time_format: str | None = None
    """s, ms, us, ns, excel, order or a strptime pattern. Unset: told from the values."""
    date_order: Literal["dmy", "mdy"] | None = None
    """How to read 03/04/2024, where no date in the log decides it."""
    where: str | None = None
    """A Spark SQL condition on the log's own columns; other rows are left out."""
    max_bad_rows: NonNegativeInt = 0
    """How many unreadable rows to set aside before the job stops."""
    anonymous_users: list[str] = []
    """User ids that stand for no user, such as [guest,-1]."""
    session_gap: PositiveFloat = 1800
    """A longer silence, in seconds, ends a session where the log has none of its own."""


class DataSettings(LogSettings):
    path: str | None = None
    """The log: a file, folder, glob or URI."""
    table: str | None = None
    """A Spark table to read instead of a path."""
    dataset: Literal["tmall", "30music", "nowplaying"] | None = None
    """One of the paper's datasets: gives the path its default."""
    prepared: str | None = None
    """Where prepared data is written and read. Unset: a folder under prepared/."""
    cache: str | None = None
    """Where Spark keeps its intermediate stages. Unset: stages/ in or beside the prepared folder."""
    drop_duplicates: Literal["none", "files", "rows"] = "none"
    """Drop files that repeat an earlier file, or every exact repeat of an event."""
    sample_users: PositiveInt | None = None
    """Keep a seeded sample of this many users, before the filters."""
    min_item_support: PositiveInt = 5
    """Items with fewer events are dropped."""
    min_user_sessions: PositiveInt = 1
    """Users with fewer sessions are dropped."""
    split: Literal["time", "last_session", "none"] = "time"
    """What is held out. 'none' holds out nothing, for looking at samples."""
    validation: Period = 0.05
    """The time split's validation period: a share of the sessions, or a duration such as 2d."""
    test: Period = 0.05
    """The time split's test period, likewise."""
    new_after_ms: int | None = None
    """Hold out only sessions that start after this Unix time, and train on the recent ones. init_from sets it."""
    train_targets: Targets = "all"
    """Train on every prefix of a session, or on its longest only."""
    test_targets: Targets = "all"
    """The same for validation and test."""
    targets_since: Annotated[str, AfterValidator(_since)] | None = None
    """Only sessions from this ISO date, or this long before the log's end (30d), give training samples."""
    max_samples: PositiveInt | None = None
    """Keep at most this many samples of each split, the latest."""
    max_user_samples: PositiveInt = 10_000
    """Keep at most this many samples of one user in each split, the latest."""
    seed: NonNegativeInt = 0
    """Seeds the user sample, the choice of validation sessions and the mixing of samples."""


class GraphSettings(Section):
    neighbours: PositiveInt = 120
    """The paper's k: how many similar sessions make the neighbour graph."""
    candidates: Annotated[int, Field(gt=0, le=100_000)] = 1000
    """The paper's m: how many recent sessions are compared."""
    min_similarity: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The least similarity (Eq. 15) of a neighbour."""
    hops: PositiveInt = 1
    """How far around the prefix graphs are stored. Follows model.steps unless set."""
    evidence: Annotated[int, Field(ge=0, le=1000)] = 0
    """How many candidates get evidence. Unless set, 128 for a model with an evidence head."""
    max_positions: PositiveInt = 200
    """The model reads out this many of the prefix's latest events. Follows model.positions unless set."""
    max_session: PositiveInt = 200
    """A prefix, and a session as a neighbour, count by this many of their latest events."""
    max_history: NonNegativeInt = 2000
    """A user's history counts by this many of its latest events."""


class ModelSettings(Section):
    name: Annotated[str, Field(pattern=r"^\w[\w.+ -]*$")] = "tagnn"
    """Names the run."""
    architecture: str = "tagnn"
    """One of ours, or your own class, as module.Class."""
    options: dict[str, bool | int | float | str] = {}
    """The architecture's own settings, as model.options.NAME=VALUE."""
    dim: PositiveInt = 100
    """The size d of item vectors."""
    steps: PositiveInt = 1
    """Steps of message passing."""
    time_aware: bool = True
    """Use the time-aware matrices (Eq. 1-3)."""
    neighbours: bool = True
    """Use the neighbour graph (Eq. 15-17)."""
    normalised: bool = False
    """Unit-length vectors with a learnt scale, and means in place of sums over the neighbour graph's edges."""
    positions: NonNegativeInt = 0
    """Learn a vector for each of this many distances from the prefix's end."""
    dropout: Dropout = 0
    """Of the states that are read out."""
    evidence_dim: NonNegativeInt = 0
    """The width of the evidence head. 0 leaves it out."""

    def option(self, name: str) -> Any:
        if name not in self.options:
            raise UserError(f"model.architecture={self.architecture} needs model.options.{name}=VALUE.")
        return self.options[name]


class Recipe(Section):
    loss: str = "binary_cross_entropy"
    """binary_cross_entropy (the paper's Eq. 21), cross_entropy, sampled_softmax, or your own, as module.function."""
    negatives: PositiveInt = 1024
    """How many items sampled_softmax draws for each step."""
    learning_rate: PositiveFloat = 0.01
    """Adam's rate."""
    item_rate_factor: PositiveFloat = 1
    """The item vectors' rate, as a multiple of that."""
    averaging: bool = False
    """Validate and keep a running average of the weights."""
    batch_size: PositiveInt = 256
    """Samples a step, over all ranks together."""
    patience: PositiveInt = 3
    """Stop after this many validations without a better one."""
    min_gain: NonNegativeFloat = 0
    """For patience, 'better' means by this share at least."""
    min_validation_steps: PositiveInt = 1
    """The fewest steps between validations, so that a small log is not stopped before it has been learnt."""
    final_epochs: NonNegativeInt = 2
    """Under the time split, passes over the validation and test periods once test is scored."""
    validation_samples: PositiveInt = 20_000
    """Validation scores a seeded sample of at most this size."""


class TrainerSettings(Section):
    max_epochs: NonNegativeInt = 30
    """The most passes over the training samples. With init_from, 0 only refreshes the index and histories."""
    max_steps: PositiveInt | None = None
    """The most steps."""
    val_check_interval: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of an epoch between validations."""
    accelerator: Literal["auto", "cpu", "gpu"] = "auto"
    """'auto' takes a CUDA GPU if there is one."""
    devices: PositiveInt = 1
    """Processes on each node. Unless set, torchrun or Slurm decides this and the next."""
    num_nodes: PositiveInt = 1
    """Machines."""
    precision: Literal["auto", "32", "32-true", "bf16-mixed"] = "auto"
    """'auto' takes bf16 where the hardware has it."""
    workers: NonNegativeInt = 0
    """Loader processes for each rank."""
    checkpoint_seconds: NonNegativeFloat = 300
    """The time between checkpoints. Each validation also writes one."""
    timeout_seconds: PositiveInt = 600
    """A rank that waits this long for another gives it up for dead."""
    enable_progress_bar: bool = True
    """Show progress bars."""


class LoggerSettings(Section):
    mode: Literal["offline", "online", "disabled"] = "offline"
    """Whether W&B writes to the run's folder, to its server, or not at all."""
    project: str = "tagnn"
    """The W&B project."""
    entity: str | None = None
    """The W&B team."""
    group: str | None = None
    """The W&B group. A sweep names one for its trials."""
    artifact: bool = False
    """Also log the weights and settings as an artifact. The index and histories are never sent."""


class Settings(Section):
    """All that preparing and training take."""

    data: DataSettings = DataSettings()
    graph: GraphSettings = GraphSettings()
    model: ModelSettings = ModelSettings()
    train: Recipe = Recipe()
    trainer: TrainerSettings = TrainerSettings()
    logger: LoggerSettings = LoggerSettings()
    output: str | None = None
    """The run's folder. Unset: one under runs/, named from the settings."""
    init_from: str | None = None
    """A model folder whose weights and settings to start from."""
    allow_shrinking: bool = False
    """Go on when the log lacks most of the items or users of init_from, which are then dropped."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the weights, the order of samples, negatives and dropout."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.data.path and self.data.table:
            raise ValueError("set data.path or data.table, not both")
        if not self.trainer.max_epochs and not self.init_from:
            raise ValueError("trainer.max_epochs=0 learns nothing, so it needs init_from=MODEL_FOLDER")
        return self

    @model_validator(mode="after")
    def _known_code(self) -> Self:
        named = {
            "model.architecture": (self.model.architecture, ARCHITECTURES),
            "train.loss": (self.train.loss, LOSSES),
        }
        for key, (name, ours) in named.items():
            module, dot, _ = name.partition(".")
            if name not in ours and not (dot and module and find_spec(module)):
                raise ValueError(f"{key}={name}: choose from {', '.join(ours)}, or name code that Python can import")
        return self

    def graph_for_model(self) -> GraphSettings:
        """The graph settings, with those left unset following what the model needs."""
        model, needs = self.model, {"hops": self.model.steps}
        needs |= {"evidence": CANDIDATES} if model.evidence_dim else {}
        needs |= {"max_positions": model.positions} if model.positions else {}
        return GraphSettings.model_validate(needs | self.graph.model_dump(exclude_unset=True))
