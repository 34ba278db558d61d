"""What there is of a step's tables at the target, found out for many of them at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import dropwhile, islice
from typing import NamedTuple

from levada_sql.database import Database, DatabaseError, Name, Table, Window
from levada_sql.load.listing import list_entries
from levada_sql.load.state import State, candidates, place_of

_QUICK_ROWS = 100_000
Key = tuple[str, str]  # A step, and a table of its source.


class Expected(NamedTuple):
    target: Callable[[Database], Name]
    runs_alone: bool  # Whether it waits for other loads even of a table that has rows.


class Found(NamedTuple):
    table: Table | None
    filled: bool | None  # None if the user may not look.
    state: State
    is_claimed: bool


class Survey:
    def __init__(self) -> None:
        self.expected: dict[Key, Expected] = {}
        self.seen: dict[Name, Found] = {}  # Before the load's transaction.
        self._found: dict[Name, Found] = {}  # In it, of tables that it has not yet changed.
        self.unbuilt: set[Name] = set()
        self._peeked: dict[Name, bool | None] = {}
        self._touched: set[Name] | None = set()  # None after a script, which may touch any.
        self._window, self._has_triggered = Window(), False

    def _upcoming(self, db: Database, key: Key) -> Iterator[tuple[Name, bool]]:
        keys = dropwhile(key.__ne__, self.expected if db.pipelines else ())
        for each in islice(keys, self._window.open()):
            if each[0] == key[0]:
                yield self.expected[each].target(db), self.expected[each].runs_alone

    def look(self, db: Database, key: Key, name: Name) -> Found:
        """Without a lock, so that it may be out of date by the time of the load."""
        if name not in self.seen:
            names = [name, *(each for each, _ in self._upcoming(db, key))]
            self.seen |= self._inspect(db, {n: False for n in names if n not in self.seen})
        return self.seen[name]

    def peek(self, db: Database, key: Key) -> bool | None:
        """Whether it has rows, by a later look than the first."""
        if (name := self.expected[key].target(db)) not in self._peeked:
            names = dict.fromkeys((each for each, _ in self._upcoming(db, key)), False)
            self._peeked = {n: found.filled for n, found in self._inspect(db, names).items()}
        return self._peeked.pop(name)

    def take(self, db: Database, key: Key, name: Name, runs_alone: bool) -> Found:
        """Loads that only add rows run side by side. Any other waits for its turn, then looks."""
        found = self._found.pop(name, None)
        if not found or (runs_alone and not found.is_claimed):
            others = () if found else self._upcoming(db, key)
            asked = {name: runs_alone} | {n: alone for n, alone in others if n != name}
            self._found |= self._claiming(db, asked)
            found = self._found.pop(name)
        return found

    def put_back(self, name: Name, found: Found) -> None:
        """The table is again as it was taken."""
        self._found[name] = found

    def touch(self, name: Name, table: Table | None, rows: int | None) -> None:
        """It is about to be written. What is known of the others does not outlast a long load."""
        if self._touched is not None:
            self._touched.add(name)
        reaches_others = bool(table and (table.triggers or table.cascades))
        self._has_triggered |= reaches_others
        if reaches_others or rows is None or rows > _QUICK_ROWS:
            self._found.clear()
            self._window.shrink()

    def forget(self) -> None:
        """After a script, or when the claims have ended with their transaction."""
        self._found.clear()
        self._touched = None

    def _claiming(self, db: Database, asked: Mapping[Name, bool]) -> dict[Name, Found]:
        def is_bare(found: Found | None) -> bool:
            """Another load may be about to fill it, or to give a column its type."""
            columns = found.table.columns if found and found.table else ()
            is_empty = found is not None and found.filled is False
            return db.writes and (is_empty or any(column.untyped for column in columns))

        claims = {n: alone or is_bare(self.seen.get(n)) for n, alone in asked.items()}
        found = self._inspect(db, claims)
        late = {name: True for name in found if not claims[name] and is_bare(found[name])}
        return found | self._inspect(db, late) if late else found

    def _inspect(self, db: Database, claims: Mapping[Name, bool]) -> dict[Name, Found]:
        if db.writes:
            db.claim_all([name for name, is_claimed in claims.items() if is_claimed])
        schemas = {name.schema for name in claims if db.pipelines}
        tables = db.describe_all([*claims, *(n for s in schemas for n in candidates(db, s))])
        places = [place_of(db, Name("", schema), tables) for schema in schemas]
        states = {name: State(db, name) for name in claims}
        for place in places:
            db.memo[place] = place in tables
            list_entries(db, place, {n: s for n, s in states.items() if n.schema == place.schema})
        filled = self._filled(db, {name: tables[name].own for name in claims if name in tables})
        self.unbuilt |= {name for name in claims if name in tables and tables[name].unbuilt}
        alone = {
            name: tables[name] for name in filled if claims[name] and filled[name] is not False
        }
        tables |= db.with_hidden_keys(alone) if alone else {}
        db.settle()
        return {
            name: Found(tables.get(name), filled.get(name, False), states[name], is_claimed)
            for name, is_claimed in claims.items()
        }

    def _filled(self, db: Database, tables: Mapping[Name, str]) -> dict[Name, bool | None]:
        # Where DDL runs on a second connection, the lock of a look from the first would hold it up.
        aside = db.changed and db.pipelines and not db.atomic_ddl
        if aside and tables:
            try:
                db.beside()
            except DatabaseError:  # Then there will be no such DDL either.
                aside = False
        touched = tables.keys() if self._touched is None or not aside else self._touched
        own, others = [n for n in tables if n in touched], [n for n in tables if n not in touched]
        filled = _have_rows(db, [tables[name] for name in own])
        if others:
            filled += _have_rows(db.beside(), [tables[name] for name in others])
            db.beside().end_look()
        found = dict(zip([*own, *others], filled, strict=True))
        if self._has_triggered and (empty := [name for name in others if found[name] is False]):
            db.beside().later("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
            found |= zip(empty, _have_rows(db.beside(), [tables[n] for n in empty]), strict=True)
            db.beside().end_look()
        return found


def _have_rows(db: Database, tables: Sequence[str]) -> list[bool | None]:
    with suppress(DatabaseError), db.attempt():
        return [*db.which_have_rows(tables)] if tables else []
    return [None] if len(tables) == 1 else [_have_rows(db, [table])[0] for table in tables]
