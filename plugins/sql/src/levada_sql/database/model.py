"""Tables, columns and statements, as every engine describes them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from attrs import frozen

from levada.errors import LevadaError
from levada.shape import Kind
from levada_toolkit.columns import marked
from levada_toolkit.text import Value
from levada_toolkit.values import Sql

OWN_PREFIX = "_levada_"
ROW = "_levada_row"  # The column of a stage that numbers its rows.
ANY_DECIMAL = pa.decimal256(76, 38)  # Stands for a decimal column without limits.
UNTYPED = "Levada: its first values will decide its type"  # The comment on such a column.
UNBUILT = "Levada: the next copy will add its indexes and constraints"  # That on such a table.
Part = str | Value  # Of a statement. A string that is an `Sql` option brings its own values.
Statement = Sequence[Part]
Refuse = Callable[[Mapping[int, str]], None]  # Makes rejects: a reason for each ROW.
Lost = Callable[[int], int]  # Of so many rows that were just written, how many have gone again.


class DatabaseError(LevadaError):
    """A statement failed, and the server said so."""


class Refused(DatabaseError):
    """A statement failed because of a value in some row."""

    def __init__(self, address: object, reason: str) -> None:
        super().__init__(f"{address}: {reason}")
        self.reason = reason


def bind(value: Any) -> Value:
    """A value as a part of a statement."""
    return Value(value, "param", "")


def listed(values: Iterable[Any]) -> list[Part]:
    """Values with commas between them."""
    return [part for value in values for part in (", ", bind(value))][1:]


def flattened(parts: Statement) -> Sql:
    flat = [p for part in parts for p in (part.parts if isinstance(part, Sql) else (part,))]
    statement: Sql = Sql.of("", parts=tuple(flat))
    return statement


@frozen
class Name:
    table: str
    schema: str | None = None

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}" if self.schema else self.table


class Numbering(NamedTuple):
    """A sequence that numbers a column's new rows, and does not notice explicit ids."""

    sql: str  # Its quoted name.
    values: range
    rights: str = "set"  # What the session may do with it: `set`, `use`, `read` or nothing.
    source: tuple[str, str] | None = None  # Under a view, the quoted table and column with its ids.


class Dependent(NamedTuple):
    """A foreign key by which a delete changes the rows that point to the deleted one."""

    child: Name
    pairs: Sequence[tuple[str, str]]  # Each of the child's columns, and the one that it points to.
    deletes: bool  # Otherwise it resets those columns.


class Follower(NamedTuple):
    """A column that a foreign key changes together with the one that it points to."""

    table: Name
    column: str
    follows: str
    is_watched: bool  # Whether a trigger, a rule or a history sees such a change.


@frozen
class Column:
    name: str
    declared: str  # The type as the engine writes it.
    base: str  # Its bare name, in lower case, under any domain.
    kind: Kind = "text"
    arrow: pa.DataType = None  # What holds exactly its values; None if only the server can judge.
    length: int | None = None  # In characters.
    size: int | None = None  # In bytes.
    places: int | None = None  # Digits in a fraction of a second.
    labels: tuple[str, ...] | None = None
    parts: tuple["Column", ...] = ()  # The type of its elements or bounds, or those of its fields.
    is_record: bool = False  # Whether they are fields.
    collation: str | None = None
    nullable: bool = True
    generated: bool = False
    defaulted: bool = False  # Whether a new row that says nothing of it gets a value.
    inert: bool = False  # Whether making that value is known to change nothing else.
    numbering: Numbering | None = None
    folds: bool = False  # Whether different texts may compare as equal, as `a` and `A`.
    untyped: bool = False  # Whether it was made for nulls alone, and can be given another type.
    writable: bool = True  # False if it is not known what the server would do to a value.
    key: int = 0  # Its place in the primary key, from 1.
    fresh: bool = False  # Whether its type was chosen to hold all of this load's values.
    verbatim: bool = False  # Whether a load's values come from a column of this very type.
    as_text: bool = False  # Whether they then come as text, as no Arrow type holds them all.
    opaque: bool = False  # Whether only the server can tell what it makes of a value.
    swaps: str = ""  # Characters that its character set takes, and gives back as others.

    def field(self, engine: str, arrow: pa.DataType, **meta: Any) -> pa.Field:
        """The column as a reader yields it."""
        plain = pa.field(self.name, arrow, self.nullable)
        return marked(plain, native=f"{engine}:{self.declared}", key=self.key, **meta)


@frozen
class Table:
    sql: str  # Its quoted name.
    columns: Sequence[Column]
    uniques: Sequence[frozenset[str]] = ()
    parents: frozenset[str] = frozenset()  # The tables that its foreign keys point to.
    referenced: bool = False
    cascades: bool = False  # Whether deleting a row changes the rows of another table.
    triggers: bool = False  # Whether a trigger or a rule may act on what is written to it.
    size: int = 0  # In bytes, as the server estimates it; 0 if it does not.
    indirect: bool = False  # Whether it is a view or has rules, which a bulk load does not heed.
    policies: bool = False  # Whether row-level security applies to this session.
    home: str | None = None  # The schema in which it was found, if it may be an heir.
    heirs: Sequence[Name] = ()  # The tables, at any depth, whose rows a SELECT of it shows too.
    only: bool = False  # Whether they are tables in their own right, which a load leaves alone.
    is_open: bool = True  # False if the session is known to lack a right to its rows.
    clauses: Mapping[str, str] = {}  # For `creation`: what follows a column's type, by its name.
    constraints: Sequence[str] = ()  # For `creation`: those beside the primary key.
    reaps: bool = False  # Whether a trigger may delete a row that it has just taken.
    reaps_late: bool = False  # Whether it may do so at the commit, as a deferred one does.
    unbuilt: bool = False  # Whether it is marked as still waiting for `Structure.build`.
    hides: bool = False  # Whether a foreign key that the user cannot see acts on a delete from it.
    # Each column's type in the server's words, and a query that gives those pairs anew.
    types: Mapping[str, str] = {}
    types_query: Statement = ()
    versioned: bool = False  # Whether the server keeps each earlier state of a row.

    @property
    def own(self) -> str:
        """For statements about the rows that it holds itself."""
        return f"ONLY {self.sql}" if self.only else self.sql

    @property
    def primary(self) -> list[Column]:
        return sorted((column for column in self.columns if column.key), key=lambda c: c.key)


class Answer(NamedTuple):
    """What a server says to a statement."""

    rows: list[Any]
    changed: int  # The number of rows.


class Merge(NamedTuple):
    """Rows to move from a stage to a table."""

    table: Table
    stage: str
    columns: Sequence[Column]
    keys: Sequence[Column]  # The stage has each once. With none, every row is inserted.
    changing: Sequence[Column]  # What is set in a row whose key the table has.
    rows: int = 0  # In the stage.
    # By a column's name, the condition on the stage `s` under which a record says nothing of it.
    # A row then keeps its value, and a new one gets the default.
    absent: Mapping[str, str] = {}
    also: Mapping[str, str] = {}  # More for `update_from` to set, as in `values`.

    def values(self, quote: Callable[[str], str]) -> dict[str, str]:
        """By its quoted name, what each `changing` column of the table `t` becomes."""
        found = dict(self.also)
        for column in self.changing:
            name, absent = quote(column.name), self.absent.get(column.name)
            kept = f"CASE WHEN {absent} THEN t.{name} ELSE s.{name} END"
            found[name] = kept if absent else f"s.{name}"
        return found


def places_of(arrow: pa.DataType) -> int:
    """The digits in a fraction of a second."""
    return {"ms": 3, "us": 6, "ns": 9}.get(getattr(arrow, "unit", ""), 0)


def time_unit(places: int) -> str:
    return "s" if places == 0 else "ms" if places <= 3 else "us"


def decimal_type(precision: int, scale: int) -> pa.DataType:
    """None for a size that Arrow lacks."""
    if not 0 <= scale <= precision <= 76 or not precision:
        return None
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
