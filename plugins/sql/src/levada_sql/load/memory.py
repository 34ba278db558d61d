"""A session's reading and writing of `_levada_state`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from levada.contract import Json
from levada.errors import LevadaError
from levada_sql.database import Database, DatabaseError, Name, Refused, Statement
from levada_sql.load.state import REQUIRED, State, place_of
from levada_sql.load.survey import Found
from levada_toolkit.nesting import COLUMN_KEYS

Change = Callable[[State], Sequence[Statement]]


class Memory:
    """Of the tables that one transaction has taken on. What is optional is written together."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.states: dict[Name, State] = {}
        self._optional: list[tuple[Name, Change]] = []
        self._stated: dict[Name, bool] = {}  # Whether the run depends on what it has written.
        self._writable: dict[Name, bool] = {}  # For each `_levada_state`, once it is known.

    def take(self, name: Name, found: Found | None = None, is_needed: bool = False) -> State:
        """What any job knew of a table's rows no longer holds once they are gone."""
        if name not in self.states:
            state = self.states[name] = found.state if found else State(self._db, name)
            facts = (bool(found.table), found.filled) if found else ()
            if not (found and found.filled is not False):
                with suppress(DatabaseError), self._db.attempt():
                    if not state.holds(lacks := state.without_rows(*facts)):
                        state.clear(but=(*COLUMN_KEYS, REQUIRED) if lacks == "empty" else ())
            if is_needed and not self._db.atomic_ddl:  # Later it would take a second connection.
                with suppress(DatabaseError):
                    state.prepare()
        return self.states[name]

    def put(self, name: Name, key: str, value: Json) -> None:
        self._write(name, lambda state: state.putting(key, value))

    def swap(self, name: Name, key: str, change: Callable[[Json], Json]) -> None:
        def again(error: DatabaseError) -> None:
            if not isinstance(error, Refused):
                _fail(error)
            state.entries = None
            self._write(name, lambda _: state.swapping(key, change))

        if (state := self.take(name)).is_unlocked(key):  # The other tables' turns will come.
            for each in self.states.values():
                each.lock(key)
            self._db.settle()
        self._write(name, lambda _: state.swapping(key, change), again)

    def _write(
        self, name: Name, change: Change, recover: Callable[[DatabaseError], None] | None = None
    ) -> None:
        """The first one shows whether the user may. Its failure leaves the transaction usable."""
        db, state = self._db, self.take(name)
        try:
            state.prepare()
            with db.attempt():
                statements = change(state)
                if self._writable.get(place_of(self._db, name)):
                    db.defer(statements, recover=recover or _fail, is_atomic=not recover)
                else:
                    db.together(statements)
        except DatabaseError as error:
            (recover or _fail)(error)
        self._writable[place_of(self._db, name)] = self._stated[name] = True

    def keep(self, name: Name, key: str, value: Json) -> None:
        """For what a user with few privileges can do without."""
        self._optional.append((name, lambda state: state.putting(key, value)))
        self._stated.setdefault(name, False)

    def offer(self, name: Name, key: str, value: Json, tell: Callable[[bool], None]) -> None:
        """`tell` learns before the commit whether the table took it."""
        if statements := self._statements(name, lambda state: state.putting(key, value)):
            self._db.defer(statements, lambda _: tell(True), lambda _: tell(False))
            self._stated.setdefault(name, False)
        else:
            tell(False)

    def note_rows(self, filled: Callable[[Name], bool | None]) -> None:
        def noting(name: Name, state: State) -> Sequence[Statement]:
            known = filled(name)
            return state.noting(state.without_rows(None if known is None else True, known))

        for name, is_needed in self._stated.items():
            if is_needed:
                self._db.defer(noting(name, self.states[name]), recover=_fail, is_atomic=True)
            else:
                self._optional.append((name, partial(noting, name)))

    def prepare(self) -> None:
        for name, _ in self._optional:
            self._statements(name, lambda _: ())

    def write_optional(self) -> None:
        changes, self._optional = self._optional, []
        by_place = defaultdict[Name, list[Sequence[Statement]]](list)
        for name, change in changes:
            if statements := self._statements(name, change):
                by_place[place_of(self._db, name)].append(statements)
        for groups in by_place.values():
            self._defer(groups)

    def _defer(self, groups: Sequence[Sequence[Statement]]) -> None:
        def recover(error: DatabaseError) -> None:
            """Another run has written one of these entries, which need not cost the others."""
            for group in groups if isinstance(error, Refused) and len(groups) > 1 else ():
                self._defer([group])

        self._db.defer([statement for group in groups for statement in group], recover=recover)

    def _statements(self, name: Name, change: Change) -> Sequence[Statement]:
        """None at all if there is no table for them."""
        if self._writable.get(place_of(self._db, name)) is False:
            return ()
        state = self.take(name)
        try:
            state.prepare()
        except DatabaseError:
            self._writable[place_of(self._db, name)] = False
            return ()
        with suppress(DatabaseError), self._db.attempt():
            return change(state)
        return ()


def _fail(error: DatabaseError) -> None:
    raise LevadaError(f"the job's state cannot be saved: {error}") from error
