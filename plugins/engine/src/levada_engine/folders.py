"""Levada's private folders, and locks that end with their process."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

# Where the command sets this, a run that succeeded keeps its lock until the process exits.
untold: "list[Lock] | None" = None


def private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def home() -> Path:
    if chosen := os.environ.get("LEVADA_HOME"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_state_path("levada")


def spools() -> Path:
    return Path(os.environ.get("LEVADA_SPOOL") or home() / "spool").absolute()


class Lock:
    """SQLite's file lock: portable, sound between threads, and already imported."""

    def __init__(self, name: str) -> None:
        self._path = private(private(home()) / "locks") / name
        self._connection: sqlite3.Connection | None = None

    def acquire(self, wait_seconds: float = 0) -> bool:
        connection = sqlite3.connect(self._path, wait_seconds, check_same_thread=False)
        try:
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            connection.close()
            return False
        self._connection = connection
        return True

    def release(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def is_held(self) -> bool:
        """Only reads, so that two who ask at once do not take each other for the holder."""
        if not self._path.exists():
            return False
        connection = sqlite3.connect(self._path, 0)
        try:
            connection.execute("PRAGMA schema_version")
        except sqlite3.OperationalError:
            return True
        finally:
            connection.close()
        return False

    def was_dropped(self) -> bool:
        """Whether its holder died without removing it."""
        return self._path.exists() and not self.is_held()

    def remove(self) -> None:
        """For a lock that nobody will ask for again."""
        self.release()
        self.unlink()

    def unlink(self) -> None:
        with suppress(OSError):
            self._path.unlink()
