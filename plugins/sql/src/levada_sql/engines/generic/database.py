"""A connection through SQLAlchemy, with plain INSERTs."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, cast

import pyarrow as pa
import sqlalchemy as sa
from attrs import evolve
from sqlalchemy.exc import ArgumentError, CompileError, DBAPIError, SQLAlchemyError

from levada.errors import JobError, LevadaError, Problem
from levada.hooks import hookimpl
from levada_sql.database import (
    Address,
    Column,
    Database,
    Dependent,
    Lost,
    Name,
    Part,
    Snapshot,
    Statement,
    Table,
    Values,
    flattened,
)
from levada_sql.engines.generic import types, watching
from levada_sql.engines.generic.rules import MYSQL, Tests, rules_of
from levada_sql.engines.mysql import catalogue as mysql_catalogue
from levada_sql.engines.mysql.connection import isolation
from levada_toolkit.columns import Column as Data
from levada_toolkit.values import Sql, scheme_of

_ACTS = re.compile("(?i)cascade|set")
_CATALOGUES = ("information_schema", "INFORMATION_SCHEMA", "performance_schema", "sys")
# Otherwise it may cut a value to fit its column, number a row whose id is 0, or make '' null.
_MYSQL_MODE = """SET SESSION sql_mode = CONCAT_WS(',', 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO',
    NULLIF(TRIM(',' FROM REPLACE(CONCAT(',', @@sql_mode), ',EMPTY_STRING_IS_NULL', '')), ''))"""
_SETTINGS = {
    **dict.fromkeys(MYSQL, _MYSQL_MODE),
    "mssql": "SET ANSI_WARNINGS ON",  # Otherwise it cuts a long text, and says nothing.
    "postgresql": "SET client_encoding = 'UTF8'",  # Python's own EUC_JP makes a backslash of ¥.
}
_AS_FETCHED = ("array", "bit", "vector")  # Drivers give these in forms of their own.


class GenericSnapshot(Snapshot):
    db: "Generic"

    def query_columns(self, query: Statement) -> list[Column]:
        with closing(self.stream(query)) as result:
            return [Column(name, "", "") for name in result.keys()]  # noqa: SIM118

    def stream(self, statement: Statement) -> Any:
        return self.db.cursor(*statement, stream_results=True)

    def convert(self, column: Column, values: Sequence[Any]) -> Data:
        is_own = column.base in _AS_FETCHED and column.kind != "boolean"
        return super().convert(
            evolve(column, kind="text", arrow=None) if is_own else column, values
        )


class Generic(Database):
    """Any other database for which SQLAlchemy has a dialect and a driver."""

    scheme = ""  # Each URL's own.
    driver_errors = (SQLAlchemyError,)
    snapshot, current_schema = GenericSnapshot, "database()"  # Only MySQL's rules use that.

    @classmethod
    def check(cls, address: Address) -> None:
        try:
            sa.make_url(address.url).get_dialect().import_dbapi()
        except ImportError as error:
            missing = (
                f'the driver "{error.name or error}" for {scheme_of(address.url)} is not installed.'
            )
            raise JobError(Problem(f"{missing} Install it beside Levada.", ("url",))) from None
        except ArgumentError:
            missing = (
                f'no SQLAlchemy dialect or driver for "{scheme_of(address.url)}" is installed.'
            )
            raise JobError(Problem(f"{missing} Install it beside Levada.", ("url",))) from None

    def connect(self) -> Any:
        self._engine = sa.create_engine(self.address.url, poolclass=sa.NullPool)
        self.dialect = self._engine.dialect
        self._rules = rules_of(self, self.dialect.name)
        self.connection = self._engine.connect()
        if setting := _SETTINGS.get(self.dialect.name):
            self.execute(setting)
            self.publish()
        if self.dialect.name in MYSQL:
            level = isolation(self, cast(Any, self.dialect).is_mariadb)
            self.publish()
            self.connection.execution_options(isolation_level=level)
        return self.connection

    def translate(self, error: Any) -> LevadaError:
        said = " ".join(str(error.orig if isinstance(error, DBAPIError) else error).split())
        # Not every database can go on after an error, so none is taken as one to recover from.
        return LevadaError(f"{self.address}: {said[:1000].rstrip('.')}.")

    def cursor(self, *parts: Part, **options: Any) -> Any:
        text, values = flattened(parts).bound(" :v{} ".format, lambda sql: sql.replace(":", "\\:"))
        with self.errors(), self.timed(*parts):
            bound = {f"v{number}": value for number, value in enumerate(values)}
            return self.connection.execute(sa.text(text), bound, execution_options=options)

    def has_rows(self, table: str) -> bool:
        one: Any = sa.select(sa.literal_column("1")).select_from(self._named(table, ())).limit(1)
        with self.errors():
            return self.connection.execute(one).first() is not None

    def begin(self) -> None:
        """SQLAlchemy begins with the first statement."""

    def publish(self) -> None:
        with self.errors():
            self.connection.commit()

    def begin_reading(self) -> None:
        with suppress(SQLAlchemyError, NotImplementedError):  # Not every database has it.
            self.connection.execution_options(isolation_level="REPEATABLE READ")

    def define(self, statement: str) -> None:
        """In the transaction, as a second connection would wait for it where DDL is atomic."""
        commits = self.dialect.name in ("oracle", *MYSQL)
        if commits and self.changed and statement.startswith("CREATE TABLE"):
            self.beside().define(statement)  # Here it would commit the rows so far.
        else:
            self.execute(statement)

    def rollback(self) -> None:
        with self.errors():
            self.connection.rollback()
        while self.undo:
            with suppress(LevadaError):  # Gone already where DDL is atomic.
                self.execute(self.undo.pop())
                self.publish()
            self.connection.rollback()

    def run_script(self, script: Sql) -> bool:
        self.execute(script)
        return True

    def has_schema(self, schema: str) -> bool:
        return False

    def quote(self, name: str) -> str:
        marks = self.dialect.identifier_preparer
        start, end = marks.initial_quote, marks.final_quote
        return start + name.replace(end, end * 2) + end

    def can_name(self, name: str) -> bool:
        return "\0" not in name and len(name.encode()) <= self.dialect.max_identifier_length

    def _stored_name(self, name: str) -> str:
        """As the server has it. SQLAlchemy lowers the names that some keep in capitals."""
        normalizes = self.dialect.requires_name_normalize
        return str(self.dialect.denormalize_name(name) if normalizes else name)

    def table_names(self, schema: str | None, views: bool) -> list[str]:
        with self.errors():
            inspector = sa.inspect(self.connection)
            names = inspector.get_table_names(schema)
            names += inspector.get_view_names(schema) if views else []
        return sorted(map(self._stored_name, names))

    def describe(self, name: Name) -> Table | None:
        columns = self._rules.columns(name)
        if columns is None:
            with self.errors(), warnings.catch_warnings(action="ignore"):
                columns = list(self._reflected(name))
        if not columns:
            return None
        # These need what only an engine's own path can do.
        columns = [evolve(c, numbering=None, untyped=False) for c in columns]
        # SQLAlchemy tells of no triggers, so any may be there.
        is_late = self.dialect.name == "postgresql"
        return Table(self.qualified(name), columns, triggers=True, reaps=True, reaps_late=is_late)

    def _reflected(self, name: Name) -> Iterator[Column]:
        where = sa.quoted_name(name.table, True), name.schema and sa.quoted_name(name.schema, True)
        inspector = sa.inspect(self.connection)
        if not inspector.has_table(*where):
            return
        primary = inspector.get_pk_constraint(*where)["constrained_columns"]
        for found in inspector.get_columns(*where):
            column = types.column_of(
                self._stored_name(found["name"]),
                found["type"],
                self._declared(found["type"]),
                nullable=found["nullable"],
                generated="computed" in found,
                defaulted=found["default"] is not None or "identity" in found,
                key=primary.index(found["name"]) + 1 if found["name"] in primary else 0,
            )
            yield self._rules.doubted(column, found["type"], name)

    def with_hidden_keys(self, tables: Mapping[Name, Table]) -> Mapping[Name, Table]:
        """Only a load that deletes is worth a look at the keys of every other table."""
        return {
            name: evolve(table, referenced=True, cascades=True)
            for name, table in tables.items()
            if any(link.child != name for link in self.dependents(name))
        }

    def dependents(self, name: Name) -> Sequence[Dependent]:
        stored, found = self._stored_name, []
        default = self.dialect.default_schema_name
        own = name.schema or (default and stored(default))
        if self.dialect.name in MYSQL:  # SQLAlchemy fails on any table that has a VECTOR.
            return [
                link._replace(child=evolve(link.child, schema=name.schema))
                if link.child.schema == own
                else link
                for link in mysql_catalogue.dependents(self, name)
            ]
        for (schema, child), keys in self.recall("foreign keys", self._foreign_keys).items():
            place = name.schema if schema and stored(schema) == own else schema and stored(schema)
            for key in keys:
                rule = key.get("options", {}).get("ondelete") or ""
                is_own = own == ((parents := key["referred_schema"] or default) and stored(parents))
                if is_own and stored(key["referred_table"]) == name.table and _ACTS.match(rule):
                    sides = (map(stored, key[f"{s}_columns"]) for s in ("constrained", "referred"))
                    pairs, deletes = list(zip(*sides, strict=True)), rule.upper() == "CASCADE"
                    found.append(Dependent(Name(stored(child), place), pairs, deletes))
        return found

    def _foreign_keys(self) -> dict[tuple[str | None, str], Any]:
        """By schema and table, of all that the user may look at."""
        default, found = self.dialect.default_schema_name, {}
        with self.errors(), warnings.catch_warnings(action="ignore"):
            inspector = sa.inspect(self.connection)
            for (_, table), keys in inspector.get_multi_foreign_keys().items():
                found[default, table] = keys
            with suppress(NotImplementedError):
                for schema in set(inspector.get_schema_names()) - {default, *_CATALOGUES}:
                    with suppress(DBAPIError):
                        found |= inspector.get_multi_foreign_keys(schema)
        return found

    def watch(self, table: Table) -> Lost:
        return watching.watch(self, self.dialect.name, table)

    def _declared(self, kind: Any) -> str:
        try:
            return str(kind.compile(self.dialect))
        except CompileError:
            return ""

    def new_column(
        self, name: str, field: pa.Field, values: Values, keys: int = 0, width: int = 0
    ) -> Column:
        kind = types.type_for(field, values, keys, self.dialect)
        return self._rules.doubted(types.column_of(name, kind, self._declared(kind)), kind)

    def alterations(
        self, table: Table, added: Sequence[Column], widened: Sequence[Column]
    ) -> list[str]:
        return [f"ALTER TABLE {table.sql} ADD {self.definition(column)}" for column in added]

    def wanted(self, field: pa.Field, column: Column) -> pa.DataType:
        return self._rules.wanted(field, column)

    def limits(self, column: Column, values: pa.Array) -> Tests:
        return self._rules.limits(column, values)

    def altered(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> dict[int, str]:
        return self._rules.altered(columns, arrays)

    def cells(self, column: Column, values: pa.Array) -> list[Any]:
        return self._rules.cells(column, values)

    def _named(self, sql: str, columns: Sequence[Column]) -> Any:
        typed = (sa.column(sa.quoted_name(c.name, True), self._rules.bound_as(c)) for c in columns)
        return sa.table(sa.quoted_name(sql, False), *typed)

    def send(self, table: str, columns: Sequence[Column], encoded: Any) -> int | None:
        with self.errors():
            names = [column.name for column in columns]
            rows = [dict(zip(names, row, strict=True)) for row in encoded]
            insert = self._named(table, columns).insert().execution_options(preserve_rowcount=True)
            count: int = self.connection.execute(insert, rows).rowcount
        is_told = self.dialect.supports_sane_multi_rowcount or len(rows) == 1
        return count if is_told and count >= 0 else None


@hookimpl
def levada_databases() -> dict[str, type[Database]]:
    return {"generic": Generic}
