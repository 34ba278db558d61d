"""`_levada_state`: what jobs remember about a table, kept beside it."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import NamedTuple

import msgspec
import pyarrow as pa
from attrs import evolve

from levada.contract import Change, Json
from levada_sql.database import (
    Answer,
    Database,
    DatabaseError,
    Name,
    Statement,
    Table,
    bind,
    listed,
)

TABLE = "_levada_state"
COMMIT = "commit:"  # Starts the key of a commit id. A job has one for each set of parameters.
COLUMNS = "columns:"  # Starts the key of the columns that a job has written, by field.
REQUIRED = "required"  # The key of the columns that were made NOT NULL, as the source's were.
COMMITS_KEPT = timedelta(days=400)  # Longer than the journal keeps a run that could ask.
_WITHOUT_ROWS = "without rows"  # "empty" or "missing", if the last commit left the table so.
_COLUMNS = ("id", "target", "name", "state", "saved")


class Entry(NamedTuple):
    key: str
    saved: str
    size: int = 0
    text: str | None = None  # None if it has to be fetched.


def candidates(db: Database, schema: str | None) -> list[Name]:
    """The table that all share, and then any of this user's own."""
    own = [db.legal(f"{TABLE}_{db.owner}")] if db.owner else []
    return [Name(table, schema) for table in (TABLE, *own)]


def place_of(db: Database, target: Name, described: Mapping[Name, Table] | None = None) -> Name:
    """A user who has no rights to the table that another has made keeps one of their own."""
    shared, *others = names = candidates(db, target.schema)

    def chosen() -> Name:
        found = db.describe_all(names) if described is None else described
        is_barred = shared in found and not found[shared].is_open
        return others[0] if is_barred or others[0] in found else shared

    return db.recall(("state", target.schema), chosen) if others else shared


class State:
    """The entries of one table. A change is given as statements, to be run or deferred."""

    def __init__(self, db: Database, target: Name) -> None:
        self.db, self._target = db, target
        self.entries: dict[str, Entry] | None = None  # By id, if they have been listed.
        self.fetch: Callable[[State, str], str | None] = lambda *_: None
        self._locked: dict[str, str] = {}

    @property
    def _name(self) -> Name:
        return place_of(self.db, self._target)

    @property
    def _sql(self) -> str:
        return self.db.qualified(self._name)

    def _id(self, key: str) -> str:
        return sha256(f"{self._target.table}\0{key}".encode()).hexdigest()

    def _exists(self) -> bool:
        memo = self.db.memo
        memo[self._name] = memo.get(self._name) or self.db.exists(self._name)
        return bool(memo[self._name])

    def _select(self, key: str) -> Statement:
        return f"SELECT state FROM {self._sql} WHERE id = ", bind(self._id(key))

    def get(self, key: str) -> Json:
        if self.entries is not None:
            if (entry := self.entries.get(id_ := self._id(key))) is None:
                return None
            if text := entry.text or (entry.size and self.fetch(self, id_)):
                return msgspec.json.decode(text)
        if rows := self.db.rows(*self._select(key)) if self._exists() else ():
            return msgspec.json.decode(rows[0][0])
        self.entries = None  # Another run has been at work since they were listed.
        return None

    def keys(self, start: str) -> list[str]:
        return [entry.key for entry in self._listed().values() if entry.key.startswith(start)]

    def without_rows(self, exists: bool | None = None, filled: bool | None = None) -> str | None:
        """What is not given is looked up."""
        if not (self.db.exists(self._target) if exists is None else exists):
            return "missing"
        if filled is None:
            filled = self.db.has_rows(self.db.qualified(self._target))
        return None if filled else "empty"

    def holds(self, without_rows: str | None) -> bool:
        """False once somebody has dropped or emptied the table, to have it loaded anew."""
        return without_rows is None or self.get(_WITHOUT_ROWS) in (without_rows, "missing")

    def noting(self, without_rows: str | None) -> list[Statement]:
        """Just before the commit. A script may have moved the rows on, or there may be none yet."""
        return self.putting(_WITHOUT_ROWS, without_rows)

    def prepare(self) -> None:
        """Create the table if there is none. A failure leaves the transaction usable."""
        if self.db.recall(self._name, self._exists):
            return
        text = pa.field("", pa.string())
        id_, *rest = (
            self.db.new_column(name, text, lambda: iter(()), name == "id") for name in _COLUMNS
        )
        try:
            columns = [evolve(id_, key=1, nullable=False), *rest]
            self.db.create_state(self._name, Table(self._sql, columns))
        except DatabaseError:
            if not self._exists():  # Or else another load has just made it.
                raise
            self.db.memo.pop(("state", self._target.schema), None)  # Perhaps as another user.
            self.prepare()
        self.db.memo[self._name] = True

    def putting(self, key: str, state: Json) -> list[Statement]:
        """After `prepare`."""
        self.db.changed = True
        statements = [self._deletion(self._id(key))]
        if key.startswith(COMMIT):
            old = str(datetime.now(UTC).date() - COMMITS_KEPT)
            statements += [
                (*self._deletion(id_), " AND saved < ", bind(old))
                for id_, entry in self._listed().items()
                if entry.key.startswith(COMMIT) and entry.saved < old
            ]
        self._forget(key)
        return statements if state is None else [*statements, self._insertion(key, state)]

    def _insertion(self, key: str, state: Json) -> Statement:
        row = (self._id(key), self._target.table, key, _text(state), _today())
        return f"INSERT INTO {self._sql} ({', '.join(_COLUMNS)}) VALUES (", *listed(row), ")"

    def lock(self, key: str) -> None:
        """Has the row, if one is listed, locked and read for a swap to come."""
        id_ = self._id(key)

        def note(answers: Sequence[Answer]) -> None:
            if rows := answers[1].rows:
                self._locked[id_] = rows[0][0]

        if self.is_unlocked(key):
            self.db.changed = True
            self.db.defer(self._locking(key), note, lambda _: None)

    def is_unlocked(self, key: str) -> bool:
        return self._id(key) in (self.entries or ()) and self._id(key) not in self._locked

    def _locking(self, key: str) -> list[Statement]:
        row = (" WHERE id = ", bind(self._id(key)))
        return [(f"UPDATE {self._sql} SET saved = ", bind(_today()), *row), self._select(key)]

    def swapping(self, key: str, change: Change) -> list[Statement]:
        """After `prepare`. The row stays locked to the end of the transaction.

        If none was listed and another run has made it since, the statements are Refused.
        """
        self.db.changed, id_ = True, self._id(key)
        is_new = self.entries is not None and id_ not in self.entries
        if is_new and (state := change(None)) is not None:
            self._forget(key)
            return [self._insertion(key, state)]
        old = self._locked.pop(id_, None) or self._locked_now(key)
        if not (self.entries and id_ in self.entries and self.entries[id_].text == old):
            self.entries = None  # The change may look at what other runs have saved meanwhile.
        state = change(msgspec.json.decode(old))
        self._forget(key)
        if state is None:
            return [self._deletion(id_)]
        return [(f"UPDATE {self._sql} SET state = ", bind(_text(state)), " WHERE id = ", bind(id_))]

    def _locked_now(self, key: str) -> str:
        failures = list[DatabaseError]()
        if not (found := self.db.together(self._locking(key))[1].rows):
            self.db.defer([self._insertion(key, None)], recover=failures.append)
            if not (found := self.db.together(self._locking(key))[1].rows):
                raise failures[0]  # Or else another load has just made it.
        return str(found[0][0])

    def _forget(self, key: str) -> None:
        """It is asked for from now on, as the statements that change it may fail."""
        self._locked.pop(self._id(key), None)
        if self.entries is not None:
            self.entries[self._id(key)] = Entry(key, _today())

    def clear(self, but: Sequence[str] = ()) -> None:
        """By id, as a DELETE that searches would wait in MySQL for the loads of other tables."""
        if ids := sorted(id_ for id_, entry in self._listed().items() if entry.key not in but):
            self.db.defer(list(map(self._deletion, ids)), recover=lambda _: None)
        if self.entries is not None:
            self.entries = {id_: entry for id_, entry in self.entries.items() if entry.key in but}

    def _listed(self) -> dict[str, Entry]:
        if self.entries is not None or not self._exists():
            return self.entries or {}
        query = f"SELECT id, name, saved FROM {self._sql} WHERE target = "
        return {id_: Entry(*rest) for id_, *rest in self.db.rows(query, bind(self._target.table))}

    def _deletion(self, id_: str) -> Statement:
        return f"DELETE FROM {self._sql} WHERE id = ", bind(id_)


def _today() -> str:
    return str(datetime.now(UTC).date())


def _text(state: Json) -> str:
    return msgspec.json.encode(state).decode()
