"""Recommend the next items for each session of a log, as one independent request.

    python -m tagnn.recommend model_dir=RUN/model input=SESSIONS output=FILE.csv k=20

The log is read as the training log was; data.* keys change that.
"""

from pydantic import PositiveInt

from tagnn import cli
from tagnn.config import LogSettings, Section
from tagnn.errors import UserError


class RecommendSettings(Section):
    model_dir: str
    """The model folder."""
    input: str
    """The sessions: a file, folder, glob or URI."""
    output: str = "recommendations.csv"
    """A .csv or .parquet file, with the columns session, rank, item and score."""
    k: PositiveInt = 20
    """Items for each session."""
    data: LogSettings = LogSettings()


def main(settings: RecommendSettings) -> None:
    from tagnn.data.files import find_files
    from tagnn.data.location import Location
    from tagnn.data.requests import read_requests, with_trained_columns

    files, target = list(find_files(settings.input)), Location.of(settings.output)
    if not target.name.lower().endswith((".csv", ".parquet")) or target in files:
        raise UserError(f"output={settings.output}: give a .csv or .parquet file that is not part of the input.")
    from tagnn.serving.bulk import write_answers
    from tagnn.serving.recommender import Recommender

    recommender = Recommender.load(settings.model_dir)
    card, given = recommender.card, settings.data.model_dump(exclude_unset=True)
    columns = card.log.columns.model_copy(update=given.get("columns"))
    rules = card.log.model_copy(update=given | {"columns": columns})
    requests, report = read_requests(files, with_trained_columns(rules, card.columns, files[0]))
    print(report)
    fallbacks = write_answers(recommender, requests, settings.k, target)
    if fallbacks:
        print(f"{fallbacks:,} sessions hold no item that the model knows. They get recent popular items, with score 0.")
    print(f"Wrote {settings.output}: recommendations for {len(requests.sessions):,} sessions.")
    print(f"Next, for single requests: tagnn.Recommender.load({settings.model_dir!r}).recommend([ITEM, ...])")


if __name__ == "__main__":
    cli.run(main, RecommendSettings, __doc__)
