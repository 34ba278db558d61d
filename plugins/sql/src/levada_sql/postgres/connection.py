"""Opens psycopg connections."""

import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from levada_sql.address import Address
from levada_sql.database import GRACE_SECONDS

_DEFAULTS = {
    "application_name": "levada",
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}


class Connection(psycopg.Connection[Any]):
    """Gives up on a server that stops answering, which psycopg would wait for without end."""

    patience = float("inf")

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._limited(gen), *arguments, **options)

    def _limited(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        deadline, ready = time.monotonic() + self.patience, None
        while time.monotonic() < deadline:
            try:
                waiting = steps.send(ready)
            except StopIteration as done:
                return done.value
            ready = yield waiting
        self.close()
        raise psycopg.OperationalError("no answer within `timeout_seconds`")


def conninfo(address: Address, **defaults: Any) -> str:
    given = {
        "host": address.host,
        "port": address.port,
        "user": address.user,
        "password": address.password,
        "dbname": address.database,
    }
    chosen: dict[str, Any] = {**_DEFAULTS, **defaults}
    chosen |= {name: value for name, value in given.items() if value}
    chosen |= {**address.settings, "client_encoding": "UTF8"}
    return make_conninfo(**chosen)


def connect(address: Address, timeout_seconds: float, connect_seconds: int) -> Connection:
    connection = Connection.connect(
        conninfo(address, connect_timeout=connect_seconds),
        autocommit=True,
        cursor_factory=psycopg.ClientCursor,
    )
    connection.patience = timeout_seconds + GRACE_SECONDS
    with suppress(psycopg.Error):  # So that a killed run's statement ends. Not every server can.
        connection.execute("SET client_connection_check_interval = 500")
    return connection
