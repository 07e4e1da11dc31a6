"""``data.where`` without Spark: the condition is translated for DuckDB, which is kept from files and the network."""

import duckdb
import numpy as np
import pyarrow as pa
import sqlglot
from sqlglot import exp

from tagnn.errors import UserError
from tagnn.graphs.kernel import Array

OFFLINE: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


def holds(condition: str, rows: pa.RecordBatch) -> Array:
    """
    >>> holds("Size > 9 AND kind != 'x'", pa.record_batch({"size": ["10", "9", None], "kind": ["a"] * 3})).tolist()
    [True, False, False]
    """
    text = {field.name.lower() for field in rows.schema if field.type == pa.string()}
    try:
        tree = sqlglot.parse_one(condition, "spark")
        for column in list(tree.find_all(exp.Column)):  # Beside a number, Spark reads text as a number.
            beside = column.parent.iter_expressions() if isinstance(column.parent, exp.Predicate | exp.Binary) else ()
            if column.name.lower() in text and any(node.is_number for node in beside):
                column.replace(exp.cast(column.copy(), "double"))
        with duckdb.connect(config=OFFLINE | {"enable_external_access": False}) as connection:
            query = f"SELECT coalesce({tree.sql('duckdb', identify=True)}, false) AS kept FROM log"
            return np.asarray(connection.register("log", rows).sql(query).fetchnumpy()["kept"], bool)
    except (sqlglot.errors.SqlglotError, duckdb.Error) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"data.where={condition}: {reason}. Give another, or data.where=null for none.") from None
