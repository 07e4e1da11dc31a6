"""Recommend the next items for each session of a log, as one independent request.

    python -m tagnn.recommend model_dir=RUN/model input=SESSIONS output=FILE.csv k=20

The log is read as the training log was; data.* keys change that.
"""

from tagnn import cli
from tagnn.serving.settings import RecommendSettings


def main(settings: RecommendSettings) -> None:
    cli.require("recommend", "torch")
    from tagnn.data.files import find_files
    from tagnn.data.location import Location
    from tagnn.data.privacy import closed_to, withholding
    from tagnn.data.spool import spooled
    from tagnn.serving.answer_files import answer_schema, check_target, write_answers
    from tagnn.serving.card import read_card

    files, target, lists = list(find_files(settings.input)), Location.of(settings.output), settings.item_lists()
    check_target(target, files)
    rules = read_card(settings.model_dir).rules_for_files(files, settings.data)
    with withholding(closed_to(files)), spooled(files, rules) as spool:
        print(spool.report)
        from tagnn.memory import reuse_freed_memory
        from tagnn.serving.bulk import answer_rows
        from tagnn.serving.engine import Engine

        reuse_freed_memory()
        engine, schema = Engine(settings.model_dir), answer_schema(spool.shared_ids)
        wishes = settings.wishes(engine, lists)
        if wishes.barred is not None:
            print(
                f"exclude and allow leave {int((~wishes.barred).sum()):,} of the model's {len(wishes.barred):,} items."
            )
        batches = (rows for part in spool.parts for rows in answer_rows(engine, part, wishes, schema))
        sessions, fallbacks, escaped = write_answers(batches, schema, target)
    if escaped:
        print(f"{escaped:,} cells have a leading apostrophe, lest a spreadsheet run them. A .parquet output is exact.")
    if fallbacks:
        print(f"{fallbacks:,} sessions hold no item that the model knows. They get recent popular items, with score 0.")
    print(f"Wrote {settings.output}: recommendations for {sessions:,} sessions.")
    print("Next, for single requests:", cli.command_line("tagnn.serve", f"model_dir={settings.model_dir}"))


if __name__ == "__main__":
    cli.run(main, RecommendSettings, __doc__)
