"""`_levada_state`: what jobs remember about a table, kept beside it."""

from datetime import UTC, datetime, timedelta
from hashlib import sha256

import msgspec
import pyarrow as pa
from attrs import evolve

from levada.contract import Change, Json
from levada_sql.database import Database, DatabaseError, Name, Part, Table, bind

TABLE = "_levada_state"
COMMIT = "commit:"  # Starts the key of a commit id. A job has one for each set of parameters.
COMMITS_KEPT = timedelta(days=400)  # Longer than the journal keeps a run that could ask.
_WITHOUT_ROWS = "without rows"  # "empty" or "missing", if the last commit left the table so.
_COLUMNS = ("id", "target", "name", "state", "saved")


class State:
    """The entries of one table."""

    def __init__(self, db: Database, target: Name) -> None:
        self._db, self._target = db, target
        self._name = Name(TABLE, target.schema)
        self._sql = db.qualified(self._name)
        self._is_there = False

    def _id(self, key: str) -> str:
        return sha256(f"{self._target.table}\0{key}".encode()).hexdigest()

    def _exists(self) -> bool:
        self._is_there = self._is_there or self._db.exists(self._name)
        return self._is_there

    def _rows(self, key: str) -> list[Json]:
        return self._db.rows(f"SELECT state FROM {self._sql} WHERE id = ", bind(self._id(key)))

    def get(self, key: str) -> Json:
        rows = self._rows(key) if self._exists() else ()
        return msgspec.json.decode(rows[0][0]) if rows else None

    def _without_rows(self) -> str | None:
        if not self._db.exists(self._target):
            return "missing"
        return None if self._db.has_rows(self._db.qualified(self._target)) else "empty"

    def holds(self) -> bool:
        """False once somebody has dropped or emptied the table, to have it loaded anew."""
        now = self._without_rows()
        return now is None or self.get(_WITHOUT_ROWS) in (now, "missing")

    def note_rows(self, has_rows: bool | None) -> None:
        """Just before the commit. A script may have moved the rows on, or there may be none yet."""
        known = None if has_rows else "empty"
        self.put(_WITHOUT_ROWS, self._without_rows() if has_rows is None else known)

    def prepare(self) -> None:
        """Create the table if there is none. A failure leaves the transaction usable."""
        if self._exists():
            return
        text = pa.field("", pa.string())
        id_, *rest = (
            self._db.new_column(name, text, lambda: iter(()), name == "id") for name in _COLUMNS
        )
        try:
            columns = [evolve(id_, key=1, nullable=False), *rest]
            self._db.create_state(self._name, Table(self._sql, columns))
        except DatabaseError:
            if not self._exists():  # Or else another load has just made it.
                raise

    def put(self, key: str, state: Json) -> None:
        """After `prepare`."""
        self._db.changed = True
        if key.startswith(COMMIT):
            old = bind(str(datetime.now(UTC).date() - COMMITS_KEPT))
            self._delete_where("name LIKE ", bind(f"{COMMIT}%"), " AND saved < ", old)
        self._delete(self._id(key))
        if state is not None:
            self._insert(key, state)

    def _insert(self, key: str, state: Json) -> None:
        text, today = msgspec.json.encode(state).decode(), datetime.now(UTC).date()
        row = (self._id(key), self._target.table, key, text, today)
        values = [part for value in row for part in (", ", bind(str(value)))][1:]
        self._db.execute(f"INSERT INTO {self._sql} ({', '.join(_COLUMNS)}) VALUES (", *values, ")")

    def swap(self, key: str, change: Change) -> None:
        """After `prepare`. The row stays locked to the end of the transaction."""
        db, row = self._db, (" WHERE id = ", bind(self._id(key)))
        db.changed = True
        if not self._rows(key):
            try:
                with db.attempt():
                    self._insert(key, None)
            except DatabaseError:
                if not self._rows(key):  # Or else another load has just made it.
                    raise
        db.execute(f"UPDATE {self._sql} SET saved = ", bind(str(datetime.now(UTC).date())), *row)
        if (state := change(self.get(key))) is None:
            self._delete(self._id(key))
        else:
            text = msgspec.json.encode(state).decode()
            db.execute(f"UPDATE {self._sql} SET state = ", bind(text), *row)

    def clear(self) -> None:
        if self._exists():
            self._delete_where("1 = 1")

    def _delete(self, id_: str) -> None:
        self._db.execute(f"DELETE FROM {self._sql} WHERE id = ", bind(id_))

    def _delete_where(self, *condition: Part) -> None:
        """By id, as a DELETE that searches would wait in MySQL for the loads of other tables."""
        own = (f"SELECT id FROM {self._sql} WHERE target = ", bind(self._target.table), " AND ")
        for (id_,) in self._db.rows(*own, *condition, " ORDER BY id"):
            self._delete(id_)
