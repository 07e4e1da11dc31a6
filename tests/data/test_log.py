"""Logs as people save them. Spark's executors run the same reader."""

import bz2
import gzip
import json
import lzma
import time
import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tagnn.data.times import guess_format, to_ms
from tagnn.errors import UserError
from tests.helpers import sessions_in as read

T = 1_713_190_500  # 2024-04-15 14:15:00 UTC
CLEAN = f"user,session,item,time\nu1,s1,A,{T}\nu1,s1,é,{T + 3}\nu2,s2,007,{T + 1}\nu2,s2,7,{T + 1}\n"
EXPECTED = [("s1", "u1", ["A", "é"], [T, T + 3]), ("s2", "u2", ["007", "7"], [T + 1, T + 1])]
RECORDS = [dict(zip(CLEAN.split()[0].split(","), line.split(","), strict=True)) for line in CLEAN.split()[1:]]


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\nu2", "\n\n,,,\n  \nu2") + "\n\n",
    "title": 'Clicks, "April"; by item\n,,,\n' + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "other names": CLEAN.replace("user,session,item,time", "UserId,SESSION_ID,Product ID,Timestamp"),
    "a cell of two lines": CLEAN.replace("\n", ',"one, ""1""\ntwo"\n').replace('"one, ""1""\ntwo"', "note", 1),
    "json lines": "".join(json.dumps(row | {"time": int(row["time"]), "more": {}}) + "\n\n" for row in RECORDS),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_as_the_clean_file(saved, form):
    assert read(saved(FORMS[form])) == EXPECTED


def test_compressed_files_read_as_plain_ones(saved, tmp_path):
    for suffix, compress in {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.items():
        assert read(saved(compress(CLEAN.encode()), f"log.csv.{suffix}")) == EXPECTED
    assert read(saved(pa.compress(FORMS["json lines"].encode(), "zstd", True), "log.jsonl.zst")) == EXPECTED
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("log.csv", CLEAN)
    assert read(tmp_path / "log.zip") == EXPECTED
    with pytest.raises(UserError, match=r"cut.csv.gz can't be read"):
        read(saved(gzip.compress(CLEAN.encode())[:-12], "cut.csv.gz"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_is_a_setting_and_never_a_guess(saved, encoding):
    assert read(saved(CLEAN.encode(encoding)), encoding=encoding) == EXPECTED
    with pytest.raises(UserError, match=r"data\.encoding"):
        read(saved(CLEAN.encode(encoding)))


def test_undecodable_bytes_far_into_a_file_are_an_error(saved):
    with pytest.raises(UserError, match=r"data\.encoding"):
        read(saved((CLEAN + f"u,s,A,{T}\n" * 50_000).encode() + b"u,s,\xe9,1\n"))


@pytest.mark.parametrize("path", ["", "*.csv", "{a,b}.csv", "[ab].*"])
def test_files_may_differ_in_column_order_and_time_unit(saved, tmp_path, path):
    saved(f"user,session,item,time\nu1,s1,é,{T + 3}\nu2,s2,007,{T + 1}\n", "a.csv")
    saved(f"time;item;session;user\n{T + 1}000;7;s2;u2\n{T}000;A;s1;u1\n", "b.csv")
    for name, content in {"c.csv": "user,session,item,time\n", "d.csv": "", "_SUCCESS": "x", ".a.csv.crc": "x"}.items():
        saved(content, name)
    assert read(tmp_path / path) == EXPECTED


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
@pytest.mark.parametrize(
    "cell",
    [
        *(T, float(T), T * 10**3, T * 10**6, T * 10**9, f"{T}.000", f"{T}000", "20240415141500", "20240415T141500Z"),
        *("2024-04-15 14:15", "2024-04-15T14:15:00Z", "2024-04-15T16:15:00.000+02:00", "2024-04-15 09:15:00 -0500"),
        *("2024/4/15 2:15:00 PM", "15.04.2024 14:15", "15/04/24 14:15:00", "2024-04-15 14:15:00 UTC"),
        *("15-Apr-2024 14:15", "April 15, 2024 2:15 pm", "Mon, 15 Apr 2024 14:15:00 GMT", "15/Apr/2024:14:15:00 +0000"),
        *(datetime(2024, 4, 15, 14, 15), datetime(2024, 4, 15, 14, 15, tzinfo=UTC)),
    ],
    ids=repr,
)
def test_each_spelling_of_a_time_is_one_moment_in_any_zone(cell, zone, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        cells = pa.array([cell])
        found = to_ms(cells, guess_format(cells, "log"), "dmy").to_pylist()
    time.tzset()
    assert found == [T * 1000]


@pytest.mark.parametrize("cell", ["2024-02-30", "2024-04-15 25:00", "soon", "1.71319E+09", "2024-04-15 14:15 EST"])
def test_what_is_no_time_is_not_read_as_one(cell):
    cells = pa.array([cell])
    assert to_ms(cells, guess_format(cells, "log")).null_count == 1


def test_a_pattern_or_a_spreadsheets_day_numbers_can_be_named(saved):
    assert read(saved("user,item,time\nu,A,15|4|2024 14h15\n"), time_format="%d|%m|%Y %Hh%M")[0][3] == [T]
    serial = saved("user,item,time\nu,A,45397.59375\n")
    assert read(serial, time_format="excel")[0][3] == [T]
    with pytest.raises(UserError, match=r"data\.time_format=excel"):
        read(serial)


def test_day_and_month_are_told_apart_by_the_whole_log_or_by_the_setting(saved, tmp_path):
    april_3, march_4 = 1_712_102_400, 1_709_510_400
    first = saved("user,item,time\nu,A,03/04/2024\n", "a.csv")
    with pytest.raises(UserError, match=r"data\.date_order=dmy"):
        read(first)
    assert read(first, date_order="dmy")[0][3] == [april_3]
    saved("user,item,time\nv,A,04/15/2024\n", "b.csv")
    assert read(tmp_path)[0][3] == [march_4]


def test_parquet_ids_and_timestamps_keep_their_values(tmp_path):
    times = pa.array([T * 10**9, (T + 3) * 10**9], pa.timestamp("ns", "Europe/Paris"))
    items = pa.array([2**64 - 1, 0], pa.uint64())
    pq.write_table(
        pa.table({"user": [17850.0, None], "session": [5, 5], "item": items, "time": times}), tmp_path / "log"
    )
    assert read(tmp_path / "log") == [("5", "17850", [str(2**64 - 1), "0"], [T, T + 3])]


def test_a_user_written_as_a_float_is_the_same_user(saved):
    assert [user for _, user, _, _ in read(saved(f"user,item,time\n17850.0,A,{T}\n17850,B,{T}\n"))] == ["17850"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,item,sku,time\nu,A,B,1\n", r"item or sku.*data\.columns\.item"),
        ("user,thing,time\nu,A,1\n", r"data\.columns\.item=NAME.*user, thing, time"),
        ("item,time\nA,1\n", r"data\.columns\.user"),
        (CLEAN + "\nu3,s3,A\n", r"log.csv, row 7: 3 cells where the header has 4.*data.max_bad_rows=1"),
        ("title\n" + CLEAN + "u3,s3,A,1,2\nu3,s3,,1\n", r"row 7: 5 cells.*2 unreadable"),
        (CLEAN + "u3,s3,A,soon\n", "row 6: can't read the time 'soon'"),
        (CLEAN + f"u3,s3,,{T}\n", "row 6: no item"),
        (CLEAN + f"u3,s3,1.23457E+15,{T}\n", "row 6: a spreadsheet has rounded"),
        (FORMS["json lines"] + "{oops\n", "row 9: not a JSON object"),
        ("# exported\n" + FORMS["json lines"], "row 1: not a JSON object"),
    ],
)
def test_bad_input_is_named_with_its_fix(saved, content, message):
    with pytest.raises(UserError, match=message):
        read(saved(content))


def test_bad_rows_can_be_allowed(saved):
    assert read(saved(CLEAN.replace("\nu2", "\nu3,s3\nu2")), max_bad_rows=2) == EXPECTED


@pytest.mark.parametrize("rows_after", [3, 600_000])
@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("stray", [f'u,s,"A,{T},\n', f'u,s,A,{T},"note\n'])
def test_a_stray_quote_never_swallows_rows_silently(saved, stray, closed, rows_after):
    row = f"u,s,A,{T},\n"
    content = "user,session,item,time,note\n" + row + stray + row * rows_after + f'u,s,A,{T},5"\n' * closed + row
    with pytest.raises(UserError, match=r"row 3.*a quote opens"):
        read(saved(content), max_bad_rows=1000)


def test_the_condition_comes_before_the_count_of_bad_rows(saved):
    log = (
        CLEAN.replace("\n", ",click,2\n").replace("time,click,2", "time,action,n")
        + f"u1,s1,,{T},search,2\nu,s,A,{T},click,0\n"
    )
    assert read(saved(log), where="action = 'click' AND n > 0") == EXPECTED


def test_the_layouts_of_the_papers_datasets(saved):
    competition = "user_id,item_id,cat_id,seller_id,brand_id,time_stamp,action_type\n"
    competition += "1,10,1,1,,1111,0\n1,11,1,1,1,0829,0\n1,12,1,1,1,0829,2\n1,13,1,1,1,829,0\n"
    assert [(s, items) for s, _, items, _ in read(saved(competition))] == [("1111", ["10"]), ("0829", ["11", "13"])]
    layouts = [
        f"UserId\tItemId\tSessionId\tTime\n1\t11\t5\t{T + 1}.0\n1\t10\t5\t{T}.0\n",
        f"UserId\tSessionId\tItemId\tTime\tArtistId\n1\t5\t10\t{T}\t9\n1\t5\t11\t{T + 1}\t9\n",
        f'UserId\tSessionId\tItemId\tTime\tArtist\n1\t5\t10\t{T}\tA, "B"\n1\t5\t11\t{T + 1}\t\n',
    ]
    for layout in layouts:
        assert read(saved(layout)) == [("5", "1", ["10", "11"], [T, T + 1])]
