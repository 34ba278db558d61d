"""Reads SQLite, where any column may hold any kind of value."""

import json
import re
import sqlite3
from base64 import b64encode
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cache
from itertools import islice
from types import NoneType
from typing import Any, cast

import pyarrow as pa
from attrs import evolve

from levada.contract import Reject
from levada_sql.database import (
    Column,
    Name,
    Selection,
    Snapshot,
    Statement,
    bind,
    is_number,
    is_time,
)
from levada_sql.engines.sqlite.types import DECIMAL_TEXT
from levada_sql.engines.sqlite.values import BLOB_KEY
from levada_toolkit.columns import Column as Data
from levada_toolkit.json import python_column, quote

_PLAIN = {int: pa.int64(), float: pa.float64(), str: pa.string()}
_IS_BLOB = "typeof({0}) = 'blob'"
_IS_BOOLEAN = "typeof({0}) = 'integer' AND {0} IN (0, 1)"
_IS_JSON = "typeof({0}) <> 'blob' AND json_valid({0})"
_IS_DECIMAL = "typeof({0}) = 'text' AND {0} NOT GLOB '*[^-0-9.]*'"


class SqliteSnapshot(Snapshot):
    bytewise = "{} COLLATE BINARY"

    def __exit__(self, *_: object) -> None:
        self.db.connection.interrupt()  # Closing would wait for a query on another thread.
        super().__exit__()

    def query_columns(self, query: Statement) -> list[Column]:
        """Through a view, which tells declared types and can be made of nothing but a SELECT."""
        text = "".join(part if isinstance(part, str) else "NULL" for part in query)
        self.db.execute(f"CREATE TEMP VIEW _levada_query AS {text}")
        try:
            view = self.db.describe(Name("_levada_query"))
        finally:
            self.db.execute("DROP VIEW temp._levada_query")
        columns = view.columns if view else []
        names = [column.name for column in columns]
        # A view tells a repeated name apart by a colon and a number.
        bare = (re.sub(r":\d+$", "", name) for name in names)
        return [evolve(c, name=b) if b in names else c for c, b in zip(columns, bare, strict=True)]

    def since(self, column: Column, cursor: str) -> Statement:
        name = self.db.quote(column.name)
        if is_number(cursor) and column.arrow != pa.string() and column.declared != DECIMAL_TEXT:
            return [f"{name} >= ", bind(Decimal(cursor))]  # Any text is above any number.
        roughly = super().since(evolve(column, kind="text"), cursor)
        if not is_time(cursor):
            return roughly
        closely = f" AND coalesce(julianday({name}) + 1e-7 >= julianday("
        return [*roughly, closely, bind(cursor), "), 1)"]

    def batches(self, selection: Selection) -> Iterator[pa.RecordBatch | Reject]:
        @cache
        def always(column: Column, test: str) -> bool:
            """Asks about the whole column, so that all batches give its values one meaning."""
            name = self.db.quote(column.name)
            exception = [f"{name} IS NOT NULL AND NOT ({test.format(name)})"]
            return self.db.first_row(*selection.select("1", exception)) is None

        def convert(column: Column, values: Sequence[Any]) -> Data:
            def data(array: pa.Array, **meta: Any) -> Data:
                return Data(column.field("sqlite", array.type, **meta), array)

            found, kind = set(map(type, values)) - {NoneType}, column.kind
            if kind == "json" and always(column, _IS_JSON):
                texts = values if found <= {str} else [v if v is None else str(v) for v in values]
                return data(pa.array(texts, pa.string()), kind="json")
            if not found:
                arrow = column.arrow or pa.string()
                return data(pa.nulls(len(values), arrow), kind=None if column.arrow else kind)
            if kind == "boolean" and always(column, _IS_BOOLEAN):
                return data(pa.array(values, pa.int8()).cast(pa.bool_()))
            if column.declared == DECIMAL_TEXT and always(column, _IS_DECIMAL):
                return data(pa.array(values, pa.string()), form="text", decimal=".")
            if bytes in found and always(column, _IS_BLOB):
                return data(pa.array(values, pa.binary()))
            if found == {str} and kind in ("date", "timestamp"):  # The engine types them if it can.
                return data(quote(pa.array(values, pa.string())), form="json")
            is_decimal = kind == "decimal" and found <= {int, float}
            if len(found) == 1 and bytes not in found and not is_decimal:
                return data(pa.array(values, _PLAIN[found.pop()]))
            if found == {float}:
                values = [v if v is None else Decimal(repr(v)) for v in values]
            wrapped = [{BLOB_KEY: b64encode(v).decode()} if type(v) is bytes else v for v in values]
            mixed = python_column(column.name, wrapped).values
            return data(mixed, form="json", kind="decimal" if is_decimal else None)

        with self.lock:
            cursor = self.db.cursor(*selection.select(self.db.names(selection.columns)))
            while True:
                for batch in self.fetched(rows := _Readable(cursor), selection, convert):
                    yield batch
                    cast(
                        Any, self.db
                    ).start_clock()  # The time that the target took is not its own.
                if not rows.is_stuck:
                    return
                with self.db.errors():
                    reject = _undecodable(cursor, selection.columns)
                yield reject


class _Readable:
    """A cursor's rows up to one with a text that is not UTF-8, at which the cursor stays."""

    def __init__(self, cursor: sqlite3.Cursor) -> None:
        self._cursor, self.is_stuck = cursor, False

    def fetchmany(self, size: int) -> list[Any]:
        rows: list[Any] = []
        try:
            rows.extend(islice(self._cursor, size))
        except sqlite3.OperationalError as error:
            self.is_stuck = str(error).startswith("Could not decode")
            if not self.is_stuck:
                raise
        return rows


def _undecodable(cursor: sqlite3.Cursor, columns: Sequence[Column]) -> Reject:
    cursor.connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    try:
        record = dict(zip((column.name for column in columns), next(cursor), strict=True))
    finally:
        cursor.connection.text_factory = str
    texts = {name: value for name, value in record.items() if isinstance(value, str)}
    shown = {
        n: t.encode(errors="surrogateescape").decode(errors="backslashreplace")
        for n, t in texts.items()
    }
    name = next(name for name in texts if shown[name] != texts[name])
    raw = json.dumps(
        record | shown, ensure_ascii=False, default=lambda blob: b64encode(blob).decode()
    )
    cure = "A `query` with CAST(... AS BLOB) reads its bytes"
    return Reject(raw, f'column "{name}": expected UTF-8, found "{shown[name][:80]}". {cure}', "")
