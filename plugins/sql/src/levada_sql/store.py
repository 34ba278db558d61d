"""A database as a job's `state` store."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress

from attrs import frozen

from levada.contract import Change, Context, Json
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_sql import connection
from levada_sql.database import Name
from levada_sql.load.state import State
from levada_toolkit.values import Url

_TIMEOUT_SECONDS = 120


@frozen
class SqlStore:
    """Keeps the state of other targets in a database's `_levada_state`."""

    url: Url = option(help=connection.URL_HELP)

    @contextmanager
    def _state(self, context: Context, target: str, writes: bool = True) -> Iterator[State]:
        """In a transaction of its own."""
        address = connection.address_of(self.url)
        connection.checked(address, None)
        lock = context.shared(("sql store", "lock"), lambda: nullcontext(threading.RLock()), True)
        db = context.shared(
            ("sql store", str(address)),
            lambda: closing(connection.connect(address, _TIMEOUT_SECONDS, writes=True)),
            whole_run=True,
        )
        state, depth = (
            State(db, Name(target, None)),
            context.shared(("sql store", "depth"), lambda: nullcontext([0]), True),
        )
        with lock:
            if depth[0]:  # A change looks at other values.
                yield state
                return
            depth[0] = 1
            try:
                db.begin()
                if writes:
                    state.prepare()
                yield state
                db.commit()
            except BaseException:
                with suppress(LevadaError):
                    db.rollback()
                raise
            finally:
                depth[0] = 0

    def get(self, context: Context, target: str, key: str) -> Json:
        with self._state(context, target, writes=False) as state:
            return state.get(key)

    def put(self, context: Context, target: str, key: str, value: Json) -> None:
        with self._state(context, target) as state:
            state.db.together(state.putting(key, value))

    def swap(self, context: Context, target: str, key: str, change: Change) -> None:
        with self._state(context, target) as state:
            state.db.together(state.swapping(key, change))


@hookimpl
def levada_stores() -> dict[str, type[SqlStore]]:
    return {"sql": SqlStore}
