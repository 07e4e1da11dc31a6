"""A warm start: an earlier model's weights, in a model of today's items and users."""

from tagnn.config import ModelSettings
from tagnn.data.store import UNKNOWN
from tagnn.errors import UserError
from tagnn.models.base import Model
from tagnn.models.baselines.counting import Counting
from tagnn.models.registry import model_class
from tagnn.serving.card import read_card
from tagnn.serving.folder import load_model

_FREE = {"name", "dropout"}


def require_same_model(settings: ModelSettings, folder: str) -> None:
    if issubclass(model_class(settings), Counting):
        raise UserError(f"model={settings.name} only counts, which is as quick anew. Leave init_from out.")
    for key, value in read_card(folder).model.model_dump(exclude=_FREE).items():
        if value != (ours := getattr(settings, key)):
            raise UserError(f"init_from={folder} has model.{key}={value}, not {ours}. Leave model settings out.")


def warm_start(model: Model, folder: str, allow_shrinking: bool) -> str:
    """Rows are matched by id. Those of new ids keep their fresh values, and those of vanished ids are dropped.

    Returns a sentence that counts the vanished ones.
    """
    require_same_model(model.settings, folder)
    _, old = load_model(folder)
    old_rows, lost = {}, {}  # each new id's row in the old model; how many old ids have vanished, and of how many
    for kind in ("items", "users"):
        ids = getattr(old.store, kind)
        old_rows[kind] = ids.numbers(getattr(model.store, kind).ids.combine_chunks())
        lost[kind] = len(ids) - int((old_rows[kind] != UNKNOWN).sum()), len(ids)
    if lost["items"][0] == lost["items"][1]:
        raise UserError(f"init_from={folder} knows none of this log's items. Is it a model of another log?")
    counts = " and ".join(f"{count:,} of its {total:,} {kind}" for kind, (count, total) in lost.items())
    if not allow_shrinking and any(2 * count > total for count, total in lost.values()):
        raise UserError(
            f"this log lacks most of what init_from={folder} knows: {counts} would be dropped. "
            "Give the earlier days' log too, or set allow_shrinking=true."
        )
    weights, fresh = old.state_dict(), model.state_dict()
    for name, kind in model.ROWS_BY_ID.items():
        rows = old_rows[kind]
        known = (rows != UNKNOWN).nonzero()[0]
        fresh[name][known] = weights[name][rows[known]]
        weights[name] = fresh[name]
    model.load_state_dict(weights)
    return f"Starting from {folder}. {counts} are not in this log, and are dropped."
