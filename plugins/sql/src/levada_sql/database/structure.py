"""What a table has beside its columns and rows, and the part of an engine that copies it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import count
from typing import Any, NamedTuple

from attrs import frozen

from levada_sql.database.catalogue import Catalogue
from levada_sql.database.model import Column, Name, Table

_MOST_NAMED = 50
# Reports what is left behind: its kind, its table, its own name, and why.
Leave = Callable[[str, Name, str, object], None]


class Entry(NamedTuple):
    """Something that a database holds."""

    kind: str  # Such as `table` or `view`.
    schema: str
    name: str
    is_home: bool  # Whether it is in the schema that was asked about.


class Index(NamedTuple):
    name: str  # Empty if it has none.
    columns: Sequence[str]  # None, if it is more than a plain index of whole columns.
    is_unique: bool = False
    descending: Sequence[str] = ()
    is_constraint: bool = False
    own: str = ""  # Its definition as its engine writes it, if `columns` may not say all.

    @property
    def label(self) -> str:
        return self.name or f"({', '.join(self.columns)})"


class ForeignKey(NamedTuple):
    name: str  # Empty if it has none.
    columns: Sequence[str]
    parent: Name
    targets: Sequence[str]
    on_delete: str = "NO ACTION"
    on_update: str = "NO ACTION"
    timing: str = ""  # Such as ` DEFERRABLE`.
    own: str = ""  # What follows the parent's columns, as its engine writes it.

    @property
    def label(self) -> str:
        return self.name or f"({', '.join(self.columns)})"


@frozen
class Definition:
    """Its names are those of `Structure.full`. Its SQL is for a like engine alone."""

    engine: str
    name: Name
    table: Table
    indexes: Sequence[Index] = ()
    foreign_keys: Sequence[ForeignKey] = ()
    children: frozenset[Name] = frozenset()  # The tables whose foreign keys point to it.
    checks: Sequence[tuple[str, str]] = ()  # Each name, which may be empty, and its CHECK clause.
    defaults: Mapping[str, str] = {}  # By column.
    identities: Mapping[str, Any] = {}  # By column: how new rows are numbered.
    collations: Mapping[str, str] = {}  # By column.
    enums: Mapping[str, Any] = {}  # By column, where the type has to be made first.
    others: Sequence[tuple[str, str]] = ()  # The kind and name of all that is never copied.


class Origin(NamedTuple):
    """What a reader tells a writer of a table."""

    apart: Name | None  # Its name, if a pattern found it outside the reader's own schema.
    definition: Definition | None = None  # None if its records may be changed on their way.
    is_whole: bool = False  # Whether all of its rows are read.
    excluded: Sequence[str] = ()  # Columns that are not.


class Structure:
    """An instance serves one connection. The defaults know of no structure, and make none."""

    builds = False  # Whether it has `build`.
    marks = False  # Whether a table is created `unbuilt`, which `build` then ends.
    match_types = False  # Whether a foreign key's columns need the types of those they point to.

    def __init__(self, db: Any) -> None:
        self.db = db
        self._taken: dict[str | None, set[str]] = {}

    # Reading

    def contents(self, schema: str | None, everywhere: bool) -> Sequence[Entry]:
        """Of a schema, and of the others if they are wanted or belong to the same database."""
        db: Catalogue = self.db
        tables = db.table_names(schema, False)
        views = sorted({*db.table_names(schema, True)} - {*tables})
        found = [*(("table", name) for name in tables), *(("view", name) for name in views)]
        return [Entry(kind, schema or db.only_schema or "", name, True) for kind, name in found]

    def full(self, name: Name, table: Table) -> Name:
        """The one spelling of a table's name."""
        return Name(name.table, table.home or name.schema)

    def definitions(self, tables: Mapping[Name, Table]) -> Iterable[Definition]:
        """Of tables by their `full` names, in a round trip for all. It may pass over some."""
        return ()

    # New tables

    def prepare(self, definitions: Sequence[Definition], leave: Leave) -> None:
        """Once, before the first table from a like engine: make the `enums` that are lacking."""

    def shaped(self, table: Table, definition: Definition) -> Table:
        """A table about to be made, with what cannot be added after its rows. See `engine`."""
        return table

    def can_build_now(self, definitions: Sequence[Definition]) -> bool:
        """False to have `build` called after the commit."""
        return True

    def build(self, definitions: Sequence[Definition], leave: Leave) -> None:
        """Give new tables all the rest, now that they have their rows."""
        raise NotImplementedError

    def taken_names(self, schemas: Sequence[str | None]) -> Iterable[tuple[str | None, str]]:
        """Those that a new index, constraint or sequence cannot have, by their schema."""
        return ()

    def note_names(self, definitions: Sequence[Definition]) -> None:
        self._taken = {each.name.schema: set() for each in definitions}
        for schema, name in self.taken_names(list(self._taken)):
            self._taken[schema].add(name.casefold())

    def free_name(self, table: Name, wanted: str, parts: Sequence[str] = ()) -> str:
        """After `note_names`. It is quoted."""
        taken, longer = self._taken[table.schema], "_".join([table.table, *(parts or [wanted])])
        spare = (f"{longer}_{sha256(bytes(n)).hexdigest()[:4]}" for n in count())
        names = (self.db.legal(name) for some in ([wanted, longer], spare) for name in some if name)
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        return str(self.db.quote(name))

    def names(self, columns: Sequence[str], descending: Sequence[str] = ()) -> str:
        return ", ".join(self.db.quote(name) + " DESC" * (name in descending) for name in columns)

    def references(self, key: ForeignKey, parent: str) -> str:
        rules = (("DELETE", key.on_delete), ("UPDATE", key.on_update))
        actions = "".join(f" ON {event} {rule}" for event, rule in rules if rule != "NO ACTION")
        return (
            f"FOREIGN KEY ({self.names(key.columns)}) REFERENCES {parent} "
            f"({self.names(key.targets)}){key.own or actions + key.timing}"
        )

    def lacks_parent(self, key: ForeignKey, parent: str) -> str:
        """A condition for the rows of a table `c` that point to nothing."""
        quote = self.db.quote
        given = " AND ".join(f"c.{quote(name)} IS NOT NULL" for name in key.columns)
        pairs = zip(key.targets, key.columns, strict=True)
        same = " AND ".join(f"p.{quote(target)} = c.{quote(own)}" for target, own in pairs)
        return f"{given} AND NOT EXISTS (SELECT 1 FROM {parent} AS p WHERE {same})"

    def orphans(self, links: Sequence[tuple[str, ForeignKey, str]]) -> list[str]:
        """For each child, key and parent: what is wrong with the rows, or nothing."""
        counts = self.db.together(
            [
                (f"SELECT count(*) FROM {child} AS c WHERE {self.lacks_parent(key, parent)}",)
                for child, key, parent in links
            ]
        )
        return [
            f"no row of {key.parent.table} matches {rows:,} of its rows." if rows else ""
            for (_, key, _), rows in zip(links, (int(c.rows[0][0]) for c in counts), strict=True)
        ]

    # Replacing the rows of tables that point to each other

    def empty(self, definitions: Sequence[Definition]) -> Sequence[int] | None:
        """Delete the rows of tables that no others point to, and which will be filled in order.

        Returns how many each had, or None if it has changed nothing.
        """
        return None

    def before_rows(self, name: Name | None) -> None:
        """After `empty`, before each table's load: its full name, if it is one of those."""

    def refilled(self) -> None:
        """After `empty` and the rows: enforce whatever had to wait for all of them."""


def pointing_ahead(definitions: Sequence[Definition]) -> list[tuple[Definition, ForeignKey]]:
    """The foreign keys whose parent is filled after their own table."""
    places = {each.name: place for place, each in enumerate(definitions)}
    return [
        (each, key)
        for each in definitions
        for key in each.foreign_keys
        if places.get(key.parent, -1) > places[each.name]
    ]


def some_of(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def column_named(table: Table, name: str) -> Column:
    return next(column for column in table.columns if column.name == name)
