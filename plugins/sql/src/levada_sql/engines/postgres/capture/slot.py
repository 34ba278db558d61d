"""The replication slot, for which the server keeps its log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from levada.contract import Context
from levada.errors import LevadaError
from levada_sql.database import SLOT_PREFIX, Database, DatabaseError, bind
from levada_sql.engines.postgres.capture.protocol import lsn_text

WAIT_SECONDS = 30
_POLL_SECONDS = 0.02
_FEW_BYTES = 1 << 20  # Of retained log, which are not worth a second pass over it.
_SLOT = """SELECT database = current_database() AND plugin = 'pgoutput', active_pid,
    (confirmed_flush_lsn - '0/0')::int8, (pg_current_wal_lsn() - restart_lsn)::int8,
    wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL
    FROM pg_replication_slots s WHERE slot_name = """
# A transaction holds this lock until snapshots show it, which is later than its commit in the log.
_WRITERS = """SELECT transactionid::text, pid, usename::text, application_name,
        extract(epoch FROM clock_timestamp() - xact_start)::int,
        coalesce(datname = current_database(), true)
    FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted
    ORDER BY age(transactionid) DESC"""
_SETTINGS = """SELECT current_setting('wal_level'), pg_is_in_recovery(), current_user::text,
    current_setting('max_wal_senders')::int, current_setting('max_replication_slots')::int,
    ARRAY(SELECT slot_name::text FROM pg_replication_slots),
    (SELECT rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles g
        WHERE g.rolname = 'rds_replication' AND pg_has_role(g.oid, 'USAGE'))
        FROM pg_roles WHERE rolname = current_user)"""


class Status(NamedTuple):
    is_usable: bool  # Whether it is for this database and pgoutput.
    process: int | None  # That which reads from it.
    confirmed: int | None
    retained: int | None  # In bytes.
    is_lost: bool | None


def may_be(slot: str, found: str) -> bool:
    return found.startswith(slot) if slot == SLOT_PREFIX else found == slot


class Slot:
    """Also the connection on which capture changes anything at the source."""

    def __init__(self, context: Context, db: Database, name: str) -> None:
        self._context, self.db, self.name = context, db, name
        self._seconds = min(db.timeout_seconds, WAIT_SECONDS)

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        self.db.begin()
        self.db.later("SET LOCAL synchronous_commit = local")
        try:
            yield self.db
            self.db.execute("COMMIT")
        except DatabaseError:
            self.db.rollback()
            raise

    def status(self) -> Status | None:
        found = self.db.rows(_SLOT, bind(self.name))
        return Status(*found[0]) if found else None

    def _waiting(self) -> Iterator[None]:
        deadline = time.monotonic() + self._seconds
        while time.monotonic() < deadline:
            yield
            self._context.sleep(_POLL_SECONDS)

    def idle_status(self) -> Status | None:
        """The server takes a moment to see that a reader has gone."""
        deadline = time.monotonic() + self._seconds
        while (status := self.status()) and status.process:
            if time.monotonic() > deadline:
                raise LevadaError(
                    f'{self.db.address}: process {status.process} is reading the slot "{self.name}"'
                    ". Let it end, or give this job a slot of its own: `capture: {slot: NAME}`."
                )
            time.sleep(_POLL_SECONDS)
        if status and not status.is_usable:
            raise LevadaError(
                f'{self.db.address}: the slot "{self.name}" is for another database or plugin. '
                "Choose another name in `capture: {slot: NAME}`."
            )
        return status

    @cached_property
    def problems(self) -> list[str]:
        """Each setting or right that is missing."""
        return list(self._problems())

    def _problems(self) -> Iterator[str]:
        level, is_standby, user, senders, most, slots, may = self.db.rows(_SETTINGS)[0]
        restart = "and restart the server."
        if self.db.connection.info.server_version < 130_000:
            yield "Capture needs PostgreSQL 13 or later."
        if is_standby:
            yield "This server is a standby. Capture from its primary."
        if level != "logical":
            yield f"wal_level is {level}. Run: ALTER SYSTEM SET wal_level = logical; {restart}"
        if not senders:
            yield f"max_wal_senders is 0. Run: ALTER SYSTEM SET max_wal_senders = 10; {restart}"
        if len(slots) >= most and not any(may_be(self.name, each) for each in slots):
            yield (
                f"All {most} replication slots are taken. "
                f"Run: ALTER SYSTEM SET max_replication_slots = {most + 10}; {restart}"
            )
        if not may:
            yield f"{user} may not read the log. Run: ALTER ROLE {self.db.quote(user)} REPLICATION;"

    def await_writers(self) -> None:
        """Until this database's transactions that have written something by now are over."""
        left = {row[0]: row for row in self.db.rows(_WRITERS) if row[-1]}
        for _ in self._waiting():
            if not (left := {row[0]: row for row in self.db.rows(_WRITERS) if row[0] in left}):
                return
        raise self._held_up(*next(iter(left.values())))

    def _held_up(
        self, xid: str, pid: int | None, user: str, program: str, age: int | None, *_: object
    ) -> LevadaError:
        facts = [user and f"user {user}", program, age is not None and f"open for {age} s"]
        who = f"the session with pid {pid} ({', '.join(map(str, filter(None, facts)))})"
        cure = f"or end it with: SELECT pg_terminate_backend({pid});"
        if pid is None:
            who, cure = f"the prepared transaction {xid}", "as pg_prepared_xacts shows."
        return LevadaError(
            f"{self.db.address}: capture can begin only once the transactions that are writing "
            f"have ended, and has waited {self._seconds:g} s for {who}. Run it again when that is "
            f"over, {cure}"
        )

    def create(self) -> None:
        """The server waits for the writers of all its databases."""
        started = time.monotonic()
        try:
            with self.transaction() as db:
                db.later(f"SET LOCAL statement_timeout = {max(round(self._seconds * 1000), 1)}")
                creating = "SELECT FROM pg_create_logical_replication_slot("
                db.execute(creating, bind(self.name), ", 'pgoutput')")
        except DatabaseError:
            if time.monotonic() - started >= self._seconds and (found := self.db.rows(_WRITERS)):
                raise self._held_up(*found[0]) from None
            raise

    def drop(self) -> None:
        if self.idle_status():
            self.db.execute("SELECT FROM pg_drop_replication_slot(", bind(self.name), ")")

    def position(self) -> int:
        return int(self.db.rows("SELECT pg_current_wal_flush_lsn() - '0/0'")[0][0])

    def goal(self) -> int:
        """A position after every commit so far, up to which the server can send its log."""
        asked = "SELECT pg_current_wal_insert_lsn() - '0/0', pg_current_wal_flush_lsn() - '0/0'"
        written, flushed = self.db.rows(asked)[0]
        if written == flushed:
            return int(flushed)
        with self.transaction() as db:  # It sends only what is on disk, and a commit sees to that.
            return int(db.rows("SELECT pg_logical_emit_message(true, 'levada', '') - '0/0'")[0][0])

    def advance(self, position: int) -> None:
        """The first call moves the start of the retained log by only one step; a second, fully."""
        for is_first in (True, False):
            status = self.idle_status()
            if not status or status.confirmed is None or status.confirmed > position:
                return
            if status.confirmed < position if is_first else (status.retained or 0) > _FEW_BYTES:
                with self.transaction() as db:
                    asked = (bind(self.name), ", ", bind(lsn_text(position)))
                    db.execute("SELECT FROM pg_replication_slot_advance(", *asked, ")")
            if (status.retained or 0) <= _FEW_BYTES:
                return
