"""A connection to a SQLite file."""

import os
import re
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
from attrs import evolve

from levada.errors import Interrupted, LevadaError
from levada.hooks import hookimpl
from levada_sql.database import (
    ROW,
    UNTYPED,
    Address,
    Column,
    Database,
    DatabaseError,
    Dependent,
    Follower,
    Lost,
    Merge,
    Name,
    Part,
    Refuse,
    Refused,
    Statement,
    Table,
    Values,
    bind,
    flattened,
)
from levada_sql.engines.sqlite import catalogue, types, values
from levada_sql.engines.sqlite.snapshot import SqliteSnapshot
from levada_sql.engines.sqlite.structure import SqliteStructure
from levada_sql.engines.sqlite.watching import DELETING, watch
from levada_toolkit.columns import kind_of, marked
from levada_toolkit.values import Sql

_VALUES_PER_STATEMENT = 5000
_STEPS_PER_LOOK_AT_CLOCK = 2_000_000


class Sqlite(Database):
    """A SQLite file."""

    scheme, url_drivers, is_file = "sqlite", ("pysqlite",), True
    binds_values = undoes_all = True
    only_schema, longest_name, snapshot = "main", sys.maxsize, SqliteSnapshot
    structuring = SqliteStructure
    savepoints = atomic_ddl = temporary_tables = widens = True
    driver_errors = (sqlite3.Error, OSError, OverflowError)
    insert_verb = "INSERT OR ABORT INTO {table} ({names})"  # Whatever the table's ON CONFLICT says.

    @classmethod
    def recognises(cls, header: bytes) -> bool:
        return header.startswith(b"SQLite format 3\0")

    @classmethod
    @contextmanager
    def beside_writer(cls, address: Address, timeout_seconds: float) -> Iterator[str]:
        """A copy of the file, since outside WAL mode readers and a writer block each other."""
        with tempfile.TemporaryDirectory(dir=os.environ.get("LEVADA_SPOOL") or None) as folder:
            path = address.database
            with closing(cls(address, timeout_seconds)) as db, db.errors():
                if db.rows("PRAGMA journal_mode") != [("wal",)]:
                    db.begin_reading()
                    path = os.path.join(folder, "source.db")
                    with closing(sqlite3.connect(path)) as copy:
                        db.connection.backup(copy)
            yield path

    def connect(self) -> sqlite3.Connection:
        path = Path(self.address.database)
        self._deadline = float("inf")
        if self.writes:
            path.parent.mkdir(parents=True, exist_ok=True)
        # Readers open it for writing too, as only so can they recover from a killed writer.
        present = self.writes or path.exists()
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode={'rwc' if self.writes else 'rw'}" if present else ":memory:",
            uri=True,
            timeout=self.lock_seconds,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.set_progress_handler(
            lambda: time.monotonic() > self._deadline, _STEPS_PER_LOOK_AT_CLOCK
        )
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    def translate(self, error: Any) -> LevadaError:
        name = getattr(error, "sqlite_errorname", "")
        if isinstance(error, sqlite3.IntegrityError | sqlite3.DataError):
            return Refused(self.address, str(error))
        if name == "SQLITE_INTERRUPT":
            if time.monotonic() < self._deadline:  # A signal arrived while looking at the clock.
                return Interrupted("the run was interrupted.")
            error = f"a statement ran for more than {self.timeout_seconds:g} s (`timeout_seconds`)"
        elif name.startswith("SQLITE_BUSY"):
            error = f"another program kept the database locked for {self.lock_seconds:g} s"
        return DatabaseError(f"{self.address}: {str(error).rstrip('.')}.")

    def start_clock(self) -> None:
        self._deadline = time.monotonic() + self.timeout_seconds

    def render(self, parts: Statement) -> tuple[str, list[Any]]:
        self.start_clock()
        text, given = flattened(parts).bound(lambda _: "?")
        return text, list(map(values.parameter, given))

    def execute_all(self, script: Sql) -> None:
        statement: list[Part] = []
        for part in script.parts:
            for piece in re.split("(?<=;)", part) if isinstance(part, str) else [part]:
                statement.append(piece)
                if sqlite3.complete_statement(self.render(statement)[0]):
                    self.execute(*statement)
                    statement = []
        self.execute(*statement)

    def begin(self) -> None:
        self.execute("BEGIN IMMEDIATE" if self.writes else "BEGIN")
        self.execute("PRAGMA cache_size = -32000")

    def begin_reading(self) -> None:
        self.begin()
        self.rows("SELECT 1 FROM sqlite_master LIMIT 1")  # Takes the lock, with a deadline.

    def table_names(self, schema: str | None, views: bool) -> list[str]:
        kinds = "'table', 'view'" if views else "'table'"
        found = self.rows(f"SELECT name FROM sqlite_master WHERE type IN ({kinds}) ORDER BY name")
        shadows = []  # In which a virtual table, such as a full-text index, keeps its workings.
        if sqlite3.sqlite_version_info >= (3, 37):
            shadows = self.rows("SELECT name FROM pragma_table_list WHERE type = 'shadow'")
        return [row[0] for row in found if not row[0].startswith("sqlite_") and row not in shadows]

    def describe(self, name: Name) -> Table | None:
        if not (columns := catalogue.columns(self, name.table)):
            return None
        # A null would make SQLite invent the key.
        if [column.base for column in columns if column.key] == ["integer"]:
            columns = [evolve(c, nullable=False) if c.key else c for c in columns]
        belonging = self.rows(
            "SELECT type, coalesce(sql, '') FROM sqlite_master WHERE tbl_name = ",
            bind(name.table),
            " COLLATE NOCASE",
        )
        kinds = {kind for kind, _ in belonging}
        creation = " ".join(sql for _, sql in belonging)
        if "collate" in creation.lower():  # No pragma tells which column it is.
            columns = [evolve(column, folds=column.kind == "text") for column in columns]
        uniques: dict[str, set[str]] = {}
        for index, column in self.rows(
            "SELECT i.name, c.name FROM pragma_index_list(",
            bind(name.table),
            ') AS i, pragma_index_info(i.name) AS c WHERE i."unique" AND NOT i.partial',
        ):
            uniques.setdefault(index, set()).add(column)
        links = self.rows(
            'SELECT m.name, k."table", k.on_delete FROM sqlite_master AS m, '
            "pragma_foreign_key_list(m.name) AS k WHERE m.type = 'table' "
            "AND instr(lower(m.sql), 'references')"  # Saves asking about most tables.
        )
        own = name.table.lower()
        actions = {on for child, parent, on in links if parent.lower() == own != child.lower()}
        if UNTYPED in creation and not actions:
            marked = [evolve(column, untyped=True) for column in columns]
            pairs = zip(marked, columns, strict=True)
            columns = [one if self.definition(one) in creation else other for one, other in pairs]
        return Table(
            self.qualified(name),
            columns,
            [frozenset(names) for names in uniques.values()],
            frozenset(parent for child, parent, _ in links if child.lower() == own),
            referenced=bool(actions),
            cascades=bool(actions - {"NO ACTION", "RESTRICT"}),
            triggers="trigger" in kinds,
            indirect="view" in kinds,
            reaps="trigger" in kinds and bool(self.rows(DELETING)),
        )

    def watch(self, table: Table) -> Lost:
        return watch(self, table)

    def followers(self, name: Name) -> Sequence[Follower]:
        found = self.rows(
            'SELECT m.name, k."from", coalesce(k."to", '
            '(SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1)), '
            "(SELECT group_concat(sql, ' ') FROM sqlite_master WHERE type = 'trigger' "
            "AND tbl_name = m.name COLLATE NOCASE) "
            "FROM sqlite_master AS m, pragma_foreign_key_list(m.name) AS k WHERE m.type = 'table' "
            "AND k.on_update = 'CASCADE' AND k.\"table\" = ",
            bind(name.table),
            " COLLATE NOCASE",
        )
        on_update = r"(?i)\bUPDATE\W+(OF|ON)\b|\bUPDATE\s*(--|/\*)"
        return [
            Follower(Name(child), column, follows, bool(re.search(on_update, triggers or "")))
            for child, column, follows, triggers in found
        ]

    def dependents(self, name: Name) -> Sequence[Dependent]:
        found = self.rows(
            'SELECT m.name, k.id, k.on_delete, k."from", coalesce(k."to", '
            '(SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1)) '
            "FROM sqlite_master AS m, pragma_foreign_key_list(m.name) AS k WHERE m.type = 'table' "
            "AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT') AND k.\"table\" = ",
            bind(name.table),
            " COLLATE NOCASE ORDER BY 1, 2",
        )
        return [
            Dependent(Name(child), [row[3:] for row in rows], action == "CASCADE")
            for (child, _, action), rows in groupby(found, lambda row: row[:3])
        ]

    def new_column(
        self, name: str, field: pa.Field, values: Values, keys: int = 0, width: int = 0
    ) -> Column:
        return types.column_of(name, types.declaration(field, values))

    def wanted(self, field: pa.Field, column: Column) -> pa.DataType:
        if field.type == pa.float32() and column.kind == "float":
            return None  # As into a new column, where 0.1 stays 0.1.
        return types.wanted(field, column)

    def limits(self, column: Column, array: pa.Array) -> Iterator[tuple[pa.Array, str]]:
        return values.limits(column, array)

    def wider(self, column: Column) -> Iterator[pa.Field]:
        for field in super().wider(column):
            if kind_of(field) == "decimal":  # The usual REAL would round the long integers there.
                yield marked(field, native="sqlite:NUMERIC")
                field = marked(field, native=f"sqlite:{types.DECIMAL_TEXT}")
            yield field

    def definition(self, column: Column) -> str:
        """SQLite has no comments on columns, but it keeps the name of a constraint."""
        return super().definition(column) + f' CONSTRAINT "{UNTYPED}" NULL' * column.untyped

    def alterations(
        self, table: Table, added: Sequence[Column], widened: Sequence[Column]
    ) -> list[str]:
        rebuilding = self._rebuilding(table, widened) if widened else []
        if added and catalogue.is_strict(self, _bare_name(table)):
            added = [evolve(column, declared=types.strict_name(column)) for column in added]
        return rebuilding + super().alterations(table, added, ())

    def _rebuilding(self, table: Table, widened: Sequence[Column]) -> list[str]:
        """SQLite changes a type only by making the table anew."""
        if table.referenced:
            raise LevadaError(
                f'column "{widened[0].name}" of {table.sql} is too narrow, and SQLite cannot '
                "change a table that foreign keys point to. Change it by hand."
            )
        name = _bare_name(table)
        creation, *attached = (
            sql
            for (sql,) in self.rows(
                "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL AND tbl_name = ",
                bind(name),
                " COLLATE NOCASE ORDER BY type <> 'table'",
            )
        )
        for column in widened:
            was = next(c for c in table.columns if c.name == column.name)
            if was.untyped:
                creation = creation.replace(self.definition(was), self.definition(column))
            else:
                creation = _retyped(creation, was, column)
        kept = [column for column in table.columns if not column.generated]
        names, as_text = self.names(kept), {c.name for c in widened if types.keeps_text(c)}
        # SQLite's own text for a float has only 15 digits.
        self.connection.create_function("exact", 1, lambda v: repr(v) if type(v) is float else v)
        old = ", ".join(
            f"exact({self.quote(c.name)})" if c.name in as_text else self.quote(c.name)
            for c in kept
        )
        return [
            f"CREATE TEMP TABLE _levada_old AS SELECT {names} FROM {table.sql}",
            f"DROP TABLE {table.sql}",
            creation,
            f"INSERT INTO {table.sql} ({names}) SELECT {old} FROM _levada_old",
            "DROP TABLE _levada_old",
            *attached,
        ]

    def encode(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> list[Any]:
        return list(map(values.stored, columns, arrays))

    def send(self, table: str, columns: Sequence[Column], encoded: list[Any]) -> int:
        # Many rows in a statement, since each statement gives up and retakes Python's lock.
        most = self.connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
        width = len(columns)
        rows = max(min(most, _VALUES_PER_STATEMENT) // width, 1)
        insert = self.insert_verb.format(table=table, names=self.names(columns))
        row = f"({', '.join('?' * width)})"
        statement = cache(lambda size: f"{insert} VALUES {', '.join([row] * (size // width))}")
        self.start_clock()
        count = 0
        with self.errors():
            for part in values.by_row(encoded, rows):
                count += self.connection.execute(statement(len(part)), part).rowcount
        return count

    def merge(self, merge: Merge, refuse: Refuse) -> int | None:
        """SQLite counts no row of a view, so each is inserted alone, to see if it does anything."""
        if not merge.table.indirect:
            return None
        names, inserted = self.names(merge.columns), 0
        insert = self.insert_verb.format(table=merge.table.sql, names=names)
        for (row,) in self.rows(f"SELECT {ROW} FROM {merge.stage}"):
            before = self.connection.total_changes
            try:
                with self.attempt():
                    self.execute(f"{insert} SELECT {names} FROM {merge.stage} WHERE {ROW} = {row}")
                    if self.connection.total_changes == before:
                        raise Refused(self.address, "the view's trigger wrote nothing for it")
                inserted += 1
            except Refused as error:
                refuse({row: error.reason})
        return inserted

    def stage_creation(self, name: str, columns: Sequence[Column]) -> str:
        parts = ", ".join(map(self.definition, columns))
        return f"CREATE TEMP TABLE {name} ({ROW} INTEGER PRIMARY KEY, {parts})"

    def staged(self, stage: str, matched: Sequence[Column]) -> None:
        if matched:
            self.execute(f"CREATE INDEX temp.{stage}_keys ON {stage} ({self.names(matched)})")

    def update_from(self, merge: Merge, on: str) -> str:
        return "UPDATE OR ABORT" + super().update_from(merge, on)[len("UPDATE") :]


def _bare_name(table: Table) -> str:
    return table.sql.removeprefix('"main".')[1:-1].replace('""', '"')


def _retyped(creation: str, old: Column, new: Column) -> str:
    name = re.escape(old.name.replace('"', '""'))
    pattern = rf"""([(,](?:\s|--[^\n]*)*["`\[']?{name}["`\]']?\s+){re.escape(old.declared)}(?!\w)"""
    pattern += r"\s*NOT NULL" * (new.nullable and not old.nullable)
    changed, count = re.subn(pattern, lambda m: m[1] + new.declared, creation, flags=re.IGNORECASE)
    if count != 1:
        raise LevadaError(f'column "{old.name}" has to become {new.declared}. Change it by hand.')
    return changed


@hookimpl
def levada_databases() -> dict[str, type[Database]]:
    return {"sqlite": Sqlite}
