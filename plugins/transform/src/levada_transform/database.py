"""A private DuckDB that reaches no file, network or extension, and spills to disk."""

import json
import math
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from levada.contract import Context
from levada.errors import Interrupted, LevadaError
from levada_toolkit import machine
from levada_toolkit.columns import empty_batch
from levada_toolkit.memory import gauge, give_back

MEMORY_LIMITS_MB = (500, 1000, 2000, 4000)
LARGE_SHARE = 0.125  # Of the limit. DuckDB sorts less than this in memory, and is then quicker.
_FRUGAL_MB = 120  # A query tries this first, as the rest of a run takes twice as much.
_FRUGALLY_SORTED_BYTES, _FRUGALLY_MERGED_BYTES = 550 << 20, 50 << 20
_MERGED_ROWS = 2 * 122_880  # The two threads of a sort hold so many rows of its result.
_MB_PER_THREAD = 200  # With less, DuckDB's operators run out of memory before they can spill.
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 65_536
_OUT_OF_MEMORY = "Out of Memory"
_SEALED = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
}
_LEAN: dict[str, Any] = {
    "async_threads": 0,  # Four for each core would wait for remote files.
    "allocator_bulk_deallocation_flush_threshold": "16MB",
}
_CLOCKS = {
    "now": "TIMESTAMPTZ",
    "get_current_timestamp": "TIMESTAMPTZ",
    "transaction_timestamp": "TIMESTAMPTZ",
    "current_localtimestamp": "TIMESTAMP",
    "current_date": "DATE",
    "today": "DATE",
}
TOO_SMALL = "the result is too small for 18 decimal places; cast an operand to DOUBLE"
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
    if "division by zero" in text.lower():
        text = "Division by zero"
    elif TOO_SMALL in text:
        text = TOO_SMALL
    return Failure(text.partition("\n")[0].partition(", or SET ")[0].rstrip(".! "), span)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def sealed_connection(**settings: Any) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=settings | _SEALED | _LEAN)
    connection.execute(
        "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false; "
        "SET python_enable_replacements = false; SET errors_as_json = true; "
        "SET ieee_floating_point_ops = false; "  # A division by zero is then an error.
        "SET streaming_buffer_size = '2MB'; "
        "SET allowed_configs = ['memory_limit']; "
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection


class _Stream:
    """Batches that DuckDB may scan many times.

    It is no pyarrow object itself, which DuckDB would scan through the slow `pyarrow.dataset`.
    """

    def __init__(self, begin: Callable[[], Any]) -> None:
        self._begin = begin

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._begin().__arrow_c_stream__()


class Database:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        context: Context,
        folder: str,
        files: ExitStack,
        limits: list[int],
    ) -> None:
        self._connection, self._context = connection, context
        self._folder, self._files, self._limits = folder, files, limits
        self._writers: dict[str, pa.RecordBatchStreamWriter] = {}
        self._row_bytes: dict[str, int] = {}
        self._bytes = 0

    def run(self, statement: str, params: Params | None = None) -> None:
        self._connection.execute(statement, params or None).complete()

    def macro(self, signature: str, body: str) -> None:
        self.run(f"CREATE MACRO IF NOT EXISTS {signature} AS {body}")

    def relation(self, query: str, params: Params | None = None) -> duckdb.DuckDBPyRelation:
        """The query bound to its tables, but not yet run."""
        return self._connection.sql(query, params=params or None)

    def value(self, expression: str, parameter: object) -> Any:
        return self._connection.execute(f"SELECT {expression}", [parameter]).fetchall()[0][0]

    def members(self, struct: str) -> list[tuple[str, str]]:
        """The names and types in the text of a STRUCT type."""
        return [(name, str(type_)) for name, type_ in self._connection.sqltype(struct).children]

    def show(self, name: str, batch: pa.RecordBatch) -> None:
        """Let queries read a batch where it lies."""
        self._connection.register(name, _Stream(lambda: batch))

    def append(self, table: str, batch: pa.RecordBatch) -> None:
        """Add to a table that lies on disk as Arrow, which costs less than one of DuckDB's."""
        path = os.path.join(self._folder, f"{table}.arrow")
        if is_new := table not in self._writers:
            file = self._files.enter_context(pa.OSFile(path, "wb"))
            self._writers[table] = pa.ipc.new_stream(file, batch.schema)
        self._writers[table].write_batch(batch)
        if is_new:
            self._connection.register(table, _Stream(lambda: pa.ipc.open_stream(pa.OSFile(path))))
        self._bytes += (size := batch.nbytes)
        width = size // max(batch.num_rows, 1)
        self._row_bytes[table] = max(width, self._row_bytes.get(table, 0))

    def appended(self, table: str) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(os.path.join(self._folder, f"{table}.arrow")) as file:
            yield from pa.ipc.open_stream(file)

    @property
    def is_large(self) -> bool:
        """Whether a sort of its tables would come near the limit on memory."""
        return self._bytes > LARGE_SHARE * (self._limits[0] << 20)

    def _limits_for(self, sorted_bytes: int) -> list[int]:
        """The memory that merging a sort takes grows with the square root of its size, and
        with the width of its rows. It runs out only at its end, so it must start with enough."""
        merged = min(sorted_bytes, _MERGED_ROWS * sum(self._row_bytes.values()))
        shares = min(len(self._writers), 2)  # A join takes half of it.
        frugal = int(_FRUGAL_MB * max(shares * math.sqrt(sorted_bytes / _FRUGALLY_SORTED_BYTES), 1))
        frugal += 2 * max(merged - _FRUGALLY_MERGED_BYTES, 0) >> 20
        is_fixed = len(self._limits) == 1
        return self._limits if is_fixed or frugal >= self._limits[0] else [frugal, *self._limits]

    def batches(
        self, relation: duckdb.DuckDBPyRelation, may_sort_all: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """The result in batches of bounded size: at least one, if only an empty one.

        It goes to disk first, so that the query's memory is free before later steps need theirs.
        """
        path, usual = os.path.join(self._folder, "result"), self._limits[0]
        give_back()
        for limit in self._limits_for(self._bytes if may_sort_all else 0):
            if limit > usual:
                self._context.warn(f"The query ran out of memory; trying again with {limit} MB.")
            try:
                self.run(f"SET memory_limit = '{limit}MB'")
                self._save(relation, path)
                break
            except (duckdb.Error, OSError, pa.ArrowException) as error:
                if limit == self._limits[-1] or _OUT_OF_MEMORY not in str(error):
                    raise duckdb.Error(str(error)) from None
        self.run(f"SET memory_limit = '{usual}MB'")  # This also returns what DuckDB has freed.
        with pa.OSFile(path) as file:
            yield from pa.ipc.open_stream(file)

    def _save(self, relation: duckdb.DuckDBPyRelation, path: str) -> None:
        rows = _BATCH_BYTES // max(sum(self._row_bytes.values()), 1)
        with (
            relation.to_arrow_reader(min(max(rows, 1), _BATCH_ROWS)) as reader,
            pa.OSFile(path, "wb") as file,
            pa.ipc.new_stream(file, reader.schema) as writer,
        ):
            writer.write_batch(next(reader, empty_batch(reader.schema)))
            for batch in reader:
                writer.write_batch(batch)


def _limits_mb() -> list[int]:
    """DuckDB gets half of a container's memory, as it counts only its own buffers."""
    most = max((machine.memory_mb() or 2 * MEMORY_LIMITS_MB[-1]) // 2, 100)
    return sorted({min(limit, most) for limit in MEMORY_LIMITS_MB})


@contextmanager
def open_database(context: Context, memory_mb: int | None = None) -> Iterator[Database]:
    """Without `memory_mb`, a query that cannot finish in the usual memory gets more."""
    first, *_ = limits = [memory_mb] if memory_mb else _limits_mb()
    threads = max(min(machine.cores(), first // _MB_PER_THREAD), 1)
    with (
        tempfile.TemporaryDirectory(dir=context.folder()) as folder,
        ExitStack() as files,
        sealed_connection(
            temp_directory=os.path.join(folder, "spill"), memory_limit=f"{first}MB", threads=threads
        ) as connection,
        _interruptible(context, connection),
    ):
        # Every batch, and a resumed run, sees the same time.
        now = f"TIMESTAMPTZ '{context.now.isoformat()}'"
        connection.execute(
            ";".join(f"CREATE MACRO {name}() AS {now}::{to}" for name, to in _CLOCKS.items())
        )
        try:
            yield Database(connection, context, folder, files, limits)
        except duckdb.Error as error:
            context.sleep(0)
            message = failure_of(error).message
            advice = " A `sql` transform takes `memory_mb`." if _OUT_OF_MEMORY in str(error) else ""
            raise LevadaError(f"{message}.{advice}") from None


@contextmanager
def _interruptible(context: Context, connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Ends a long query when the run is stopping, and returns what its scans have freed."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            gauge.trim()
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
