"""Opens psycopg connections."""

import logging
import os
import re
import ssl
import time
from collections.abc import Generator, Iterator
from typing import Any

import psycopg
from psycopg import errors, generators, pq
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from levada_sql.database import GRACE_SECONDS, Address, Answer

_ADVICE = {
    "not match host name": (
        "Connect by the name in the certificate, or add `sslmode=verify-ca` to the URL to verify "
        "only its authority"
    ),
    "certificate verify failed": (
        "Add `sslrootcert=FILE` to the URL to trust the server's authority, "
        "or `sslmode=require` to encrypt without verifying"
    ),
    "does not support SSL": "To connect without encryption, put `sslmode=disable` in the URL",
}
_DEFAULTS = {
    "application_name": "levada",
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}

# It logs a lost connection, on top of raising for it.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


class Connection(psycopg.Connection[Any]):
    """Gives up on a server that stops answering, which psycopg would wait for without end."""

    wait_seconds = float("inf")

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._limited(gen), *arguments, **options)

    def send(self, statements: str, is_single: bool = False) -> None:
        if is_single:  # The server refuses a second statement in this form.
            self.pgconn.send_query_params(statements.encode(), None)
        else:
            self.pgconn.send_query(statements.encode())
        self.wait(generators.send(self.pgconn))

    def answers(self) -> Iterator[Answer]:
        """A cursor would not tell which of several statements has failed."""
        for result in self.wait(generators.fetch_many(self.pgconn)):
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise errors.error_from_result(result)
            rows = []
            if result.ntuples:
                (loader := Transformer(self)).set_pgresult(result)
                rows = loader.load_rows(0, result.ntuples, tuple)
            yield Answer(rows, result.command_tuples or 0)

    def _limited(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        deadline, ready = time.monotonic() + self.wait_seconds, None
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


def _verification(address: Address) -> dict[str, str]:
    """What makes libpq verify the server, unless the user has chosen a mode or it is local."""
    given = conninfo_to_dict(conninfo(address))

    def setting(name: str) -> str:
        return str(given.get(name) or os.environ.get(f"PG{name.upper()}", ""))

    if setting("sslmode") or setting("service"):
        return {}
    if setting("sslrootcert"):
        return {"sslmode": "verify-full"}
    if all(map(address.is_local, f"{setting('host')},{setting('hostaddr')}".split(","))):
        return {}
    # The OpenSSL inside psycopg may not know where this system keeps its certificates.
    own = os.path.expanduser("~/.postgresql/root.crt")
    roots = own if os.path.exists(own) else ssl.get_default_verify_paths().cafile or "system"
    return {"sslmode": "verify-full", "sslrootcert": roots}


def advice(failure: str) -> list[str]:
    """What to do about a connection that could not be secured."""
    return [text for pattern, text in _ADVICE.items() if re.search(pattern, failure)]


def connect(address: Address, timeout_seconds: float, connect_seconds: int) -> Connection:
    details = conninfo(address, connect_timeout=connect_seconds, **_verification(address))
    connection = Connection.connect(details, autocommit=True, cursor_factory=psycopg.ClientCursor)
    connection.wait_seconds = timeout_seconds + GRACE_SECONDS
    return connection
