"""Recommend the next items for each session of a log or table, on a cluster.

    spark-submit [--master ...] spark_jobs/recommend.py model_dir=RUN/model input=SESSIONS output=FOLDER k=20

Executors need tagnn[spark,recommend], and must reach the model folder.
"""

from pydantic import Field

from spark_jobs import session
from tagnn import cli
from tagnn.errors import UserError
from tagnn.serving.settings import RecommendSettings


class JobSettings(RecommendSettings):
    input: str = Field("", description="The sessions: a file, folder, glob or URI.")
    table: str | None = None
    """A Spark table to read instead."""
    output: str = Field(description="A new folder, for Parquet files with the columns session, rank, item and score.")


def main(settings: JobSettings) -> None:
    from tagnn.data.files import find_files
    from tagnn.data.location import Location
    from tagnn.data.privacy import closed_to, withholding
    from tagnn.data.publishing import remove_own
    from tagnn.serving.card import read_card

    if bool(settings.input) == bool(settings.table):
        raise UserError("set either input=SESSIONS or table=NAME.")
    card, files = read_card(settings.model_dir), list(find_files(settings.input)) if settings.input else []
    if Location.of(settings.output).exists():
        raise UserError(f"output={settings.output} exists. Choose a new folder.")
    with withholding(closed_to(files)), session.start() as spark, session.user_errors():
        from spark_jobs.answers import write_answers
        from spark_jobs.stage import SPARK_FILES

        try:
            sessions = write_answers(spark, settings, settings.table, card, files)
        except BaseException:
            remove_own(Location.of(settings.output), SPARK_FILES)
            raise
    print(f"Wrote {settings.output}: recommendations for {sessions:,} sessions.")
    print("Next, for single requests:", cli.command_line("tagnn.serve", f"model_dir={settings.model_dir}"))


if __name__ == "__main__":
    cli.run(main, JobSettings, __doc__)
