"""A private DuckDB that reaches no file, network or extension, and spills to disk."""

import json
import os
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from levada.contract import Context
from levada.errors import Interrupted, LevadaError

MEMORY_MB = 400
_MB_PER_THREAD = 100  # With less, DuckDB's operators run out of memory before they can spill.
_BATCH_BYTES = 8 << 20
_BATCH_ROWS = 65_536
_SEALED = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
}
_CLOCKS = {
    "now": "TIMESTAMPTZ",
    "get_current_timestamp": "TIMESTAMPTZ",
    "transaction_timestamp": "TIMESTAMPTZ",
    "current_localtimestamp": "TIMESTAMP",
    "current_date": "DATE",
    "today": "DATE",
}
Params = Mapping[str, Any]


class Failure(NamedTuple):
    """What DuckDB refused, and the bytes of the statement that it points at."""

    message: str
    span: slice


def failure_of(error: duckdb.Error) -> Failure:
    text = str(error)
    try:
        details = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        start, length = json.loads(details.get("location", "[0,0]"))
        text, span = details["exception_message"], slice(start, start + length)
    except (ValueError, KeyError):
        text, span = re.sub(r"^[\w ]+ Error: ", "", text), slice(0, 0)
    return Failure(text.partition("\n")[0].rstrip(".! "), span)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def sealed_connection(**settings: Any) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=settings | _SEALED)
    connection.execute(
        "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false; "
        "SET python_enable_replacements = false; SET errors_as_json = true; "
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection


class _Stream:
    """Hides that it is a pyarrow object, which DuckDB would scan through `pyarrow.dataset`."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.__arrow_c_stream__ = batch.__arrow_c_stream__


class Database:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._tables: set[str] = set()
        self._row_bytes: dict[str, int] = {}

    def run(self, statement: str, params: Params | None = None) -> None:
        self._connection.execute(statement, params or None).complete()

    def relation(self, query: str, params: Params | None = None) -> duckdb.DuckDBPyRelation:
        """The query bound to its tables, but not yet run."""
        return self._connection.sql(query, params=params or None)

    def show(self, name: str, batch: pa.RecordBatch) -> None:
        """Let queries read a batch where it lies."""
        self._connection.register(name, _Stream(batch))

    def append(self, table: str, batch: pa.RecordBatch) -> None:
        """Copy a batch into a table, which the first one creates."""
        self.show("_levada_batch", batch)
        start = f"INSERT INTO {table}" if table in self._tables else f"CREATE TABLE {table} AS"
        self.run(f"{start} FROM _levada_batch")
        self._tables.add(table)
        width = batch.nbytes // max(batch.num_rows, 1)
        self._row_bytes[table] = max(width, self._row_bytes.get(table, 0))

    def batches(self, relation: duckdb.DuckDBPyRelation) -> Iterator[pa.RecordBatch]:
        """The result in batches of bounded size: at least one, if only an empty one."""
        rows = _BATCH_BYTES // max(sum(self._row_bytes.values()), 1)
        reader = relation.to_arrow_reader(min(max(rows, 1), _BATCH_ROWS))
        try:
            yield next(reader, pa.RecordBatch.from_pylist([], reader.schema))
            yield from reader
        except (OSError, pa.ArrowException) as error:  # How DuckDB's errors come out of a stream.
            raise duckdb.Error(str(error)) from None


@contextmanager
def open_database(context: Context, memory_mb: int = MEMORY_MB) -> Iterator[Database]:
    threads = max(min(os.cpu_count() or 1, memory_mb // _MB_PER_THREAD), 1)
    with (
        tempfile.TemporaryDirectory(dir=context.folder()) as spill,
        sealed_connection(
            temp_directory=spill, memory_limit=f"{memory_mb}MB", threads=threads
        ) as connection,
        _stoppable(context, connection),
    ):
        # Every batch, and a resumed run, sees the same time.
        now = f"TIMESTAMPTZ '{context.now.isoformat()}'"
        connection.execute(
            ";".join(f"CREATE MACRO {name}() AS {now}::{to}" for name, to in _CLOCKS.items())
        )
        try:
            yield Database(connection)
        except duckdb.Error as error:
            context.sleep(0)
            message = failure_of(error).message
            advice = " A `sql` transform takes `memory_mb`." if "allocate" in message else ""
            raise LevadaError(f"{message}.{advice}") from None


@contextmanager
def _stoppable(context: Context, connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Ends a long query when the run is stopping."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            try:
                context.sleep(0)
            except Interrupted:
                connection.interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
