"""``data.where`` selects the rows that Spark SQL selects, or is refused."""

import time
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tagnn.data.condition import holds
from tagnn.errors import UserError
from tests.helpers import sessions_in as read

MOMENTS = [datetime(2024, 1, day, hour, 30, tzinfo=UTC) for day, hour in ((1, 23), (2, 0), (7, 12))]
TABLE = pa.table(
    {
        "name": ["a_b", "axb", "It's", None],
        "digits": ["9007199254740993", "9007199254740992", "-7", None],
        "price": ["1.7", "0.1", "-2.5", None],
        "n": [9007199254740993, 4, -7, None],
        "x": pa.array([1.7, 0.1, -2.5, None], pa.float32()),
        "money": [Decimal("1.70"), Decimal("0.10"), Decimal("-2.50"), None],
        "ok": [True, False, True, None],
        "at": [*MOMENTS, None],
        "day": [date(2024, 1, 1), date(2024, 1, 2), date(2024, 1, 7), None],
        "spelt": ["2024-01-02T00:30:00+01:00", "2024-01-02 00:30:00", "2024-01-07", None],
    }
)
CONDITIONS = r"""
name LIKE 'a\_b'; name LIKE 'a_b'; name NOT LIKE '%x%'; name ILIKE 'IT%'; name = 'It\'s'; name = "axb"
name RLIKE '^a\\wb$'; substring(name, 0, 2) = 'ax'; substring(name, -5, 3) = 'a'; substring(name, 2, -1) = ''
name IN ('axb', NULL); name NOT IN ('axb', 'b'); name IS NULL; name IS NOT NULL; isnull(name); isnotnull(name)
name <=> NULL; name > 'a'; lower(name) = 'it\'s'; upper(trim(name)) != 'AXB'; length(name) = 4; startswith(name, 'a_')
endswith(name, 'b') AND NOT contains(name, 'x'); coalesce(name, 'none') = 'none'; substring(name, 2, 1) = 'x'
digits = 9007199254740993; digits > 9007199254740992; digits IN (-7, 3); digits % 2 = 1
pmod(digits, 3) = 2; digits < '0'; cast(digits AS bigint) = -7
n = 9007199254740992; n = '9007199254740993'; pmod(n, 3) = 2; pmod(n, -3) = 1; pmod(n, -3) = -1; n % 3 = -1; n / 8 = 0.5
n - 1 = 3; -n = 7; abs(n) = 7; n * 2 = 8; n BETWEEN -7 AND 4; n NOT BETWEEN 0 AND 5; n LIKE '%7'; n = 4L; n + 0.5 = 4.5
price > 0.0; price = 0.1; price * 2.0 < 1e0; cast(price AS double) < 0; try_cast(price AS int) IS NULL
cast(1.7 AS int) = 1 AND ok; cast(x AS int) = -2; int(money) = 1; x = 0.1; x > 0.1; money = 0.1; money + 0.2 = 0.3
ok; NOT ok; ok = true; ok IS NOT TRUE; ok = 'true'; ok OR n > 0; (ok OR n = 4) AND x > 0; cast(ok AS int) = 1
at >= '2024-01-02'; at < TIMESTAMP '2024-01-02 00:30:00'; at = '2024-01-02T01:30:00+01:00'; at >= DATE '2024-01-02'
hour(at) = 23; minute(at) = 30; day(at) = 2; month(at) + year(at) = 2025; dayofweek(at) = 1; to_date(at) = '2024-01-01'
day > '2024-01-01'; day < at; day = date(at); day = '2024-01-02 10:00:00'; cast(day AS timestamp) = '2024-01-02'
spelt = at; spelt >= '2024-01-02'; spelt < TIMESTAMP '2024-01-02 00:00:00'; to_date(spelt) = day; hour(spelt) = 23
name = 'a_b' AND price > 1.0; cast(n AS string) = '4'; concat(name, '!') = 'axb!'
"""


@pytest.fixture
def far_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        yield
    time.tzset()


def test_each_form_selects_what_spark_selects_in_any_zone(spark, far_east):
    conditions = [part.strip() for line in CONDITIONS.strip().splitlines() for part in line.split(";")]
    answers = spark.createDataFrame(TABLE).selectExpr(*conditions).toArrow()
    cells = {name: TABLE[name].chunk(0) for name in TABLE.column_names}
    theirs = dict(zip(conditions, (column.fill_null(False).to_pylist() for column in answers.columns), strict=True))
    assert {condition: holds(condition, cells, len(TABLE)).tolist() for condition in conditions} == theirs


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("actoin = 'click'", "`actoin` cannot be resolved.*action"),
        ("action = 'click' AND sise > 1", "`sise` cannot be resolved"),
        ("action > 1", "'click' cannot be cast"),
        ("hash(action) > 0", "not among the forms"),
        ("current_date() > '2020-01-01'", "not among the forms"),
        ("action IN (SELECT 1)", "not among the forms"),
        ("action = 'a'; DROP TABLE log", "not among the forms"),
        ("action RLIKE '(?<=a)b'", "invalid"),
        ("action = ", r"data\.where"),
        ("(" * 5000 + "action" + ")" * 5000, r"data\.where"),
    ],
    ids=lambda text: text[:30],
)
def test_what_cannot_be_honoured_is_refused(saved, condition, message):
    with pytest.raises(UserError, match=message):
        read(saved("user,item,time,action\nu,a,1700000000,click\n"), where=condition)


def test_a_placeholder_is_text_in_other_columns_than_ids(saved):
    assert read(saved("user,item,time,source\nu,a,1700000000,(not set)\n"), where="source != 'bot'")[0][2] == ["a"]


def test_text_that_is_no_number_matters_only_where_it_decides(saved):
    log = "user,item,time,action,price\nu,a,1700000000,buy,9.5\nu,b,1700000000,view,n/a\n"
    assert read(saved(log), where="action = 'buy' AND price > 5")[0][2] == ["a"]


@pytest.mark.parametrize("condition", ["kind = 'x'", "count - 5 < 0", "at < '2023-11-14 22:13:21'", "m['k'] = 'v'"])
def test_dictionary_unsigned_nanosecond_and_map_columns_are_read(saved, condition):
    columns = {
        "kind": pa.array(["x", "y"]).dictionary_encode(),
        "count": pa.array([1, 2**64 - 1], pa.uint64()),
        "at": pa.array([1_700_000_000_000_000_001, 1_700_000_005_000_000_001], pa.timestamp("ns")),
        "m": pa.array([{"k": "v"}, {}], pa.map_(pa.string(), pa.string())),
    }
    table = pa.table({"user": ["u", "u"], "item": ["a", "b"], "time": [1_700_000_000] * 2} | columns)
    assert read(saved(table), where=condition)[0][2] == ["a"]
