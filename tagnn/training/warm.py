"""A warm start: an earlier model's weights, in a model of today's items and users."""

from tagnn.data.store import UNKNOWN
from tagnn.errors import UserError
from tagnn.models.base import Model
from tagnn.models.baselines.counting import Counting
from tagnn.serving.folder import load_model

_FREE = {"name", "dropout"}


def warm_start(model: Model, folder: str) -> None:
    """Rows are matched by id. Those of new ids keep their fresh values, and those of vanished ids are dropped."""
    if isinstance(model, Counting):
        raise UserError(f"model={model.settings.name} only counts, which is as quick anew. Leave init_from out.")
    _, old = load_model(folder)
    for key, value in old.settings.model_dump(exclude=_FREE).items():
        if value != (ours := getattr(model.settings, key)):
            raise UserError(f"init_from={folder} has model.{key}={value}, not {ours}. Leave model settings out.")
    weights, fresh = old.state_dict(), model.state_dict()
    for name, kind in model.ROWS_BY_ID.items():
        rows = getattr(old.store, kind).numbers(getattr(model.store, kind).ids.combine_chunks())
        known = (rows != UNKNOWN).nonzero()[0]
        if kind == "items" and not len(known):
            raise UserError(f"init_from={folder} knows none of this log's items. Is it a model of another log?")
        fresh[name][known] = weights[name][rows[known]]
        weights[name] = fresh[name]
    model.load_state_dict(weights)
