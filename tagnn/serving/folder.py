"""The model folder: weights, the store and settings, with no pickle and no path outside itself."""

import zlib
from pathlib import Path

import safetensors.torch

from tagnn.config import LogSettings, Recipe
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared
from tagnn.data.publishing import replacing
from tagnn.data.records import write_record
from tagnn.data.store import Store
from tagnn.errors import DamageError
from tagnn.models.base import Model
from tagnn.models.registry import new_model
from tagnn.serving.card import CARD, INDEX, WEIGHTS, Card, read_card

OWN_FILES = rf"{CARD}|{WEIGHTS}|{INDEX}/(sessions|items|users)-\d+\.arrow"


def save_model(folder: Path, model: Model, recipe: Recipe, prepared: Prepared, learnt_until_ms: int) -> None:
    manifest = prepared.manifest
    # Copies, since a recurrent layer's weights share one buffer on a GPU.
    weights = safetensors.torch.save({name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()})
    index = {
        f"{INDEX}/{name}": manifest.checksums.get(name) or (prepared.index_folder / name).checksum()
        for name in manifest.index_files
    }
    log = manifest.settings.data.model_dump(include=set(LogSettings.model_fields))
    card = Card(
        versions=manifest.versions,
        model=model.settings,
        train=recipe,
        graph=manifest.settings.graph,
        log=LogSettings.model_validate(log | {"date_order": manifest.date_order, "max_bad_rows": 0}),
        columns=manifest.columns,
        timeless=manifest.timeless,
        index_files=manifest.index_files,
        checksums=index | {WEIGHTS: zlib.crc32(weights)},
        last_event_ms=manifest.periods.last_event_ms,
        learnt_until_ms=learnt_until_ms,
    )
    with replacing(Location.of(folder), OWN_FILES) as draft:
        for name in manifest.index_files:
            (prepared.index_folder / name).copy_to(draft / INDEX / name)
        (draft / WEIGHTS).write(weights)
        write_record(draft / CARD, card)
        verify(draft, card, "Repeat the command.")


def verify(folder: Location, card: Card, remedy: str) -> None:
    for name, checksum in card.checksums.items():
        if not (folder / name).exists():
            raise DamageError(f"{folder / name} is missing. {remedy}")
        if (folder / name).checksum() != checksum:
            raise DamageError(f"{folder / name} is damaged: its checksum differs. {remedy}")


def load_model(path: str | Path) -> tuple[Card, Model]:
    folder, card = Location.of(path), read_card(path)
    card.versions.require_features(bool(card.model.evidence_dim), path, "Train it again.")
    verify(folder, card, "Copy the model folder again.")
    store = Store(folder / INDEX, card.index_files, {}, card.versions)
    model = new_model(card.model, store)
    try:
        model.load_state_dict(safetensors.torch.load((folder / WEIGHTS).read()))
    except (RuntimeError, safetensors.SafetensorError):
        raise DamageError(f"{folder / WEIGHTS} does not fit the model that {CARD} describes.") from None
    return card, model.eval().requires_grad_(False)
