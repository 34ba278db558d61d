"""The role itself. Its last part: addresses, new columns, changes to tables, and rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import count
from typing import Any, ClassVar

import pyarrow as pa
from attrs import evolve

from levada_sql.database.address import Address
from levada_sql.database.catalogue import Catalogue
from levada_sql.database.changes import Capturing, ChangeLog
from levada_sql.database.fields import Values, declaration, native_type
from levada_sql.database.model import (
    ANY_DECIMAL,
    ROW,
    UNTYPED,
    Column,
    Dependent,
    Follower,
    Lost,
    Merge,
    Name,
    Refuse,
    Statement,
    Table,
    listed,
)
from levada_sql.database.snapshot import Snapshot
from levada_sql.database.structure import Structure
from levada_sql.database.text import text_of
from levada_toolkit.columns import kind_of, marked

_stage_numbers = count(1)


class Database(Catalogue):
    """An engine of `read: sql` and `write: sql`. An instance is one connection.

    A subclass needs `scheme`, `driver` and `connect`. All else has a default in standard SQL,
    which refuses what it cannot do exactly. One thread uses an instance at a time, except that
    `limits` and `encode` are called on others.
    """

    kind: ClassVar[str] = "database"
    url_drivers: ClassVar[tuple[str, ...]] = ()  # Those of `scheme+driver://` that it answers for.
    default_port: ClassVar[int | None] = None
    is_file: ClassVar[bool] = False  # Whether `address.database` is a file's path.
    snapshot: ClassVar[type[Snapshot]] = Snapshot  # How it is read.
    structuring: ClassVar[type[Structure]] = Structure  # How indexes and constraints are copied.
    makes_schemas: ClassVar[bool] = False  # Whether `create` makes a schema that is lacking.
    temporary_tables: ClassVar[bool] = False  # `upsert` and `replace_by` need them.
    widens: ClassVar[bool] = False  # Whether `alter` changes a type exactly, for `evolve`.
    takes_blocks: ClassVar[bool] = False  # Whether it has `send_blocks`. That needs `savepoints`.
    binds_values: ClassVar[bool] = False  # Whether `send` makes a Python object of each value.
    undoes_all: ClassVar[bool] = False  # Whether a rollback undoes even numbering and triggers.
    column_comments: ClassVar[bool] = False  # With COMMENT ON, a column can stay `untyped`.
    has_log: ClassVar[bool] = False  # Whether it has `change_log`, for `capture`.
    insert_verb: ClassVar[str] = "INSERT INTO {table} ({names})"
    drop_stage: ClassVar[str] = "DROP TABLE"

    @cached_property
    def structure(self) -> Structure:
        return self.structuring(self)

    # Addresses

    @classmethod
    def check(cls, address: Address) -> None:
        """Raise JobError for a URL that cannot work. It contacts nothing."""

    @classmethod
    def recognises(cls, header: bytes) -> bool:
        """Whether a file that starts with these bytes is one of its databases."""
        return False

    @classmethod
    def beside_writer(cls, address: Address, timeout_seconds: float) -> AbstractContextManager[str]:
        """The `database` to read if the run also writes to this one. Entered before both."""
        return nullcontext(address.database)

    @classmethod
    def change_log(cls, capturing: Capturing) -> ChangeLog:
        """Where it `has_log`. It contacts nothing."""
        raise NotImplementedError

    # Types

    def new_column(
        self, name: str, field: pa.Field, values: Values, keys: int = 0, width: int = 0
    ) -> Column:
        """One that holds all of a field's values, or else their text.

        Its table has `width` columns. If it is part of the key, `keys` is the number of parts.
        """
        return self.column_of(name, declaration(field, values, self.types))

    def is_native(self, field: pa.Field, column: Column) -> bool:
        """Whether the field was read from a column of this very type, and so needs no checks."""
        return native_type(field, self.scheme) == column.declared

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

    def wider(self, column: Column) -> Iterator[pa.Field]:
        """A field for each type that holds all of a column's values, narrowest first."""
        arrow = column.arrow
        if column.kind == "integer" and arrow != pa.uint64():
            yield pa.field("", pa.int64())
        if column.kind in ("integer", "decimal") and getattr(arrow, "scale", 0) <= 30:
            yield marked(pa.field("", pa.decimal128(38, 30)), inferred=True, digits=30)
        if column.kind == "float":
            yield pa.field("", pa.float64())
        if column.kind in ("date", "timestamp"):
            yield pa.field("", pa.timestamp("us", getattr(arrow, "tz", None)))
        if column.kind in ("time", "binary"):
            yield pa.field("", pa.time64("us") if column.kind == "time" else pa.binary())
        if column.kind != "binary" and arrow != pa.float32():  # Some print only six digits of it.
            yield pa.field("", pa.string())

    # Changing tables

    def claim(self, name: Name) -> None:
        """Before looking at a table: wait for other loads that could create or refill it."""

    def claim_all(self, names: Sequence[Name]) -> None:
        for name in names:
            self.claim(name)

    def definition(self, column: Column) -> str:
        required = "" if column.nullable else " NOT NULL"
        return f"{self.quote(column.name)} {column.declared}".strip() + required

    def creation(self, table: Table) -> str:
        parts = [self.definition(c) + table.clauses.get(c.name, "") for c in table.columns]
        if table.primary:
            parts.append(f"PRIMARY KEY ({self.names(table.primary)})")
        return f"CREATE TABLE {table.sql} ({', '.join([*parts, *table.constraints])})"

    def create(self, name: Name, table: Table) -> Table:
        """The table to write to, which is gone again if the load fails."""
        self.define(self.creation(table))
        if not self.atomic_ddl:
            self.undo.append(f"DROP TABLE {table.sql}")
        self._mark_untyped(table, table.columns)
        return table

    def discard(self, name: Name, table: Table) -> None:
        """Undo `create`, and leave the transaction open. The table will be made anew."""
        self.execute(f"DROP TABLE {table.sql}")

    def _mark_untyped(self, table: Table, columns: Sequence[Column]) -> None:
        marked = {column.name for column in table.columns if column.untyped}
        for column in columns if self.column_comments else ():
            if column.untyped or column.name in marked:
                text = f"'{UNTYPED}'" if column.untyped else "NULL"
                self.later(f"COMMENT ON COLUMN {table.sql}.{self.quote(column.name)} IS {text}")

    def create_state(self, name: Name, table: Table) -> None:
        """`_levada_state`, which other loads may use at once. A failure leaves the transaction."""
        if self.atomic_ddl:
            with self.attempt():
                self.create(name, table)
        else:
            self.define(self.creation(table))

    def alterations(
        self, table: Table, added: Sequence[Column], widened: Sequence[Column]
    ) -> list[str]:
        """The statements that `alter` stands for."""
        changes = [f"ADD COLUMN {self.definition(column)}" for column in added]
        old = {column.name: column for column in table.columns}
        for column in widened:
            if is_loosened := column.nullable and not old[column.name].nullable:
                changes.append(f"ALTER COLUMN {self.quote(column.name)} DROP NOT NULL")
            if not is_loosened or column.declared != old[column.name].declared:
                changes.append(self.widening(column))
        return [f"ALTER TABLE {table.sql} {change}" for change in changes]

    def widening(self, column: Column) -> str:
        return f"ALTER COLUMN {self.quote(column.name)} SET DATA TYPE {column.declared}"

    def alter(self, table: Table, added: Sequence[Column], widened: Sequence[Column]) -> None:
        for statement in self.alterations(table, added, widened):
            self.define(statement)
        self._mark_untyped(table, [*added, *widened])
        for column in () if self.atomic_ddl else added:
            self.undo.append(f"ALTER TABLE {table.sql} DROP COLUMN {self.quote(column.name)}")

    # Rows

    def encode(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> Any:
        """Some rows as `send` takes them. A `fresh` column's values still have their own type."""
        return list(zip(*map(self.cells, columns, arrays), strict=True))

    def cells(self, column: Column, values: pa.Array) -> list[Any]:
        """A column's values as its driver binds them."""
        if column.kind == "text":
            values = text_of(values)
        elif column.kind in ("integer", "time", "timestamp"):
            values = values.cast(column.arrow)
        return list(values.to_pylist())

    def send(self, table: str, columns: Sequence[Column], encoded: Any) -> int | None:
        """Insert rows, in the fastest way there is. Returns how many went in, if it is told."""
        insert = self.insert_verb.format(table=table, names=self.names(columns))
        marks = listed(None for _ in columns)
        statement = self.render([f"{insert} VALUES (", *marks, ")"])[0]
        with self.errors():
            self.connection.cursor().executemany(statement, encoded)
        return None

    def insertion(
        self, table: str, columns: Sequence[Column], arrays: Sequence[pa.Array]
    ) -> Sequence[Statement]:
        """For a few rows, if it `pipelines`: statements that store just what `send` would, or fail.

        The first one inserts. With none, the rows are sent.
        """
        return ()

    def upsertion(self, merge: Merge, arrays: Sequence[pa.Array]) -> Sequence[Statement]:
        """Like `insertion`, and a repeated key fails it. The first counts the updates."""
        return ()

    def may_share(self, one: Any, other: Any) -> bool:
        """With `savepoints`: whether `send_all` can take these results of `encode` together."""
        return False

    def send_all(self, table: str, columns: Sequence[Column], encoded: Iterable[Any]) -> int | None:
        """Parts that `may_share` a statement; or all, where no `savepoints` allow a second try."""
        counts = [self.send(table, columns, part) for part in encoded]
        return None if None in counts else sum(filter(None, counts))

    def send_blocks(self, table: str, columns: Sequence[Column], blocks: Iterable[bytes]) -> int:
        """Insert what its snapshot's `encoded` gave for such columns. Returns the rows inserted."""
        raise NotImplementedError

    def altered(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> dict[int, str]:
        """Like `limits`, for an engine that must ask its server: a reason by each row's place."""
        return {}

    def screen(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> dict[int, str]:
        """Once `send` was refused: by their places, any rows that it can find without bisection."""
        return {}

    def watch(self, table: Table) -> Lost:
        """Before a write to a table that `reaps`. The result is called once, after it."""
        return lambda _: 0

    def advance(self, table: Table, column: Column) -> bool:
        """Move a column's `numbering` past its values. False if the session may not."""
        return False

    def dependents(self, name: Name) -> Sequence[Dependent]:
        """Of a table that `cascades`. Without them, a delete from it is refused."""
        return ()

    def hides_trigger(self, table: Table, column: str) -> bool:
        """Whether an update of it sets off a trigger that the catalogue keeps from this user."""
        return False

    def followers(self, name: Name) -> Sequence[Follower] | None:
        """Of a table that is `referenced`. None if they are not known, and then nothing swaps."""
        return None

    def with_hidden_keys(self, tables: Mapping[Name, Table]) -> Mapping[Name, Table]:
        """Of tables that may be replaced, anew: those that `describe` could not tell all about."""
        return {}

    # Stages: temporary tables, from which rows are merged by whole sets

    def must_stage(self, table: Table) -> bool:
        """Whether even rows that are only added should go through `merge`."""
        return table.indirect or table.policies

    def stage_name(self) -> str:
        return f"_levada_stage_{next(_stage_numbers)}"

    def create_stage(self, columns: Sequence[Column], matched: Sequence[Column]) -> str:
        """A temporary table with these columns and ROW, in which `matched` will be looked up."""
        name = self.stage_name()
        self.later(self.stage_creation(name, [evolve(c, nullable=True) for c in columns]))
        return name

    def stage_creation(self, name: str, columns: Sequence[Column]) -> str:
        parts = ", ".join(map(self.definition, columns))
        return f"CREATE TEMPORARY TABLE {name} ({parts}, {ROW} bigint)"

    def staged(self, stage: str, matched: Sequence[Column]) -> None:
        """Called once it is filled."""

    def before_ranges(self, stage: str) -> None:
        """Called before a stage is read in ranges of ROW."""

    def sort_key(self, column: Column, expression: str) -> str:
        """For PARTITION BY: what tells a column's values apart however long they are."""
        return expression

    def can_stage(self) -> bool:
        """Whether this user may make a stage, for a load that could do without one."""
        return self.temporary_tables

    def can_look_up(self, keys: Sequence[Column]) -> bool:
        """Whether a unique index on these finds a row. If not, the table is read once instead."""
        return True

    def merge(self, merge: Merge, refuse: Refuse) -> int | None:
        """A way of its own, which refuses any row that it does not write: the rows inserted.

        None leaves it all to an UPDATE and an INSERT.
        """
        return None

    def can_sift(self, table: Table) -> bool:
        """Whether `sift` is to find the rows that this table refuses. If not, they are bisected."""
        return False

    def sift(
        self, statements: Callable[[str], Sequence[str]], rows: range, refuse: Refuse
    ) -> list[int]:
        """Run the statements for a condition on a stage `s`: the rows that each has changed."""
        raise NotImplementedError

    def update_from(self, merge: Merge, on: str) -> str:
        """In `on`, the table is `t` and the stage is `s`."""
        values = ", ".join(f"{name} = {value}" for name, value in merge.values(self.quote).items())
        return f"UPDATE {merge.table.own} AS t SET {values} FROM {merge.stage} AS s WHERE {on}"

    def delete_from(self, table: str, condition: str) -> str:
        """In `condition`, the table is `t`."""
        return f"DELETE FROM {table} AS t WHERE {condition}"
