"""Reads MySQL and MariaDB.

PyMySQL takes a row apart in Python, field by field, which would take most of the time. So the
server joins the short fields of a row into one, and Arrow splits them again.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve
from pymysql.constants import FIELD_TYPE, FLAG
from pymysql.cursors import SSCursor

from levada.errors import LevadaError
from levada_sql.model import Column, DatabaseError, Statement
from levada_sql.mysql.database import MySql
from levada_sql.mysql.types import column_of
from levada_sql.snapshot import Selection, Snapshot, is_time, spelt_out
from levada_toolkit.columns import Column as Data
from levada_toolkit.strings import cast_or_null, concatenated, only

_BETWEEN, _NULL = b"\xff", b"\xfe"  # UTF-8 has neither.
_LONG = ("mediumtext", "longtext", "json")
_BINARY_CHARSET = 63
_REPEATED_NAME = 1060
_TYPES = {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.TIME: "time(6)",
    FIELD_TYPE.DATETIME: "datetime(6)",
    FIELD_TYPE.TIMESTAMP: "timestamp(6)",
    FIELD_TYPE.JSON: "json",
    FIELD_TYPE.NULL: "longtext",
    FIELD_TYPE.BIT: "bit(64)",
}


class MySqlSnapshot(Snapshot):
    db: MySql
    bytewise = "CAST(CONVERT({} USING utf8mb4) AS BINARY)"

    def start(self) -> None:
        self.db.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self.db.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")

    def query_columns(self, query: Statement) -> list[Column]:
        try:
            cursor = self.db.cursor("SELECT * FROM (", *query, "\n) AS levada_query LIMIT 0")
        except DatabaseError as error:
            if getattr(error.__cause__, "args", [0])[0] != _REPEATED_NAME:
                raise
            cursor = self.db.cursor("(", *query, "\n) LIMIT 0")
        return [column_of(field.name, _declared(field)) for field in cursor._result.fields]

    def cursor_value(self, column: Column, cursor: str) -> Any:
        if column.base == "float":  # A FLOAT is compared as the nearest double.
            return pa.scalar(float(cursor), pa.float32()).as_py()
        if is_time(cursor):
            zoned = re.search(r":\d\d(\.\d+)?(Z|[-+][\d:]+)$", cursor)
            moment = pa.array([cursor]).cast(pa.timestamp("us", "UTC" if zoned else None))
            return moment.view(pa.timestamp("us")).cast(pa.string())[0].as_py()
        return super().cursor_value(column, cursor)

    def batches(self, selection: Selection) -> Iterator[pa.RecordBatch]:
        columns, db = selection.columns, self.db
        # The server may drop the order of a query within a query, so it runs alone if it can.
        if selection.is_bare_query(db) and not any(
            column.base in ("float", "bit") for column in columns
        ):
            joined, statement = [], selection.query
        else:
            joined = [c for c in columns if c.kind != "binary" and c.base not in _LONG]
            statement = _ordered(selection).select(self._outputs(columns, joined))
        apart = [column for column in columns if column not in joined]

        def convert(found: list[Sequence[Any]]) -> list[Data]:
            arrays = (
                dict(zip(joined, _split(found.pop(), len(joined)), strict=True)) if joined else {}
            )
            for column, values in zip(apart, found, strict=True):
                arrays[column] = pa.array(values, pa.binary())
            return [_data(column, arrays[column]) for column in columns]

        with self.lock:
            cursor = db.connection.cursor(SSCursor)
            db.connection.use_unicode = False
            try:
                with db.errors():
                    cursor.execute(*db.render(statement))
                db.connection.use_unicode = True
                yield from self.fetched(cursor, selection, convert, len(apart) + bool(joined))
            except BaseException as stop:
                # PyMySQL would read all the remaining rows before anything else.
                if db.connection._result:
                    db.connection._result.unbuffered_active = False
                db.close()
                if isinstance(stop, GeneratorExit):
                    db.connect()
                    self.start()
                raise

    def _outputs(self, columns: Sequence[Column], joined: Sequence[Column]) -> str:
        outputs, inside = [], []
        for column in columns:
            name = self.db.quote(column.name)
            # A FLOAT would come with six digits, and a BIT as bytes.
            name += {"float": " + 0e0", "bit": " + 0"}.get(column.base, "")
            if column in joined:
                data = self.bytewise if column.kind == "text" else "CAST({} AS BINARY)"
                inside.append(f"IFNULL({data.format(name)}, x'{_NULL.hex()}')")
            else:
                outputs.append(name)
        if inside:
            outputs.append(f"CONCAT_WS(x'{_BETWEEN.hex()}', {', '.join(inside)})")
        return ", ".join(outputs)


def _ordered(selection: Selection) -> Selection:
    """A LIMIT makes the server keep an inner query's ORDER BY."""
    text = "".join(part for part in selection.query if isinstance(part, str))
    if not re.search(r"(?i)\border\s+by\b(?!.*\b(limit|fetch)\b)", text, re.DOTALL):
        return selection
    return evolve(selection, query=[*selection.query, f"\nLIMIT {2**64 - 1}"])


def _declared(field: Any) -> str:
    unsigned = bool(field.flags & FLAG.UNSIGNED)
    if field.type_code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        precision = field.length - (field.scale > 0) - (not unsigned)
        return f"decimal({min(max(precision, field.scale, 1), 65)},{field.scale})"
    other = "longblob" if field.charsetnr == _BINARY_CHARSET else "longtext"
    declared = _TYPES.get(field.type_code, other)
    return f"{declared} unsigned" if unsigned and declared.endswith("int") else declared


def _split(rows: Sequence[bytes | None], width: int) -> list[pa.Array]:
    cells = pc.split_pattern(pa.array(rows, pa.binary()), _BETWEEN).flatten()
    if len(cells) != len(rows) * width:
        raise LevadaError("a row is longer than the server's max_allowed_packet. Raise that.")
    cells = only(pc.not_equal(cells, _NULL), cells)
    return [cells.take(pa.arange(start, start + len(cells), width)) for start in range(width)]


def _data(column: Column, values: pa.Array) -> Data:
    meta = {"kind": "json"} if column.kind == "json" else {}
    texts = values if column.kind == "binary" else values.cast(pa.string())
    if column.kind in ("date", "time", "timestamp"):
        values = _moments(column, texts)
        if values.null_count > texts.null_count:  # Such as 0000-00-00, or 100 hours.
            return spelt_out(column, MySql.engine, values, texts)
    elif column.base == "float":
        values = texts.cast(pa.float64()).cast(pa.float32())
    else:
        values = texts.cast(column.arrow or pa.string())
    return Data(column.field(MySql.engine, values.type, **meta), values)


def _moments(column: Column, texts: pa.Array) -> pa.Array:
    if column.kind == "time":
        dated = concatenated("1970-01-01 ", texts)
        return cast_or_null(dated, pa.timestamp("us")).cast(column.arrow)
    plain = pa.timestamp(column.arrow.unit) if column.kind == "timestamp" else column.arrow
    return cast_or_null(only(pc.greater(texts, "0001"), texts), plain).view(column.arrow)


SNAPSHOT = MySqlSnapshot
