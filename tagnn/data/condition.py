"""``data.where``: a Spark SQL condition, run by DuckDB for training and requests alike.

Only the forms listed here are translated. The tests compare each with Spark's own result.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, NoReturn

import duckdb
import numpy as np
import pyarrow as pa
import sqlglot
from sqlglot import exp

from tagnn.data.ids import as_text
from tagnn.data.names import matching
from tagnn.errors import UserError
from tagnn.graphs.kernel import Array

OFFLINE: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
# Kinds of value, as DuckDB's types. Of two that meet, the later one wins.
TEXT, TRUTH, EXACT, REAL, DAY, TIME = _KINDS = ("TEXT", "BOOLEAN", "DECIMAL(38,18)", "DOUBLE", "DATE", "TIMESTAMPTZ")
ALIKE = ""
_OPERATORS = {
    "eq": "=",
    "neq": "<>",
    "gt": ">",
    "gte": ">=",
    "lt": "<",
    "lte": "<=",
    "nullsafeeq": "IS NOT DISTINCT FROM",
}
_FORMS = {  # sqlglot's node or the function's name: DuckDB's SQL, the operands' kind, the result's
    **{name: (f"{{0}} {sign} {{1}}", ALIKE, TRUTH) for name, sign in _OPERATORS.items()},
    **{name: (f"{{0}} {name} {{1}}", TRUTH, TRUTH) for name in ("and", "or")},
    **{name: (f"{{0}} {sign} {{1}}", EXACT, ALIKE) for name, sign in {"add": "+", "sub": "-", "mod": "%"}.items()},
    **{name: (f"{{0}} {name} {{1}} ESCAPE '\\'", TEXT, TRUTH) for name in ("like", "ilike")},
    **{name: (f"{name}({{0}})", TEXT, TEXT) for name in ("lower", "upper", "trim")},
    **{name: (f"{name}({{0}})", TIME, EXACT) for name in ("year", "month", "day", "hour", "minute")},
    "paren": ("{0}", ALIKE, ALIKE),
    "not": ("NOT {0}", TRUTH, TRUTH),
    "is": ("{0} IS {1}", ALIKE, TRUTH),
    "isnull": ("{0} IS NULL", ALIKE, TRUTH),
    "isnotnull": ("{0} IS NOT NULL", ALIKE, TRUTH),
    "in": ("{0} IN ({rest})", ALIKE, TRUTH),
    "between": ("{0} BETWEEN {1} AND {2}", ALIKE, TRUTH),
    "coalesce": ("coalesce({0}, {rest})", ALIKE, ALIKE),
    "neg": ("- {0}", EXACT, ALIKE),
    "abs": ("abs({0})", EXACT, ALIKE),
    "pmod": ("CASE WHEN {0} % {1} < 0 THEN ({0} % {1} + {1}) % {1} ELSE {0} % {1} END", EXACT, ALIKE),
    "mul": ("{0} * {1}", REAL, ALIKE),
    "div": ("{0} / {1}", REAL, REAL),
    "regexplike": ("regexp_matches({0}, {1})", TEXT, TRUTH),
    "startswith": ("starts_with({0}, {1})", TEXT, TRUTH),
    "endswith": ("ends_with({0}, {1})", TEXT, TRUTH),
    "contains": ("contains({0}, {1})", TEXT, TRUTH),
    "concat": ("{0} || {1}", TEXT, TEXT),
    "substring": ("substring({0}, coalesce(nullif({1}::INT, 0), 1), greatest({2}::INT, 0))", TEXT, TEXT),
    "length": ("length({0})", TEXT, EXACT),
    "dayofweek": ("dayofweek({0}) + 1", TIME, EXACT),
    "tsordstodate": ("CAST({0} AS DATE)", DAY, DAY),
}
_CASTS = {
    "TEXT": TEXT,
    "INT": EXACT,
    "BIGINT": EXACT,
    "DOUBLE": REAL,
    "DATE": DAY,
    "TIMESTAMP": TIME,
    "TIMESTAMPTZ": TIME,
}
_TYPES = {TRUTH: "bool", EXACT: "u?int|decimal", REAL: "half|float|double", DAY: "date", TIME: "timestamp"}


class _Value(NamedTuple):
    sql: str
    kind: str


def columns_in(condition: str, names: Sequence[str]) -> list[str]:
    """The columns that a condition mentions, as it spells them. Each must be among ``names``."""
    mentioned = _mentioned(_parsed(condition))
    if missing := [name for name in mentioned if not matching(name, names)]:
        _refuse(condition, f"`{missing[0]}` cannot be resolved. The log's columns are: {', '.join(names)[:500]}")
    return mentioned


def applicable(condition: str, names: Sequence[str]) -> str | None:
    """Of the parts that AND joins, those whose columns are all among ``names``.

    >>> applicable("a = 1 AND (b = 2 AND c > 3)", ["a", "c"])
    '(a = 1) AND (c > 3)'
    """
    nodes = _parsed(condition).dfs(prune=lambda node: not isinstance(node, exp.And | exp.Paren))
    parts = [node for node in nodes if not isinstance(node, exp.And | exp.Paren)]
    kept = [part for part in parts if all(matching(name, names) for name in _mentioned(part))]
    return condition if kept == parts else " AND ".join(f"({part.sql('spark')})" for part in kept) or None


def holds(condition: str, cells: dict[str, pa.Array], size: int) -> Array:
    """Which rows meet a condition. Text that can't be cast is an error only where it leaves that open.

    >>> holds("size > 9 AND kind != 'x'", {"size": pa.array(["10", "9", None]), "kind": pa.array(["a"] * 3)}, 3)
    array([ True, False, False])
    """
    table, columns, failures = {"row": pa.nulls(size)}, {}, ["NULL"]
    for number, name in enumerate(_mentioned(_parsed(condition))):
        column = cells[name]
        arrow = str(getattr(column.type, "value_type", column.type))
        kind = next((kind for kind, pattern in _TYPES.items() if re.match(pattern, arrow)), TEXT)
        table[f"c{number}"] = as_text(column) if kind == TEXT else column
        cast = "HUGEINT" if "int" in arrow else arrow.replace("128", "") if kind == EXACT else kind
        columns[name] = _Value(f"CAST(c{number} AS {cast})", kind)
    try:
        verdict = _as(_translated(_parsed(condition), columns, failures), TRUTH, failures).sql
        failure = f"coalesce({', '.join(failures)})"
        with duckdb.connect(config=OFFLINE | {"enable_external_access": False}) as connection:
            connection.execute("SET TimeZone='UTC'").register("log", pa.table(table))
            query = f"SELECT {verdict} AS kept, CASE WHEN kept IS NULL THEN {failure} END FROM log"
            kept, failed = pa.table(connection.sql(query))
    except (duckdb.Error, NotImplementedError, RecursionError) as error:
        _refuse(condition, str(error).splitlines()[0])
    if len(failed := failed.drop_null()):
        _refuse(condition, f"the value {failed[0].as_py()[:100]!r} cannot be cast to what it is compared with")
    return np.asarray(kept.fill_null(False), bool)


def _translated(node: exp.Expr, columns: dict[str, _Value], failures: list[str]) -> _Value:
    """``failures`` gains an expression for each cast of text, which gives the text where the cast fails."""
    if name := _column_name(node):
        return columns[name]
    if isinstance(node, exp.Literal):
        return _Value(node.sql("duckdb"), TEXT if node.is_string else EXACT if node.is_int else REAL)
    if isinstance(node, exp.Boolean | exp.Null):
        return _Value(node.sql("duckdb"), TRUTH if isinstance(node, exp.Boolean) else ALIKE)
    if isinstance(node, exp.Cast) and (kind := _CASTS.get(node.to.this.name)):
        return _cast(_translated(node.this, columns, failures), kind, [] if node.args.get("safe") else failures)
    key = node.name.lower() if isinstance(node, exp.Anonymous) else node.key
    if key not in _FORMS or not _is_plain(node, _FORMS[key][0]):
        raise NotImplementedError(
            f"{node.sql('spark')} is not among the forms that tagnn can run exactly as Spark does"
        )
    sql, wanted, result = _FORMS[key]
    values = [_translated(operand, columns, failures) for operand in node.iter_expressions()]
    alike = max((value.kind for value in values if value.kind), key=_KINDS.index, default=TEXT)
    kind = alike if not wanted or (wanted, alike) == (EXACT, REAL) else wanted
    parts = [value.sql if key == "is" else _as(value, kind, failures).sql for value in values]
    sql = f"({sql.format(*parts, rest=', '.join(parts[1:]))})"
    return _Value(f"(NOT {sql})" if node.args.get("negate") else sql, result or (kind if alike == TEXT else alike))


def _is_plain(node: exp.Expr, sql: str) -> bool:
    """Whether a node has just the operands that its form takes, and no variant of its own."""
    operands, arity = len(list(node.iter_expressions())), len(set(re.findall(r"\{\d\}", sql)))
    flags = {name for name, value in node.args.items() if value is True or (name == "position" and value)}
    if isinstance(node, exp.RegexpLike) and "&&" in node.sql():  # Only Java intersects character classes.
        return False
    return (operands > arity if "{rest}" in sql else operands == arity) and flags <= {"safe", "negate", "zero_start"}


def _cast(value: _Value, kind: str, failures: list[str]) -> _Value:
    if kind == EXACT and value.kind == TEXT:  # Unlike a number, the text 1.7 is no integer.
        failures.append(f"CASE WHEN contains({value.sql}, '.') THEN {value.sql} END")
        value = _Value(f"CASE WHEN NOT contains({value.sql}, '.') THEN {value.sql} END", TEXT)
    value = _as(value, kind, failures)
    if (value.kind in (DAY, TIME)) != (kind in (DAY, TIME)):
        raise NotImplementedError("a time and a number can't be cast to each other. Compare the number itself")
    if kind == EXACT:
        return _Value(f"CAST({value.sql} AS INT)" if value.kind == TRUTH else f"trunc({value.sql})", kind)
    return _Value(f"CAST({value.sql} AS {kind})", kind)


def _as(value: _Value, kind: str, failures: list[str]) -> _Value:
    """Beside a number or a time, Spark reads text as one."""
    if kind == TEXT and value.kind in (REAL, TIME):
        raise NotImplementedError("engines spell floats and timestamps differently, so those can't be used as text")
    if kind == TEXT:
        return _Value(f"CAST({value.sql} AS TEXT)", kind)
    if value.kind != TEXT:
        return value
    cast = f"TRY_CAST({value.sql} AS {kind})"
    failures.append(f"CASE WHEN {cast} IS NULL THEN {value.sql} END")
    return _Value(cast, kind)


def _column_name(node: exp.Expr) -> str | None:
    if isinstance(node, exp.Column):
        return ".".join(part.name for part in node.parts)
    if isinstance(node, exp.Dot | exp.Bracket) and (outer := _column_name(node.this)):
        key = node.expression or node.expressions[0]
        return f"{outer}.{key.name}" if key.is_string or isinstance(key, exp.Identifier) else None
    return None


def _mentioned(tree: exp.Expr) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_column_name, tree.walk(prune=lambda node: bool(_column_name(node)))))))


@cache
def _parsed(condition: str) -> exp.Expr:
    try:
        return sqlglot.parse_one(condition, "spark")
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        _refuse(condition, str(error).splitlines()[0])


def _refuse(condition: str, reason: str) -> NoReturn:
    raise UserError(f"data.where={condition}: {reason}. Give another, or data.where=null for none.") from None
