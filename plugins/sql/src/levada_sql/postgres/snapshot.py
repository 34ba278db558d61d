"""Reads PostgreSQL. One connection holds a snapshot, and others stream rows from it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import adbc_driver_postgresql
import pyarrow as pa
from adbc_driver_manager import AdbcConnection, AdbcStatement, Error
from psycopg import errors, pq

from levada.errors import LevadaError
from levada_sql.model import Column, Statement, bind
from levada_sql.postgres.database import BASE_TYPE, Postgres, conninfo
from levada_sql.postgres.types import column_of
from levada_sql.snapshot import BATCH_BYTES, Selection, Snapshot, spelt_out
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import batch_of
from levada_toolkit.strings import content

_READ_ONLY = "REPEATABLE READ READ ONLY"
# The values that Arrow holds and ISO 8601 spells. The driver would garble some of the others.
_USUAL = {
    "date": "{0} BETWEEN '0001-01-01' AND '9999-12-31'",
    "timestamp": "{0} BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999'",
    "time": "{0} < '24:00'",
    "array": "coalesce(array_dims({0}), '') !~ '\\[(?!1:)'",
}


class PostgresSnapshot(Snapshot):
    db: Postgres
    parallel = True
    bytewise = '{}::text COLLATE "C"'

    def start(self) -> None:
        self.db.execute("SET default_transaction_read_only = on")
        self.db.begin(_READ_ONLY)
        self._id = self.db.rows("SELECT pg_export_snapshot()")[0][0]

    def _spelt(self, statement: Statement) -> str:
        """COPY takes no parameters, so the driver quotes them."""
        with self.db.errors():
            return str(self.db.connection.cursor().mogrify(*self.db.render(statement)))

    def query_columns(self, query: Statement) -> list[Column]:
        server = self.db.connection.pgconn
        with self.db.errors():
            result = server.prepare(b"", self._spelt(query).encode())
            if result.status == pq.ExecStatus.COMMAND_OK:
                result = server.describe_prepared(b"")
            if result.status != pq.ExecStatus.COMMAND_OK:
                raise errors.error_from_result(result)
        places = range(result.nfields)
        if not places:
            raise LevadaError("`query` must be a SELECT with at least one column.")
        found = self.db.rows(
            "SELECT base.* FROM unnest(",
            bind([result.ftype(place) for place in places]),
            "::oid[], ",
            bind([result.fmod(place) for place in places]),
            f"::int4[]) WITH ORDINALITY AS a(type, mod, place), {BASE_TYPE} ORDER BY place",
        )
        return [column_of(result.fname(place).decode(), *found[place]) for place in places]

    def batches(self, selection: Selection) -> Iterator[pa.RecordBatch]:
        outputs = [_outputs(column, self.db.quote(column.name)) for column in selection.columns]
        listed = ", ".join(output for both in outputs for output in both)
        with self._streaming(self._spelt(selection.select(listed))) as reader:
            for fetched in _sized(reader, selection.fetch_size):
                arrays = iter(fetched.columns)
                columns = [
                    _data(column, *(next(arrays) for _ in own))
                    for column, own in zip(selection.columns, outputs, strict=True)
                ]
                yield batch_of(columns, fetched.num_rows)

    @contextmanager
    def _streaming(self, select: str) -> Iterator[pa.RecordBatchReader]:
        server = self.db.connection.info  # Of several hosts, the one that has the snapshot.
        uri = conninfo(self.db.address, host=server.host, port=server.port)
        begin = [f"BEGIN ISOLATION LEVEL {_READ_ONLY}", f"SET TRANSACTION SNAPSHOT '{self._id}'"]
        try:
            with ExitStack() as stack:
                database = stack.enter_context(adbc_driver_postgresql.connect(uri))
                connection = stack.enter_context(AdbcConnection(database))
                statement: Any = stack.enter_context(AdbcStatement(connection))
                for step in (*begin, *self.db.settings()):
                    statement.set_sql_query(step)
                    statement.execute_update()
                statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES)})
                statement.set_sql_query(select)
                stream = statement.execute_query()[0]
                reader = stack.enter_context(pa.RecordBatchReader.from_stream(stream))
                try:
                    yield reader
                except BaseException:
                    with suppress(Error):
                        connection.cancel()
                    raise
        except (Error, OSError, pa.ArrowInvalid) as error:
            said = " ".join(str(error).partition("Query was")[0].split()).rpartition("ERROR: ")[2]
            hint = " (`timeout_seconds` sets the limit)" if "statement timeout" in said else ""
            raise LevadaError(f"{self.db.address}: {said.rstrip('.')}{hint}.") from error


def _sized(reader: pa.RecordBatchReader, size: int | None) -> Iterator[pa.RecordBatch]:
    empty = True
    for batch in reader:
        for start in range(0, batch.num_rows, size or batch.num_rows or 1):
            empty = False
            yield batch.slice(start, size)
    if empty:
        yield pa.RecordBatch.from_pylist([], reader.schema)


def _outputs(column: Column, name: str) -> list[str]:
    """An expression for its usual values and, if it can have others, one for their text."""
    is_json_array = (column.base, column.kind) == ("array", "json")
    if usual := _USUAL.get("array" if is_json_array else column.kind):
        value = f"to_json({name})::text" if is_json_array else f"{name}::{column.declared}"
        test = usual.format(name)
        return [f"CASE WHEN {test} THEN {value} END", f"CASE WHEN NOT {test} THEN {name}::text END"]
    if column.base in ("money", "inet"):
        return [f"{name}::numeric::text" if column.base == "money" else f"abbrev({name})"]
    exact = column.arrow is not None and column.kind != "decimal"
    return [f"{name}::{column.declared if exact else 'text'}"]


def _data(column: Column, values: pa.Array, odd: pa.Array = None) -> Data:
    meta: dict[str, Any] = {"kind": "json"} if column.kind == "json" else {}
    if odd is not None and odd.null_count < len(odd):
        return spelt_out(column, Postgres.engine, values, odd)
    if column.kind == "decimal":
        if b"N" in content(values).upper():  # NaN or an infinity.
            meta = {"kind": "decimal"}
        elif column.arrow is None:
            meta = {"form": "text", "kind": "decimal", "decimal": "."}
        else:
            values = values.cast(column.arrow)
    return Data(column.field(Postgres.engine, values.type, **meta), values)


SNAPSHOT = PostgresSnapshot
