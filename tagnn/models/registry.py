"""From the name of an architecture to its model."""

import pkgutil
from typing import Any

from tagnn.config import ARCHITECTURES, ModelSettings
from tagnn.data.store import Store
from tagnn.errors import UserError
from tagnn.models.base import Model


def imported(name: str) -> Any:
    """What ``module.attribute`` names."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"can't import {name} ({error}). Put its module on PYTHONPATH.") from None


def model_class(settings: ModelSettings) -> type[Model]:
    found = imported(ARCHITECTURES.get(settings.architecture, settings.architecture))
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise UserError(f"model.architecture={settings.architecture} is no subclass of tagnn.models.base.Model.")
    return found


def new_model(settings: ModelSettings, store: Store) -> Model:
    return model_class(settings)(settings, store)
