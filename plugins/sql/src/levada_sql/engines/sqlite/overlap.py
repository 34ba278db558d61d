"""Lets one run read and write the same SQLite file, whose readers and writer block each other."""

import os
import sqlite3
import tempfile
import threading
from contextlib import ExitStack, closing
from typing import Self

from levada.contract import Context
from levada_sql.database import Address
from levada_sql.engines.sqlite.database import Sqlite


class SharedFile:
    def __init__(self, address: Address) -> None:
        self.read = self.written = False
        self._address, self._lock, self._cleanup = address, threading.Lock(), ExitStack()
        self._copy: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def stable_copy(self, timeout_seconds: float) -> str | None:
        """The file as it was before the run wrote to it, if readers need that."""
        address = self._address
        if not (self.read and self.written and address.family == "sqlite"):
            return None
        with self._lock:
            if self._copy is None and os.path.exists(address.database):
                with closing(Sqlite(address, timeout_seconds)) as db, db.errors():
                    if db.rows("PRAGMA journal_mode") == [("wal",)]:
                        return None
                    db.begin()
                    db.rows("SELECT 1 FROM sqlite_master")  # Takes the lock, with a deadline.
                    scratch = tempfile.TemporaryDirectory(dir=os.environ.get("LEVADA_SPOOL"))
                    path = os.path.join(self._cleanup.enter_context(scratch), "source.db")
                    with closing(sqlite3.connect(path)) as copy:
                        db.connection.backup(copy)
                    self._copy = path
            return self._copy


def shared_file(context: Context, address: Address) -> SharedFile:
    return context.shared(("sql file", str(address)), lambda: SharedFile(address), whole_run=True)
