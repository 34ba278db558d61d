"""`_levada_state`: what jobs remember about a table, kept beside it."""

from datetime import UTC, datetime, timedelta
from hashlib import sha256

import msgspec
import pyarrow as pa
from attrs import evolve

from levada.contract import Json
from levada_sql.database import Database, DatabaseError, Name, Part, Table, bind

TABLE = "_levada_state"
COMMIT = "commit:"  # Starts the key of a commit id. A job has one for each set of parameters.
COMMITS_KEPT = timedelta(days=400)  # Longer than the journal keeps a run that could ask.
_COLUMNS = ("id", "target", "name", "state", "saved")


class State:
    """The entries of one table."""

    def __init__(self, db: Database, target: Name) -> None:
        self._db, self._target = db, target.table
        self._name = Name(TABLE, target.schema)
        self._sql = db.qualified(self._name)

    def _id(self, key: str) -> str:
        return sha256(f"{self._target}\0{key}".encode()).hexdigest()

    def _exists(self) -> bool:
        return self._db.exists(self._name)

    def get(self, key: str) -> Json:
        if not self._exists():
            return None
        rows = self._db.rows(f"SELECT state FROM {self._sql} WHERE id = ", bind(self._id(key)))
        return msgspec.json.decode(rows[0][0]) if rows else None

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
        self._db.changed, today = True, datetime.now(UTC).date()
        if key.startswith(COMMIT):
            old = bind(str(today - COMMITS_KEPT))
            self._delete_where("name LIKE ", bind(f"{COMMIT}%"), " AND saved < ", old)
        self._delete(self._id(key))
        if state is not None:
            row = (self._id(key), self._target, key, msgspec.json.encode(state).decode(), today)
            values = [part for value in row for part in (", ", bind(str(value)))][1:]
            insert = f"INSERT INTO {self._sql} ({', '.join(_COLUMNS)}) VALUES ("
            self._db.execute(insert, *values, ")")

    def clear(self) -> None:
        if self._exists():
            self._delete_where("1 = 1")

    def _delete(self, id_: str) -> None:
        self._db.execute(f"DELETE FROM {self._sql} WHERE id = ", bind(id_))

    def _delete_where(self, *condition: Part) -> None:
        """By id, as a DELETE that searches would wait in MySQL for the loads of other tables."""
        own = (f"SELECT id FROM {self._sql} WHERE target = ", bind(self._target), " AND ")
        for (id_,) in self._db.rows(*own, *condition, " ORDER BY id"):
            self._delete(id_)
