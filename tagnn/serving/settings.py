"""The settings of the commands that show a model folder a log."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from tagnn.config import LogSettings, Section

if TYPE_CHECKING:
    import pyarrow as pa

    from tagnn.serving.engine import Engine, Wishes

    ItemLists = tuple[pa.Array | None, pa.Array | None]  # exclude and allow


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
    exclude: list[str] | str | None = None
    """Items never to recommend: [a,b], or a file of ids."""
    allow: list[str] | str | None = None
    """Recommend only these items, likewise."""
    replay: bool = False
    """Each session sees only the stored sessions that had ended when it began."""

    def item_lists(self) -> "ItemLists":
        from tagnn.serving.arguments import item_setting

        return item_setting(self.exclude, "exclude"), item_setting(self.allow, "allow")

    def wishes(self, engine: "Engine", lists: "ItemLists") -> "Wishes":
        from tagnn.serving.engine import Wishes

        return Wishes(self.k, engine.barred(*lists), self.hide_seen, replay=self.replay)
