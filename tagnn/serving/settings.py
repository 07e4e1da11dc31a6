"""The settings of the commands that show a model folder a log."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from tagnn.config import LogSettings, Section

if TYPE_CHECKING:
    from tagnn.serving.engine import Engine, Wishes


class ModelAndLog(Section):
    model_dir: str
    """The model folder."""
    input: str
    """The sessions: a file, folder, glob or URI."""
    data: LogSettings = LogSettings()


class RecommendSettings(ModelAndLog):
    output: str = "recommendations.csv"
    """A .csv or .parquet file, with the columns session, rank, item and score."""
    k: PositiveInt = 20
    """Items for each session."""
    hide_seen: bool = False
    """Never recommend an item that is in the session."""
    exclude: list[str] = []
    """Items never to recommend, as [a,b]."""
    allow: list[str] = []
    """Recommend only these items, as [a,b]."""

    def wishes(self, engine: "Engine") -> "Wishes":
        import pyarrow as pa

        from tagnn.serving.engine import Wishes

        exclude, allow = (pa.array(ids, pa.string()) if ids else None for ids in (self.exclude, self.allow))
        return Wishes(self.k, engine.barred(exclude, allow), self.hide_seen)
