"""A connection through SQLAlchemy, with plain INSERTs."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, CompileError, DBAPIError, SQLAlchemyError

from levada.errors import JobError, LevadaError, Problem
from levada_sql.database import (
    Address,
    Column,
    Database,
    Name,
    Part,
    Table,
    Values,
    flattened,
    text_of,
)
from levada_sql.engines.generic import types
from levada_toolkit.values import Sql


class Generic(Database):
    engine = "generic"
    driver_errors = (SQLAlchemyError,)
    stages = False
    atomic_ddl = False

    @classmethod
    def check(cls, address: Address) -> None:
        try:
            sa.make_url(address.url).get_dialect().import_dbapi()
        except ImportError as error:
            missing = f'the driver "{error.name or error}" for {address.scheme} is not installed.'
            raise JobError(Problem(f"{missing} Install it beside Levada.", ("url",))) from None
        except ArgumentError:
            missing = f'no SQLAlchemy dialect or driver for "{address.scheme}" is installed.'
            raise JobError(Problem(f"{missing} Install it beside Levada.", ("url",))) from None

    def connect(self) -> Any:
        self._created: list[str] = []
        self._engine = sa.create_engine(self.address.url, poolclass=sa.NullPool)
        self.dialect = self._engine.dialect
        return self._engine.connect()

    def close(self) -> None:
        with suppress(SQLAlchemyError):
            super().close()

    def translate(self, error: Any) -> LevadaError:
        said = " ".join(str(error.orig if isinstance(error, DBAPIError) else error).split())
        # Not every database can go on after an error, so none is taken as one to recover from.
        return LevadaError(f"{self.address}: {said[:1000].rstrip('.')}.")

    def cursor(self, *parts: Part, **options: Any) -> Any:
        text, values = flattened(parts).bound(" :v{} ".format, lambda sql: sql.replace(":", "\\:"))
        with self.errors():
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
        self._created.clear()

    def rollback(self) -> None:
        super().rollback()
        for sql in self._created:  # Gone already where definitions are transactional.
            with suppress(LevadaError):
                self.execute(f"DROP TABLE {sql}")
                self.connection.commit()
            super().rollback()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        yield

    def run_script(self, statement: Sql) -> bool:
        self.execute(statement)
        return True

    def quote(self, name: str) -> str:
        marks = self.dialect.identifier_preparer
        start, end = marks.initial_quote, marks.final_quote
        return start + name.replace(end, end * 2) + end

    def can_name(self, name: str) -> bool:
        return super().can_name(name) and len(name.encode()) <= self.dialect.max_identifier_length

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
        where = sa.quoted_name(name.table, True), name.schema and sa.quoted_name(name.schema, True)
        with self.errors(), warnings.catch_warnings(action="ignore"):
            inspector = sa.inspect(self.connection)
            if not inspector.has_table(*where):
                return None
            primary = inspector.get_pk_constraint(*where)["constrained_columns"]
            columns = [
                types.column_of(
                    self._stored_name(found["name"]),
                    found["type"],
                    self._declared(found["type"]),
                    nullable=found["nullable"],
                    generated="computed" in found,
                    key=primary.index(found["name"]) + 1 if found["name"] in primary else 0,
                )
                for found in inspector.get_columns(*where)
            ]
        return Table(self.qualified(name), columns)

    def _declared(self, kind: Any) -> str:
        try:
            return str(kind.compile(self.dialect))
        except CompileError:
            return ""

    def new_column(
        self, name: str, field: pa.Field, values: Values, keys: int = 0, width: int = 0
    ) -> Column:
        kind = types.type_for(field, values, keys, self.dialect)
        return types.column_of(name, kind, self._declared(kind))

    def create(self, name: Name, table: Table) -> Table:
        super().create(name, table)
        self._created.append(table.sql)
        return table

    def alterations(
        self, table: Table, added: Sequence[Column], widened: Sequence[Column]
    ) -> list[str]:
        return [f"ALTER TABLE {table.sql} ADD {self.definition(column)}" for column in added]

    def encode(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> Any:
        plain = (
            (text_of(values) if column.kind == "text" else values).to_pylist()
            for column, values in zip(columns, arrays, strict=True)
        )
        names = [column.name for column in columns]
        return [dict(zip(names, row, strict=True)) for row in zip(*plain, strict=True)]

    def _named(self, sql: str, columns: Sequence[Column]) -> Any:
        typed = (sa.column(sa.quoted_name(c.name, True), types.bound_as(c)) for c in columns)
        return sa.table(sa.quoted_name(sql, False), *typed)

    def send(self, table: str, columns: Sequence[Column], encoded: Any) -> None:
        with self.errors():
            self.connection.execute(self._named(table, columns).insert(), encoded)


ENGINE = Generic
