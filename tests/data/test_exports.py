"""Logs in the layouts that their owners ship. The values are invented."""

import gzip
import json
import re
import uuid
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from tagnn.cli import parse
from tagnn.config import LogSettings
from tagnn.errors import UserError
from tests.helpers import sessions_in as read

T = 1_713_190_500  # 2024-04-15 14:15:00 UTC
MIDNIGHT = 1_713_139_200


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def lists(file, **settings):
    return [items for _, _, items, _ in read(file, **settings)]


def as_advised(file):
    """Read with all the settings that the first message spells out."""
    with pytest.raises(UserError) as refusal:
        read(file)
    advice = re.findall(
        r"data\.((?:names|columns\.\w+|quoting|time_format)=(?:\[.*?]|[\w+#]+(?:\.\w+)*))", str(refusal.value)
    )
    return read(file, **parse(LogSettings, advice[::-1]).model_dump())


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (  # Yoochoose
            "4,2024-04-15T14:15:02.000Z,214500002,S\n4,2024-04-15T14:15:00.000Z,214500001,0\n",
            [("4", None, ["214500001", "214500002"], [T, T + 2])],
        ),
        (f"9,501,70,pv,{T}\n9,502,70,buy,{T + 2}\n", [("9#1", "9", ["501", "502"], [T, T + 2])]),  # Taobao
        (f"9::501::4::{T}\n9::502::5::{T + 2}\n", [("9#1", "9", ["501", "502"], [T, T + 2])]),  # MovieLens 1M
        (f"9\t501\t4\t{T}\n9\t502\t5\t{T + 2}\n", [("9#1", "9", ["501", "502"], [T, T + 2])]),  # and 100K
    ],
)
def test_a_file_without_a_header_loads_with_the_names_that_the_message_gives(saved, content, expected):
    assert as_advised(saved(content, "clicks.dat")) == expected


def test_names_are_for_the_files_that_have_no_header(saved, tmp_path):
    saved(f"u A {T}\n", "a.txt")
    saved(f"time item user\n{T + 1} B u\n", "b.txt")
    assert lists(tmp_path, names=["user", "item", "time"], separator=" ") == [["A", "B"]]
    with pytest.raises(UserError, match=r"data\.separator"):
        read(tmp_path)


def test_diginetica_is_ordered_by_its_offsets_and_has_anonymous_sessions(saved):
    log = "sessionId;userId;itemId;timeframe;eventdate\n5;NA;2;70000;2024-04-15\n5;NA;1;4000;2024-04-15\n"
    assert read(saved(log)) == [("5", None, ["1", "2"], [MIDNIGHT + 4, MIDNIGHT + 70])]


def test_instacart_is_ordered_by_the_place_in_the_basket(saved):
    log = "order_id,product_id,add_to_cart_order,reordered\n8,20,2,0\n8,10,1,1\n3,30,1,0\n"
    assert lists(saved(log)) == [["10", "20"], ["30"]]


def test_recbole_names_carry_their_types(saved):
    log = f"user_id:token\titem_id:token\trating:float\ttimestamp:float\n1\t007\t3\t{T}\n"
    assert read(saved(log, "a.inter")) == [("1#1", "1", ["007"], [T])]


@pytest.mark.parametrize("kind", ["json lines", "array", "indented", "parquet"])
def test_a_list_of_objects_is_so_many_events(saved, kind):
    events = [{"aid": 7, "ts": T * 1000, "type": "clicks"}, {"aid": 2**60 + 1, "ts": T * 1000 + 5000, "type": "carts"}]
    otto = [{"session": 1, "events": events}, {"session": 2, "events": []}, {"session": 3, "events": events[:1]}]
    forms = {"array": json.dumps(otto), "indented": "\n".join(json.dumps(row, indent=1) for row in otto)}
    file = saved((forms | {"json lines": lines(*otto), "parquet": pa.Table.from_pylist(otto)})[kind])
    assert read(file) == [("1", None, ["7", str(2**60 + 1)], [T, T + 5]), ("3", None, ["7"], [T])]
    assert lists(file, where="events.type = 'clicks'") == [["7"], ["7"]]


def test_lists_side_by_side_pair_up_or_make_a_bad_row(saved):
    rows = [{"session": "s", "item_id": [1, 2], "ts": [T + 1, T]}]
    assert lists(saved(pa.Table.from_pylist(rows))) == lists(saved(lines(*rows))) == [["2", "1"]]
    assert lists(saved(lines({"session": "s", "item_id": [3, 1, 2], "ts": T}))) == [["3", "1", "2"]]
    with pytest.raises(UserError, match="row 2: its lists differ in length"):
        read(saved(lines(*rows, {"session": "t", "item_id": [1, 2, 3], "ts": [T, T]})))


def test_a_json_array_that_is_cut_short_is_refused(saved):
    whole = json.dumps([{"user": "u", "item": "a", "time": T}] * 2)
    for end in (-1, -5):
        with pytest.raises(UserError, match="cut short"):
            read(saved(whole[:end]))


def test_an_object_is_never_an_id(saved):
    rows = [{"user": {"id": "u", "visits": n}, "ts": T + n, "product": {"id": f"p{n}", "price": n}} for n in range(2)]
    assert read(saved(lines(*rows))) == [("u#1", "u", ["p0", "p1"], [T, T + 1])]
    assert as_advised(saved(pa.table({"user": ["u"], "item": ["a"], "time": [{"at": T}]})))[0][3] == [T]


def test_segment_keeps_a_visit_whole_through_a_login(saved):
    def event(user, second, **properties):
        times = dict.fromkeys(("timestamp", "receivedAt", "sentAt"), f"2024-04-15T14:15:0{second}.000Z")
        return {"anonymousId": "d", "userId": user, "event": "Seen", "properties": properties} | times

    log = lines(event(None, 0, path="/"), event(None, 1, product_id="p", sku="P"), event("ann", 2, product_id="q"))
    assert read(saved(log)) == [("d#1", "d", ["p", "q"], [T + 1, T + 2])]


def test_snowplow_visitors_without_accounts_are_not_one_user(saved):
    log = "collector_tstamp,event,user_id,domain_userid,domain_sessionid,ti_sku,derived_tstamp\n" + "".join(
        f"2024-04-15 14:16:00,page,NULL,{device},{device}s,{item},2024-04-15 14:15:00\n"
        for device, item in (("a", "1"), ("a", "NULL"), ("b", "2"))
    )
    assert read(saved(log)) == [("as", "a", ["1"], [T]), ("bs", "b", ["2"], [T])]


@pytest.mark.parametrize("save", [lambda rows: lines(*rows), pa.Table.from_pylist], ids=["json", "parquet"])
def test_ga4_has_its_session_among_the_parameters(saved, save):
    def event(session, second, *items):
        return {
            "event_date": "20240415",
            "event_timestamp": str((T + second) * 10**6),
            "event_params": [{"key": "ga_session_id", "value": {"string_value": None, "int_value": session}}],
            "user_id": None,
            "user_pseudo_id": "1234567.8901234560",
            "items": [{"item_id": item, "item_name": "Mug"} for item in items],
        }

    rows = [event(11, 0), event(11, 1, "a", "b"), event(11, 2, "(not set)"), event(12, 3, "c")]
    user = "1234567.8901234560"
    assert read(saved(save(rows))) == [("11", user, ["a", "b"], [T + 1] * 2), ("12", user, ["c"], [T + 3])]


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["202404151415", "202404151416"], [T, T + 60]),
        (["2024041514", "2024041515"], [T - 900, T + 2700]),
        (["20240415141500123", "20240415141501"], [T + 0.123, T + 1]),
        ([T, (T + 1) * 1000, (T + 2) * 10**6, T + 3], [T, T + 1, T + 2, T + 3]),
    ],
)
def test_numbers_are_the_dates_that_they_spell(saved, cells, seconds):
    assert read(saved("session,item,time\n" + "".join(f"s,a,{cell}\n" for cell in cells)))[0][3] == seconds


def test_one_bad_cell_is_a_bad_row_and_changes_no_other(saved):
    file = saved("session,item,time\ns,a,20240415\ns,b,-1\ns,c,20240416\n")
    with pytest.raises(UserError, match="row 3: can't read the time '-1'"):
        read(file)
    assert read(file, max_bad_rows=1)[0][3] == [MIDNIGHT, MIDNIGHT + 86_400]


def test_a_decimal_comma_in_a_spreadsheets_days(saved):
    assert as_advised(saved("user;item;time\nu;a;45397,59375\n"))[0][3] == [T]


def test_wholly_unreadable_times_ask_for_their_format(saved):
    with pytest.raises(UserError, match=r"data\.time_format") as refusal:
        read(saved("user,item,time\nu,a,15 avril 2024\nu,b,16 avril 2024\n"))
    assert "max_bad_rows" not in str(refusal.value)


@pytest.mark.parametrize(
    "log",
    [
        f"session,item,event_date,event_ts\ns,b,2024-04-15,{T + 1}\ns,a,2024-04-15,{T}\n",
        f"session,item,date,timestamp\ns,b,2024-04-15,{T + 1}\ns,a,2024-04-15,{T}\n",
        "session,item,date,time\ns,b,15.04.2024,2:15:01 PM\ns,a,15.04.2024,14:15\n",
    ],
)
def test_the_finer_time_counts(saved, log):
    assert read(saved(log)) == [("s", None, ["a", "b"], [T, T + 1])]


@pytest.mark.parametrize(
    "log",
    [
        f"session,item,date,seen\ns,b,2024-04-15,{T + 1}\ns,a,2024-04-15,{T}\n",
        "session,item,date,clock\ns,b,2024-04-15,14:15:01\ns,a,2024-04-15,14:15:00\n",
        f"session,item,seen\ns,b,{T + 1}\ns,a,{T}\n",
        f"session,item,time,item,seen\ns,b,{T + 1},x,1\ns,a,{T},y,1\n",
        f"session,item,sku,ts,timestamp\ns,b,x,{T + 9},{T + 1}\ns,a,y,{T + 9},{T}\n",
    ],
)
def test_a_column_in_doubt_is_offered_in_one_message(saved, log):
    assert as_advised(saved(log)) == [("s", None, ["a", "b"], [T, T + 1])]


def test_a_date_can_be_joined_with_an_order_column(saved):
    table = pa.table({"session": ["s"] * 2, "item": ["b", "a"], "date": [date(2024, 4, 15)] * 2, "step": [2, 1]})
    assert lists(saved(table), columns={"time": "date+step"}) == [["a", "b"]]


def test_without_times_the_rows_order_counts(saved):
    assert lists(saved("session,item\ns,b\nt,c\ns,a\n")) == [["b", "a"], ["c"]]


def test_a_databases_null_is_missing_and_na_is_an_id(saved):
    log = f"user,session,item,time\nNULL,s,NA,{T}\n\\N,t,null,{T}\nNA,u,\\N,{T}\n"
    with pytest.raises(UserError, match="row 4: no item"):
        read(saved(log))
    assert read(saved(log), max_bad_rows=1) == [("s", None, ["NA"], [T]), ("t", None, ["null"], [T])]


@pytest.mark.parametrize("column", ["order_id", "session_id"])
def test_a_mostly_empty_column_cuts_no_session(saved, column):
    log = f"user,item,{column},time\nu,a,,{T}\nu,b,o1,{T + 1}\nu,c,,{T + 2}\n"
    assert lists(saved(log)) == [["a", "b", "c"]]


def test_users_count_that_only_later_files_or_rows_have(saved, tmp_path):
    saved(f"session,item,time\ns,a,{T}\n", "days/1.csv")
    saved(f"session,user_id,item,time\nt,ann,a,{T}\n", "days/2.csv")
    early = [{"session": "s", "item": "a", "time": T, "note": "x" * 10_000}] * 500
    later = saved(lines(*early, {"session": "t", "item": "a", "time": T, "user_id": "ann"}))
    for log in (tmp_path / "days", later):
        assert [user for _, user, _, _ in read(log)] == [None, "ann"]


@pytest.mark.parametrize(
    ("log", "items"),
    [
        (f'user,item,time\nu,"Pan 9\\" wide, red",{T}\nu,"a\\\\b\\"",{T}\n', ['Pan 9" wide, red', 'a\\b"']),
        (f'user,item,time\nu,"Pan 9\\" wide",{T}\n', ['Pan 9" wide']),
        (f'user\titem\ttime\ttitle\nu\ta\t{T}\t"Open\nu\tb\t{T}\tx\nu\tc\t{T}\t7" Mix\n', ["a", "b", "c"]),
        (f'user\titem\ttime\nu\t"Hi" again\t{T}\n', ['"Hi" again']),
    ],
)
def test_other_quoting_is_refused_with_its_setting(saved, log, items):
    assert as_advised(saved(log))[0][2] == items


def test_odd_quotes_in_other_columns_and_cells_of_many_lines_are_harmless(saved):
    log = f'user,item,time,name\nu,a,{T},"Cup, blue, small\nBoxed, 2 of them"\nu,"b" ,{T},"9" pan"\n'
    assert lists(saved(log)) == [["a", "b"]]
    prose = f'user,item,time,name\nu,a,{T},"one, two\nthree, four, five, six"\n'
    assert lists(saved(prose), quoting="double") == [["a"]]


def test_a_cell_of_many_lines_may_cross_a_block(saved):
    cell = "line\n" * 900
    assert lists(saved("user,item,time,name\n" + f'u,a,{T},"{cell}"\n' * 1500)) == [["a"] * 1500]


def test_parquet_ids_of_any_type_are_their_usual_text(saved):
    user = uuid.UUID(int=2**127 + 5)
    for users in (pa.array([user.bytes] * 2, pa.uuid()), pa.array([user.bytes] * 2, pa.binary(16))):
        items = pa.array([Decimal(41), Decimal(0)], pa.decimal128(38, 10))
        assert read(saved(pa.table({"user": users, "item": items, "ts": [T, T]})))[0][1:3] == (str(user), ["41", "0"])
    with pytest.raises(UserError, match="rounded the id"):
        read(saved(pa.table({"user": ["u"], "item": [2.0**60], "ts": [T]})))


def test_compression_is_told_from_the_content(saved):
    log = f"user,item,time\nu,a,{T}\n".encode()
    assert lists(saved(gzip.compress(log), "part-0001")) == lists(saved(log, "unpacked.csv.gz")) == [["a"]]


@pytest.mark.parametrize("mark", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
@pytest.mark.parametrize("path", ["", "table", "table/data", "table/data/*.parquet", "table/data/a.parquet"])
def test_a_table_format_is_refused_since_its_files_hold_deleted_rows(saved, tmp_path, mark, path):
    saved(pa.table({"user": ["erased"], "item": ["a"], "time": [T]}), "table/data/a.parquet")
    saved("{}", f"table/{mark}")
    with pytest.raises(UserError, match="Delta, Iceberg or Hudi"):
        read(tmp_path / path)


@pytest.mark.parametrize(
    "unrelated",
    [
        {"seller": {"user_id": "x"}},
        {"reviews": [{"user": "x"}, {"user": "y"}]},
        {"last": {"order_id": 1}},
        {"title": "\ud83d"},
    ],
)
def test_fields_of_other_things_take_no_role(saved, unrelated):
    rows = [
        {"visitor": "u", "item": item, "date": day} | unrelated
        for item, day in (("a", "2024-04-15"), ("b", "2024-04-17"))
    ]
    assert lists(saved(lines(*rows))) == [["a"], ["b"]]
    assert read(saved(lines(*(row | {"session": "s"} for row in rows))), columns={"user": "none"})[0][:3] == (
        "s",
        None,
        ["a", "b"],
    )
    assert read(saved(lines({"session": "s", "item": "a", "time": T} | unrelated))) == [("s", None, ["a"], [T])]


@pytest.mark.parametrize("clock", ["1899-12-30 14:15:00", "1900-01-01T14:15:00", "141500", "0.59375"])
def test_a_time_of_day_is_added_however_it_is_written(saved, clock):
    assert read(saved(f"user,item,date,time\nu,a,20240415,{clock}\n"), columns={"time": "date+time"})[0][3] == [T]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("item,date,created_at", "a,2024-04-15,2020-01-01 10:00:00"),
        ("item,position", "a,2"),
        ("item,seen", "a,2024-04-15 14:16:00 EST"),
        ("items,asin,date", "3,a,2024-04-15"),
    ],
)
def test_a_column_that_only_seems_to_fit_is_not_chosen(saved, header, cells):
    with pytest.raises(UserError, match=r"data\.columns\."):
        read(saved(f"session,{header}\ns,{cells}\n"))


def test_a_session_column_is_judged_on_more_than_the_first_file(saved, tmp_path):
    saved(f"user,session,item,time\nu,,a,{T}\nu,,b,{T}\nu,s,c,{T}\n", "a.csv")
    saved("user,session,item,time\n" + "".join(f"u,s{n},a,{T}\n" for n in range(9)), "b.csv")
    assert len(read(tmp_path)) == 11


@pytest.mark.parametrize(("first", "later"), [({"user": "u"}, {"user_id": "u"}), ({}, {"time": T})])
def test_a_later_files_other_names_are_never_passed_over(saved, tmp_path, first, later):
    for name, fields in (("a.json", first), ("b.json", later)):
        saved(lines({"session": "s", "item": "a"} | fields), name)
    with pytest.raises(UserError, match="Give all files the same columns"):
        read(tmp_path)


def test_an_export_may_begin_with_events_about_no_item(saved):
    page = {"anonymousId": "d", "timestamp": T, "properties": {"path": "x" * 10_000}}
    assert lists(saved(lines(*[page] * 500, page | {"properties": {"com.shop": {"sku": "a"}}}))) == [["a"]]


def test_a_device_id_does_not_cut_a_session_at_a_login(saved):
    log = f"user_id,anonymous_id,session_id,item,time\nu,,s,a,{T}\n,d,s,b,{T}\nu,,s,c,{T}\n"
    assert lists(saved(log)) == [["a", "b", "c"]]


def test_words_in_rows_are_no_header_and_a_header_among_rows_is_no_row(saved):
    assert lists(saved("{s},a,product\n{s},b,date\n"), names=["session", "item", "kind"]) == [["a", "b"]]
    assert lists(saved('session,item\ns,"9"" , red"\nsession,item\ns,1.2345678E7\n')) == [['9" , red', "12345678"]]
