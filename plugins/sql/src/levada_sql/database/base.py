"""One connection, and what the engines have in common."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, ClassVar

import pyarrow as pa

from levada.contract import Json
from levada.errors import InDoubt, LevadaError
from levada_sql.database.address import Address
from levada_sql.database.model import (
    ANY_DECIMAL,
    Column,
    DatabaseError,
    Name,
    Part,
    Statement,
    Table,
    Upsert,
)
from levada_toolkit.columns import kind_of
from levada_toolkit.values import Sql

ROW = "_levada_row"
CONNECT_SECONDS = 15
LOCK_SECONDS = 60
GRACE_SECONDS = 10  # How long after its own timeout a server is given up on.
# Some columns of the source, in an extra pass.
Values = Callable[[], Iterator[pa.Array]]


class Database:
    """Connects when made. Statements run on their own until `begin`."""

    engine: ClassVar[str]
    driver_errors: ClassVar[tuple[type[Exception], ...]]
    stages: ClassVar[bool] = True  # Whether it has temporary tables and savepoints.
    atomic_ddl: ClassVar[bool] = True
    ignores_case: ClassVar[bool] = True  # In the names of columns.
    reserved: ClassVar[frozenset[str]] = frozenset()  # Names that no column may have.
    insert_verb: ClassVar[str] = "INSERT INTO {table} ({names})"
    drop_stage: ClassVar[str] = "DROP TABLE"

    def __init__(self, address: Address, timeout_seconds: float, writes: bool = False) -> None:
        self.address, self.timeout_seconds, self.writes = address, timeout_seconds, writes
        self.lock_seconds = min(timeout_seconds, LOCK_SECONDS)
        self.connect_seconds = min(math.ceil(timeout_seconds), CONNECT_SECONDS)
        self.changed = False  # Whether the open transaction has touched a lasting table.
        self.hides_tables = False  # Whether new tables get their names only at commit.
        self._stages = 0
        with self.errors():
            self.connection: Any = self.connect()

    @classmethod
    def check(cls, address: Address) -> None:
        """Raise JobError for a URL that cannot work."""

    def connect(self) -> Any:
        raise NotImplementedError

    def close(self) -> None:
        self.connection.close()

    # Statements

    def translate(self, error: Any) -> LevadaError:
        """DatabaseError if the server answered, Refused if it was because of a value."""
        raise NotImplementedError

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except self.driver_errors as error:
            raise self.translate(error) from error

    def render(self, parts: Statement) -> tuple[str, list[Any]]:
        return flattened(parts).bound(lambda _: "%s", lambda text: text.replace("%", "%%"))

    def cursor(self, *parts: Part) -> Any:
        with self.errors():
            cursor = self.connection.cursor()
            cursor.execute(*self.render(parts))
            return cursor

    def execute(self, *parts: Part) -> int:
        """The number of rows that it changed."""
        return int(self.cursor(*parts).rowcount)

    def rows(self, *parts: Part) -> list[Any]:
        with self.errors():
            return list(self.cursor(*parts).fetchall())

    def count(self, *relation: Part) -> int:
        return int(self.rows("SELECT count(*) FROM ", *relation)[0][0])

    def first_row(self, *query: Part) -> Any:
        return next(iter(self.rows(*query, " LIMIT 1")), None)

    def has_rows(self, table: str) -> bool:
        return self.first_row(f"SELECT 1 FROM {table}") is not None

    # Transactions

    def begin(self) -> None:
        self.execute("BEGIN")

    def commit(self) -> None:
        try:
            self.publish()
        except DatabaseError:
            raise
        except LevadaError as error:
            raise InDoubt(f"{error} It is not known whether the commit took effect.") from error
        self.changed = False

    def publish(self) -> None:
        self.execute("COMMIT")

    def transaction_id(self) -> Json:
        """Of the open transaction, for `was_committed` on a later connection."""

    def was_committed(self, transaction: Json) -> bool | None:
        """None if the server cannot tell."""
        return None

    def rollback(self) -> None:
        self.connection.rollback()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A DatabaseError that comes out of this has left the transaction as it was before."""
        self.execute("SAVEPOINT levada")
        try:
            yield
        except DatabaseError as error:
            try:
                self.execute("ROLLBACK TO SAVEPOINT levada")
                self.execute("RELEASE SAVEPOINT levada")
            except LevadaError:
                raise LevadaError(str(error)) from error
            raise
        self.execute("RELEASE SAVEPOINT levada")

    def run_script(self, statement: Sql) -> bool:
        """Run a user's statement. False if it committed what came before it."""
        self.changed = True
        self.execute("SAVEPOINT levada_script")
        self.execute_all(statement)
        try:
            self.execute("RELEASE SAVEPOINT levada_script")
        except DatabaseError:
            return False
        return True

    def execute_all(self, script: Sql) -> None:
        """Statements with semicolons between them."""
        self.execute(script)

    def claim(self, name: Name) -> None:
        """Before looking at a table: wait for other loads that could create or refill it."""

    # Names

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def qualified(self, name: Name) -> str:
        return ".".join(self.quote(part) for part in (name.schema, name.table) if part)

    def names(self, columns: Sequence[Column], alias: str = "") -> str:
        return ", ".join(alias + self.quote(column.name) for column in columns)

    def can_name(self, name: str) -> bool:
        return "\0" not in name

    def legal(self, name: str) -> str:
        """The name, or else its start and a digest of all of it, the same on every run."""
        if self.can_name(name):
            return name
        digest = f"_{sha256(name.encode()).hexdigest()[:10]}"
        start = "".join(filter(self.can_name, name[:200]))
        while not self.can_name(start + digest):
            start = start[:-1]
        return start + digest

    def locate(self, table: str, schema: str | None) -> Name:
        """`a.b` is table b of schema a only if there is such a schema."""
        prefix, _, rest = table.partition(".")
        if schema is None and rest and self.has_schema(prefix):
            table, schema = rest, prefix
        return Name(self.legal(table), schema)

    # The catalogue

    def has_schema(self, schema: str) -> bool:
        return False

    def table_names(self, schema: str | None, views: bool) -> list[str]:
        raise NotImplementedError

    def describe(self, name: Name) -> Table | None:
        raise NotImplementedError

    def exists(self, name: Name) -> bool:
        return self.describe(name) is not None

    # Types

    def new_column(
        self, name: str, field: pa.Field, values: Values, keys: int = 0, width: int = 0
    ) -> Column:
        """One of `width` columns. If it is part of a key, `keys` is the number of parts."""
        raise NotImplementedError

    def wanted(self, field: pa.Field, column: Column) -> pa.DataType:
        """The type in which a field's values should come; None if they will do as they are."""
        if column.verbatim:
            return pa.string() if column.as_text and column.kind != "json" else None
        if column.kind == "decimal" and column.arrow is None:
            kind = kind_of(field)
            return None if kind in ("integer", "decimal", "float") else ANY_DECIMAL
        return pa.json_() if column.kind == "json" else column.arrow or pa.string()

    def limits(self, column: Column, values: pa.Array) -> Iterator[tuple[pa.Array, str]]:
        """Which values this engine cannot store unchanged, and what it expected instead."""
        return iter(())

    # Changing tables

    def definition(self, column: Column) -> str:
        required = "" if column.nullable else " NOT NULL"
        return f"{self.quote(column.name)} {column.declared}".strip() + required

    def creation(self, sql: str, table: Table) -> str:
        parts = [self.definition(column) for column in table.columns]
        if table.primary:
            parts.append(f"PRIMARY KEY ({self.names(table.primary)})")
        return f"CREATE TABLE {sql} ({', '.join(parts)})"

    def create(self, name: Name, table: Table) -> Table:
        """The table to write to, which others see at commit."""
        self.execute(self.creation(table.sql, table))
        return table

    def alterations(
        self, table: Table, added: Sequence[Column], widened: Sequence[Column]
    ) -> list[str]:
        """The statements that `alter` stands for."""
        changes = [f"ADD COLUMN {self.definition(column)}" for column in added]
        changes += map(self.widening, widened)
        return [f"ALTER TABLE {table.sql} {change}" for change in changes]

    def widening(self, column: Column) -> str:
        return f"ALTER COLUMN {self.quote(column.name)} TYPE {column.declared}"

    def alter(self, table: Table, added: Sequence[Column], widened: Sequence[Column]) -> None:
        for statement in self.alterations(table, added, widened):
            self.execute(statement)

    def create_state(self, name: Name, table: Table) -> None:
        with self.attempt():
            self.create(name, table)

    # Rows

    def encode(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> Any:
        """What `send` takes. Called on other threads."""
        raise NotImplementedError

    def send(self, table: str, columns: Sequence[Column], encoded: Any) -> None:
        raise NotImplementedError

    def stage_name(self) -> str:
        self._stages += 1
        return f"_levada_stage_{self._stages}"

    def create_stage(self, columns: Sequence[Column], matched: Sequence[Column]) -> str:
        """A temporary table with these columns and ROW, in which `matched` will be looked up."""
        raise NotImplementedError

    def staged(self, stage: str, matched: Sequence[Column]) -> None:
        """Called once it is filled."""

    def before_ranges(self, stage: str) -> None:
        """Called before a stage is read in ranges of ROW."""

    def can_look_up(self, keys: Sequence[Column]) -> bool:
        """Whether a unique index on these finds a row. If not, the table is read once instead."""
        return True

    def upsert_at_once(self, upsert: Upsert) -> int | None:
        """A shorter way than UPDATE and then INSERT: the rows inserted, or None if it failed."""
        return None

    def update_from(self, upsert: Upsert, on: str) -> str:
        """In `on`, the table is `t` and the stage is `s`."""
        values = ", ".join(
            f"{name} = s.{name}" for name in (self.quote(c.name) for c in upsert.changing)
        )
        return f"UPDATE {upsert.table.sql} AS t SET {values} FROM {upsert.stage} AS s WHERE {on}"

    def delete_from(self, table: str, condition: str) -> str:
        return f"DELETE FROM {table} AS t WHERE {condition}"


def flattened(parts: Statement) -> Sql:
    flat = [p for part in parts for p in (part.parts if isinstance(part, Sql) else (part,))]
    statement: Sql = Sql.of("", parts=tuple(flat))
    return statement
