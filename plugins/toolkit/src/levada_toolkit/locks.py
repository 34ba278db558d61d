"""The one kind of lock. It ends with its process, and holds between threads too."""

import os
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path
from weakref import WeakValueDictionary

__all__ = ["Lock"]

_TAKE = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN EXCLUSIVE"
_REMOVED = "PRAGMA user_version"
# Those that this process holds. The tasks of a workflow keep asking about each other's.
_own = WeakValueDictionary[Path, "Lock"]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_own.clear)


class Lock:
    """A lock on a file of its own, which nothing else may open.

    `acquire(wait_seconds)` says whether it was had, and raises OSError if the file cannot be made.
    `release()` frees it, and `remove()` also takes the file away.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._connection: sqlite3.Connection | None = None

    def acquire(self, wait_seconds: float = 0) -> bool:
        if not wait_seconds and self._path in _own:
            return False
        while True:
            file = self._file()
            try:
                connection = sqlite3.connect(self._path, wait_seconds, check_same_thread=False)
            except sqlite3.OperationalError as error:
                raise OSError(f"cannot lock {self._path}: {error}") from None
            if file is not None:  # Else connecting has made it.
                try:
                    connection.executescript(_TAKE)
                except sqlite3.OperationalError:
                    connection.close()
                    return False
                # Else its last holder has removed it meanwhile. A new file may reuse an inode.
                if file == self._file() and not connection.execute(_REMOVED).fetchone()[0]:
                    self._connection, _own[self._path] = connection, self
                    return True
            connection.close()

    def _file(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None

    def release(self) -> None:
        if self._connection:
            _own.pop(self._path, None)
            self._connection.close()
            self._connection = None

    def is_held(self) -> bool:
        """Only reads, so that two who ask at once do not take each other for the holder."""
        if self._path in _own:
            return True
        try:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=rw", 0, uri=True)) as db:
                db.execute("PRAGMA schema_version")
        except sqlite3.OperationalError:
            return self._path.exists()
        return False

    def was_dropped(self) -> bool:
        """Whether its holder died without removing it. One that lives removes it first."""
        return self._path.exists() and not self.is_held() and self._path.exists()

    def remove(self) -> None:
        """Only for its holder."""
        if sys.platform == "win32":  # There an open file cannot be removed.
            self.release()
        if self.unlink() and self._connection:
            with suppress(sqlite3.Error):  # Tells those who are waiting on the removed file.
                self._connection.execute(f"{_REMOVED} = 1")
                self._connection.commit()
        self.release()

    def unlink(self) -> bool:
        with suppress(OSError):
            self._path.unlink()
            return True
        return False
