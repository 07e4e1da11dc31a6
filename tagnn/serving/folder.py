"""The model folder: weights, the store and settings, with no pickle and no path outside itself."""

import shutil
import zlib
from pathlib import Path

import safetensors.torch

from tagnn.config import LogSettings, Recipe
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared
from tagnn.data.store import Store
from tagnn.errors import UserError
from tagnn.models.base import Model
from tagnn.models.registry import new_model
from tagnn.serving.card import CARD, INDEX, WEIGHTS, Card, read_card


def save_model(folder: Path, model: Model, recipe: Recipe, prepared: Prepared, learnt_until_ms: int) -> None:
    manifest = prepared.manifest
    draft, old = folder.with_name(f".{folder.name}.draft"), folder.with_name(f".{folder.name}.old")
    for leftover in (draft, old):
        shutil.rmtree(leftover, ignore_errors=True)
    for name in manifest.index_files:
        (prepared.folder / manifest.index_folder / name).copy_to(Location.of(draft / INDEX / name))
    # Copies, since a recurrent layer's weights share one buffer on a GPU.
    weights = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
    (draft / WEIGHTS).write_bytes(safetensors.torch.save(weights))
    log = manifest.settings.data.model_dump(include=set(LogSettings.model_fields))
    card = Card(
        model=model.settings,
        train=recipe,
        graph=manifest.settings.graph,
        log=LogSettings.model_validate(log | {"date_order": manifest.date_order, "max_bad_rows": 0}),
        columns=manifest.columns,
        index_files=manifest.index_files,
        checksums={name: _checksum(Location.of(draft / name)) for name in Location.of(draft).listing()},
        last_event_ms=manifest.periods.last_event_ms,
        learnt_until_ms=learnt_until_ms,
    )
    (draft / CARD).write_text(card.model_dump_json(indent=1), "utf-8")
    if folder.exists():
        folder.rename(old)
    draft.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def load_model(path: str | Path) -> tuple[Card, Model]:
    folder, card = Location.of(path), read_card(path)
    for name, checksum in card.checksums.items():
        if not (folder / name).exists() or _checksum(folder / name) != checksum:
            raise UserError(f"{folder / name} is missing or damaged. Copy the model folder again.")
    model = new_model(card.model, Store(folder / INDEX, card.index_files))
    try:
        model.load_state_dict(safetensors.torch.load((folder / WEIGHTS).read()))
    except RuntimeError:
        raise UserError(f"{folder / WEIGHTS} does not fit the model that {CARD} describes.") from None
    return card, model.eval().requires_grad_(False)


def _checksum(file: Location) -> int:
    checksum = 0
    with file.open() as stream:
        while block := stream.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum
