"""What a dialect's columns hold. Another driver for an engine of Levada's has that one's rules."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from attrs import asdict, evolve

from levada_sql.database import Column, Database, Name, text_of
from levada_sql.engines.generic import probing, types
from levada_sql.engines.mysql import catalogue as mysql_catalogue
from levada_sql.engines.mysql import limits as mysql_limits
from levada_sql.engines.mysql import loading, vectors
from levada_sql.engines.mysql import types as mysql_types
from levada_sql.engines.postgres import catalogue as postgres_catalogue
from levada_sql.engines.postgres import limits as postgres_limits
from levada_sql.engines.postgres import probing as postgres_probing
from levada_sql.engines.postgres.copy import array_literals
from levada_sql.engines.sqlite import catalogue as sqlite_catalogue
from levada_sql.engines.sqlite import types as sqlite_types
from levada_sql.engines.sqlite import values as sqlite_values
from levada_toolkit.binary import from_base64
from levada_toolkit.json import has_repeated_key

MYSQL = ("mysql", "mariadb")
Tests = Iterator[tuple[pa.Array, str]]


class Rules:
    """For a database of which nothing is known, so that its server is asked."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def columns(self, name: Name) -> Sequence[Column] | None:
        """None leaves them to SQLAlchemy."""
        return None

    def doubted(self, column: Column, type_: Any, name: Name | None = None) -> Column:
        return probing.doubted(self.db, name, column, type_)

    def wanted(self, field: pa.Field, column: Column) -> pa.DataType:
        return Database.wanted(self.db, field, column)

    def limits(self, column: Column, values: pa.Array) -> Tests:
        if column.base in ("json", "jsonb"):
            yield has_repeated_key(values), "JSON with no key twice in one object"

    def altered(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> dict[int, str]:
        reasons: dict[int, str] = {}
        for column, values in zip(columns, arrays, strict=True):
            if isinstance(column, probing.Doubted):
                reasons = probing.altered(self.db, column, values) | reasons
        return reasons

    def cells(self, column: Column, values: pa.Array) -> list[Any]:
        return Database.cells(self.db, column, values)

    def bound_as(self, column: Column) -> Any:
        return types.bound_as(column)


class _Known(Rules):
    def doubted(self, column: Column, type_: Any, name: Name | None = None) -> Column:
        return column


class _Postgres(_Known):
    def columns(self, name: Name) -> Sequence[Column]:
        table = postgres_catalogue.describe_all(self.db, [name]).get(name)
        return list(map(self._checked_first, table.columns if table else ()))

    def _checked_first(self, column: Column) -> Column:
        """The engine's own path fixes money's locale, and goes on after the server's refusals."""
        if column.base == "enum":
            labels = self.db.rows(f"SELECT unnest(enum_range(NULL::{column.declared}))::text")
            return evolve(column, labels=tuple(label for (label,) in labels))
        if column.base in ("money", "bit", "bit varying"):
            own = asdict(evolve(column, kind="text", arrow=None), recurse=False)
            return probing.Doubted(**own, trial=f"CAST(CAST(\0 AS {column.declared}) AS text)")
        return column

    def wanted(self, field: pa.Field, column: Column) -> pa.DataType:
        return pa.string() if column.base == "array" else super().wanted(field, column)

    def limits(self, column: Column, values: pa.Array) -> Tests:
        return postgres_limits.tests(column, values)

    def altered(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> dict[int, str]:
        asked = postgres_probing.questions(columns, arrays)
        return postgres_probing.changed(self.db, asked) | super().altered(columns, arrays)

    def cells(self, column: Column, values: pa.Array) -> list[Any]:
        is_array = column.base == "array"
        return super().cells(
            column, array_literals(text_of(values), column) if is_array else values
        )


class _MySql(_Known):
    @property
    def _is_mariadb(self) -> bool:
        return bool(self.db.connection.dialect.is_mariadb)

    def columns(self, name: Name) -> Sequence[Column]:
        table = mysql_catalogue.describe_all(self.db, [name], self._is_mariadb).get(name)
        # The session keeps the server's zone, and drivers know of none.
        return [
            evolve(c, arrow=pa.timestamp(c.arrow.unit)) if c.base == "timestamp" else c
            for c in (table.columns if table else ())
        ]

    def wanted(self, field: pa.Field, column: Column) -> pa.DataType:
        return mysql_types.wanted(field, column, super().wanted(field, column))

    def limits(self, column: Column, values: pa.Array) -> Tests:
        return mysql_limits.tests(column, values, self._is_mariadb)

    def cells(self, column: Column, values: pa.Array) -> list[Any]:
        if column.base == "vector":
            values = from_base64(vectors.as_base64(values))
        elif column.kind == "integer":
            values = loading.text(column, values)
        return super().cells(column, values)


class _Sqlite(_Known):
    def columns(self, name: Name) -> Sequence[Column]:
        return sqlite_catalogue.columns(self.db, name.table, name.schema)

    def wanted(self, field: pa.Field, column: Column) -> pa.DataType:
        return sqlite_types.wanted(field, column)

    def limits(self, column: Column, values: pa.Array) -> Tests:
        return sqlite_values.limits(column, values)

    def cells(self, column: Column, values: pa.Array) -> list[Any]:
        stored = sqlite_values.stored(column, values)
        return stored if isinstance(stored, list) else stored.to_pylist()

    def bound_as(self, column: Column) -> Any:
        return None


def rules_of(db: Database, dialect: str) -> Rules:
    known = {"postgresql": _Postgres, "sqlite": _Sqlite, **dict.fromkeys(MYSQL, _MySql)}
    return known.get(dialect, Rules)(db)
