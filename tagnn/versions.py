"""Versions of the rules that make stored data. Raise one whenever its rule's results change.

Prepared data and model folders record them, so that nothing made by one rule is used with another.
"""

from pydantic import BaseModel, ConfigDict

from tagnn.errors import UserError


class Versions(BaseModel):
    """The defaults are those of format 1, which records none."""

    model_config = ConfigDict(frozen=True)

    reading: int = 1  # from a log's cells to ids and times
    graphs: int = 1  # the user graph and the neighbour graph
    evidence: int = 1  # the candidates and their features

    def require_features(self, evidence: bool, source: object, remedy: str) -> None:
        """Refuse shards or weights whose features are not the ones that this code computes."""
        for name in ["graphs", *["evidence"] * evidence]:
            if (theirs := getattr(self, name)) != (ours := getattr(CURRENT, name)):
                raise UserError(f"{source} was made with version {theirs} of the {name}, not {ours}. {remedy}")


CURRENT = Versions(reading=2, graphs=1, evidence=1)
