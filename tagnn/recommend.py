"""Recommend the next items for each session of a log, as one independent request.

    python -m tagnn.recommend model_dir=RUN/model input=SESSIONS output=FILE.csv k=20

The log is read as the training log was; data.* keys change that.
"""

from tagnn import cli
from tagnn.errors import UserError
from tagnn.serving.settings import RecommendSettings


def main(settings: RecommendSettings) -> None:
    cli.require("recommend", "duckdb", "torch")
    from tagnn.data.files import find_files
    from tagnn.data.location import Location
    from tagnn.data.spool import spooled
    from tagnn.serving.card import read_card

    files, target = list(find_files(settings.input)), Location.of(settings.output)
    if not target.name.lower().endswith((".csv", ".parquet")) or target in files:
        raise UserError(f"output={settings.output}: give a .csv or .parquet file that is not part of the input.")
    with spooled(files, read_card(settings.model_dir).rules_for_files(files, settings.data)) as spool:
        print(spool.report)
        from tagnn.memory import reuse_freed_memory
        from tagnn.serving.bulk import answer_rows, answer_schema, write_answers
        from tagnn.serving.engine import Engine

        reuse_freed_memory()
        engine, schema = Engine(settings.model_dir), answer_schema(spool.shared_ids)
        wishes = settings.wishes(engine)
        batches = (rows for part in spool.parts for rows in answer_rows(engine, part, wishes, schema))
        sessions, fallbacks = write_answers(batches, schema, target)
    if fallbacks:
        print(f"{fallbacks:,} sessions hold no item that the model knows. They get recent popular items, with score 0.")
    print(f"Wrote {settings.output}: recommendations for {sessions:,} sessions.")
    print("Next, for single requests:", cli.command_line("tagnn.serve", f"model_dir={settings.model_dir}"))


if __name__ == "__main__":
    cli.run(main, RecommendSettings, __doc__)
