"""The journal's SQLite file, in its newest format."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from levada.errors import LevadaError
from levada_engine.folders import Lock, home, private
from levada_engine.journal.formats import MIGRATIONS


class Database:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self.path = home() / "journal.db"
        self._log_path = f"{self.path.resolve()}-wal"
        self._log: IO[bytes] | None = None
        self._mutex, self._synced = threading.RLock(), 0
        with self._explained("open"):
            private(home())
            if not self.path.exists():
                self.path.touch(0o600)
            self._db = sqlite3.connect(self.path, 30, isolation_level=None, check_same_thread=False)
            self._db.row_factory = sqlite3.Row
            self._db.execute("PRAGMA synchronous = NORMAL")
            if self._version() != len(MIGRATIONS):
                self._migrate()

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            why = getattr(error, "strerror", None) or error
            raise LevadaError(f"cannot {verb} the journal {self.path}: {why}.") from error

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _migrate(self) -> None:
        lock = Lock("journal")  # Switching to WAL does not wait for other connections.
        lock.acquire(wait_seconds=30)
        try:
            if (version := self._version()) > len(MIGRATIONS):
                raise LevadaError(f"{self.path} was written by a newer Levada. Upgrade this one.")
            self._db.execute("PRAGMA journal_mode = WAL")
            for number, script in enumerate(MIGRATIONS[version:], version + 1):
                self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
        finally:
            lock.release()

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._mutex, self._explained("use"):
            return [dict(row) for row in self._db.execute(statement, values)]

    @contextmanager
    def _transaction(self, durable: bool = False) -> Iterator[sqlite3.Connection]:
        with self._mutex, self._explained("write"):
            if durable:
                self._db.execute("PRAGMA synchronous = FULL")
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    yield self._db
            finally:
                if durable:
                    self._db.execute("PRAGMA synchronous = NORMAL")

    def sync(self) -> None:
        """Makes all changes so far outlast a power cut. Writes and other syncs go on meanwhile."""
        with self._explained("write"):
            with self._mutex:
                if (covered := self._db.total_changes) <= self._synced:
                    return
                # SQLite holds no lock on this file that closing it would release.
                self._log = self._log or open(self._log_path, "r+b", buffering=0)  # noqa: SIM115
            getattr(os, "fdatasync", os.fsync)(self._log.fileno())
            self._synced = covered

    def _close(self) -> None:
        with self._mutex:
            if self._log:
                self._log.close()
            self._db.close()

    def _change(self, statement: str, *values: object) -> int:
        with self._mutex, self._explained("write"):
            return self._db.execute(statement, values).rowcount
