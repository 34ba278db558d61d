"""Opens DuckDB files. One process may write to a file, or else any number may read it.

Nothing here opens the file itself: on POSIX, closing it would release DuckDB's lock.
"""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import duckdb

from levada.errors import LevadaError
from levada_sql.database import Address, Catalogue, DatabaseError, Statement

_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False}
_LOCKED = re.compile("Conflicting lock|used by another process|File is already open")
_PAUSE_SECONDS = 0.05
_USAGE = """SELECT (FROM duckdb_connection_count()), sum(memory_usage_bytes) FROM duckdb_memory()
    WHERE tag NOT IN ('BASE_TABLE', 'OVERFLOW_STRINGS')"""
_SPARE_BYTES = 8 << 20
_THREADS = "SELECT (FROM duckdb_connection_count()), current_setting('threads')"
_INSERTING_THREADS = 2  # They compress rows as fast as a source gives them.
_scratch_lock = threading.Lock()


def open_file(address: Address, writes: bool, wait_seconds: float) -> duckdb.DuckDBPyConnection:
    """A file that is not there reads as an empty database."""
    path, deadline = address.database, time.monotonic() + wait_seconds
    if not os.path.exists(path):
        if not writes:
            return duckdb.connect(config=_CONFIG)
        _create(path)
    while True:
        try:
            return _connect(path, writes)
        except (duckdb.ConnectionException, duckdb.ResourceInUseException):
            holder = "this process has it open already, to read only or with other settings"
        except duckdb.IOException as error:
            holder = _holder(path, error)
        if time.monotonic() > deadline:
            raise LevadaError(
                f"{address}: {holder}. DuckDB lets one process write to a file, and then no other "
                f"read it. Close the file there, and run again. Waited {wait_seconds:g} s."
            )
        time.sleep(_PAUSE_SECONDS)


def _create(path: str) -> None:
    """Whole or not at all. DuckDB's own way leaves an empty file, which it then refuses for good,
    if it is killed or if another process opens the file before it has taken the lock."""
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".{os.urandom(4).hex()}.{name}")
    duckdb.connect(f"duckdb:{draft}", config=_CONFIG | {"threads": 1}).close()
    with suppress(OSError):  # Another was quicker; or there are no links here, and DuckDB makes it.
        os.link(draft, path)
    os.unlink(draft)


def _holder(path: str, error: duckdb.IOException) -> str:
    """Who keeps the file from being opened. Raises if waiting will not help."""
    if _LOCKED.search(str(error)):
        named = re.search(r"in\s+(.*? \(PID \d+\))", str(error))
        return f"another process holds the file{f': {named[1]}' if named else ''}"
    if "not a valid DuckDB" not in str(error):
        raise error
    content = "holds something else" if os.path.getsize(path) else "is empty. Remove it"
    raise LevadaError(f"{path} is no DuckDB database: the file {content}.") from error


def _connect(path: str, writes: bool) -> duckdb.DuckDBPyConnection:
    """A process has one instance for a file, which only a call with its very settings joins."""
    # Without the prefix, DuckDB would take a CSV or SQLite file for something to attach.
    typed = f"duckdb:{path}"
    try:
        if not writes:
            with suppress(duckdb.ConnectionException):
                return duckdb.connect(typed, read_only=True, config=_CONFIG)
        return duckdb.connect(typed, config=_CONFIG)
    except duckdb.ResourceInUseException:  # The program that calls Levada has it open.
        if not writes:
            with suppress(duckdb.ConnectionException):
                return duckdb.connect(path, read_only=True)
        return duckdb.connect(path)


def prepared(db: Catalogue, parts: Statement) -> tuple[duckdb.Statement, dict[str, Any] | None]:
    """Only one statement, so that none can follow a query and end its read-only transaction."""
    text, given = db.render(parts)
    statement, *more = db.connection.extract_statements(text)
    if more:
        raise DatabaseError(f"{db.address}: expected one statement, found several.")
    return statement, given or None


def release_cache(connection: duckdb.DuckDBPyConnection) -> None:
    """Between statements. DuckDB keeps each block that it has read or written, up to its limit.

    That is lowered only for a moment, and with no other connection at work, since a lasting low
    limit would fail a large index, join or value.
    """
    with connection.cursor() as beside, suppress(duckdb.Error):  # Outside the transaction.
        ((connections, needed),) = beside.execute(_USAGE).fetchall()
        if connections == 2:
            beside.execute(f"SET memory_limit = '{needed + _SPARE_BYTES}B'").complete()
            beside.execute("RESET memory_limit").complete()


@contextmanager
def few_threads(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Each thread of an insert holds rows of its own. An instance that is shared is left alone."""
    with connection.cursor() as beside:
        ((connections, threads),) = beside.execute(_THREADS).fetchall()
    if connections > 2 or threads <= _INSERTING_THREADS:
        yield
        return
    connection.execute(f"SET threads = {_INSERTING_THREADS}").complete()
    try:
        yield
    finally:
        with connection.cursor() as beside, suppress(duckdb.Error):  # The transaction may be void.
            beside.execute(f"SET threads = {threads}").complete()


@cache
def _in_memory() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=_CONFIG | {"threads": 1})
    connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'").complete()
    return connection


@contextmanager
def scratch() -> Iterator[duckdb.DuckDBPyConnection]:
    """For asking about types and values on any thread. Its errors end no load's transaction."""
    with _scratch_lock:
        yield _in_memory()


class ArrowStream:
    """No pyarrow object itself, which DuckDB would scan through the slow `pyarrow.dataset`."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._source.__arrow_c_stream__()
