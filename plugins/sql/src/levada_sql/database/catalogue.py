"""The second part of the role: names, and the tables that there are."""

import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import ClassVar

import pyarrow as pa
from attrs import evolve

from levada_sql.database.connection import Connection
from levada_sql.database.model import Column, Name, Part, Table, bind, decimal_type, places_of
from levada_toolkit.columns import kind_of_type

STANDARD_TYPES = {
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "numeric": pa.decimal128(38, 0),
    "decimal": pa.decimal128(38, 0),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "time without time zone": pa.time64("us"),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
    "text": pa.string(),
    "character varying": pa.string(),
}
_SIZES = "character_maximum_length, numeric_precision, numeric_scale, datetime_precision"


class Catalogue(Connection):
    """The defaults ask `information_schema`."""

    scheme: ClassVar[str]  # The same for each spelling of a URL. It marks this engine's own types.
    # Each type's name in lower case, and what holds exactly its values; of a decimal, the widest.
    types: ClassVar[Mapping[str, pa.DataType]] = STANDARD_TYPES
    current_schema: ClassVar[str] = "current_schema"  # As an expression.
    only_schema: ClassVar[str | None] = None  # Its name, if there can be no other.
    longest_name: ClassVar[int] = 63  # In bytes. A longer one is shortened.
    ignores_case: ClassVar[bool] = True  # In the names of columns.
    reserved: ClassVar[frozenset[str]] = frozenset()  # Names that no column may have.

    owner = ""  # The user, where a new table is closed to all others.
    apart: Mapping[str, Name] = {}  # Where tables from another schema go, by their streams' names.

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def qualified(self, name: Name) -> str:
        return ".".join(self.quote(part) for part in (name.schema, name.table) if part)

    def names(self, columns: Sequence[Column], alias: str = "") -> str:
        return ", ".join(alias + self.quote(column.name) for column in columns)

    def can_name(self, name: str) -> bool:
        return "\0" not in name and len(name.encode()) <= self.longest_name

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
        if schema is None and rest and not self.only_schema and self.knows_schema(prefix):
            table, schema = rest, prefix
        return Name(self.legal(table), schema)

    def knows_schema(self, schema: str) -> bool:
        return self.recall(("schema", schema), lambda: self.has_schema(schema))

    def has_schema(self, schema: str) -> bool:
        known = "SELECT 1 FROM information_schema.schemata WHERE schema_name = "
        return bool(self.rows(known, bind(schema)))

    def about(
        self, name: Name, schema: str = "table_schema", table: str = "table_name"
    ) -> list[Part]:
        """A WHERE clause for a view with these two columns. A name without a table is for all."""
        within = [f" WHERE {schema} = ", bind(name.schema) if name.schema else self.current_schema]
        return [*within, f" AND {table} = ", bind(name.table)] if name.table else within

    def table_names(self, schema: str | None, views: bool) -> list[str]:
        listing = "SELECT table_name, table_type FROM information_schema.tables"
        found = self.rows(listing, *self.about(Name("", schema)), " ORDER BY 1")
        return [name for name, kind in found if views or "VIEW" not in kind]

    def exists(self, name: Name) -> bool:
        return self.describe(name) is not None

    def describe_all(self, names: Sequence[Name]) -> dict[Name, Table]:
        """Those that there are. An engine that can ask for all at once overrides this."""
        return {name: table for name in names if (table := self.describe(name))}

    def describe(self, name: Name) -> Table | None:
        """A table or view; None if there is none. It must not fail the transaction."""
        found = self.rows(
            f"SELECT column_name, data_type, is_nullable, {_SIZES} FROM information_schema.columns",
            *self.about(name),
            " ORDER BY ordinal_position",
        )
        if not found or not name.table:
            return None
        keys: dict[tuple[str, str], list[str]] = {}
        for kind, constraint, column in self.rows(
            "SELECT constraint_type, constraint_name, column_name "
            "FROM information_schema.table_constraints JOIN information_schema.key_column_usage "
            "USING (constraint_schema, constraint_name, table_schema, table_name)",
            *self.about(name),
            " AND constraint_type IN ('PRIMARY KEY', 'UNIQUE') ORDER BY ordinal_position",
        ):
            keys.setdefault((kind, constraint), []).append(column)
        primary = next((parts for (kind, _), parts in keys.items() if kind == "PRIMARY KEY"), [])
        columns = []
        for column, declared, nullable, length, precision, scale, places in found:
            kind = self.column_of(column, declared).kind
            sizes = {"text": [length], "decimal": [precision, scale]}.get(kind, [places])
            if None not in sizes and kind in ("text", "decimal", "time", "timestamp"):
                bare, with_, zone = declared.partition(" with")
                declared = f"{bare}({','.join(map(str, sizes))}){with_}{zone}"
            key = primary.index(column) + 1 if column in primary else 0
            described = self.column_of(column, declared)
            columns.append(evolve(described, nullable=nullable == "YES", key=key))
        rules = self.rows(
            "SELECT delete_rule FROM information_schema.referential_constraints AS r "
            "JOIN information_schema.table_constraints AS c ON c.constraint_schema = "
            "unique_constraint_schema AND c.constraint_name = unique_constraint_name",
            *self.about(name, "c.table_schema", "c.table_name"),
        )
        return Table(
            self.qualified(name),
            columns,
            [frozenset(parts) for parts in keys.values()],
            referenced=bool(rules),
            cascades=any(rule not in ("NO ACTION", "RESTRICT") for (rule,) in rules),
        )

    def column_of(self, name: str, declared: str) -> Column:
        """By `types`. One of another type can be read, but not written, as it might round."""
        base = re.sub(r" ?\(.*\)", "", declared).lower()
        sizes = [int(size) for size in re.findall(r"\d+", declared.partition("(")[2])]
        if (arrow := self.types.get(base)) is None:
            return Column(name, declared, base, writable=False)
        column = Column(name, declared, base, kind := kind_of_type(arrow), arrow)
        if sizes and kind == "decimal":
            arrow = decimal_type(sizes[0], sum(sizes[1:2]))
            return evolve(column, arrow=arrow, writable=arrow is not None)
        if kind in ("time", "timestamp"):
            return evolve(column, places=sizes[0] if sizes else places_of(arrow))
        return evolve(column, length=sizes[0]) if sizes and kind == "text" else column
