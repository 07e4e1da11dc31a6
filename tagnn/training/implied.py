"""Settings that follow from the prepared data, or from the model that a warm start begins with."""

from collections.abc import Sequence
from typing import Any, TypeVar

from tagnn.cli import keys_in, parse
from tagnn.config import Settings
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared
from tagnn.errors import UserError
from tagnn.serving.card import read_card

S = TypeVar("S", bound=Settings)


def with_implied(settings: S, arguments: Sequence[str]) -> S:
    """``arguments`` are those that gave ``settings``, and they keep the last word."""
    data, named = settings.data, bool({"model", "experiment", "--config"} & keys_in(arguments))
    has_log = bool(data.path or data.table or data.dataset)
    if settings.init_from:
        return parse(type(settings), arguments, _inherited(settings, named, has_log))
    if named or has_log or not data.prepared:
        return settings
    if Prepared(Location.of(data.prepared)).manifest.settings.graph.evidence:
        return settings
    return parse(type(settings), ["model=tagnn", *arguments])  # It was prepared for the paper's model.


def _inherited(settings: Settings, named: bool, has_log: bool) -> dict[str, Any]:
    card = read_card(str(settings.init_from))
    tree = {} if named else card.model_dump(include={"model", "train", "graph"} if has_log else {"model", "train"})
    if has_log:
        if settings.data.split != "time":
            raise UserError("a warm start holds out the latest sessions, so it needs data.split=time.")
        tree["data"] = card.log.model_dump(exclude_defaults=True, exclude={"encoding"})
        if settings.trainer.max_epochs:
            tree["data"]["new_after_ms"] = card.learnt_until_ms
        elif not settings.data.prepared:  # Only the index is wanted.
            tree["data"]["max_samples"] = 1
    return tree
