"""Next-item recommendation with time-aware graph networks."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tagnn.serving.recommender import Recommender

__all__ = ["Recommender"]


def __getattr__(name: str) -> object:
    """Import torch only when it is needed."""
    if name != "Recommender":
        raise AttributeError(f"module 'tagnn' has no attribute {name!r}")
    from tagnn.serving.recommender import Recommender

    return Recommender
