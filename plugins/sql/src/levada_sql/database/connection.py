"""The first part of the role: statements and transactions."""

import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from itertools import count
from typing import Any, ClassVar, Self, TypeVar

from levada.contract import Json
from levada.errors import InDoubt, LevadaError
from levada_sql.database.address import Address
from levada_sql.database.model import Answer, DatabaseError, Part, Refused, Statement, flattened
from levada_sql.database.pipeline import Deferred, Done, Pipeline, Recover
from levada_toolkit.logs import timed
from levada_toolkit.patterns import lazy
from levada_toolkit.values import Sql

T = TypeVar("T")
CONNECT_SECONDS = 15
LOCK_SECONDS = 60
GRACE_SECONDS = 10  # How long after its own timeout a server is given up on.
_CHANGES_ROWS = ("insert", "update", "delete", "merge", "select", "with")
_ENDS_TRANSACTION = ("commit", "rollback", "end", "abort")
# Servers disagree on whether a backslash escapes a quote, so nothing after one is shown.
_LITERAL = lazy(
    r"""(?s)(?P<kept>"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/)|\w*'(?:[^'\\]|'')*(?:'|.*)|\b\d[\w.]*"""
)
_MOST_SHOWN = 1000
_UNDONE_AT_ONCE = 100  # One message holds the locks of all its statements.
_SAVEPOINTS = count()


class Connection:
    driver: Any  # The DB-API module, for its exceptions and its `paramstyle`.
    savepoints: ClassVar[bool] = False  # With them, a row that the server refuses is a reject.
    atomic_ddl: ClassVar[bool] = False  # Whether CREATE and ALTER leave the transaction open.
    reading: ClassVar[str] = "START TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
    spelling: ClassVar[Sequence[str]] = ()  # Settings by which text arrives as it was sent.
    is_lone = False  # Whether DDL, which would commit, may find no connection `beside` this one.
    pipelines = False  # Whether it has `exchange`, and so gains from doing many things at once.

    def __init__(self, address: Address, timeout_seconds: float, writes: bool = False) -> None:
        """Connects. `writes` is false for a read, a dry run and a look at the state."""
        self.address, self.timeout_seconds, self.writes = address, timeout_seconds, writes
        self.lock_seconds = min(timeout_seconds, LOCK_SECONDS)
        self.connect_seconds = min(math.ceil(timeout_seconds), CONNECT_SECONDS)
        self.changed = False  # Whether the open transaction has touched a lasting table.
        self.hides_tables = False  # Whether new tables get their names only at commit.
        self.undo: list[str] = []  # Statements for `rollback` to run, where DDL has committed.
        self.planned = 0  # The tables that the run may write.
        self.memo: dict[Hashable, Any] = {}  # What `recall` knows.
        self.unread: Callable[[], None] | None = None  # Ends a read that is still under way.
        self._pipeline = Pipeline(self._exchanged)
        self._is_used = False  # Whether the server has heard anything since the last rollback.
        self._beside: Self | None = None
        with self.errors():
            self.connection: Any = self.connect()

    def connect(self) -> Any:
        """The driver's connection to `address`, with `timeout_seconds` and `connect_seconds`."""
        raise NotImplementedError

    def close(self) -> None:
        with suppress(*self.driver_errors):
            self.connection.close()
        if self._beside:
            self._beside.close()

    def await_turn(self) -> None:
        """Returns once a pooler in front of the server has a connection for this one."""

    def another(self) -> closing[Self]:
        """A second connection like this one."""
        return closing(type(self)(self.address, self.timeout_seconds, self.writes))

    def beside(self) -> Self:
        """Another one, which stays open as long as this."""
        try:
            self._beside = self._beside or self.another().__enter__()
        except DatabaseError as error:
            raise DatabaseError(
                f"{error} A run needs a second connection to create or alter a table after it has "
                "written to another. Allow one more, or load that table in a run of its own."
            ) from error
        return self._beside

    def recall(self, key: Hashable, ask: Callable[[], T]) -> T:
        """A fact about the database, asked for once. A script or a rollback may change any."""
        if key not in self.memo:
            self.memo[key] = ask()
        return self.memo[key]  # type: ignore[no-any-return]

    # Statements

    @property
    def driver_errors(self) -> tuple[type[Exception], ...]:
        """What `translate` is given."""
        return (self.driver.Error,)

    def translate(self, error: Any) -> LevadaError:
        """DatabaseError only if the server surely answered; Refused if because of a value."""
        said = " ".join(str(error).split())[:1000].rstrip(".") + "."
        if isinstance(error, self.driver.IntegrityError | self.driver.DataError):
            return Refused(self.address, said)
        answered = isinstance(error, self.driver.ProgrammingError)
        return (DatabaseError if answered else LevadaError)(f"{self.address}: {said}")

    @contextmanager
    def errors(self) -> Iterator[None]:
        """For any direct use of the driver. The statements that wait are sent first."""
        self.flush()
        self._is_used = True
        with self.translating():
            yield

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except self.driver_errors as error:
            raise self.translate(error) from error

    def timed(self, *parts: Part) -> AbstractContextManager[object]:
        """For the log, which gets no value: neither a bound one nor one that is written out."""

        def shown() -> str:
            text = flattened(parts).bound(lambda _: "?")[0][:_MOST_SHOWN]
            return " ".join(_LITERAL.sub(lambda found: found["kept"] or "?", text).split())

        return timed("statement", shown)

    def render(self, parts: Statement) -> tuple[str, Any]:
        """A statement and its values, as the driver takes them."""
        statement, style = flattened(parts), self.driver.paramstyle
        if style in ("format", "pyformat"):
            return statement.bound(lambda _: "%s", lambda text: text.replace("%", "%%"))
        return statement.bound(lambda number: "?" if style == "qmark" else f":{number + 1}")

    def cursor(self, *parts: Part) -> Any:
        with self.errors(), self.timed(*parts):
            cursor = self.connection.cursor()
            cursor.execute(*self.render(parts))
            return cursor

    def execute(self, *parts: Part) -> int:
        """The number of rows that it changed."""
        if self._pipeline:
            return self.together([parts])[0].changed
        return int(self.cursor(*parts).rowcount)

    def rows(self, *parts: Part) -> list[Any]:
        if self._pipeline:
            return self.together([parts])[0].rows
        with self.errors():
            return list(self.cursor(*parts).fetchall())

    def later(self, *parts: Part) -> None:
        """One statement, which may wait to travel with the next. Its failure ends the run."""
        if self.pipelines:
            self._pipeline.add(Deferred([parts]))
        else:
            self.execute(*parts)

    def defer(
        self,
        statements: Sequence[Statement],
        done: Done | None = None,
        recover: Recover | None = None,
        is_atomic: bool = False,
    ) -> None:
        """Like `later`. `done` gets their answers, and must not use the connection.

        If one fails, all are undone and `recover` runs in their place. No savepoint is set for
        one that `is_atomic`, as its failure leaves the transaction as it was.
        """
        if not self.pipelines:
            try:
                with self.attempt() if recover and not is_atomic else nullcontext():
                    answers = self.together(statements)
            except DatabaseError as error:
                if not recover:
                    raise
                recover(error)
                return
            if done:
                done(answers)
        elif is_atomic or not recover:
            self._pipeline.add(Deferred(statements, done, recover))
        else:
            savepoint = _savepoint()

            def undone(error: DatabaseError) -> None:
                self._back_to(savepoint, error)
                recover(error)

            guarded = [(savepoint,), *statements, ("RELEASE ", savepoint)]
            self._pipeline.add(Deferred(guarded, done and (lambda got: done(got[1:-1])), undone))

    def flush(self) -> None:
        self.together([])

    def settle(self) -> None:
        """Every deferred statement has had its answer. The end of an `attempt` can wait on."""
        if not self._pipeline.only_waits("RELEASE "):
            self.flush()

    def together(self, statements: Sequence[Statement]) -> list[Answer]:
        """Single statements, in one round trip if it `pipelines`. The first failure is raised."""
        if unread := self.unread:
            self.unread = None
            unread()
        if self.pipelines:
            return self._pipeline.run(statements)
        return [self._answer(statement) for statement in statements]

    def _answer(self, statement: Statement) -> Answer:
        if str(statement[0]).startswith(("SELECT", "SHOW")):
            return Answer(self.rows(*statement), 0)
        return Answer([], self.execute(*statement))

    def exchange(self, statements: Sequence[Statement]) -> Iterator[Answer]:
        """Sends them at once. It answers in order, until it raises for one; no later one runs."""
        raise NotImplementedError

    def _exchanged(self, statements: Sequence[Statement]) -> Iterator[Answer]:
        def translated(answers: Iterator[Answer]) -> Iterator[Answer]:
            for statement in statements:
                with self.translating(), self.timed(*statement):
                    answer = next(answers)
                yield answer
            with self.translating():
                yield from answers  # The driver reads to the end.

        self._is_used = True
        with self.translating():
            return translated(self.exchange(statements))

    def count(self, *relation: Part) -> int:
        return int(self.rows("SELECT count(*) FROM ", *relation)[0][0])

    def which_have_rows(self, tables: Sequence[str]) -> list[bool]:
        """It keeps no lock on them, where the engine `pipelines`."""
        if not self.pipelines:
            return list(map(self.has_rows, tables))
        savepoint, looks = _savepoint(), [(f"SELECT 1 FROM {table} LIMIT 1",) for table in tables]
        ending = [("ROLLBACK TO ", savepoint), ("RELEASE ", savepoint)]
        return [bool(each.rows) for each in self.together([(savepoint,), *looks, *ending])[1:-2]]

    def first_row(self, *query: Part) -> Any:
        return next(iter(self.rows(*query, " LIMIT 1")), None)

    def has_rows(self, table: str) -> bool:
        return self.first_row(f"SELECT 1 FROM {table}") is not None

    # Transactions

    def begin(self) -> None:
        self.later("BEGIN")

    def begin_reading(self) -> None:
        """A transaction that sees one state of the database, and can change nothing."""
        self.execute(self.reading)

    def commit(self) -> None:
        while self._pipeline.withdraw("RELEASE "):  # The commit does as much.
            pass
        self.flush()
        undo, self.undo = self.undo, []  # Nothing is undone while the outcome is unknown.
        try:
            self.publish()
        except DatabaseError:
            self.undo = undo
            raise
        except LevadaError as error:
            raise InDoubt(f"{error} It is not known whether the commit took effect.") from error
        self.changed = False

    def publish(self) -> None:
        """The commit itself. Any failure but a DatabaseError leaves the load in doubt."""
        self.execute("COMMIT")

    def transaction_id(self) -> Json:
        """Of the open transaction, for `was_committed` on a later connection."""

    def was_committed(self, transaction: Json) -> bool | None:
        """None if the server cannot tell."""
        return None

    def rollback(self) -> None:
        self._pipeline.discard()
        self.memo.clear()
        with suppress(*self.driver_errors):  # A server undoes the work of a lost connection.
            self.connection.rollback()
        if self._beside:  # What it has open could hold up the undoing.
            self._beside.rollback()
        if self.undo:
            try:  # This one may be lost.
                another: AbstractContextManager[Connection] = self.another()
            except LevadaError:
                another, self.changed = nullcontext(self), False
            with another as other:
                while self.undo:
                    (other.later if other.pipelines else other.define)(self.undo.pop())
                    if len(self.undo) % _UNDONE_AT_ONCE == 0:
                        other.flush()

    def end_look(self) -> None:
        """Ends a transaction that has changed nothing, without waiting for the server."""
        if not self.pipelines:
            self.rollback()
            return
        self._pipeline.discard()
        if self._is_used:
            self.later("ROLLBACK")
            self._pipeline.send()
        self._is_used = False

    def define(self, statement: str) -> None:
        """Run DDL without committing any rows."""
        if self.atomic_ddl:
            self.execute(statement)
        elif self.changed:
            self.flush()
            self.beside().define(statement)
        else:
            self.execute(statement)
            self.publish()
            self.begin()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A DatabaseError that comes out of this has left the transaction as it was before."""
        savepoint = _savepoint()
        if self.savepoints:
            self.later(savepoint)
        try:
            yield
        except DatabaseError as error:
            self._back_to(savepoint, error)
            raise
        if self.savepoints and not self._pipeline.withdraw(savepoint):
            self.later("RELEASE ", savepoint)

    def _back_to(self, savepoint: str, error: DatabaseError) -> None:
        if not self.savepoints:
            raise LevadaError(str(error)) from error
        try:
            self.execute("ROLLBACK TO ", savepoint)
            self.later("RELEASE ", savepoint)
        except LevadaError:
            raise LevadaError(str(error)) from error

    def run_script(self, script: Sql) -> bool:
        """Run a user's statements. False if they may have committed what came before."""
        self.changed = True
        if not self.savepoints:
            self.execute_all(script)
            if not (kept := self._stays_open(script)):
                self.publish()
                self.begin()
            return kept
        self.execute("SAVEPOINT levada_script")
        self.execute_all(script)
        try:
            self.execute("RELEASE SAVEPOINT levada_script")
        except DatabaseError:
            return False
        return True

    def _stays_open(self, script: Sql) -> bool:
        """By the first word of each statement, as the server cannot be asked."""
        bare = re.sub(r"(?s)'[^']*'|--[^\n]*|/\*.*?\*/", " ", script.bound(lambda _: "?")[0])
        verbs = re.findall(r"(?:^|;)\s*(\w+)", bare.lower())
        if self.atomic_ddl:
            return not any(verb in _ENDS_TRANSACTION for verb in verbs)
        return all(verb in _CHANGES_ROWS for verb in verbs)

    def execute_all(self, script: Sql) -> None:
        """Statements with semicolons between them."""
        self.execute(script)


def _savepoint() -> str:
    return f"SAVEPOINT levada_{next(_SAVEPOINTS)}"  # In MySQL, one replaces its namesake.
