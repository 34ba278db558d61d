"""Lets a run's source and target take turns, where their server has room for only one of them."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import ExitStack, nullcontext
from functools import partial

from levada.contract import Context
from levada.errors import LevadaError
from levada_sql import connection
from levada_sql.database import Address, Database
from levada_toolkit.patterns import lazy
from levada_toolkit.threads import in_background

_FULL = lazy(r"(?i)too many (conn|clients)|connection slots|no more conn|max_user_conn")
_QUEUED_SECONDS = 2.0  # A pooler lets every client in, and then keeps its first statement waiting.
_PAUSES = (0.05, 0.25, 1.0)  # A server takes a moment to see that a connection has gone.
Leave = Callable[[], None]  # Closes a connection, unless it is in the middle of something.


class Seats:
    def __init__(self) -> None:
        self._held: dict[Leave, str] = {}  # With the server of each.
        self.is_crowded = False

    @staticmethod
    def of(context: Context) -> "Seats":
        return context.shared("sql seats", lambda: nullcontext(Seats()), whole_run=True)

    def take(self, address: Address, seconds: float, writes: bool, leave: Leave) -> Database:
        """A connection, for which others may have to leave. Later ones may call its `leave`."""
        server, connect = _server(address), partial(connection.connect, address, seconds, writes)
        rivals = [other for other, at in self._held.items() if at == server and other != leave]
        if not connection.engine_of(address.url).is_file:
            self._held[leave] = server
        if not rivals:
            return connect()
        coming = None if self.is_crowded else in_background(lambda: _served(connect()))
        if coming and wait([coming], _QUEUED_SECONDS).done and not _is_full(coming.exception()):
            return coming.result()
        self.is_crowded = True
        for other in rivals:
            other()
        if coming and not _is_full(coming.exception()):
            return coming.result()
        for pause in _PAUSES:
            try:
                return connect()
            except LevadaError as error:
                if not _is_full(error):
                    raise
            time.sleep(pause)
        return connect()


def _served(db: Database) -> Database:
    with ExitStack() as unless_served:
        unless_served.callback(db.close)
        db.await_turn()
        unless_served.pop_all()
    return db


def _server(address: Address) -> str:
    return str(address).rpartition("/")[0]


def _is_full(error: BaseException | None) -> bool:
    return isinstance(error, LevadaError) and bool(_FULL.search(str(error)))
