"""Reads MySQL and MariaDB."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, cast

import pyarrow as pa
import pymysql
from attrs import evolve
from pymysql.constants import FIELD_TYPE

from levada.contract import Horizon
from levada_sql.database import (
    BATCH_BYTES,
    Column,
    DatabaseError,
    Selection,
    Snapshot,
    Statement,
    bind,
    temporal_column,
)
from levada_sql.engines.mysql import errors, rows, vectors
from levada_sql.engines.mysql.internals import ResultColumn
from levada_sql.engines.mysql.types import SCHEME, column_of
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import batch_of
from levada_toolkit.threads import ordered_map

_VECTOR = 242
_A_YEAR = 31_536_000
# A FLOAT would come with six digits, and a BIT as bytes.
_CONVERSIONS = {"float": " + 0e0", "bit": " + 0"}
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
}


class MySqlSnapshot(Snapshot):
    bytewise = "CAST(CONVERT({} USING utf8mb4) AS BINARY)"

    def guard(self) -> None:
        super().guard()
        self.db.pipelines = False
        self._reconnect()

    def _reconnect(self) -> None:
        self.db.close()
        self.db.unread = None
        with self.db.translating():
            self.db.connect()

    def start(self) -> None:
        limit = "max_statement_time" if cast(Any, self.db).is_mariadb else "max_execution_time"
        self.db.later(f"SET SESSION {limit} = 0, net_write_timeout = {_A_YEAR}")
        self._mark = f"/* levada {os.urandom(8).hex()} */"
        self._writers: set[str] = set()
        self._note_writers()
        super().start()
        self._note_writers()
        if self.is_incremental:
            now = int(self.db.rows("SELECT unix_timestamp()")[0][0])
            self._now = datetime.fromtimestamp(now, UTC)

    def hold(self, tables: Iterable[str]) -> None:
        for table in tables:  # Whatever fails here is told by the table's own read.
            look = (f"SELECT 1 FROM {table} LIMIT 0",)
            self.db.defer([look], recover=lambda _: None, is_atomic=True)

    def interrupt(self) -> None:
        """By its text: behind a balancer, the connection's id may be another's on this server."""
        listing = "SELECT id FROM information_schema.processlist WHERE id <> connection_id()"
        with self.db.another() as other:
            for (found,) in other.rows(listing, " AND instr(info, ", bind(self._mark), ")"):
                other.execute(f"KILL QUERY {int(found)}")

    def _note_writers(self) -> None:
        """Only a user with the PROCESS right sees them."""
        with suppress(DatabaseError):
            listing = "SELECT trx_id FROM information_schema.innodb_trx WHERE trx_rows_modified > 0"
            self._writers.update(
                str(row[0]) for row in (self.db.rows(listing) if self.is_incremental else ())
            )

    def horizon(self, selection: Selection) -> Horizon:
        return Horizon(self._now, None, sorted(self._writers))

    def query_columns(self, query: Statement) -> list[Column]:
        try:
            self.db.execute("SELECT * FROM (", *query, "\n) AS levada_query LIMIT 0")
        except DatabaseError as error:
            if errors.code_of(error) != errors.REPEATED_NAME:
                raise
            self.db.execute("(", *query, "\n) LIMIT 0")
        return [
            column_of(field.name, _declared(field)) for field in self.db.connection.result_columns()
        ]

    def zero_date(self, column: Column) -> str:
        return f"{self.db.quote(column.name)} = 0" * (column.kind in ("date", "timestamp"))

    def cursor_value(self, column: Column, cursor: str) -> Any:
        if column.base == "float":  # A FLOAT is compared as the nearest double.
            return pa.scalar(float(cursor), pa.float32()).as_py()
        return super().cursor_value(column, cursor)

    def _query(self, selection: Selection) -> str:
        columns, db = selection.columns, self.db
        outputs = ", ".join(db.quote(c.name) + _CONVERSIONS.get(c.base, "") for c in columns)
        is_bare = selection.is_bare_query(db) and outputs == selection.names
        statement = selection.query if is_bare else _ordered(selection).select(outputs)
        return f"{self._mark} {db.connection.cursor().mogrify(*db.render(statement))}"

    def ask(self, selections: Sequence[Selection]) -> None:
        self._results = self.db.connection.raw_queries(list(map(self._query, selections)))

    def skip(self, unwanted: int) -> None:
        with suppress(pymysql.DatabaseError):  # The server has stopped there.
            for _ in range(unwanted):
                deque(rows.blocks(next(self._results), BATCH_BYTES), maxlen=0)

    def batches(self, selection: Selection) -> Iterator[pa.RecordBatch]:
        def convert(block: tuple[bytearray, list[int]]) -> pa.RecordBatch:
            return batch_of(list(map(_data, selection.columns, rows.fields(*block))), len(block[1]))

        with self.turn(selection):
            try:
                blocks = rows.blocks(next(self._results), BATCH_BYTES // 2)
                for batch in ordered_map(convert, blocks):
                    yield from selection.sized(batch)
            except GeneratorExit:  # The only way to stop a server that is sending.
                self._reconnect()
                self.start()
                raise


def _ordered(selection: Selection) -> Selection:
    """A LIMIT makes the server keep an inner query's ORDER BY."""
    text = "".join(part for part in selection.query if isinstance(part, str))
    if not re.search(r"(?i)\border\s+by\b(?!.*\b(limit|fetch)\b)", text, re.DOTALL):
        return selection
    return evolve(selection, query=[*selection.query, f"\nLIMIT {2**64 - 1}"])


def _declared(field: ResultColumn) -> str:
    unsigned = field.unsigned
    if field.type_code == _VECTOR:
        return f"vector({field.length // 4})"
    if field.type_code == FIELD_TYPE.BIT:
        return f"bit({field.length})"
    if field.type_code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        precision = field.length - (field.scale > 0) - (not unsigned)
        return f"decimal({min(max(precision, field.scale, 1), 65)},{field.scale})"
    other = "longblob" if field.binary else "longtext"
    declared = _TYPES.get(field.type_code, other)
    return f"{declared} unsigned" if unsigned and declared.endswith("int") else declared


def _data(column: Column, values: pa.Array) -> Data:
    meta = {"kind": "json"} if column.kind == "json" else {}
    values = vectors.as_json(values) if column.base == "vector" else values
    texts = values if column.kind == "binary" else values.cast(pa.string())
    if column.kind in ("date", "time", "timestamp"):
        written_as = pa.timestamp(column.arrow.unit) if column.kind == "timestamp" else column.arrow
        return temporal_column(column, SCHEME, texts, written_as)
    if column.base == "float":
        values = texts.cast(pa.float64()).cast(pa.float32())
    else:
        values = texts.cast(column.arrow or pa.string())
    return Data(column.field(SCHEME, values.type, **meta), values)
