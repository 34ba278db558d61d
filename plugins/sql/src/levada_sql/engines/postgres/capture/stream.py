"""Reads a slot over a replication connection. It confirms nothing, so the server frees nothing."""

import selectors
import struct
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from psycopg import errors, generators, pq

from levada.contract import Context
from levada.errors import LevadaError
from levada_sql.database import Database
from levada_sql.engines.postgres.capture.chunks import Chunks
from levada_sql.engines.postgres.capture.protocol import (
    BEGIN,
    BEGINNING,
    COMMIT,
    STREAM_ABORT,
    STREAM_COMMIT,
    STREAM_START,
    STREAM_STOP,
    lsn_text,
    number_at,
)

_DATA, _HEADER_BYTES = ord("w"), 25
_PING = b"r" + bytes(32) + b"\1"  # A status that names no position, and asks for a reply.
_PING_SECONDS = 0.1
_PASSED_ON = frozenset(b"RIUDT")  # Relations, and the four kinds of change.
_STREAM_COMMIT = struct.Struct(">xIxQ8xq")


class Stream:
    def __init__(self, context: Context, db: Database) -> None:
        self._context, self._db, self._pinged = context, db, time.monotonic()

    def server(self) -> str:
        """Another one after a failover or a restore."""
        system, timeline, *_ = self._db.together([("IDENTIFY_SYSTEM",)])[0].rows[0]
        return f"{system}/{timeline}"

    def close(self) -> None:
        self._db.close()

    def start(self, slot: str, publication: str, position: int) -> None:
        """From here on nobody else can move the slot."""
        db: Any = self._db
        names = db.quote(publication).replace("'", "''")
        # The log's values are spelt by this session's settings, as a copy's are by its own.
        db.together([(each.replace("SET LOCAL", "SET", 1),) for each in db.settings()])
        # With `streaming`, the server need not keep a large transaction on its own disk.
        streams = db.connection.info.server_version >= 140_000
        version = "'2', streaming 'on'" if streams else "'1'"
        command = (
            f"START_REPLICATION SLOT {db.quote(slot)} LOGICAL {lsn_text(position)} "
            f"(proto_version {version}, publication_names '{names}')"
        )
        with db.errors(), db.timed(command):
            db.connection.send(command)
            result = db.connection.wait(generators.fetch(db.connection.pgconn))
            if result.status != pq.ExecStatus.COPY_BOTH:
                raise errors.error_from_result(result)

    def transactions(self, goal: int) -> Iterator[bytes]:
        """The messages of all that committed before `goal`, each after its BEGIN, in order."""
        undone = defaultdict[int, set[int]](set)  # Of each transaction, its failed parts.
        with closing(Chunks(self._context.folder())) as early:
            streamed, last = 0, goal.to_bytes(8)
            for message in self._messages(goal):
                kind = message[0]
                if kind == STREAM_STOP:
                    streamed = 0
                elif streamed:
                    early.add(streamed, message, len(message))
                elif kind in _PASSED_ON:
                    yield message
                elif kind == BEGIN:
                    if message[1:9] >= last:
                        return
                    yield message
                elif kind == STREAM_START:
                    streamed = number_at(message, 1)
                elif kind == STREAM_ABORT:
                    undone[number_at(message, 1)].add(number_at(message, 5))
                    if message[1:5] == message[5:9]:
                        early.take(number_at(message, 1))
                elif kind == STREAM_COMMIT:
                    xid, position, moment = _STREAM_COMMIT.unpack_from(message)
                    if position >= goal:
                        return
                    yield b"B" + BEGINNING.pack(position, moment, xid)[1:]
                    yield from self._replayed(early.take(xid), undone.pop(xid, set()))

    def _replayed(self, pieces: Iterator[list[Any]], undone: set[int]) -> Iterator[bytes]:
        for piece in pieces:
            with self._db.translating():
                self._ping()
            yield from (m[:1] + m[5:] for m in piece if number_at(m, 1) not in undone)

    def _ping(self) -> None:
        """Keeps `wal_sender_timeout` from ending the connection."""
        self._context.sleep(0)
        if time.monotonic() - self._pinged >= _PING_SECONDS:
            self._pinged, server = time.monotonic(), self._db.connection.pgconn
            server.put_copy_data(_PING)
            server.flush()

    def _messages(self, goal: int) -> Iterator[bytes]:
        """Until the server has read its log to `goal`, which it does one whole commit at a time."""
        db, heard = self._db, time.monotonic()
        server = db.connection.pgconn
        with db.translating(), selectors.DefaultSelector() as selector:
            selector.register(server.socket, selectors.EVENT_READ)
            while True:
                size, data = server.get_copy_data(1)
                if size > 0 and data[0] == _DATA:
                    if data[_HEADER_BYTES] != COMMIT:
                        yield data.tobytes()[_HEADER_BYTES:]
                elif size > 0 and int.from_bytes(data[1:9]) >= goal:
                    return
                elif size < 0:
                    result = db.connection.wait(generators.fetch(server))
                    if result and result.status == pq.ExecStatus.FATAL_ERROR:
                        raise errors.error_from_result(result)
                    raise LevadaError(f"{db.address}: the server has stopped sending its log.")
                elif size == 0:
                    self._ping()
                    if selector.select(_PING_SECONDS):
                        heard = time.monotonic()
                    elif time.monotonic() - heard > db.connection.wait_seconds:
                        raise LevadaError(f"{db.address}: no answer within `timeout_seconds`.")
                    server.consume_input()
