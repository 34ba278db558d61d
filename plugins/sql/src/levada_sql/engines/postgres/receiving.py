"""Takes the answers to a snapshot's statements from libpq."""

import selectors
import socket
from collections.abc import Generator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import repeat

import psycopg
from psycopg import errors, generators, pq

from levada.errors import LevadaError
from levada_sql.database import GRACE_SECONDS, Catalogue

_LUMP_BYTES, _LUMP_SECONDS = 1 << 18, 0.002
Blocks = Generator[tuple[int, bytearray], None, None]


def check(db: Catalogue, *statements: str) -> None:
    for statement in statements:
        db.connection.send(statement, is_single=True)
        while next_status(db) is not None:
            pass


def _rewritten(db: Catalogue, table: str) -> LevadaError:
    return LevadaError(
        f"{db.address}: {table} was truncated, altered or replaced after this run began, "
        "so its rows of then cannot be read. Run it again."
    )


def cancel(db: Catalogue) -> None:
    with suppress(psycopg.Error):
        db.connection.cancel_safe(timeout=GRACE_SECONDS)


def next_status(db: Catalogue) -> int | None:
    """Of the next statement that was sent; None after the last."""
    result = db.connection.wait(generators.fetch(db.connection.pgconn))
    if result and result.status == pq.ExecStatus.FATAL_ERROR:
        raise errors.error_from_result(result)
    if result and result.ntuples:  # Only the check for rewritten tables can give any.
        raise _rewritten(db, result.get_value(0, 0).decode())
    return result.status if result else None


def blocks(db: Catalogue, most: int) -> Blocks:
    """The next COPY's rows, and their number. libpq is called directly: psycopg is slow at rows."""
    server = db.connection.pgconn
    while (status := next_status(db)) != pq.ExecStatus.COPY_OUT:
        if status is None:
            raise psycopg.DatabaseError("the server sent no rows")
    with selectors.DefaultSelector() as selector:
        selector.register(server.socket, selectors.EVENT_READ)
        block, count, rows = bytearray(), 0, map(server.get_copy_data, repeat(1))
        while True:
            for size, row in rows:  # Those that libpq has taken in, which are never many.
                if size <= 0:
                    break
                block += row
                count += 1
            if size < 0:
                break
            if len(block) >= most:
                yield count, block
                block, count = bytearray(), 0
            if not selector.select(0):
                if len(block) > _LUMP_BYTES:
                    _gather(server.socket, selector)
                if not selector.select(db.connection.wait_seconds):
                    db.close()
                    raise LevadaError(f"{db.address}: no answer within `timeout_seconds`.")
            server.consume_input()
    next_status(db)
    yield count, block


def _gather(descriptor: int, selector: selectors.BaseSelector) -> None:
    """Waits briefly for a lump. To be woken for every 8 kB costs a third more, on both sides."""
    with suppress(OSError), ExitStack() as stack:  # Not every system has the option.
        stack.callback((borrowed := socket.socket(fileno=descriptor)).detach)
        wake_at = partial(borrowed.setsockopt, socket.SOL_SOCKET, socket.SO_RCVLOWAT)
        stack.callback(wake_at, 1)
        wake_at(_LUMP_BYTES)
        selector.select(_LUMP_SECONDS)
