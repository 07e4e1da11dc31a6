"""Seeded: one log in random forms, and damaged input for the readers of times, shards and the index."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import zlib
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tagnn import Recommender
from tagnn.data.location import Location
from tagnn.data.prepared import Prepared
from tagnn.data.shards import ShardReader
from tagnn.data.times import calendar_times, date_order_in, guess_format, guess_offsets, to_ms
from tagnn.errors import UserError
from tests.helpers import sessions_in as read

NAMES = [
    ("user", "session", "item", "time"),
    ("UserID", "Session Id", "product_id", "Timestamp"),
    ("user_id:token", "session_id:token", "item_id:token", "timestamp:float"),
]
TIMES = [
    lambda moment: int(moment.timestamp()),
    lambda moment: moment.timestamp(),
    lambda moment: int(moment.timestamp()) * 1000,
    lambda moment: int(moment.timestamp()) * 10**9,
    lambda moment: moment,
    lambda moment: moment.astimezone(timezone(timedelta(hours=-3, minutes=-30))).isoformat(),
    *(
        lambda moment, pattern=pattern: moment.strftime(pattern)
        for pattern in ("%Y%m%d%H%M%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT")
    ),
]
ID_TYPES = [int, float, str, lambda number: Decimal(f"{number}.000")]
ODD_IDS = ["007", "NA", "é𝒳", 'a "b"', "c,d;e|f", '7"', '"x', "back\\slash", "=1", "12345678901234567890"]


def random_events(rng):
    items, start = rng.choice([list(range(1, 30)), ODD_IDS]), datetime(2024, 4, rng.choice([3, 20]), tzinfo=UTC)
    sessions = [(number + 1, rng.choice([None, 5, 6])) for number in range(6)]
    moments = (start + timedelta(seconds=second) for second in rng.sample(range(1, 80_000), 30))
    return [
        (user, session, rng.choice(items), moment) for moment in moments for session, user in [rng.choice(sessions)]
    ]


def as_delimited(rng, names, rows):
    """Also returns the settings that this dialect may need."""
    separator, null, has_header = rng.choice(",;\t|"), rng.choice(["", "NULL", "\\N"]), rng.random() < 0.8
    rows = [names] * has_header + [[null if cell is None else str(cell) for cell in row] for row in rows]
    settings, ending = {} if has_header else {"names": names}, rng.choice(["\n", "\r\n", "\r"])
    if (quoting := rng.choice(["double", "all", "backslash", "none"])) in ("double", "all"):
        style = csv.QUOTE_ALL if quoting == "all" else csv.QUOTE_MINIMAL
        csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=ending, quoting=style).writerows(rows)
        return text.getvalue(), settings

    def escaped(cell):
        return json.dumps(cell, ensure_ascii=False) if quoting == "backslash" and cell != null else cell

    separator = "\t" if quoting == "none" else separator
    return "".join(separator.join(map(escaped, row)) + ending for row in rows), settings | {"quoting": quoting}


def saved_at_random(rng, events, file):
    names, spell, kinds = rng.choice(NAMES), rng.choice(TIMES), rng.choices(ID_TYPES, k=3)
    rows = [
        [*(kind(cell) if isinstance(cell, int) else cell for kind, cell in zip(kinds, ids, strict=True)), spell(moment)]
        for *ids, moment in events
    ]
    dated = {"date_order": "mdy" if "/" in str(rows[0][3]) else "dmy"} if events[0][3].day <= 12 else {}
    order = rng.sample(range(4), 4)
    names, rows = [names[n] for n in order], [[row[n] for n in order] for row in rows]
    records, form = [dict(zip(names, row, strict=True)) for row in rows], rng.choice(["text"] * 3 + ["json", "parquet"])
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), file, row_group_size=rng.choice([7, 100]))
        return dated
    if form == "json":
        records = [{"event": record} for record in records] if rng.random() < 0.3 else records
        forms = [json.dumps(records, default=str), "\n".join(json.dumps(record, default=str) for record in records)]
        text, settings = rng.choice(forms), {}
    else:
        text, settings = as_delimited(rng, names, rows)
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"])
    file.write_bytes(rng.choice([bytes, gzip.compress, bz2.compress, lzma.compress])(text.encode(encoding)))
    return settings | dated | ({"encoding": encoding} if encoding == "utf-16" else {})


@pytest.mark.parametrize("seed", range(300))
def test_a_log_in_any_form_gives_its_events_or_names_the_setting_that_it_needs(seed, tmp_path):
    rng, file = random.Random(seed), tmp_path / "log"
    needed = saved_at_random(rng, events := random_events(rng), file)
    given = {}
    while True:
        try:
            sessions = read(file, **given)
            break
        except UserError as refusal:
            named = {key: value for key, value in needed.items() if f"data.{key}" in str(refusal) and key not in given}
            assert named, refusal  # noqa: PT017
            given |= named
    found = {
        (user, name, item, second)
        for name, user, items, times in sessions
        for item, second in zip(items, times, strict=True)
    }
    assert found == {
        (user and str(user), str(name), str(item), moment.timestamp()) for user, name, item, moment in events
    }


def mutated(rng, content):
    content, place = bytearray(content), rng.randrange(len(content))
    match rng.randrange(4):
        case 0:
            content[place] ^= 1 << rng.randrange(8)
        case 1:
            content[place : place + 8] = rng.choice([b"\0", b"\xff", b"\x7f"]) * len(content[place : place + 8])
        case 2:
            content[place:place] = content[rng.randrange(len(content)) :][: rng.randrange(1, 9)]
        case 3:
            del content[place:]
    return bytes(content)


def test_any_text_is_a_time_or_none():
    rng, moment = random.Random(0), datetime(2024, 4, 15, 14, 15, tzinfo=UTC)
    seeds = [str(spell(moment)).encode() for spell in TIMES] + [b"9" * 400, b"1e400", b"0001-01-01 00:00+23:59"]
    for _ in range(150):
        cells = pa.array([mutated(rng, rng.choice(seeds)).decode(errors="replace") for _ in range(rng.randint(1, 20))])
        calendar_times(cells)
        for name in (
            guess_format(cells),
            "date",
            "compact",
            "unix",
            "ns",
            "excel",
            "mmdd",
            "%d %d",
            "%Y%z",
            guess_offsets(cells),
        ):
            times = to_ms(cells, name, date_order_in(cells)).to_pylist()
            assert len(times) == len(cells)
            assert all(time is None or abs(time) < 2.6e14 for time in times)


def test_a_damaged_log_is_read_or_refused(tmp_path):
    rng, file, refused = random.Random(0), tmp_path / "log", 0
    for _ in range(200):
        settings = saved_at_random(rng, random_events(rng), file)
        file.write_bytes(mutated(rng, file.read_bytes()))
        try:
            read(file, **settings)
        except UserError:
            refused += 1
    assert 50 < refused < 200


def test_a_damaged_shard_gives_its_samples_or_is_refused(released):
    rng, prepared = random.Random(0), Prepared(Location.of(released / "prepared"))
    [shard] = prepared.manifest.shards["final"]

    def blocks():
        return list(map(ShardReader(prepared.shard_folder, shard).block, range(shard.blocks)))

    file = prepared.shard_folder / shard.name
    whole, expected = file.read(), blocks()
    for _ in range(200):
        file.write(mutated(rng, whole))
        with suppress(UserError):
            assert blocks() == expected


@pytest.mark.parametrize("table", ["sessions", "items", "users"])
def test_a_damaged_index_answers_or_is_refused_even_if_its_checksum_fits(released, table):
    rng, folder, refused = random.Random(0), released / "models/tagnn_plus", 0
    name, card = f"{table}-00000.arrow", json.loads((folder / "model.json").read_text())
    whole = (folder / "index" / name).read_bytes()
    for _ in range(150):
        Location.of(folder / "index" / name).write(content := mutated(rng, whole))
        card["index_files"][name], card["checksums"][f"index/{name}"] = len(content), zlib.crc32(content)
        (folder / "model.json").write_text(json.dumps(card))
        try:
            recommender = Recommender.load(folder)
            for number in range(12):
                assert np.isfinite([p for _, p in recommender.recommend([f"{number}.0"], f"user-{number}")]).all()
        except UserError:
            refused += 1
    assert refused > 75
