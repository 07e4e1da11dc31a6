"""The model folder: weights, the store and settings, with no pickle and no path outside itself."""

import shutil
from pathlib import Path

import safetensors.torch
from pydantic import BaseModel

from tagnn.config import Columns, GraphSettings, LogSettings, ModelSettings
from tagnn.data.location import Listing, Location
from tagnn.data.prepared import Prepared, read_versioned
from tagnn.data.store import Store
from tagnn.errors import UserError
from tagnn.models.tagnn import TAGNN

FORMAT = 1
CARD, WEIGHTS, INDEX = "model.json", "weights.safetensors", "index"


class Card(BaseModel):
    format: int = FORMAT
    model: ModelSettings
    graph: GraphSettings
    log: LogSettings
    columns: Columns  # as found in the training log
    index_files: Listing
    last_event_ms: int


def save_model(folder: Path, model: TAGNN, prepared: Prepared) -> None:
    manifest = prepared.manifest
    draft, old = folder.with_name(f".{folder.name}.draft"), folder.with_name(f".{folder.name}.old")
    for leftover in (draft, old):
        shutil.rmtree(leftover, ignore_errors=True)
    for name in manifest.index_files:
        (prepared.folder / manifest.index_folder / name).copy_to(Location.of(draft / INDEX / name))
    (draft / WEIGHTS).write_bytes(safetensors.torch.save(model.state_dict()))
    log = manifest.settings.data.model_dump(include=set(LogSettings.model_fields))
    card = Card(
        model=model.settings,
        graph=manifest.settings.graph,
        log=LogSettings.model_validate(log | {"date_order": manifest.date_order, "max_bad_rows": 0}),
        columns=manifest.columns,
        index_files=manifest.index_files,
        last_event_ms=manifest.periods.last_event_ms,
    )
    (draft / CARD).write_text(card.model_dump_json(indent=1), "utf-8")
    if folder.exists():
        folder.rename(old)
    draft.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def load_model(path: str | Path) -> tuple[Card, TAGNN, Store]:
    folder = Location.of(path)
    if not (folder / CARD).exists():
        hint = f"Did you mean {Path(path) / 'model'}?" if (folder / "model" / CARD).exists() else "Give RUN/model."
        raise UserError(f"{path} is not a model folder: it has no {CARD}. {hint}")
    card = read_versioned(folder / CARD, Card, FORMAT)
    store = Store(folder / INDEX, card.index_files)
    model = TAGNN(card.model, len(store.items))
    try:
        model.load_state_dict(safetensors.torch.load((folder / WEIGHTS).read()))
    except (safetensors.SafetensorError, RuntimeError, FileNotFoundError):
        raise UserError(f"{folder / WEIGHTS} is missing or damaged. Copy the model folder again.") from None
    return card, model.eval().requires_grad_(False), store
