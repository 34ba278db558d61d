"""A commit id kept on this machine, for a user who may not write `_levada_state`.

It is saved before the commit and confirmed after it. A kill between the two leaves a doubt, which
only the server can settle.
"""

import os
import time
from contextlib import suppress
from hashlib import sha256

import msgspec

from levada.contract import Context, Json
from levada.errors import LevadaError
from levada_sql.database import Database, Name
from levada_sql.load.state import COMMITS_KEPT

_CONFIRMED = ".committed"


class LocalCommitLog:
    def __init__(self, context: Context, db: Database, target: Name, key: str) -> None:
        self._context, self._db, self._target = context, db, target
        digest = sha256(f"{db.address}\0{target}\0{key}".encode()).hexdigest()
        self._pending = context.folder(lasting=True) / f"sql-commit-{digest[:32]}"
        self._confirmed = self._pending.with_suffix(_CONFIRMED)

    def save(self, state: Json) -> None:
        """In the transaction that it is about."""
        oldest = time.time() - COMMITS_KEPT.total_seconds()
        for path in self._pending.parent.glob("sql-commit-*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < oldest:
                    path.unlink()
        draft = self._pending.with_suffix(f".{os.urandom(4).hex()}")
        with draft.open("wb") as file:
            file.write(msgspec.json.encode([state, self._db.transaction_id()]))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._pending)

    def settle(self, committed: bool) -> None:
        with suppress(OSError):  # That leaves a doubt, which is safe.
            if committed:
                self._pending.replace(self._confirmed)
            else:
                self._pending.unlink()

    def discard(self) -> None:
        for path in (self._pending, self._confirmed):
            path.unlink(missing_ok=True)

    def recall(self) -> Json:
        """The state of the last commit that went through, or None."""
        if self._pending.exists():
            state, transaction = msgspec.json.decode(self._pending.read_bytes())
            if (committed := self._db.was_committed(transaction)) is None:
                raise LevadaError(
                    f"run {state.split()[0]} was cut off as it committed to {self._target}, and "
                    "without `_levada_state` the server cannot tell whether its rows are in. Look "
                    "at the table. If they are missing, run the job with --start-over."
                )
            if committed:
                return state
        with suppress(FileNotFoundError):
            return msgspec.json.decode(self._confirmed.read_bytes())[0]
        return None
