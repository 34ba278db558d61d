"""A connection to a DuckDB file."""

import math
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa

from levada.errors import Interrupted, JobError, LevadaError, Problem
from levada.hooks import hookimpl
from levada_duckdb import altering, catalogue, nested, types, values, variants
from levada_duckdb.aliases import unshadowed
from levada_duckdb.catalogue import DuckDbTable
from levada_duckdb.inserting import insert
from levada_duckdb.merging import Merger
from levada_duckdb.opening import open_file, prepared
from levada_duckdb.snapshot import DuckDbSnapshot
from levada_duckdb.structure import DuckDbStructure
from levada_sql.database import (
    Address,
    Column,
    Database,
    DatabaseError,
    Merge,
    Name,
    Part,
    Refuse,
    Statement,
    Table,
    Values,
    bind,
    flattened,
    native_type,
)
from levada_toolkit.columns import kind_of, meta_of
from levada_toolkit.values import Sql

_MOST_DRAWN = 10**9
# One for each file. DuckDB would let two loads of a process run at once, and fail the slower.
_turns: dict[str, threading.Lock] = {}


class DuckDb(Database):
    """A DuckDB file."""

    scheme, is_file, snapshot = types.SCHEME, True, DuckDbSnapshot
    structuring, makes_schemas = DuckDbStructure, True
    driver_errors = (duckdb.Error, OSError, RuntimeError)
    atomic_ddl = temporary_tables = widens = column_comments = True
    longest_name, reading = sys.maxsize, "BEGIN TRANSACTION READ ONLY"

    @classmethod
    def check(cls, address: Address) -> None:
        if address.settings:
            message = f'DuckDB takes no settings in its URL, and found "{min(address.settings)}".'
            raise JobError(Problem(message, ("url",)))

    @classmethod
    def recognises(cls, header: bytes) -> bool:
        return header[8:12] == b"DUCK"

    @classmethod
    @contextmanager
    def beside_writer(cls, address: Address, timeout_seconds: float) -> Iterator[str]:
        """Opened for writing first, since the readers would otherwise make it read-only."""
        with closing(cls(address, timeout_seconds, writes=True)):
            yield address.database

    def connect(self) -> duckdb.DuckDBPyConnection:
        self._turn: threading.Lock | None = None
        self._described: dict[str, Name] = {}
        connection = open_file(self.address, self.writes, self.connect_seconds)
        settings = {
            "TimeZone": "UTC",
            "Calendar": "gregorian",
            "enable_progress_bar": False,
            "python_enable_replacements": False,
            "max_execution_time": min(math.ceil(self.timeout_seconds * 1000), 2**40),
        }
        connection.execute(
            ";".join(f"SET SESSION {k} = '{v}'" for k, v in settings.items())
        ).complete()
        return connection

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._end_turn()

    # Statements and transactions

    def translate(self, error: Any) -> LevadaError:
        said = str(error).partition("\n\nLINE ")[0].replace("\n", " ")[:1000].rstrip(".!? ")
        if "maximum execution time" in said:
            said = f"a statement ran for more than {self.timeout_seconds:g} s (`timeout_seconds`)"
        elif isinstance(error, duckdb.InterruptException) or said == "Query interrupted":  # Ctrl-C.
            return Interrupted("the run was interrupted.")
        unsure = isinstance(error, duckdb.FatalException | duckdb.InternalException)
        unsure |= not isinstance(error, duckdb.Error)
        return (LevadaError if unsure else DatabaseError)(f"{self.address}: {said}.")

    def render(self, parts: Statement) -> tuple[str, dict[str, Any]]:
        text, given = flattened(parts).bound("$v{} ".format)
        return unshadowed(text), {f"v{number}": value for number, value in enumerate(given)}

    def cursor(self, *parts: Part) -> Any:
        """The connection itself, as DuckDB's cursors are connections with other transactions."""
        with self.errors(), self.timed(*parts):
            return self.connection.execute(*prepared(self, parts))

    def execute(self, *parts: Part) -> int:
        found = self.rows(*parts)
        return int(found[0][0]) if found else 0

    def run_script(self, script: Sql) -> bool:
        self.changed, (text, given) = True, self.render([script])
        with self.errors(), self.timed(script):
            statements = self.connection.extract_statements(text)
            if any(each.type == duckdb.StatementType.TRANSACTION for each in statements):
                raise DatabaseError("it would begin or end a transaction. Leave that to the load.")
            for each in statements:
                named = {name: given[name] for name in each.named_parameters if name in given}
                self.connection.execute(each, named or None).complete()
        return True

    def begin(self) -> None:
        if self.writes and not self._turn:
            turn = _turns.setdefault(self.address.database, threading.Lock())
            if not turn.acquire(timeout=self.lock_seconds):
                raise LevadaError(f"another load is still writing to {self.address}.")
            self._turn = turn
        super().begin()

    def _end_turn(self) -> None:
        if turn := self._turn:
            self._turn = None
            turn.release()

    def publish(self) -> None:
        self.execute("SELECT 1")  # Fails after an error, where COMMIT would roll back in silence.
        super().publish()
        self._end_turn()

    def rollback(self) -> None:
        super().rollback()
        self._end_turn()

    # The catalogue

    def qualified(self, name: Name) -> str:
        """A schema alone is ambiguous where the file has the same name."""
        if not name.schema:
            return super().qualified(name)
        return f"{self.quote(self._catalogue)}.{super().qualified(name)}"

    @cached_property
    def _catalogue(self) -> str:
        return str(self.rows("SELECT current_database()")[0][0])

    def has_schema(self, schema: str) -> bool:
        return bool(self.rows("SELECT 1 FROM duckdb_schemas()", *catalogue.within(schema)))

    def table_names(self, schema: str | None, views: bool) -> list[str]:
        kinds, within = ["table", "view"] if views else ["table"], catalogue.within(schema)
        listings = (f"SELECT {kind}_name FROM duckdb_{kind}s()" for kind in kinds)
        return sorted(name for listing in listings for (name,) in self.rows(listing, *within))

    def exists(self, name: Name) -> bool:
        return catalogue.exists(self, name)

    def describe(self, name: Name) -> DuckDbTable | None:
        self._described[self.qualified(name)] = name
        return catalogue.describe(self, name)

    def _as_it_is(self, table: Table) -> DuckDbTable:
        found = self.describe(self._described[table.sql])
        assert found
        return found

    # Types

    def new_column(
        self, name: str, field: pa.Field, values: Values, keys: int = 0, width: int = 0
    ) -> Column:
        variants.require_types(field)
        column = types.column_of(
            name, own := types.own_type(field) or types.type_for(field, values)
        )
        # A VARIANT is filled from JSON, whose longest numbers it would round.
        if own == "VARIANT" and any(
            wrong.true_count for part in values() for wrong, _ in self.limits(column, part)
        ):
            return types.column_of(name, "JSON")
        return column

    def is_native(self, field: pa.Field, column: Column) -> bool:
        """Every value is checked, wherever it says that it comes from."""
        return False

    def wanted(self, field: pa.Field, column: Column) -> pa.DataType:
        if "VARIANT" in column.declared:
            variants.require_types(field)
        is_plain = kind_of(field) == "text" and meta_of(field).form != "json"
        if is_plain and nested.takes_nonfinite(column):
            return pa.string()
        own = native_type(field, self.scheme) == column.declared
        if column.kind in values.TEMPORAL and own and meta_of(field).inferred:
            return pa.string()  # It holds `infinity` or 24:00.
        if column.kind == "integer" and column.arrow is None:
            return None if kind_of(field) in ("integer", "decimal") else pa.string()
        return super().wanted(field, column)

    def limits(self, column: Column, array: pa.Array) -> Iterator[tuple[pa.Array, str]]:
        return (nested.limits if column.base in types.NESTED else values.limits)(column, array)

    def wider(self, column: Column) -> Iterator[pa.Field]:
        return types.wider(column)

    # Changing tables

    def create(self, name: Name, table: Table) -> Table:
        if name.schema and not self.has_schema(name.schema):
            self.execute(f"CREATE SCHEMA {self.quote(self._catalogue)}.{self.quote(name.schema)}")
        return super().create(name, table)

    def alterations(
        self, table: Table, added: Sequence[Column], widened: Sequence[Column]
    ) -> list[str]:
        widening = altering.widening(self, self._as_it_is(table), widened) if widened else []
        return widening + super().alterations(table, added, ())

    # Rows

    def encode(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        def encoded(column: Column, array: pa.Array) -> pa.Array:
            if column.base in types.NESTED:
                return nested.from_json(column, array).array
            return values.encoded(column, array)

        return pa.record_batch(list(map(encoded, columns, arrays)), [c.name for c in columns])

    def send_all(self, table: str, columns: Sequence[Column], encoded: Iterable[Any]) -> None:
        insert(self, f"{table} ({self.names(columns)})", iter(encoded))

    def advance(self, table: Table, column: Column) -> bool:
        """DuckDB can only draw numbers."""
        assert column.numbering
        (sequence, values, *_), name = column.numbering, self.quote(column.name)
        low, high = sorted((values.start, values[-1]))
        furthest = f"SELECT {'max' if values.step > 0 else 'min'}({name}) FROM {table.sql}"
        ((last,),) = self.rows(f"{furthest} WHERE {name} BETWEEN {low} AND {high}")
        if last is None:
            return True
        ((drawn,),) = self.rows("SELECT nextval(", bind(sequence), ")")
        if (gap := -((drawn - int(last)) // values.step)) > _MOST_DRAWN:
            return False
        self.rows("SELECT max(nextval(", bind(sequence), f")) FROM range({max(gap, 0)})")
        return True

    def must_stage(self, table: Table) -> bool:
        if isinstance(table, DuckDbTable):
            return bool(table.unique_keys or table.checks or table.to_parents)
        return bool(table.primary)

    def merge(self, merge: Merge, refuse: Refuse) -> int:
        return Merger(self, merge, self._as_it_is(merge.table), refuse).run()


@hookimpl
def levada_databases() -> dict[str, type[Database]]:
    return {"duckdb": DuckDb}
