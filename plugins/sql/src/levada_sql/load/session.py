"""One transaction for all the steps of a run that write to one database."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from attrs import Factory, define

from levada.contract import Context, Json, Receipt
from levada.errors import InDoubt, LevadaError
from levada_sql import connection
from levada_sql.database import Address, Column, Database, DatabaseError, Name, Snapshot, Table
from levada_sql.load.cloning import Cloning, Source
from levada_sql.load.local_commit_log import LocalCommitLog
from levada_sql.load.memory import Memory
from levada_sql.load.refilling import Refilling
from levada_sql.load.state import COLUMNS, State
from levada_sql.load.survey import Key, Survey
from levada_sql.seats import Seats
from levada_toolkit.naming import FIELDS
from levada_toolkit.values import Sql

_UNBUILT = "unbuilt"


class Session:
    def __init__(self, context: Context, address: Address, timeout_seconds: float) -> None:
        self._context, self.address, self._timeout = context, address, timeout_seconds
        self._db: Database | None = None
        self._open = False
        self._snapshot: Snapshot | None = None
        self.lock = threading.RLock()
        self.steps: list[Step] = []
        self.loaded: dict[str, str] = {}  # The source table that each target has taken.
        self.last: list[Callable[[], object]] = []  # Run in reverse, just before the commit.
        # For each table with deferred triggers: what starts to watch it, and gives what ends that.
        self.deferred: dict[Name, Callable[[], Callable[[], None]]] = {}
        self.afterwards: list[Callable[[], None]] = []  # Run after it. They do not fail.
        self.sources: dict[str, dict[str, Source]] = {}  # By step and table, those from a database.
        self.apart: dict[str, Name] = {}  # For `Database.apart`.
        self.commit_logs: list[LocalCommitLog] = []
        self.filled: dict[Name, bool | None] = {}  # Whether each table that it has loaded has rows.
        self.survey = Survey()
        self._memory: Memory | None = None
        self.ending: str | None = None
        self.committed_by_script = False
        self.all_or_nothing = False  # Whether it holds a load that must not commit early.
        self._scripts: list[tuple[Context, str, Sql]] = []
        self._postponed: list[tuple[Context, str, Sql]] = []

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.abort()

    def connect(self) -> Database:
        if self._db is None:
            writes = not self._context.dry_run
            self._db = Seats.of(self._context).take(
                self.address, self._timeout, writes, self._leave
            )
            self._db.apart = self.apart
        return self._db

    def _leave(self) -> None:
        if self._db and not self._open:
            self._db.close()
            self._db = None
            self.survey.seen.clear()

    @contextmanager
    def reading(self) -> Iterator[Snapshot]:
        """Before the load. A server's tables share one, which ends as the load begins."""
        engine = connection.engine_of(self.address.url)
        if self._snapshot is None:
            seats = Seats.of(self._context)
            db = seats.take(self.address, self._timeout, False, self._end_reading)
            self._snapshot = engine.snapshot(db).__enter__()
        yield self._snapshot
        if engine.is_file:
            self._end_reading()

    def _end_reading(self) -> None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot:
            snapshot.__exit__()

    @property
    def db(self) -> Database:
        """In a transaction, from the first time that it is needed."""
        if self.ending:
            raise LevadaError(f"the transaction on {self.address} is already {self.ending}.")
        self._end_reading()
        if not self._open:
            connection.readable(self._context, self.address, self._timeout)
            self.connect().begin()
            self._open = True
        self.connect().planned = len(self.survey.expected)
        return self.connect()

    @property
    def memory(self) -> Memory:
        db = self.db
        self._memory = self._memory or Memory(db)
        return self._memory

    def share_state(self, step: str) -> None:
        """Commits `_levada_state` first, or another user's transaction in this run would wait."""
        with self.lock, suppress(DatabaseError):
            if not self._open:
                try:
                    for (own, _), expected in self.survey.expected.items():
                        if own == step:
                            State(self.db, expected.target(self.db)).prepare()
                finally:
                    self.db.commit()
                    self._open = False

    def flush(self) -> None:
        """All rows that wait are written."""
        with self.lock:
            if self._open:
                self.memory.prepare()  # If that takes a round trip, the rows share it.
                self.db.settle()

    @contextmanager
    def looking(self) -> Iterator[Database]:
        """Within its transaction if that is open, as a second connection may wait for it."""
        with self.lock:
            if self._open and not self.ending:
                yield self.db
            elif self.ending or connection.engine_of(self.address.url).is_file:
                with connection.inspecting(self.address, self._timeout) as db:
                    yield db
            else:
                (db := self.connect()).begin()
                try:
                    yield db
                finally:
                    with suppress(LevadaError):
                        db.end_look()

    def read_state(self, db: Database, table: Key, name: Name, key: str) -> Json:
        """Within `looking`."""
        if self._open and not self.ending and name in self.memory.states:
            return self.memory.states[name].get(key)
        state, facts = State(db, name), tuple[Any, ...]()
        if db.pipelines and db is self._db and table in self.survey.expected:
            seen = self.survey.look(db, table, name)
            state, facts = seen.state, (bool(seen.table), seen.filled)
        found = state.get(key)
        return found if found is None or state.holds(state.without_rows(*facts)) else None

    def described(self, table: Key) -> tuple[Table | None, dict[str, str]]:
        """Before the load: the target as it is, and the columns that fields have gone to."""
        address = self.address
        if connection.engine_of(address.url).is_file and not os.path.exists(address.database):
            return None, {}
        with self.looking() as db:
            name, recorded = self.survey.expected[table].target(db), None
            with suppress(DatabaseError), db.attempt():
                recorded = self.read_state(db, table, name, FIELDS)
            found = self.survey.look(db, table, name).table if db.pipelines else db.describe(name)
            return found, recorded or {}

    def finds_no_rows(self, table: Key) -> bool:
        """False also if it would be no quicker to ask for that than for the rows."""
        if self._open or not (self._db and self._db.pipelines and table in self.survey.expected):
            return False
        with self.looking() as db:
            return self.survey.peek(db, table) is False

    def run_script(self, context: Context, option: str, statements: Sequence[Sql]) -> None:
        for statement in statements:
            if context.dry_run:
                context.note(f"Would run: {statement}")
                continue
            self.survey.forget()
            self.db.memo.clear()
            try:
                atomic = self.db.run_script(statement)
            except DatabaseError as error:
                raise LevadaError(f"`{option}` failed: {error}") from error
            self._scripts.append((context, option, statement))
            self.committed_by_script |= not atomic
            if not atomic and self.db.atomic_ddl:
                raise LevadaError(f"`{option}` ended the load's transaction with: {statement}")
            if not atomic:
                context.warn(f"The server committed on `{option}`, so it cannot be undone.")
        if statements and not context.dry_run:  # One from a dump may begin with `SET NAMES`.
            self.db.together([(setting,) for setting in self.db.spelling])

    def postpone_scripts(self) -> None:
        """Undo `before_sql` for now, if it is all there is, as its locks would hold up an ALTER."""
        alone = len(self.loaded) == 1 and not any(step.written for step in self.steps)
        if self._scripts and alone and not self.committed_by_script:
            self.db.rollback()
            self._postponed, self._scripts, self._open = self._scripts, [], False
            self.db.changed = False
            self._memory = None

    def resume_scripts(self) -> None:
        while self._postponed:
            context, option, statement = self._postponed.pop(0)
            self.run_script(context, option, [statement])

    def checkpoint(self) -> None:
        """Commit what is there and go on."""
        if self._open:
            self._fire_deferred()
            self.memory.write_optional()
            self.db.commit()
            self._open = False
            self.survey.forget()
        for step in self.steps:
            step.committed = step.written

    def _fire_deferred(self) -> None:
        """As the commit would, but while what they delete can still be counted."""
        counts, self.deferred = [start() for start in self.deferred.values()], {}
        if counts:
            self.db.execute("SET CONSTRAINTS ALL IMMEDIATE")
        for count in counts:
            count()

    def commit(self) -> None:
        with self.lock:
            if self.ending == "committed":
                return
            try:
                while self.last:
                    self.last.pop()()
                if self._open and self.db.hides_tables and any(s.after for s in self.steps):
                    self.checkpoint()
                self._scripts_after()
                self._fire_deferred()
                moved = any(step.after for step in self.steps)
                if self._memory:
                    self.memory.note_rows(lambda name: None if moved else self.filled.get(name))
                self.checkpoint()
                while self.afterwards:
                    self.afterwards.pop(0)()
            except InDoubt:
                self._end("in doubt")
                raise
            self._end("committed")

    def _scripts_after(self) -> None:
        for step in self.steps:
            for statements in step.after.values():
                self.run_script(step.context, "after_sql", statements)

    def abort(self) -> None:
        with self.lock:
            if self.ending is None:
                if self._db:
                    with suppress(LevadaError):
                        self._db.rollback()
                self._end("rolled back")

    def _end(self, ending: str) -> None:
        self.ending = ending
        self._end_reading()
        for log in self.commit_logs if ending != "in doubt" else ():
            log.settle(ending == "committed")
        if self._db:
            self._db.close()


@define
class Step:
    """A writer step's part in a session."""

    context: Context
    session: Session
    cloning: Cloning
    refilling: Refilling
    is_gradual: bool = False  # Whether it has `commit_every`.
    written: int = 0
    committed: int = 0
    collapsed: int = 0
    deleted: int = 0
    details: dict[str, Any] = Factory(dict)
    # The columns that each table was given, and those that were widened, before any rows.
    altered: dict[Name, tuple[list[Column], list[str]]] = Factory(dict)
    before: set[str] = Factory(set)
    after: dict[str, Sequence[Sql]] = Factory(dict)

    @contextmanager
    def optional(self) -> Iterator[None]:
        """For bookkeeping that a user with few privileges can do without."""
        with suppress(DatabaseError), self.session.db.attempt():
            yield

    @property
    def columns_key(self) -> str:
        return COLUMNS + self.context.job

    def recalled(self, state: State, key: str) -> Json:
        with self.optional():
            return state.get(key)
        return None

    def note_unbuilt(self, name: Name, table: Table) -> None:
        """Of a new table that is committed in parts, where the table itself can bear no mark."""
        if self._notes_unbuilt and self.cloning.sources:
            self.session.memory.keep(name, _UNBUILT, [column.name for column in table.columns])

    @property
    def _notes_unbuilt(self) -> bool:
        return self.is_gradual and not self.session.db.structure.marks

    def _noted_unbuilt(self) -> set[Name]:
        """Those that still have their columns. The notes end with the build's transaction."""
        if not self._notes_unbuilt:
            return set()
        db, memory, found = self.session.db, self.session.memory, set[Name]()
        for name in (source.target(db) for source in self.cloning.sources.values()):
            with self.optional():
                if (noted := memory.take(name).get(_UNBUILT)) and (table := db.describe(name)):
                    found |= {name} if noted == [column.name for column in table.columns] else set()
            memory.keep(name, _UNBUILT, None)
        return found

    def finish(self) -> None:
        """After its last rows."""
        with (session := self.session).lock:
            copies = self.cloning.sources and not self.context.dry_run
            if copies and (unbuilt := session.survey.unbuilt | self._noted_unbuilt()):
                self.cloning.take_up(session.db, unbuilt)
            if self.cloning.has_loaded:
                self.refilling.finish(session.db)
                session.afterwards += filter(None, [self.cloning.finish(session.db)])
            session.flush()

    def commit(self) -> Receipt:
        self.session.commit()
        if self.cloning.left:
            self.details["left_behind"] = dict(self.cloning.left)
        counts = self.written, self.collapsed
        return Receipt("committed", *counts, details=self.details, deleted=self.deleted)

    def abort(self) -> Receipt:
        self.session.abort()
        if self.session.ending == "committed":
            return self.commit()
        if self.session.ending == "in doubt":
            return Receipt("in doubt", self.committed)
        partly = self.committed or self.session.committed_by_script
        return Receipt("partly written" if partly else "unchanged", self.committed)
