"""Arrow columns as LOAD DATA or, where a server forbids that, as INSERTs of many rows."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada_sql.database import Column, Database, Merge, Statement, escaped, text_of
from levada_sql.engines.mysql import vectors
from levada_sql.engines.mysql.types import BOOLEAN
from levada_toolkit.strings import concatenated, joined

UNWARNED = ("SELECT ~0 + @@warning_count",)  # It overflows if the last statement changed a value.
SPELLING = (
    "SET NAMES utf8mb4",
    "SET sql_mode = concat_ws(',', 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', nullif(trim(',' FROM "
    "regexp_replace(@@sql_mode, ',?(NO_BACKSLASH_ESCAPES|EMPTY_STRING_IS_NULL)', '')), ''))",
)
_STATEMENT_BYTES = 1 << 20
_ESCAPES = {"\\": "\\\\", "'": "''", "\0": "\\0"}


def text(column: Column, values: pa.Array) -> pa.Array:
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    elif pa.types.is_timestamp(values.type):
        values = values.view(pa.timestamp(values.type.unit)).cast(pa.timestamp("us"))
        whole = values.cast(pa.timestamp("s"), safe=False)  # The server's time goes by the byte.
        is_whole = column.kind == "timestamp" and whole.cast(values.type).equals(values)
        return (whole if is_whole else values).cast(pa.string())
    elif pa.types.is_time(values.type):
        values = values.cast(pa.time64("us"))
    elif values.type == pa.float32():  # Its shortest spelling can lie past the largest float.
        values = values.cast(pa.float64()) if column.base == "float" else values
    elif column.declared == BOOLEAN and values.type == pa.string():
        return escaped(pc.ascii_lower(values), {"true": "1", "false": "0"})
    elif column.base == "vector":
        return vectors.as_base64(text_of(values))
    elif column.base == "year":  # A single 0 would mean 2000.
        return pc.utf8_lpad(text_of(values), 4, "0")
    elif column.kind == "timestamp":
        values = pc.utf8_rtrim(values, "Z")
    return text_of(values)


def _conversion(column: Column) -> str:
    """From its text to its value."""
    if column.kind == "binary" or column.base == "vector":
        return "FROM_BASE64({})"
    return "CAST({} AS UNSIGNED)" if column.base == "bit" else "{}"


def load_data(db: Database, table: str, columns: Sequence[Column]) -> str:
    targets, settings = [], []
    for number, column in enumerate(columns):
        name, conversion = db.quote(column.name), _conversion(column)
        targets.append(name if conversion == "{}" else f"@levada_{number}")
        if conversion != "{}":
            settings.append(f"{name} = {conversion.format(targets[-1])}")
    statement = f"LOAD DATA LOCAL INFILE 'levada' INTO TABLE {table} CHARACTER SET utf8mb4 "
    statement += f"({', '.join(targets)})"
    return f"{statement} SET {', '.join(settings)}" if settings else statement


def value_lists(columns: Sequence[Column], texts: Sequence[pa.Array]) -> Iterator[str]:
    """What follows VALUES, in pieces that stay within a server's packet size."""
    cells = []
    for column, values in zip(columns, texts, strict=True):
        before, after = _conversion(column).format("'\0'").split("\0")
        cells.append(concatenated(before, escaped(values, _ESCAPES), after).fill_null("NULL"))
    pending = [concatenated("(", pc.binary_join_element_wise(*cells, ","), ")")]
    while pending:
        rows = pending.pop()
        if len(rows) > 1 and rows.nbytes > _STATEMENT_BYTES:
            pending += [rows[len(rows) // 2 :], rows[: len(rows) // 2]]
        else:
            yield joined(rows, ",").to_pybytes().decode()


def insert(db: Database, table: str, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> str:
    rows = ",".join(value_lists(columns, list(map(text, columns, arrays))))
    return f"INSERT INTO {table} ({db.names(columns)}) VALUES {rows}"


def upsert(
    db: Database, merge: Merge, arrays: Sequence[pa.Array], is_mariadb: bool
) -> Sequence[Statement]:
    """ON DUPLICATE KEY would pass over a repeated key, and update by any other unique one."""
    by_name = {column.name: values for column, values in zip(merge.columns, arrays, strict=True)}
    keys = [by_name[key.name] for key in merge.keys]
    are_numbers = all(pa.types.is_integer(values.type) for values in keys)
    if (
        len(merge.table.uniques) > 1
        or not are_numbers
        or {k.kind for k in merge.keys} != {"integer"}
    ):
        return ()
    rows = {str(row).replace(",)", ")") for row in zip(*(k.to_pylist() for k in keys), strict=True)}
    if len(rows) < len(keys[0]):
        return ()
    alias, given = ("", "VALUES({})") if is_mariadb else (" AS levada_given", "levada_given.{}")
    table, names = merge.table.sql, (db.quote(column.name) for column in merge.changing)
    changes = ", ".join(f"{name} = {given.format(name)}" for name in names)
    return [
        (f"SELECT count(*) FROM {table} WHERE ({db.names(merge.keys)}) IN ({', '.join(rows)})",),
        (insert(db, table, merge.columns, arrays), f"{alias} ON DUPLICATE KEY UPDATE {changes}"),
        UNWARNED,
    ]
